"""Mending findings, each by giving the loop a mapping to start from."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from functools import partial

from computevol.engine import gather, loop, survey
from computevol.engine.dispatch import Dispatch
from computevol.engine.job import Job
from computevol.engine.operations import common, detach, recover
from computevol.engine.run import Run
from computevol.model import (
    NOBODY,
    Evidence,
    Finding,
    Goal,
    Mapping,
    Observation,
    Outcome,
    Remedy,
    Result,
    Snapshot,
    replace,
)
from computevol.model.errors import ComputeVolError, Conflict, Unavailable
from computevol.policy import outcome
from computevol.policy import repair as policy
from computevol.policy.admission.detach import DetachRequest
from computevol.policy.diagnosis.diagnose import Case, diagnose
from computevol.policy.outcome import Report

LOG = logging.getLogger(__name__)


def repair(
    call: Dispatch,
    findings: Iterable[Finding],
    instance_id: str | None,
    volume_id: str | None,
) -> list[Result]:
    """One at a time, the worst first, up to the cap."""
    cap, tasks = call.parts.max_repairs, []
    for finding, why_not in policy.select(
        findings, instance_id, volume_id, cap
    ):
        ids = (finding.instance_id or NOBODY, finding.volume_id or NOBODY)
        tasks.append((*ids, partial(_mend, finding, why_not)))
    return call.each(tasks, in_turn=True)


def _look(job: Job, finding: Finding) -> Case | None:
    wanted = Snapshot(
        job.parts.host_name, finding.instance_id, finding.volume_id
    )
    cases = diagnose(survey.snapshot(job, wanted)).cases
    return policy.as_it_is_now(finding, cases)


def _mend(
    finding: Finding, why_not: ComputeVolError | None, job: Job
) -> Report:
    if why_not:
        return outcome.failed(why_not)
    job.lock(job.volume_id)
    case = _look(job, finding)
    if case is None:
        return Report(Outcome.ALREADY_DONE)
    policy.check_unchanged(finding, case)
    report = _REMEDIES[case.finding.remedy](job, case)
    if not job.dry_run:
        _log(job, case.finding, report)
    return policy.described(case, report, dry_run=job.dry_run)


def _log(job: Job, before: Finding, report: Report) -> None:
    try:
        still = _look(job, before)
        after = dict(still.finding.places) if still else "agreement"
    except Unavailable as error:
        after = f"unknown ({error})"
    LOG.info(
        "repair of %s, instance %s, volume %s: %s; before: %s; after: %s",
        *(before.name, job.instance_id, job.volume_id, report.outcome),
        *(dict(before.places), after),
    )


def _finish(job: Job, case: Case) -> Report:
    report = Report(Outcome.ALREADY_DONE)
    for mapping in case.pair.mappings if case.pair else ():
        job.unlock()
        run = recover.reopen(job, mapping)
        if run and run.mapping.unfinished and not report.error:
            goal = run.mapping.goal
            report = outcome.conclude(loop.go(run), goal, outcome.OTHER)
    return report


def _release(job: Job, case: Case) -> Report:
    if stored := case.stored:
        run = Run(job, stored, stored.letting_go(Goal.GONE))
    else:
        found = detach.claim(DetachRequest(), job, gather.siblings(job))
        if not isinstance(found, Mapping):
            raise Conflict("it has changed meanwhile; run repair again")
        guest = gather.view(job, found, gather.domain(job))
        policy.check_release(case, found, guest)
        run = Run(job, None, found)
    return outcome.conclude(common.start(run), Goal.GONE, outcome.OTHER)


def _restore(job: Job, case: Case) -> Report:
    stored = case.stored
    seen = Observation(stuck_status=case.problem.stuck_status)
    mapping = policy.restore(stored) if stored else _rebuilt(job)
    run = Run(job, stored, mapping, seen)
    end = common.start(run)
    if not (end.error and policy.was_futile(end)):
        return outcome.conclude(end, mapping.goal, outcome.OTHER)
    if stored:
        run.mapping = replace(stored, generation=run.mapping.generation)
        run.write()
    else:
        run.remove()
    return outcome.failed(end.error, run.stored)


def _rebuilt(job: Job) -> Mapping:
    domain = gather.domain(job)
    instance, volume = common.consult_nova(job, domain), gather.volume(job)
    mapping = policy.to_rebuild(job.blank(), instance)
    mapping = gather.with_volume(job, mapping, volume)
    evidence = Evidence(
        domain,
        instance,
        gather.siblings(job),
        volume=volume,
        attachments=gather.attachments(job, mapping),
    )
    return policy.rebuild(mapping, gather.for_adoption(job, mapping, evidence))


_REMEDIES: dict[Remedy | None, Callable[[Job, Case], Report]] = {
    Remedy.FINISH: _finish,
    Remedy.RELEASE: _release,
    Remedy.RESTORE: _restore,
    Remedy.REBUILD: _restore,
}

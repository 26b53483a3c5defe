"""Mending findings, each by giving the loop a mapping to start from."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from computevol.engine import gather, loop, survey
from computevol.engine.dispatch import Dispatch
from computevol.engine.job import Job
from computevol.engine.operations import (
    change,
    common,
    detach,
    leftovers,
    rebuild,
    recover,
)
from computevol.engine.run import Run
from computevol.engine.steps import corrections
from computevol.model import (
    Evidence,
    Finding,
    Goal,
    Mapping,
    Outcome,
    Remedy,
    Result,
    Step,
    replace,
)
from computevol.model.errors import ComputeVolError, Conflict, Unavailable
from computevol.policy import outcome, transitions
from computevol.policy import repair as policy
from computevol.policy.admission import change as admission
from computevol.policy.admission.detach import DetachRequest
from computevol.policy.diagnosis import records
from computevol.policy.diagnosis.diagnose import Case, merged
from computevol.policy.outcome import Report

LOG = logging.getLogger(__name__)


def repair(
    call: Dispatch,
    findings: Iterable[Finding],
    instance_id: str | None,
    volume_id: str | None,
    confirm: str | None = None,
) -> list[Result]:
    """The records, and then the rest in turn, worst first, up to the cap."""
    given = policy.in_scope(findings, instance_id, volume_id)
    given = list(policy.with_confirmed(given, confirm, volume_id))
    rebuilt, left = rebuild.rebuild(call, given)
    rest = [each for each in given if policy.ids(each) not in rebuilt]
    cap = call.parts.max_repairs
    tasks = [
        (*policy.ids(finding), partial(mend, finding, why_not, confirm))
        for finding, why_not in policy.select([*rest, *left.values()], cap)
    ]
    whole = [result for ids, result in rebuilt.items() if ids not in left]
    return whole + call.each(tasks, in_turn=True)


def _look(
    job: Job, finding: Finding, volume_ids: Sequence[str]
) -> Case | None:
    for volume_id in [finding.volume_id, *volume_ids[1:]]:
        seen = survey.snapshots(job, finding.instance_id, volume_id)
        if case := policy.as_it_is_now(finding, merged(seen)):
            return case
    return None


def mend(
    finding: Finding,
    why_not: ComputeVolError | None,
    confirm: str | None,
    job: Job,
    may: Callable[[Case, Sequence[Case]], bool] = lambda case, done: True,
) -> Report:
    """One thing may hide the next, so go on while this machine can.

    :param may: whether a case is to be mended, after those that have been.
    """
    if why_not:
        return outcome.failed(why_not)
    volume_ids = [finding.volume_id] if finding.volume_id else []
    job.lock(job.volume_id)
    case = _look(job, finding, volume_ids)
    if case is None:
        return Report(Outcome.ALREADY_DONE)
    policy.check_unchanged(finding, case, confirm)
    done: list[Case] = []
    if not may(case, done):
        raise Conflict("it has changed since it was seen, and is left")
    while True:
        volume_ids = list(dict.fromkeys([*volume_ids, *case.problem.related]))
        job.places_before = job.places_before or dict(case.finding.places)
        report = _remedy(job, case, volume_ids)
        done.append(case)
        if job.dry_run:
            return policy.planned(case, report)
        try:
            left = _look(job, finding, volume_ids)
        except Unavailable as error:
            return policy.ended(done, report, error)
        after = dict(left.finding.places) if left else "agreement"
        LOG.info(
            "repair of %s, instance %s, volume %s: %s; before: %s; after: %s",
            *(case.finding.name, job.instance_id, case.finding.volume_id),
            *(report.outcome, dict(case.finding.places), after),
        )
        if not (
            left and policy.goes_on(done, report, left) and may(left, done)
        ):
            return policy.ended(done, report, left)
        case = left


def _remedy(job: Job, case: Case, volume_ids: list[str]) -> Report:
    if len(volume_ids) > 1:
        job.unlock()  # they are taken in order
    job.lock(*volume_ids)
    asked_for = job.volume_id
    job.volume_id = (
        case.problem.volume_id or case.finding.volume_id or asked_for
    )
    try:
        for each in () if job.dry_run else case.problem.corrections:
            corrections.make(job, each)
        if case.problem.remedy is Remedy.CORRECT or (
            job.dry_run and case.problem.corrections
        ):
            return Report(Outcome.PLANNED if job.dry_run else Outcome.DONE)
        if case.pair and (row := records.damaged(case.pair)):
            written = rebuild.write(case.finding, case.pair, job)
            return written or _drop(job, row)
        return _REMEDIES[case.problem.remedy](job, case)
    finally:
        job.volume_id = asked_for


def _drop(job: Job, row: Mapping) -> Report:
    """A damaged row that cannot be rebuilt. The other places have the rest."""
    if job.dry_run:
        return Report(Outcome.PLANNED, message=Step.FORGET.value)
    Run(job, row, row).remove()
    if attachment_id := policy.being_detached(row):
        return detach.detach(DetachRequest(attachment_id), job)
    return Report(Outcome.DONE)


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
        run = Run(job, stored, transitions.letting_go(stored, Goal.GONE))
    else:
        asked = DetachRequest(case.problem.attachment_id)
        found = detach.claim(asked, job, gather.siblings(job))
        if not isinstance(found, Mapping):
            raise Conflict("it has changed meanwhile; run repair again")
        guest = gather.view(job, found, gather.domain(job))
        policy.check_release(case, found, guest)
        run = Run(job, None, found)
    return outcome.conclude(common.start(run), Goal.GONE, outcome.OTHER)


def _restore(job: Job, case: Case) -> Report:
    stored = case.stored
    mapping = policy.restore(stored) if stored else _rebuilt(job)
    if case.problem.remedy is Remedy.EXTEND:
        mapping = admission.extend(mapping)
    run = Run(job, stored, mapping)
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
    instance = common.consult_nova(job, domain)
    mapping, evidence = gather.of_volume(
        job,
        policy.to_rebuild(job.blank(), instance),
        Evidence(domain, instance, gather.siblings(job)),
    )
    return policy.rebuild(mapping, gather.for_adoption(job, mapping, evidence))


_REMEDIES: dict[Remedy | None, Callable[[Job, Case], Report]] = {
    Remedy.FINISH: _finish,
    Remedy.RELEASE: _release,
    Remedy.RESTORE: _restore,
    Remedy.REBUILD: _restore,
    Remedy.EXTEND: _restore,
    Remedy.REFRESH: lambda job, _: change.refresh(None, job),
    Remedy.CLEAR: lambda job, _: leftovers.clear(job),
}

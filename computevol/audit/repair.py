"""Mending findings, each by giving the planner a row to start from."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Sequence
from functools import partial

from computevol import ownership, results, rows
from computevol.audit import describe, judge
from computevol.audit.judge import Case, Remedy
from computevol.audit.survey import Pair, Survey
from computevol.dispatch import Dispatch
from computevol.intents import adoption, common, leftovers, nova
from computevol.job import Job
from computevol.model import (
    NOBODY,
    Finding,
    Goal,
    Observation,
    Outcome,
    Result,
    Row,
    State,
    Step,
)
from computevol.model.errors import Conflict, Unavailable
from computevol.runner import Run

LOG = logging.getLogger(__name__)


def repair(
    call: Dispatch,
    findings: Sequence[Finding],
    instance_id: str | None,
    volume_id: str | None,
) -> list[Result]:
    """One at a time, the worst first, up to the cap."""
    done: list[Result] = []
    left = call.parts.max_repairs
    for finding in findings:
        in_scope = instance_id in (
            None,
            finding.instance_id,
        ) and volume_id in (None, finding.volume_id)
        if not in_scope and finding.name != "unreadable":
            continue
        ours = (finding.next_command or "").startswith("computevol repair")
        work = _mend if ours and left > 0 else partial(_leave, capped=ours)
        left -= ours
        ids = (finding.instance_id or NOBODY, finding.volume_id or NOBODY)
        done += call.each([(*ids, partial(work, finding=finding))])
    return done


def _leave(job: Job, finding: Finding, *, capped: bool) -> Result:
    if capped:
        raise Conflict(
            f"{finding.name} is left: one run mends at most "
            f"{job.parts.max_repairs} ([repair] max_repairs); run it again"
        )
    if finding.name == "unreadable":
        raise Unavailable(finding.message)
    command = finding.next_command
    choice = f". A person must choose; the next command is: {command}"
    raise Conflict(
        f"{finding.name}: {finding.message}{choice * bool(command)}"
    )


def _look(job: Job, finding: Finding) -> tuple[Survey, Case | None]:
    survey = Survey(job, finding.instance_id, finding.volume_id)
    for case in judge.cases(survey):
        now = describe(survey, case)
        if case.name == "unreadable":
            raise Unavailable(f"nothing is done, as {case.detail}")
        same = now.instance_id == finding.instance_id
        if same and (case.pair or now.message == finding.message):
            return survey, case
    return survey, None


def _mend(job: Job, finding: Finding) -> Result:
    job.lock(job.volume_id)
    survey, case = _look(job, finding)
    if case is None:
        return results.result(job, Outcome.ALREADY_DONE, None)
    before = describe(survey, case)
    if case.name != finding.name or case.remedy is None:
        raise Conflict(f"it is {case.name} now; run repair again")
    result = _apply(job, case)
    if job.dry_run:
        plan = result.message
        if result.outcome is Outcome.PLANNED:
            steps = "" if plan == results.NOTHING else f" ({plan})"
            plan = f"{case.remedy.value}{steps}"
        said = f"{case.name}: {plan}"
        return dataclasses.replace(result, message=said)
    try:
        survey, still = _look(job, finding)
        after = dict(describe(survey, still).places) if still else "agreement"
    except Unavailable as error:
        after = f"unknown ({error})"
    LOG.info(
        "repair of %s, instance %s, volume %s: %s; before: %s; after: %s",
        *(case.name, job.instance_id, job.volume_id, result.outcome),
        *(dict(before.places) or before.message, after),
    )
    said = result.message or f"{case.name}: {case.remedy.value}"
    return dataclasses.replace(result, message=said)


def _apply(job: Job, case: Case) -> Result:
    pair = case.pair
    assert pair is not None
    if case.remedy is Remedy.FINISH:
        return _finish(job, pair)
    if case.remedy is Remedy.RELEASE:
        run = _to_release(job, pair, asked=case.on_record)
    else:
        run = _to_restore(job, pair)
        run.seen = Observation(stuck_status=case.stuck_status)
    was, goal = run.stored, run.row.goal
    common.record(run).go()
    result = results.conclude(run, goal, results.OTHER)
    refused = run.error and not run.error.retryable
    futile = refused and set(run.steps) <= {Step.SETTLE} and not run.row.asked
    if futile and goal is not Goal.GONE and not job.dry_run:
        # Nothing was changed, so leave nothing for recover to insist on.
        if was is None:
            run.remove()
        else:
            run.row = was.but(generation=run.row.generation)
            run.write()
        return results.result(job, Outcome.FAILED, run.stored, error=run.error)
    return result


def _finish(job: Job, pair: Pair) -> Result:
    result = results.result(job, Outcome.ALREADY_DONE, None)
    for row in pair.rows:
        job.unlock()
        run = common.reopen(job, row)
        if run and run.row.unfinished and not result.error:
            goal = run.row.goal
            result = results.conclude(run.go(), goal, results.OTHER)
    return result


def _to_release(job: Job, pair: Pair, *, asked: bool) -> Run:
    if pair.row and not pair.novas:
        return Run(job, pair.row, pair.row.lowered(Goal.GONE))
    found = leftovers.claim(job, common.instance_rows(job), None, None)
    if not isinstance(found, Run):
        raise Conflict("it has changed meanwhile; run repair again")
    guest = ownership.view(job.parts.host, found.row, common.domain_of(job))
    if not asked and (guest.uses or (guest.saved and not pair.novas)):
        raise Conflict(
            f"the guest has {found.row.device_name}, so a person must choose; "
            "volume-detach takes it away"
        )
    return found


def _to_restore(job: Job, pair: Pair) -> Run:
    rising = {"state": State.ATTACHING, "renew": True, "fallback": None}
    if pair.row and not pair.novas:
        return Run(job, pair.row, pair.row.but(**rising))
    domain = common.domain_of(job)
    blank = rows.new_row(job.parts, job.instance_id, job.volume_id)
    instance = nova.consult(job, domain)
    novas = nova.row_of(instance, job.volume_id)
    row: Row = novas.but(uuid=blank.uuid) if novas else blank
    volume = adoption.volume_of(job)
    row = rows.with_volume(job.parts, row, volume)
    mine = [
        each
        for each in adoption.listing(job, row)
        if each.instance_id == job.instance_id
        and (each.here or each.id in row.held)
    ]
    if any(each.here is False for each in mine):
        raise Conflict(
            "Nova's record names an attachment on another host, so a person "
            "must choose; see volume-refresh --fenced"
        )
    disks = adoption.unclaimed(job, domain, common.instance_rows(job))
    found = nova.rebuild(
        job, row, domain, disks, mine, instance, volume=volume
    )
    if found.disk is None or (mine and not found.matched):
        raise Conflict(
            "the guest's disk does not match Cinder's connection details, so "
            "a person must choose"
        )
    chosen = [a for a in mine if a.connection == found.row.connection] or mine
    own = chosen[0].id if chosen else None
    spare = tuple(each for each in row.held if each != own)
    row = found.row.but(attachment_id=own, surplus=spare)
    return Run(job, None, row.but(goal=Goal.ATTACHED, **rising))

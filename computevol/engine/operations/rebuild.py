"""Writing lost and damaged records again, all from one snapshot."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from computevol.engine import gather, survey
from computevol.engine.dispatch import Dispatch
from computevol.engine.job import Job
from computevol.engine.run import Run
from computevol.model import Finding, Outcome, Remedy, Result
from computevol.policy import repair as policy
from computevol.policy.diagnosis import records
from computevol.policy.diagnosis.diagnose import Case, is_unreadable, merged
from computevol.policy.diagnosis.pair import Pair
from computevol.policy.outcome import Report
from computevol.policy.repair import Ids


def rebuild(
    call: Dispatch, findings: Sequence[Finding]
) -> tuple[dict[Ids, Result], dict[Ids, Finding]]:
    """The results of those that need only that, and what they have left."""
    wanted = {policy.ids(f): f for f in findings if f.remedy is Remedy.REBUILD}
    if not wanted:
        return {}, {}
    tasks = [
        (*ids, partial(write, case.finding, case.pair))
        for ids, case in _look(call, list(wanted))[0].items()
        if case.pair and case.finding.name == wanted[ids].name
    ]
    done = {policy.ids(r): r for r in call.each(tasks, in_turn=True)}
    written = [ids for ids in done if done[ids].outcome is Outcome.DONE]
    left, unread = _look(call, written) if written else ({}, None)
    if unread:
        done |= {ids: policy.unchecked(done[ids], unread) for ids in written}
    return done, {ids: case.finding for ids, case in left.items()}


def _look(
    call: Dispatch, pairs: list[Ids]
) -> tuple[dict[Ids, Case], Case | None]:
    """Their cases, or else the place that could not be read."""
    cases = merged(
        survey.snapshots(call.job(), *policy.narrowest(pairs))
    ).cases
    if unread := next(filter(is_unreadable, cases), None):
        return {}, unread
    found = {policy.ids(each.finding): each for each in cases if each.pair}
    return {ids: found[ids] for ids in pairs if ids in found}, None


def write(finding: Finding, pair: Pair, job: Job) -> Report | None:
    """None if it takes more, or if anything has moved since the snapshot."""
    mapping = records.rebuilt(pair, job.blank())
    if mapping is None:
        return None
    job.lock(job.volume_id)
    siblings, domain = gather.siblings(job), gather.domain(job)
    if not policy.is_as_seen(pair, mapping, siblings, domain):
        return None
    if pair.volume:
        mapping = gather.with_volume(job, mapping, pair.volume)
    message = f"{finding.name}: {Remedy.REBUILD}"
    if job.dry_run:
        return Report(Outcome.PLANNED, message=message)
    run = Run(job, records.damaged(pair), mapping)
    run.write()
    return Report(Outcome.DONE, run.stored, message=message)

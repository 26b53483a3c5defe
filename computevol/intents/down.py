"""detach, disconnect and teardown."""

from __future__ import annotations

import contextlib
import dataclasses

from computevol import ownership, results
from computevol.intents import (
    common,
    fencing,
    leftovers,
    nova,
    rights,
    staleness,
)
from computevol.job import Job
from computevol.model import (
    Doom,
    Goal,
    Home,
    Observation,
    Outcome,
    Result,
    Row,
    State,
    Step,
)
from computevol.model.errors import Conflict, Stale, Unavailable
from computevol.runner import Run


def check_credentials(job: Job, home: Home | None) -> None:
    """Only credentials that are known to be unfit stop a detach."""
    brief = dataclasses.replace(job.call, remaining=lambda: 0.0)
    with contextlib.suppress(Unavailable):
        job.parts.cinder.check(brief, home, admin=job.force)


def detach(
    job: Job,
    *,
    attachment_id: str | None = None,
    fenced: str | None = None,
    forget: bool = False,
) -> Result:
    job.lock(job.volume_id)
    siblings = common.instance_rows(job)
    common.refuse_mid_swap(job, siblings, either=False)
    mine = [row for row in siblings if row.volume_id == job.volume_id]
    # A caller who names another attachment means an older one.
    meant = [
        row
        for row in mine
        if row.goal is Goal.GONE or attachment_id in (None, *row.held)
    ]
    runs = []
    named = attachment_id is not None
    known = any(attachment_id in (None, *row.held) for row in meant)
    for row in sorted(meant, key=lambda row: not row.is_debt):
        if not (forget and row.is_debt):
            check_credentials(job, row.home)
        rights.check(job, row.home, row.volume_id)
        run = _lower(job, row, Goal.GONE, fenced, named=named)
        if run is None:
            staleness.dropping(job, row).go()
            known = False
        else:
            runs.append(run)
            if run.found_gone and not named:
                known = known and not staleness.is_replaced(job, row)
        if run is None or run.stored is None:
            siblings = [each for each in siblings if each is not row]
    # Nova may have attached it anew, beside an earlier request of ours.
    if not known or (not named and _left_in_nova(job, runs)):
        if not any(run.stored for run in runs):
            check_credentials(job, None)
            found = leftovers.claim(job, siblings, attachment_id, fenced)
            if isinstance(found, Run):
                rights.check(job, found.row.home, job.volume_id)
                runs.append(common.record(found).go())
            elif not runs:
                outcome = Outcome.ALREADY_DETACHED
                return results.result(job, outcome, None, message=found)
    last = next((run for run in runs[::-1] if run.stored), runs[-1])
    if forget and last.stored and last.stored.is_debt and not job.dry_run:
        return _forget(last)
    return results.conclude(last, Goal.GONE, results.DETACH)


def _left_in_nova(job: Job, runs: list[Run]) -> bool:
    return not any(r.stored or r.problem for r in runs) and nova.still_has(job)


def _lower(
    job: Job,
    row: Row,
    goal: Goal,
    fenced: str | None = None,
    *,
    named: bool = False,
) -> Run | None:
    """None if a newer attachment has taken the row's place."""
    if row.replaces or row.migration:
        job.unlock()
        reopened = common.reopen(job, row)
        if reopened is None or reopened.stored is None:
            raise Unavailable("the swap ended meanwhile; run this again")
        row = reopened.stored
    seen = Observation()
    if row.nova and row.boot_index == 0 and row.goal is not Goal.GONE:
        raise leftovers.root_disk(novas=True)
    if row.state not in (State.RESERVED, State.RELEASING):
        domain = common.domain_of(job)
        if not row.adopted:
            nova.consult(job, domain)
        guest = ownership.view(job.parts.host, row, domain)
        has = guest.uses or (guest.saved and goal is Goal.GONE)
        asked = row.goal is Goal.GONE or row.replaces
        if row.boot_index == 0 and has and not asked:
            raise leftovers.root_disk()
        seen = seen.but(guest=guest)
    new = staleness.review(job, row, named=named)
    if new is None:
        return None
    if seen.guest and seen.guest.has_disk:
        new = new.but(unused=False)
    if seen.guest and seen.guest.intruder:
        seen = Observation()  # it is judged anew on the way down
    new = new.lowered(goal)
    new = new.but(force=new.force or job.force)
    if fenced:
        new = new.but(fence=fencing.fence(job, new, fenced))
    elif row.goal is Goal.GONE:
        new = new.but(fence=row.fence)
    run = common.record(Run(job, row, new, seen)).go()
    if row.replaces and run.row.goal is Goal.ATTACHED and run.stored:
        # The pivot had happened, so this is the guest's disk that is meant.
        return _lower(job, run.stored, goal, fenced)
    return run


def _forget(run: Run) -> Result:
    """Drop a debt that can never be paid."""
    row = run.row
    if run.seen.failed in (Step.LOOK_AT_HOST, Step.DISCONNECT):
        # It is more than a debt while the host may have the device.
        return results.conclude(run, Goal.GONE, results.DETACH)
    if row.nova and run.parts.nova:
        with contextlib.suppress(Stale):  # then it is a newer attachment's
            run.parts.nova.remove(row)
    run.remove()
    left = ", ".join(row.held) or "none known"
    return results.result(
        run.job,
        Outcome.DETACHED,
        None,
        message=f"the debt is dropped unpaid ({run.error}). Cinder may keep "
        f"its attachment ({left}), and the array an export of volume "
        f"{row.volume_id} to {row.host}",
    )


def disconnect(job: Job) -> Result:
    job.lock(job.volume_id)
    siblings = common.instance_rows(job)
    common.refuse_mid_swap(job, siblings)
    row = common.live_row(job, siblings)
    if row is None or row.goal is Goal.GONE:
        raise common.no_mapping(job)
    if row.state is State.RESERVED:
        return results.result(job, Outcome.ALREADY_DONE, row)
    check_credentials(job, row.home)
    rights.check(job, row.home, row.volume_id)
    run = _lower(job, row, Goal.RESERVED) or staleness.dropping(job, row).go()
    return results.conclude(run, Goal.RESERVED, results.OTHER)


def refuse_while_defined(job: Job) -> None:
    if common.domain_of(job) is not None:
        raise Conflict(
            f"domain {job.instance_id} still exists on this host; destroy "
            "and undefine it first"
        )


def teardown(job: Job, row: Row, *, failed_build: bool) -> Result | None:
    run = common.reopen(job, row)
    if run is None:
        return None
    refuse_while_defined(job)
    row = run.row
    check_credentials(job, row.home)
    rights.check(job, row.home, None if row.recipe else row.volume_id)
    new = row.lowered(Goal.GONE).but(force=row.force or job.force)
    made = row.source_type != "volume"
    # Half way through a swap, the old row speaks for the disk.
    if row.goal is not Goal.GONE and not row.replaces and not new.doom:
        if row.delete_on_termination or (failed_build and made):
            new = new.but(doom=Doom.IF_HELD)
    run.row = new
    return results.conclude(common.record(run).go(), Goal.GONE, results.DETACH)

"""What several requests start with."""

from __future__ import annotations

from computevol import results
from computevol.intents import nova, staleness
from computevol.job import Job
from computevol.model import Domain, Goal, Result, Row
from computevol.model.errors import (
    Conflict,
    NotFound,
    Pending,
    Unanswered,
    Unavailable,
)
from computevol.runner import Run


def domain_of(job: Job) -> Domain | None:
    return job.patiently(lambda: job.parts.guest.look(job.instance_id))


def instance_rows(job: Job) -> list[Row]:
    parts = job.parts
    return parts.store.rows(host=parts.host_name, instance_id=job.instance_id)


def live_row(job: Job, rows: list[Row], volume_id: str = "") -> Row | None:
    """This host's mapping of the job's instance and volume."""
    key = (job.parts.host_name, job.instance_id, volume_id or job.volume_id)
    for row in rows:
        if (row.host, row.instance_id, row.volume_id) == key:
            if not row.is_debt:
                return row
    return None


def no_mapping(job: Job, volume_id: str = "") -> NotFound:
    return NotFound(
        f"instance {job.instance_id} does not have volume "
        f"{volume_id or job.volume_id} on {job.parts.host_name}; "
        "volume-attachments lists what it has"
    )


def refuse_mid_swap(job: Job, rows: list[Row], *, either: bool = True) -> None:
    """Only the new volume's row knows which of the two the guest has."""
    for row in rows:
        old = row.replaces or row.migration
        if not old or (row.is_debt and row.replaces):
            continue
        if old == job.volume_id or (either and row.volume_id == job.volume_id):
            raise Conflict(
                f"the swap of {old} to {row.volume_id} is not finished; run "
                "recover to finish it, or detach the new volume to drop it"
            )


def record(run: Run) -> Run:
    """Make the intent durable, before its first effect."""
    if run.stored is None:
        nova.check_writable(run.job, run.row)
    try:
        run.write()
    except Unanswered as error:
        raise Pending(f"the request may be recorded: {error}") from error
    return run


def reopen(job: Job, row: Row, *, wait: bool = True) -> Run | None:
    """Lock a row that was read earlier, and read it again."""
    while True:
        ids = (row.volume_id, row.replaces, row.migration)
        job.lock(*ids, wait=wait)
        now = job.parts.store.get(row.uuid)
        if now is None:
            return None
        if {now.volume_id, now.replaces, now.migration} <= {*ids, None}:
            if current := staleness.review(job, now):
                return Run(job, now, current)
            return staleness.dropping(job, now)
        job.unlock()
        row = now


def recover(job: Job, row: Row) -> Result | None:
    """Finish what the row says, unless somebody else is at it."""
    run = reopen(job, row, wait=False)
    if run is None or not run.row.unfinished:
        return None
    goal = run.row.goal
    return results.conclude(run.go(), goal, results.words_for(goal))


def pay_debts(job: Job, *also: str) -> list[Row]:
    """Lock the volume once this host owes nothing for it.

    Returns the volume's rows on all hosts.
    """
    parts = job.parts
    while True:
        job.lock(job.volume_id, *also)
        job.share(job.volume_id, None)
        rows = parts.store.rows(volume_id=job.volume_id)
        mine = live_row(job, rows)
        if mine and mine.goal is not Goal.GONE:
            if mine.link or mine.fallback:
                return rows
        owed = [
            row
            for row in rows
            if row.host == parts.host_name
            and row.goal is Goal.GONE
            and (row.is_debt or row.fenced or row is mine)
        ]
        if not owed:
            return rows
        job.unlock()
        with job.about(owed[0]) as other:
            run = reopen(other, owed[0])
            if run and other.instance_id == job.instance_id:
                run.row = run.row.but(forbidden=False)
            if run and run.row.goal is Goal.GONE and run.go().stored:
                raise Unavailable(
                    "an earlier detach of this volume from instance "
                    f"{other.instance_id} must end first: {run.error}"
                )

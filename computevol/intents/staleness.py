"""A stored request may be older than the attachment that it would undo, as
after the store was restored from a backup."""

from __future__ import annotations

import contextlib
import dataclasses

from computevol import ownership, rows
from computevol.intents import nova
from computevol.job import Job
from computevol.model import Attachment, GuestView, Row, State
from computevol.model.errors import ComputeVolError, Conflict
from computevol.runner import Run


def review(job: Job, row: Row, *, named: bool = False) -> Row | None:
    """The row as things stand. None if a newer attachment has its place.

    ``named``: the caller means this very attachment, whatever its state.
    """
    now = nova.revisit(job, row)
    falling = row.state in (State.DETACHING, State.RELEASING)
    if now is None or not (falling or named):
        return now
    try:
        return None if _newer(job, now) else now
    except ComputeVolError:
        # Cinder's trouble keeps no disk in a guest, unless the guest itself
        # shows that somebody has attached the volume since.
        if now.left_definition and job.operation != "detach":
            if _guest(job, now).saved:
                raise
        return now


def is_replaced(job: Job, row: Row) -> bool:
    """Whether Cinder is known to have a newer attachment in its place."""
    with contextlib.suppress(ComputeVolError):
        return _newer(job, row) is not None
    return False


def dropping(job: Job, row: Row) -> Run:
    """A run that removes the record, and touches nothing else."""
    blank = rows.new_row(job.parts, row.instance_id, row.volume_id)
    empty = blank.but(uuid=row.uuid, generation=row.generation)
    run = Run(job, row, empty.but(state=State.RELEASING))
    run.problem = Conflict(
        "the volume has been attached anew since this request was recorded, "
        f"so the request is called off; run audit {row.instance_id}"
    )
    return run


def _guest(job: Job, row: Row) -> GuestView:
    domain = job.parts.guest.look(row.instance_id)
    return ownership.view(job.parts.host, row, domain)


def _newer(job: Job, row: Row) -> Attachment | None:
    if row.asked or row.fenced or not row.held:
        return None
    brief = dataclasses.replace(job.call, remaining=lambda: 0.0)
    listed = job.parts.cinder.attachments(brief, row.volume_id, row.home)
    if any(each.id in row.held for each in listed):
        return None
    stored = job.parts.store.rows(volume_id=row.volume_id)
    held = {each for other in stored for each in other.held}
    for each in listed:
        if each.instance_id == row.instance_id and each.id not in held:
            # Cinder tells only an admin where an attachment is.
            unplaced = each.connected and each.here is None
            if each.here or (unplaced and _guest(job, row).live):
                return each
    return None

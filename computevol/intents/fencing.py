"""Taking a volume from a host that the caller says is down."""

from __future__ import annotations

from computevol.exceptions import Stale
from computevol.job import Job
from computevol.model import Asked, BlockDeviceMapping, Goal, Row


def take_over(
    job: Job, row: Row, host: str, carried: BlockDeviceMapping | None = None
) -> tuple[str, ...]:
    """The attachments of that host, which are now the row's to delete.

    In a shared store its rows are marked, so that the host cleans up its
    guest and its devices when it returns.
    """
    parts = job.parts
    listed = job.patiently(
        lambda: parts.cinder.attachments(
            job.call, row.volume_id, row.home, other_host=host
        )
    )
    known = {carried.attachment_id} if carried else set()
    for old in parts.store.rows(
        host=host, instance_id=row.instance_id, volume_id=row.volume_id
    ):
        known.update(old.held)
        if not old.fenced and not job.dry_run:
            # It will not find the attachment that a failed connect left.
            stray = old.stray or old.asked is Asked.CONNECT
            new = old.lowered(Goal.GONE)
            try:
                parts.store.save(new.but(fenced=True, doom=None, stray=stray))
            except Stale as error:
                raise Stale(
                    f"{host} is still changing this mapping, so it is not "
                    "down; fence it, and try again"
                ) from error
    return tuple(
        each.id
        for each in listed
        if each.instance_id == row.instance_id
        and each.id not in row.held
        and not each.here
        and (each.host == host or (each.id in known and each.host is None))
    )

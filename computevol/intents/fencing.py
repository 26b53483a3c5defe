"""Taking a volume from a host that the caller says is down."""

from __future__ import annotations

from computevol.job import Job
from computevol.model import BlockDeviceMapping, Fence, Row


def fence(
    job: Job, row: Row, host: str, carried: BlockDeviceMapping | None = None
) -> Fence:
    """What is to be done to that host, once nothing can refuse the request."""
    theirs = job.parts.store.rows(
        host=host, instance_id=row.instance_id, volume_id=row.volume_id
    )
    known = [each for old in theirs for each in old.held]
    if carried and carried.attachment_id:
        known.append(carried.attachment_id)
    return Fence(host, tuple(known))

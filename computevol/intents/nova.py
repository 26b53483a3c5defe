"""Staying out of Nova's way, and never leaving it behind."""

from __future__ import annotations

from computevol.exceptions import Conflict
from computevol.job import Job
from computevol.model import Domain, Goal, NovaInstance, Row, State
from computevol.parts import Parts


def _instance(job: Job) -> NovaInstance | None:
    nova = job.parts.nova
    if nova is None:
        return None
    return job.patiently(lambda: nova.instance(job.instance_id))


def refuse_if_owned(job: Job, domain: Domain | None) -> None:
    """Nova would lose whatever we add, at the next hard reboot."""
    if (domain and domain.nova_owned) or _instance(job):
        raise Conflict(
            f"instance {job.instance_id} is Nova's, which would undo this at "
            "its next hard reboot; ask Nova, as with: openstack server add "
            f"volume {job.instance_id} {job.volume_id}"
        )


def consult(job: Job, domain: Domain | None) -> NovaInstance | None:
    """Nova's record of an instance that we may change. None if not Nova's."""
    instance = _instance(job)
    if instance is None:
        if domain and domain.nova_owned:
            raise Conflict(
                f"instance {job.instance_id} is Nova's, and Nova's record "
                "would be stranded; set [nova] database_connection to the "
                "database of its cell, or use: openstack server remove volume"
            )
        return None
    if instance.deleted:
        return instance
    if instance.busy:
        raise Conflict(
            f"Nova may be at work on the instance: {instance.busy}; try "
            "again when that is over"
        )
    if instance.host != job.parts.host_name:
        raise Conflict(
            f"Nova has the instance on {instance.host}, and this is "
            f"{job.parts.host_name}; run the command there"
            if instance.host
            else "Nova has the instance on no host, as when it is shelved; "
            "use: openstack server remove volume"
        )
    return instance


def row_of(instance: NovaInstance | None, volume_id: str) -> Row | None:
    rows = instance.rows if instance else ()
    return next((row for row in rows if row.volume_id == volume_id), None)


def with_novas_rows(
    parts: Parts, instance_id: str | None, volume_id: str | None
) -> list[Row]:
    """This host's rows, and those of Nova's that we have not taken over."""
    rows = parts.store.rows(
        host=parts.host_name, instance_id=instance_id, volume_id=volume_id
    )
    ours = {(row.instance_id, row.volume_id) for row in rows}
    return rows + [
        row
        for each in (
            parts.nova.instances(parts.host_name) if parts.nova else ()
        )
        for row in each.rows
        if (row.instance_id, row.volume_id) not in ours
        and instance_id in (None, row.instance_id)
        and volume_id in (None, row.volume_id)
    ]


def revisit(job: Job, row: Row) -> Row:
    """The row, less whatever Nova has attached anew since it was written."""
    if not row.adopted or job.parts.nova is None:
        return row
    now = row_of(consult(job, None), row.volume_id)
    known = (row.nova or {}).get("ids", ())
    if now is None or now.nova is None or {*now.nova["ids"]} <= {*known}:
        return row
    # The disk and the device now belong to the newer attachment.
    return row.but(
        goal=Goal.GONE,
        state=State.RELEASING,
        connection=None,
        link=None,
        device=None,
        asked=None,
        stray=False,
        force=False,
        attachment_id=None,
        surplus=(),
    )

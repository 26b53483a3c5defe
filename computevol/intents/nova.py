"""Staying out of Nova's way, and never leaving it behind."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Sequence

from computevol import ownership
from computevol.intents import adoption
from computevol.job import Job
from computevol.model import (
    Attachment,
    Disk,
    Domain,
    Goal,
    NovaInstance,
    Row,
    State,
    Volume,
)
from computevol.model.errors import (
    ComputeVolError,
    ConfigurationError,
    Conflict,
)
from computevol.parts import Parts
from computevol.policy.identity import bears

_HALF_WAY = ("attaching", "detaching", "reserved")


def _instance(job: Job) -> NovaInstance | None:
    nova = job.parts.nova
    if nova is None:
        return None
    return job.patiently(lambda: nova.instance(job.instance_id))


def refuse_if_owned(job: Job, domain: Domain | None) -> None:
    """Nova would lose whatever we add, at the next hard reboot."""
    if (domain and domain.nova_owned) or _instance(job):
        instead = "extend it through Cinder, which tells Nova"
        if job.operation == "swap":
            instead = "retype or migrate the volume through Cinder"
        elif job.operation != "extend":
            instead = (
                "ask Nova: openstack server add volume "
                f"{job.instance_id} {job.volume_id}"
            )
        raise Conflict(
            f"instance {job.instance_id} is Nova's, which would not know of "
            f"this, and would undo it at its next hard reboot; {instead}"
        )


def at_work(instance: NovaInstance, domain: Domain | None) -> str | None:
    """Why Nova may be at work on it. A swap can outlast any grace time."""
    if domain and any(disk.mirror for disk in domain.live):
        return instance.busy or "one of its disks is being copied"
    return instance.busy


def consult(job: Job, domain: Domain | None) -> NovaInstance | None:
    """Nova's record of an instance that we may change. None if not Nova's."""
    instance = _at_rest(job, domain)
    if instance:
        _refuse_if_away(job, instance)
    return instance


def _at_rest(job: Job, domain: Domain | None) -> NovaInstance | None:
    instance = _instance(job)
    if instance is None and domain and domain.nova_owned:
        known = ", but is not in this database," if job.parts.nova else ","
        raise Conflict(
            f"instance {job.instance_id} is Nova's{known} and Nova's record "
            "would be stranded; set [nova] database_connection to the "
            "database of its cell, or use: openstack server remove volume "
            f"{job.instance_id} {job.volume_id}"
        )
    if instance and (why := at_work(instance, domain)):
        raise Conflict(
            f"Nova may be at work on the instance: {why}; try again when "
            "that is over"
        )
    return instance


def _refuse_if_away(job: Job, instance: NovaInstance) -> None:
    if not instance.deleted and instance.host != job.parts.host_name:
        raise Conflict(
            f"Nova has the instance on {instance.host}, and this is "
            f"{job.parts.host_name}; run the command there"
            if instance.host
            else "Nova has the instance on no host, as when it is shelved; "
            "use: openstack server remove volume "
            f"{job.instance_id} {job.volume_id}"
        )


def check_writable(job: Job, row: Row) -> None:
    """Begin nothing whose last step would fail."""
    if row.nova and job.parts.nova and not job.dry_run:
        job.patiently(job.parts.nova.check_writable)


def row_of(instance: NovaInstance | None, volume_id: str) -> Row | None:
    return _first(instance.rows if instance else (), volume_id)


def leftover(instance: NovaInstance | None, volume_id: str) -> Row | None:
    """Nova's row or, failing that, what a failed attach may have left."""
    rows = instance.rows + instance.strays if instance else ()
    return _first(rows, volume_id)


def _first(rows: Iterable[Row], volume_id: str) -> Row | None:
    return next((row for row in rows if row.volume_id == volume_id), None)


def still_has(job: Job) -> bool:
    return row_of(_instance(job), job.volume_id) is not None


def with_novas_rows(
    job: Job, instance_id: str | None, volume_id: str | None
) -> list[Row]:
    """This host's rows, and those of Nova's that we have not taken over."""
    parts = job.parts
    rows = parts.store.rows(
        host=parts.host_name, instance_id=instance_id, volume_id=volume_id
    )
    ours = {(row.instance_id, row.volume_id) for row in rows}
    return rows + [
        row
        for each in job.patiently(lambda: _here(parts, instance_id))
        for row in each.rows
        if (row.instance_id, row.volume_id) not in ours
        and volume_id in (None, row.volume_id)
    ]


def _here(parts: Parts, instance_id: str | None) -> list[NovaInstance]:
    if parts.nova is None:
        return []
    if instance_id is None:
        return list(parts.nova.instances(parts.host_name))
    found = parts.nova.instance(instance_id)
    return [found] if found and found.host == parts.host_name else []


def rebuild(
    job: Job,
    row: Row,
    domain: Domain | None,
    disks: list[Disk],
    attachments: list[Attachment] | None,
    instance: NovaInstance | None,
    *,
    any_device: bool = False,
    volume: Volume | None = None,
) -> adoption.Found:
    """``adoption.rebuild``, for a row that may be Nova's.

    Nova keeps one set of details for all hosts, and keeps it after the export
    has gone. Here that address may be another volume's (LP 2012365).
    """
    rebuilt = functools.partial(
        adoption.rebuild,
        nova_rows=instance.rows if instance else (),
        any_device=any_device,
        volume=volume,
    )
    if not row.nova:
        return rebuilt(job, row, disks, attachments)
    live = domain.live if domain else ()
    local = attachments and [a for a in attachments if a.here is not False]
    if not _confirmed(job, row, live, disks, local or []):
        row = row.but(connection=None)
    found = rebuilt(job, row, disks, local)
    row, given = found.row, [a.connection for a in local or ()]
    if row.connection and not (
        found.matched
        or found.disk in live
        or row.connection in given
        or any(each.here is None for each in local or ())
        or row.connection.data.get("volume_id") == row.volume_id
        or (row.link and row.link.source)
    ):
        # Only a stopped guest's path led to that device.
        row = row.but(connection=None, link=None)
    return dataclasses.replace(found, row=row)


def _confirmed(
    job: Job,
    row: Row,
    live: Sequence[Disk],
    disks: list[Disk],
    attachments: list[Attachment],
) -> bool:
    """Whether Nova's stored details are known to mean the volume here."""
    host = job.parts.host
    if row.connection is None:
        return False
    if host.describe(row.connection).source:
        return True  # they name the volume, and not an address
    found = host.look(row.connection, None)
    readers = [d for d in disks if host.resolve(d.source) in found.paths]
    mine = [each for each in readers if bears(each, row.volume_id)]
    if mine != readers and not (mine and found.ambiguous):
        return False
    # Cinder has neither a host nor details for what the old API attached.
    old = any(each.connected and each.here is None for each in attachments)
    return old or any(each in live for each in readers)


def half_way(job: Job, row: Row, volume: Volume) -> bool:
    """Whether a volume of Nova's with no attachment needs a forced detach.

    The old API changed the status alone, so there is nothing to delete.
    """
    if row.nova and volume.status in _HALF_WAY:
        with contextlib.suppress(ComputeVolError):
            return bool(job.parts.cinder.check(job.call, admin=True))
    return False


def revisit(job: Job, row: Row) -> Row | None:
    """A row of our store, given what Nova has done since it was written.

    None if the disk and the device belong to a newer attachment of Nova's.
    """
    if row.nova and job.parts.nova is None:
        raise ConfigurationError(
            "this request also changes Nova's record of the volume; run it "
            "again with [nova] database_connection set"
        )
    if not row.adopted or job.parts.nova is None:
        return row
    domain = job.patiently(lambda: job.parts.guest.look(row.instance_id))
    instance = _at_rest(job, domain)
    if instance is None:
        return row
    now = row_of(instance, row.volume_id)
    if now and _newer(now, row):
        return None
    if now and not instance.deleted:
        _refuse_if_away(job, instance)
    elif (row.nova or instance.deleted) and row.goal is not Goal.GONE:
        running = ownership.view(job.parts.host, row, domain).live
        if running and job.operation != "detach":
            raise Conflict(
                "Nova has let go of the volume or deleted the instance, yet "
                "the guest runs with the disk; volume-detach takes it away"
            )
        row = row.lowered(Goal.GONE)
    if now:
        row = row.but(nova=now.nova)  # a write of ours may have landed
    check_writable(job, row)
    if now and domain and row.state is State.RELEASING:
        # While its row stands, Nova gives the disk back at each start.
        row = _replugged(job, row, now, domain, instance)
    return row


def _newer(now: Row, row: Row) -> bool:
    """Whether Nova has a row, or an attachment, that we did not read."""
    assert now.nova is not None
    read = row.nova or {"ids": (), "attachments": ()}
    return not (
        {*now.nova["ids"]} <= {*read["ids"]}
        and {*now.held} <= {*read["attachments"], *row.held}
    )


def _replugged(
    job: Job, row: Row, now: Row, domain: Domain, instance: NovaInstance
) -> Row:
    disks = [d for d in domain.disks if bears(d, row.volume_id)]
    if not disks:
        return row
    known = row.but(connection=row.connection or now.connection)
    found = rebuild(job, known, domain, disks, [], instance)
    return found.row.but(state=State.DETACHING) if found.disk else row

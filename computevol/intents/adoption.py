"""Rebuilding a row from what the guest, the host and Cinder still hold."""

from __future__ import annotations

import contextlib
import dataclasses
import re

from computevol import naming, ownership, rows
from computevol.exceptions import (
    ComputeVolError,
    Conflict,
    InvalidRequest,
    NotFound,
)
from computevol.job import Job
from computevol.model import (
    Attachment,
    Connection,
    Device,
    Disk,
    Domain,
    Row,
    Source,
    Volume,
)

_NAMED = re.compile(r"volume-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclasses.dataclass(frozen=True)
class Found:
    row: Row
    #: The volume's disk in the guest.
    disk: Disk | None
    #: A disk with the volume's serial whose source cannot be tied to it.
    doubtful: Disk | None
    #: Whether connection details lead to the disk's source.
    matched: bool


def volume_of(job: Job) -> Volume:
    """Raises NotFound, but not for what is really an attachment's id."""
    cinder, call = job.parts.cinder, job.call
    try:
        return job.patiently(lambda: cinder.volume(call, job.volume_id))
    except NotFound:
        with contextlib.suppress(NotFound):
            meant = job.patiently(
                lambda: cinder.attachment(call, job.volume_id)
            )
            raise not_a_volume(job, meant.volume_id) from None
        raise


def not_a_volume(job: Job, volume_id: str) -> InvalidRequest:
    return InvalidRequest(
        f"{job.volume_id} is the id of an attachment; give its volume's id, "
        f"{volume_id}"
    )


def listing(job: Job, row: Row) -> tuple[Attachment, ...]:
    return job.patiently(
        lambda: job.parts.cinder.attachments(job.call, row.volume_id, row.home)
    )


def bears(disk: Disk, volume_id: str) -> bool:
    return disk.serial == volume_id or disk.alias == f"ua-{volume_id}"


def may_exist(job: Job, volume: Volume, domain: Domain | None) -> bool:
    """Whether there is a sign that the instance has the volume already."""
    return any(
        each.instance_id == job.instance_id for each in volume.attachments
    ) or any(
        bears(disk, volume.id) or volume.id in disk.source
        for disk in (domain.disks if domain else ())
    )


def unclaimed(
    job: Job, domain: Domain | None, others: list[Row]
) -> list[Disk]:
    """The domain's disks that none of these rows owns."""
    views = [ownership.view(job.parts.host, row, domain) for row in others]
    owned = {d for v in views for d in (v.live, v.saved, v.image)}
    return [d for d in (domain.disks if domain else ()) if d not in owned]


def rebuild(
    job: Job,
    row: Row,
    disks: list[Disk],
    attachments: list[Attachment] | None,
) -> Found:
    """Fill in the connection and the disk.

    ``attachments`` are those to take; None if Cinder could not be read.
    """
    host = job.parts.host
    details = [a.connection for a in attachments or () if a.connection]
    details += [row.connection] if row.connection else []
    disk, connection = _match(job, disks, details)
    marked = [each for each in disks if bears(each, row.volume_id)]
    matched, doubtful = disk is not None, None
    if disk is None and marked and not _anothers(job, marked[0], attachments):
        if _plausible(row, marked[0], attachments):
            disk = marked[0]
        else:
            doubtful = marked[0]
    if connection is None:
        connection = _on_host(job, row, disk) or next(iter(details), None)
    if connection is not None:
        link = host.describe(connection)
        device = Device(link.source) if link.source else None
        row = row.but(connection=connection, link=link, device=device)
    if disk is not None:
        known = row.device.source if row.device else None
        source = Source(kind=disk.kind, name=disk.source)
        if known and host.resolve(known.name) == host.resolve(disk.source):
            source = dataclasses.replace(known, name=disk.source)
        row = rows.with_disk(row, disk).but(device=Device(source))
    return Found(row.but(adopted=True), disk, doubtful, matched)


def holding(row: Row, attachments: list[Attachment]) -> Row:
    """The row with these to delete. Another host's is never its own."""
    own = next((a.id for a in attachments if a.here is not False), None)
    return row.but(
        attachment_id=own,
        surplus=tuple(each.id for each in attachments if each.id != own),
        # A connect that failed half way shows as a bare attachment, and the
        # old API's attachments have no details either.
        stray=row.stray or any(a.connection is None for a in attachments),
    )


def _match(
    job: Job, disks: list[Disk], details: list[Connection]
) -> tuple[Disk | None, Connection | None]:
    """A Cinder disk whose source is where some of these details lead."""
    host = job.parts.host
    for connection in details:
        paths = host.look(connection, None).paths
        for disk in disks:
            if naming.volume_named_by(disk):
                if host.resolve(disk.source) in paths:
                    return disk, connection
    return None, None


def _anothers(
    job: Job, disk: Disk, attachments: list[Attachment] | None
) -> bool:
    """Whether the disk was swapped, and reads another of its volumes now."""
    if attachments is None or job.volume_id in disk.source:
        return False
    cinder = job.parts.cinder
    theirs = job.patiently(
        lambda: list(
            cinder.all_attachments(
                job.call, instance_id=job.instance_id, here=True
            )
        )
    )
    details = [
        each.connection
        for each in theirs
        if each.connection and each.volume_id != job.volume_id
    ]
    return _match(job, [disk], details)[0] is not None


def _plausible(
    row: Row, disk: Disk, attachments: list[Attachment] | None
) -> bool:
    """A source that names the volume, or a device path that names none."""
    return row.volume_id in disk.source or (
        attachments is not None
        and disk.kind == "block"
        and not _NAMED.search(disk.source)
    )


def _on_host(job: Job, row: Row, disk: Disk | None) -> Connection | None:
    """Details made up from the host's own device, when Cinder has none."""
    host = job.parts.host
    live = disk is not None and host.resolve(disk.source)
    # Only a disk gives a share in a device that another row accounts for,
    # and none if it is another volume's: a migration keeps the old name.
    anothers = {
        other.link.target
        for other in job.parts.store.rows(host=row.host)
        if other.link and other.holds_host
        if disk is None or other.volume_id != row.volume_id
    }
    for connection, found in host.inventory():
        if host.describe(connection).target in anothers:
            continue
        named = connection.data.get("volume_id")
        if named == row.volume_id or (
            named is None and live and found.serves(live)
        ):
            return connection
    return None


def for_attach(
    job: Job, row: Row, domain: Domain | None, siblings: list[Row]
) -> Row:
    """Adopt a disk that is there and that Cinder confirms, or refuse it."""
    mine = [
        each
        for each in listing(job, row)
        if each.instance_id == row.instance_id
        and each.connection
        and each.here
    ]
    disks = unclaimed(job, domain, siblings)
    disk, connection = _match(
        job, disks, [each.connection for each in mine if each.connection]
    )
    if disk is not None:
        chosen = [each for each in mine if each.connection == connection][:1]
        found = rebuild(job, row, [disk], chosen)
        return found.row.but(attachment_id=chosen[0].id, fallback=None)
    for disk in disks:
        if row.volume_id in disk.source or (
            bears(disk, row.volume_id) and not _swapped(job, disk, mine)
        ):
            raise Conflict(
                f"the guest's disk {disk.target} looks like this volume, but "
                "Cinder has no attachment here that leads to it; run audit "
                f"{row.instance_id}"
            )
    return row


def _swapped(job: Job, disk: Disk, mine: list[Attachment]) -> bool:
    try:
        return _anothers(job, disk, mine)
    except ComputeVolError:
        return False

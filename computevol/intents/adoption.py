"""Rebuilding a row from what the guest, the host and Cinder still hold."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence

from computevol import ownership, rows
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
from computevol.model.errors import (
    ConfigurationError,
    Conflict,
    InvalidRequest,
    NotFound,
)
from computevol.policy import naming
from computevol.policy.identity import FoundDisk, Verdict, bears, verdict


@dataclasses.dataclass(frozen=True)
class Found:
    row: Row
    #: The volume's disk in the guest.
    disk: Disk | None
    #: Failing that, a disk that may be the volume's, with no proof.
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


def listing(
    job: Job, row: Row, other_host: str | None = None
) -> tuple[Attachment, ...]:
    return job.patiently(
        lambda: job.parts.cinder.attachments(
            job.call, row.volume_id, row.home, other_host=other_host
        )
    )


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
    nova_rows: Sequence[Row] = (),
    *,
    any_device: bool = False,
    volume: Volume | None = None,
) -> Found:
    """Fill in the connection and the disk.

    ``attachments`` are those to take; None if Cinder could not be read.
    ``any_device``: the caller means the volume's device on this host, even if
    nothing ties it to the instance.
    """
    host = job.parts.host
    details = [a.connection for a in attachments or () if a.connection]
    details += [row.connection] if row.connection else []
    judged = list(
        _judge(
            job,
            row,
            disks,
            details,
            nova_rows,
            attachments is not None,
            volume,
        )
    )
    # One that connection info leads to comes before one that is only marked.
    ours = [(d, c) for d, c, said in judged if said is Verdict.OURS]
    disk, connection = min(ours, key=lambda p: not p[1], default=(None, None))
    unproven = (d for d, _, said in judged if said is Verdict.UNPROVEN)
    doubtful = None if disk else next(unproven, None)
    matched = connection is not None
    if connection is None and (disk or attachments or any_device):
        connection = _on_host(job, row, disk)
    connection = connection or next(iter(details), None)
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


def recorded_as(disk: Disk, nova_rows: Sequence[Row]) -> frozenset[str]:
    name = naming.device_name(disk.target)
    return frozenset(r.volume_id for r in nova_rows if r.device_name == name)


def swapped_for(
    volume: Volume | None, attached: Iterable[str], nova_rows: Sequence[Row]
) -> str | None:
    """Of the volumes that the instance has here, the one that Nova may have
    been putting in this one's place."""
    if not (
        nova_rows and volume and volume.status in ("detaching", "retyping")
    ):
        return None
    recorded = {row.volume_id for row in nova_rows}
    return next((each for each in attached if each not in recorded), None)


def _judge(
    job: Job,
    row: Row,
    disks: list[Disk],
    details: list[Connection],
    nova_rows: Sequence[Row] = (),
    cinder_answers: bool = True,
    volume: Volume | None = None,
) -> Iterator[tuple[Disk, Connection | None, Verdict]]:
    """Each disk, the details that lead to it, and whether it is the row's."""
    host = job.parts.host
    looks = [(each, host.look(each, None)) for each in details]

    @functools.cache
    def leads() -> dict[str, frozenset[str]] | None:
        if not cinder_answers:
            return None
        listing = functools.partial(
            job.parts.cinder.all_attachments,
            job.call,
            instance_id=row.instance_id,
            here=True,
        )
        try:
            listed = job.patiently(lambda: list(listing()))
        except ConfigurationError:
            return None  # Cinder tells only an admin
        return {a.volume_id: ownership.paths_of(host, a) for a in listed}

    for disk in disks:
        path = host.resolve(disk.source)
        connection = next((c for c, at in looks if path in at.paths), None)
        evidence = FoundDisk(
            disk,
            at_address=connection is not None,
            ambiguous=any(path in at.ambiguous for _, at in looks),
            recorded_as=recorded_as(disk, nova_rows),
        )
        # Cinder is asked only when the serial and the source disagree.
        if bears(disk, row.volume_id) != evidence.at_address:
            known = leads()
            theirs = known and (v for v in known if path in known[v])
            evidence = dataclasses.replace(
                evidence,
                attached_as=None if known is None else frozenset(theirs or ()),
                swap_begun=swapped_for(volume, known or (), nova_rows)
                is not None,
            )
        yield disk, connection, verdict(row, evidence)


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
            named is None
            and live
            and found.serves(live)
            and live not in found.ambiguous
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
    details = [each.connection for each in mine if each.connection]
    judged = list(_judge(job, row, disks, details))
    for disk, connection, said in judged:
        if connection and said is Verdict.OURS:
            chosen = [each for each in mine if each.connection == connection]
            found = rebuild(job, row, [disk], chosen[:1])
            return found.row.but(attachment_id=chosen[0].id, fallback=None)
    for disk, _, said in judged:
        if said is not Verdict.ANOTHERS or row.volume_id in disk.source:
            raise Conflict(
                f"the guest's disk {disk.target} looks like this volume, but "
                "no attachment here proves it; run audit "
                f"{row.instance_id}"
            )
    return row

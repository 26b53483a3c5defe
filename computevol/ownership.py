"""What is ours: which disks, which attachments, and who shares the device."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator

from computevol.job import Job
from computevol.model import (
    Asked,
    Attachment,
    Disk,
    Domain,
    Footprint,
    GuestView,
    Row,
    State,
)
from computevol.model.errors import Conflict
from computevol.parts import Parts
from computevol.policy.identity import (
    MappedDisk,
    Verdict,
    bears,
    marked,
    verdict,
)
from computevol.ports import Host


def footprint(host: Host, row: Row) -> Footprint:
    if row.connection is None or row.link is None:
        return Footprint()
    return host.look(row.connection, row.device)


def view(host: Host, row: Row, domain: Domain | None) -> GuestView:
    if domain is None or not domain.disks:
        return GuestView(domain=domain)
    found = footprint(host, row)
    recorded = row.device.source.name if row.device else None
    resolve = functools.cache(host.resolve)

    def reads(source: str | None) -> bool:
        return bool(source and found.paths and resolve(source) in found.paths)

    def leads_here(source: str | None) -> bool:
        return bool(source) and (source == recorded or reads(source))

    def ours(disks: Iterable[Disk]) -> Disk | None:
        return _first(
            disk
            for disk in disks
            if verdict(row, MappedDisk(disk, leads_here(disk.source)))
            is Verdict.OURS
        )

    def intrudes(disk: Disk) -> bool:
        if marked(row, disk):
            return any(map(leads_here, disk.backing))
        if not any(map(reads, (disk.source, *disk.backing))):
            return False
        ambiguous = resolve(disk.source) in found.ambiguous
        if verdict(row, MappedDisk(disk, True, ambiguous)) is Verdict.ANOTHERS:
            # It is no reason to stay, but a plug would share its device.
            return row.state is not State.DETACHING and not ambiguous
        return True

    mine = [disk for disk in domain.live if marked(row, disk)]
    return GuestView(
        domain=domain,
        live=ours(domain.live),
        saved=ours(domain.saved),
        image=ours(domain.image),
        intruder=_first(filter(intrudes, domain.disks)),
        original=_first(
            d for d in mine if row.replaces and d.target == row.swap_target
        ),
        copying=_first(d for d in mine if leads_here(d.mirror)),
    )


def _first(disks: Iterable[Disk]) -> Disk | None:
    return next(iter(disks), None)


def neighbours(parts: Parts, row: Row) -> list[Row]:
    """The other rows for this volume on this host."""
    rows = parts.store.rows(host=row.host, volume_id=row.volume_id)
    return [other for other in rows if other.uuid != row.uuid]


def _users(
    parts: Parts, row: Row, found: Footprint
) -> Iterator[tuple[Domain, Disk | None]]:
    """The domains that a disconnect would harm, each with the disk if it is
    one. In a stopped domain a device's path may be stale, so there the serial
    must agree as well."""

    def serves(disk: Disk) -> bool:
        paths = [parts.host.resolve(source) for source in disk.sources]
        if found.ambiguous.intersection(paths):
            evidence = MappedDisk(disk, at_address=True, ambiguous=True)
            return verdict(row, evidence) is not Verdict.ANOTHERS
        return any(map(found.serves, paths))

    for domain in parts.guest.domains():
        disks = [
            *domain.live,
            *(
                d
                for d in domain.saved
                if found.mount or d.serial == row.serial
            ),
            *(
                d
                for d in domain.image
                if found.mount or d.serial in (None, row.serial)
            ),
        ]
        yield from ((domain, disk) for disk in disks if serves(disk))
        if any(
            map(found.serves, map(parts.host.resolve, domain.other_sources))
        ):
            yield domain, None


def guests_of_volume(parts: Parts, row: Row) -> list[str]:
    """The domains that may be reading this very volume: not only its mount,
    nor a LUN whose address has since gone to another volume."""
    found = dataclasses.replace(footprint(parts.host, row), mount=None)
    for other in parts.store.rows(host=row.host) if found.paths else ():
        if other.volume_id != row.volume_id and other.holds_host:
            if other.device and other.link == row.link:
                paths = found.paths - footprint(parts.host, other).paths
                found = dataclasses.replace(found, paths=paths)
    return [
        domain.id
        for domain, disk in _users(parts, row, found)
        if disk is None
        or verdict(row, MappedDisk(disk, True)) is not Verdict.ANOTHERS
    ]


def attachments_at(
    job: Job, row: Row, found: Footprint
) -> tuple[Attachment, ...]:
    """This host's attachments that lead to the device. Needs an admin."""
    parts = job.parts
    held = {each for other in neighbours(parts, row) for each in other.held}
    listed = list(parts.cinder.all_attachments(job.call, here=True))
    host = parts.host.snapshot()
    return tuple(
        each
        for each in listed
        if each.id not in held
        and paths_of(host, each) & (found.paths - found.ambiguous)
    )


def paths_of(host: Host, attachment: Attachment) -> frozenset[str]:
    """Where its connection info leads. Nowhere, in a protocol that we lack."""
    if attachment.connection is None:
        return frozenset()
    try:
        host.describe(attachment.connection)
    except Conflict:
        return frozenset()
    return host.look(attachment.connection, None).paths


def secret_is_shared(parts: Parts, row: Row) -> bool:
    """Whether another mapping or guest needs libvirt's key of the volume."""
    return any(other.holds_host for other in neighbours(parts, row)) or any(
        disk.secret
        and (disk.secret == row.secret or bears(disk, row.volume_id))
        for domain in parts.guest.domains()
        for disk in domain.disks
    )


def rows_at(parts: Parts, row: Row, found: Footprint) -> list[Row]:
    """The other mappings that lead to the LUN or the mount."""
    assert row.link is not None
    return [
        other
        for other in parts.store.rows(host=row.host)
        if other.uuid != row.uuid
        and other.holds_host
        and other.link is not None
        and other.link.shared == row.link.shared
        and (
            found.mount
            or other.volume_id == row.volume_id
            or found.paths & footprint(parts.host, other).paths
        )
    ]


def is_in_a_guest(parts: Parts, row: Row, found: Footprint) -> bool:
    return any(_users(parts, row, found))


def unanswered(
    row: Row, candidates: list[Attachment], *, changed: bool
) -> list[Attachment]:
    """Which of the instance's unowned attachments we asked Cinder for.

    ``candidates`` come newest first. ``changed`` says whether the volume's
    revision differs from the one that was read before asking.
    """
    here = [a for a in candidates if a.connected and a.here is not False]
    bare = [a for a in candidates if not a.connected]
    if row.asked is Asked.ANY:
        return here + bare
    before = row.others or ()
    if row.asked is Asked.CONNECT:
        # Only we would have completed ours.
        for found in here:
            if found.id not in before and found.status != "attached":
                return [found]
    # Cinder shows no host for a bare one, such as a failed connect leaves.
    bare = [a for a in bare if a.id not in before]
    if row.others is not None:
        return bare[-1:]  # any later one is another host's
    if not changed:
        bare = bare[:-1]  # the volume was reserved before we asked
    return bare[:1]

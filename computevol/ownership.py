"""What is ours: which disks, which attachments, and who shares the device."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from computevol import naming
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
from computevol.parts import Parts
from computevol.ports import Host


def footprint(host: Host, row: Row) -> Footprint:
    if row.connection is None or row.link is None:
        return Footprint()
    return host.look(row.connection, row.device)


def view(host: Host, row: Row, domain: Domain | None) -> GuestView:
    """A disk is ours by its alias or its serial, together with its source."""
    if domain is None or not domain.disks:
        return GuestView(domain=domain)
    paths = footprint(host, row).paths
    recorded = row.device.source.name if row.device else None

    def marked(disk: Disk) -> bool:
        if disk.alias and disk.alias == row.alias:
            return True
        # A swapped disk and its first volume differ in the alias's suffix.
        stem = f"ua-{row.serial}"
        twins = all(
            (a or "").startswith(stem) for a in (disk.alias, row.alias)
        )
        return bool(disk.serial) and disk.serial == row.serial and not twins

    def intrudes(disk: Disk) -> bool:
        if marked(disk):
            return any(map(leads_here, disk.backing))
        # With no device we know only an address, which may have been reused.
        if row.state is State.DETACHING and row.device is None:
            if naming.volume_named_by(disk):
                return False
        return any(map(reads, (disk.source, *disk.backing)))

    @functools.cache
    def reads(source: str | None) -> bool:
        return bool(source and paths and host.resolve(source) in paths)

    def leads_here(source: str | None) -> bool:
        return bool(source) and (source == recorded or reads(source))

    def ours(disks: Iterable[Disk]) -> Disk | None:
        return _first(d for d in disks if marked(d) and leads_here(d.source))

    original = _first(
        disk
        for disk in domain.live
        if row.replaces and marked(disk) and disk.target == row.swap_target
    )
    return GuestView(
        domain=domain,
        live=ours(domain.live),
        saved=ours(domain.saved),
        image=ours(domain.image),
        intruder=_first(filter(intrudes, domain.disks)),
        original=original,
        copying=_first(d for d in domain.live if leads_here(d.mirror)),
    )


def _first(disks: Iterable[Disk]) -> Disk | None:
    return next(iter(disks), None)


def neighbours(parts: Parts, row: Row) -> list[Row]:
    """The other rows for this volume on this host."""
    rows = parts.store.rows(host=row.host, volume_id=row.volume_id)
    return [other for other in rows if other.uuid != row.uuid]


def guests_using(parts: Parts, row: Row, found: Footprint) -> list[Domain]:
    """The domains that a disconnect would harm, whether or not they are ours.

    In a stopped domain a device's path may be stale, so there the serial
    must agree as well.
    """

    def served(disk: Disk) -> bool:
        return any(found.serves(parts.host.resolve(s)) for s in disk.sources)

    def uses(domain: Domain) -> bool:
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
        return any(map(served, disks))

    return list(filter(uses, parts.guest.domains()))


def own_paths(parts: Parts, row: Row) -> Footprint:
    """What leads to this very volume: no mount, and no LUN whose address
    has since gone to another row's volume."""
    paths = footprint(parts.host, row).paths
    for other in parts.store.rows(host=row.host) if paths else ():
        if other.volume_id != row.volume_id and other.holds_host:
            if other.device and other.link == row.link:
                paths -= footprint(parts.host, other).paths
    return Footprint(paths=paths)


def connection_is_shared(parts: Parts, row: Row, found: Footprint) -> bool:
    """Whether anybody else needs the LUN or the mount."""
    assert row.link is not None
    return any(
        other.uuid != row.uuid
        and other.holds_host
        and other.link is not None
        and other.link.shared == row.link.shared
        # A LUN's address may since have gone to another volume.
        and (
            found.mount
            or other.volume_id == row.volume_id
            or found.paths & footprint(parts.host, other).paths
        )
        for other in parts.store.rows(host=row.host)
    ) or bool(guests_using(parts, row, found))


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

"""Who uses a volume on this host: which disks, guests and mappings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from computevol.model import (
    Attachment,
    Disk,
    Domain,
    GuestView,
    HostPaths,
    HostState,
    Mapping,
    Observation,
    State,
    replace,
)
from computevol.policy.identity import (
    FoundDevice,
    MappedDisk,
    Verdict,
    bears,
    marked,
    may_own,
    verdict,
)


def view(
    mapping: Mapping, domain: Domain | None, host: HostState
) -> GuestView:
    if domain is None or not domain.disks:
        return GuestView(domain)
    found, device = host.of(mapping), mapping.on_host.device
    recorded = device.source.name if device else None

    def reads(source: str | None) -> bool:
        if not (source and found.paths):
            return False
        return host.resolve(source) in found.paths

    def leads_here(source: str | None) -> bool:
        return bool(source) and (source == recorded or reads(source))

    def ours(disk: Disk) -> bool:
        evidence = MappedDisk(disk, leads_here(disk.source))
        return verdict(mapping, evidence) is Verdict.OURS

    def foreign(disk: Disk) -> bool:
        if marked(mapping, disk):
            return any(map(leads_here, disk.backing))
        if not any(map(reads, (disk.source, *disk.backing))):
            return False
        ambiguous = host.resolve(disk.source) in found.ambiguous
        evidence = MappedDisk(disk, True, ambiguous)
        if verdict(mapping, evidence) is Verdict.ANOTHERS:
            # It is no reason to stay, but a plug would share its device.
            return mapping.state is not State.DETACHING and not ambiguous
        return True

    mine = [disk for disk in domain.live if marked(mapping, disk)]
    return GuestView(
        domain,
        live=_first(filter(ours, domain.live)),
        saved=_first(filter(ours, domain.saved)),
        image=_first(filter(ours, domain.image)),
        foreign_disk=_first(filter(foreign, domain.disks)),
        original=_first(d for d in mine if d.target == mapping.swap.target),
        copying=_first(d for d in mine if leads_here(d.mirror)),
    )


def _first(disks: Iterable[Disk]) -> Disk | None:
    return next(iter(disks), None)


def unmapped_disks(
    domain: Domain | None, mappings: Iterable[Mapping], host: HostState
) -> list[Disk]:
    """The domain's disks that none of these mappings owns."""
    views = [view(each, domain, host) for each in mappings]
    owned = {disk for v in views for disk in (v.live, v.saved, v.image)}
    return [d for d in (domain.disks if domain else ()) if d not in owned]


def without_own_disk(mapping: Mapping, domain: Domain) -> Domain:
    """The domain as a dry run's detach would have left it."""
    if domain.id != mapping.instance_id:
        return domain
    return replace(
        domain,
        live=tuple(d for d in domain.live if not marked(mapping, d)),
        saved=tuple(d for d in domain.saved if not marked(mapping, d)),
    )


def source_is_connected(mapping: Mapping, host: HostState) -> bool:
    """Whether the recorded source leads to the volume, and to no other."""
    device, found = mapping.on_host.device, host.of(mapping)
    sure = found.paths - found.ambiguous
    return device is not None and host.resolve(device.source.name) in sure


def at_same_address(
    mapping: Mapping, on_this_host: Iterable[Mapping]
) -> list[Mapping]:
    """The other mappings whose connection info names the LUN or the mount,
    or is unknown."""
    location = mapping.on_host.location
    return [
        other
        for other in on_this_host
        if other.uuid != mapping.uuid and other.holds_host
        if location
        if other.damaged or _address(other) == _address(mapping)
    ]


def _address(mapping: Mapping) -> str | None:
    location = mapping.on_host.location
    return (location.shared or location.target) if location else None


def _users(
    mapping: Mapping,
    found: HostPaths,
    domains: Iterable[Domain],
    host: HostState,
) -> Iterator[tuple[Domain, Disk | None]]:
    """The domains that a disconnect would harm, each with the disk if it is
    one. In a stopped domain a device's path may be stale, so there the serial
    must agree as well."""

    def is_served(disk: Disk) -> bool:
        paths = [host.resolve(source) for source in disk.sources]
        if found.ambiguous.intersection(paths):
            evidence = MappedDisk(disk, at_address=True, ambiguous=True)
            return verdict(mapping, evidence) is not Verdict.ANOTHERS
        return any(map(found.serves, paths))

    serial, mount = mapping.disk.serial, found.mount
    for domain in domains:
        disks = [
            *domain.live,
            *(d for d in domain.saved if mount or d.serial == serial),
            *(d for d in domain.image if mount or d.serial in (None, serial)),
        ]
        yield from ((domain, disk) for disk in disks if is_served(disk))
        if any(found.serves(host.resolve(s)) for s in domain.other_sources):
            yield domain, None


def may_have_readers(mapping: Mapping, seen: Observation) -> bool:
    """Whether a guest with no mapping may need the export that is to go."""
    unproven = mapping.adopted or seen.left_connected
    return mapping.state is State.RELEASING and unproven


def at_address(
    mapping: Mapping, domains: Iterable[Domain], host: HostState
) -> list[tuple[Domain, Disk | None]]:
    """The users of the volume's own paths, and not only of its mount."""
    found = replace(host.of(mapping), mount=None)
    return list(_users(mapping, found, domains, host))


def readers(
    mapping: Mapping,
    others: Iterable[Mapping],
    domains: Iterable[Domain],
    host: HostState,
    attached_here: Iterable[Attachment] | None,
) -> tuple[str, ...]:
    """The domains that may be reading this very volume, and not a LUN whose
    address has since gone to another. None: Cinder tells only an admin."""
    found = replace(host.of(mapping), mount=None)
    if attached_here is not None and not any(
        each.volume_id != mapping.volume_id
        and host.at(each.connection).paths & found.paths
        for each in attached_here
    ):
        # A mapping may be stale, and a swapped disk keeps its first serial.
        return tuple(d.id for d, _ in at_address(mapping, domains, host))
    for other in others:
        same = other.on_host.location == mapping.on_host.location
        if other.volume_id != mapping.volume_id and same:
            if other.on_host.device:
                paths = found.paths - host.of(other).paths
                found = replace(found, paths=paths)
    return tuple(
        domain.id
        for domain, disk in _users(mapping, found, domains, host)
        if disk is None
        or verdict(mapping, MappedDisk(disk, True)) is not Verdict.ANOTHERS
    )


def device(
    mapping: Mapping,
    others: Sequence[Mapping],
    domains: Iterable[Domain],
    host: HostState,
) -> FoundDevice:
    """What the host and the store show of the LUN or the mount."""
    found = host.of(mapping)
    shared = any(
        found.mount or other.volume_id == mapping.volume_id for other in others
    )
    # Once the guest has let go, its address may have gone to any volume.
    free = mapping.state is State.RELEASING
    return FoundDevice(
        used=shared or any(_users(mapping, found, domains, host)),
        disputed=any(
            found.paths & host.of(other).paths or (other.damaged and free)
            for other in others
        ),
    )


def device_needs_cinder(
    mapping: Mapping, seen: Observation, found: HostPaths, use: FoundDevice
) -> bool:
    """Whether an attachment that is not ours may account for the device."""
    if use.used or found.mount or not found.connected:
        return False
    # A volume that one guest had until a moment ago needs no word of Cinder.
    known = mapping.state is State.DETACHING and seen.had_disk
    return not known or mapping.volume.multiattach or use.disputed


def attachments_at(
    mapping: Mapping,
    others: Iterable[Mapping],
    attached_here: Iterable[Attachment],
    host: HostState,
) -> tuple[Attachment, ...]:
    """Those that lead to the device, less the volume's other mappings'."""
    found = host.of(mapping)
    sharers = [
        other
        for other in others
        if other.uuid != mapping.uuid and other.volume_id == mapping.volume_id
    ]
    return tuple(
        each
        for each in attached_here
        if not any(may_own(other, each) for other in sharers)
        and host.at(each.connection).paths & (found.paths - found.ambiguous)
    )


def may_know_a_device(
    mapping: Mapping, neighbours: Iterable[Mapping]
) -> list[Mapping]:
    """If the mapping has no connection info, only another pending release
    may know where a scan has put the volume's device."""
    if mapping.on_host.location:
        return []
    return [
        other
        for other in neighbours
        if other.host == mapping.host and other.on_host.has_connect
    ]


def secret_is_shared(
    mapping: Mapping, of_volume: Iterable[Mapping], domains: Iterable[Domain]
) -> bool:
    """Whether another mapping or guest needs libvirt's key of the volume."""
    by_serial = mapping.disk.secret is None
    return any(
        other.uuid != mapping.uuid and other.holds_host for other in of_volume
    ) or any(
        disk.secret == mapping.disk.secret
        # Its own guest has let go, but keeps the serial after a swap.
        or (
            by_serial
            and domain.id != mapping.instance_id
            and bears(disk, mapping.volume_id)
        )
        for domain in domains
        for disk in domain.disks
        if disk.secret
    )

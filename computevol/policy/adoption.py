"""Rebuilding a mapping from what the guest, the host and Cinder still hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from computevol.model import (
    Attachment,
    ConnectionInfo,
    Device,
    Disk,
    Evidence,
    HostState,
    Mapping,
    NovaInstance,
    OnHost,
    Source,
    Volume,
    replace,
)
from computevol.policy import naming, usage
from computevol.policy.identity import FoundDisk, Verdict, bears, verdict


@dataclass(frozen=True)
class Adopted:
    mapping: Mapping
    #: The volume's disk in the guest.
    disk: Disk | None
    #: Failing that, a disk that may be the volume's, with no proof.
    unproven: Disk | None
    #: Whether connection info leads to the disk's source.
    matched: bool


class Judged(NamedTuple):
    disk: Disk
    #: The connection info that leads to it.
    connection: ConnectionInfo | None
    verdict: Verdict


def needs_more(mapping: Mapping, evidence: Evidence, any_device: bool) -> bool:
    """Whether there are traces of the volume, but no disk that is plainly
    its own. Only then are the host's devices and the instance's other
    attachments worth reading."""
    host, domain = evidence.host, evidence.domain
    mine = [
        each
        for each in evidence.attachments or ()
        if each.instance_id == mapping.instance_id
    ]
    paths = {
        p for a in mine if a.may_be_here for p in host.at(a.connection).paths
    }
    disks = usage.unmapped_disks(domain, evidence.siblings, host)
    marked = [disk for disk in disks if bears(disk, mapping.volume_id)]
    if any(host.resolve(disk.source) in paths for disk in marked):
        return False
    return bool(mine or marked or mapping.nova or any_device)


def adopt(
    mapping: Mapping,
    evidence: Evidence,
    attachments: Sequence[Attachment],
    *,
    any_device: bool = False,
) -> Adopted:
    """Fill in the connection info and the disk.

    ``attachments`` are those to take. ``any_device``: the caller means the
    volume's device on this host, even if nothing ties it to the instance.
    """
    if mapping.nova is None:
        return _rebuild(mapping, evidence, attachments, any_device)
    # Nova keeps one set of details for all hosts, and keeps it after the
    # export has gone. Here that address may be another volume's (LP 2012365).
    local = [each for each in attachments if each.here is not False]
    if not _novas_details_hold(mapping, evidence, local):
        without = OnHost(device=mapping.on_host.device)
        mapping = replace(mapping, on_host=without)
    found = _rebuild(mapping, evidence, local, any_device)
    on_host, domain = found.mapping.on_host, evidence.domain
    if on_host.connection is None or (
        found.matched
        or (domain and found.disk in domain.live)
        or any(
            a.connection == on_host.connection or a.here is None for a in local
        )
        or on_host.connection.data.get("volume_id") == mapping.volume_id
        or (on_host.location and on_host.location.source)
    ):
        return found
    # Only a stopped guest's path led to that device.
    mapping = replace(found.mapping, on_host=OnHost(device=on_host.device))
    return replace(found, mapping=mapping)


def _novas_details_hold(
    mapping: Mapping, evidence: Evidence, attachments: Sequence[Attachment]
) -> bool:
    """Whether Nova's stored details are known to mean the volume here."""
    host = evidence.host
    domain = evidence.domain
    info = mapping.on_host.connection
    if info is None:
        return False
    if host.location(info).source:
        return True  # they name the volume, and not an address
    found = host.at(info)
    disks = usage.unmapped_disks(domain, evidence.siblings, host)
    readers = [d for d in disks if host.resolve(d.source) in found.paths]
    mine = [each for each in readers if bears(each, mapping.volume_id)]
    if mine != readers and not (mine and found.ambiguous):
        return False
    # Cinder has neither a host nor details for what the old API attached.
    old = any(each.connected and each.here is None for each in attachments)
    return old or any(domain and each in domain.live for each in readers)


def _rebuild(
    mapping: Mapping,
    evidence: Evidence,
    attachments: Sequence[Attachment],
    any_device: bool,
) -> Adopted:
    host = evidence.host
    given = [each.connection for each in attachments]
    details = list(filter(None, [*given, mapping.on_host.connection]))
    judged = judge_disks(mapping, evidence, details)
    # A disk that connection info leads to comes before one only marked.
    ours = [each for each in judged if each.verdict is Verdict.OURS]
    best = min(ours, key=lambda each: not each.connection, default=None)
    disk, info = (best.disk, best.connection) if best else (None, None)
    unproven = (j.disk for j in judged if j.verdict is Verdict.UNPROVEN)
    matched = info is not None
    if info is None and (disk or attachments or any_device):
        info = _from_device(mapping, evidence, disk)
    if info := info or next(iter(details), None):
        on_host = OnHost.before_connect(info, host.location(info))
        mapping = replace(mapping, on_host=on_host)
    if disk:
        mapping = with_disk(mapping, disk, host)
    doubt = None if disk else next(unproven, None)
    return Adopted(replace(mapping, adopted=True), disk, doubt, matched)


def judge_disks(
    mapping: Mapping, evidence: Evidence, details: Sequence[ConnectionInfo]
) -> list[Judged]:
    """Each disk that no other mapping owns, and whether it is this one's."""
    host, here = evidence.host, evidence.attached_here
    swap = swapped_for(evidence.volume, here or (), evidence.instance)
    rows = evidence.instance.mappings if evidence.instance else ()
    judged = []
    for disk in usage.unmapped_disks(evidence.domain, evidence.siblings, host):
        path = host.resolve(disk.source)
        info = next((c for c in details if path in host.at(c).paths), None)
        found = FoundDisk(
            disk,
            at_address=info is not None,
            ambiguous=path in host.at(info).ambiguous,
            attached_as=None
            if here is None
            else frozenset(
                a.volume_id
                for a in here
                if path in host.at(a.connection).paths
            ),
            recorded_as=(named := recorded_as(disk, evidence.instance)),
            recorded_beside=frozenset(m.volume_id for m in rows) - named,
            swap_begun=swap is not None,
        )
        judged.append(Judged(disk, info, verdict(mapping, found)))
    return judged


def recorded_as(disk: Disk, instance: NovaInstance | None) -> frozenset[str]:
    """The volumes whose rows in Nova's table have the disk's device name."""
    name = naming.device_name(disk.target)
    rows = instance.mappings if instance else ()
    return frozenset(m.volume_id for m in rows if m.disk.device_name == name)


def swapped_for(
    volume: Volume | None,
    attached_here: Sequence[Attachment],
    instance: NovaInstance | None,
) -> str | None:
    """The volume that Nova may have been putting in this one's place."""
    if not (instance and volume):
        return None
    # Nova deletes the old attachment before it changes its row.
    released = all(each.volume_id != volume.id for each in attached_here)
    if released or volume.status in ("detaching", "retyping"):
        for each in attached_here:
            if instance.mappings and not instance.mapping_of(each.volume_id):
                return each.volume_id
    return None


def _from_device(
    mapping: Mapping, evidence: Evidence, disk: Disk | None
) -> ConnectionInfo | None:
    """Connection info made from the host's device, when Cinder has none."""
    host = evidence.host
    path = host.resolve(disk.source) if disk else None
    # Only a disk gives a share in a device that another mapping accounts for,
    # and none if it is another volume's: a migration keeps the old name.
    anothers = {
        other.on_host.location.target
        for other in evidence.on_this_host
        if other.on_host.location and other.holds_host
        if disk is None or other.volume_id != mapping.volume_id
    }
    anothers |= {
        host.location(each.connection).target
        for each in evidence.attached_here or ()
        if each.connection and each.volume_id != mapping.volume_id
        if path in host.at(each.connection).paths
    }
    for info in host.devices:
        found, named = host.at(info), info.data.get("volume_id")
        reads = path and found.serves(path) and path not in found.ambiguous
        if named == mapping.volume_id or (named is None and reads):
            if host.location(info).target not in anothers:
                return info
    return None


def with_disk(mapping: Mapping, disk: Disk, host: HostState) -> Mapping:
    """The mapping of a disk that somebody else has put in the guest."""
    resolve, known = host.resolve, mapping.on_host.device
    source = Source(kind=disk.kind, name=disk.source)
    if known and resolve(known.source.name) == resolve(disk.source):
        source = replace(known.source, name=disk.source)
    was = mapping.disk
    in_guest = replace(
        was,
        device_name=naming.device_name(disk.target),
        bus=disk.bus,
        device_type=disk.device,
        serial=disk.serial or was.serial,
        alias=disk.alias
        if (disk.alias or "").startswith("ua-")
        else was.alias,
        read_only=disk.read_only,
        boot_index=disk.boot_order - 1 if disk.boot_order else was.boot_index,
        secret=disk.secret,
    )
    on_host = replace(mapping.on_host, device=Device(source))
    # Cinder may be down, and the device somebody else's too.
    shared = mapping.volume.multiattach or disk.shareable
    volume = replace(mapping.volume, multiattach=shared)
    return replace(mapping, disk=in_guest, on_host=on_host, volume=volume)


def holding(mapping: Mapping, attachments: Sequence[Attachment]) -> Mapping:
    """The mapping with these to delete. Another host's is never its own."""
    own = next((a.id for a in attachments if a.here is not False), None)
    cinder = replace(
        mapping.cinder,
        attachment_id=own,
        extra_attachment_ids=tuple(a.id for a in attachments if a.id != own),
        # A connect that failed half way shows as a bare attachment, and the
        # old API's attachments have no details either.
        export_may_remain=mapping.cinder.export_may_remain
        or any(each.connection is None for each in attachments),
    )
    return replace(mapping, cinder=cinder)

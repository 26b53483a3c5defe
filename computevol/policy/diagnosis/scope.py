"""What a snapshot must hold, and so what is asked of Cinder and Nova."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Iterator

from computevol.model import (
    Age,
    Attachment,
    Disk,
    Domain,
    Mapping,
    NovaInstance,
    Snapshot,
    Volume,
    replace,
)
from computevol.policy import instances, naming

# Cinder names the host of a half-made attachment only when it is guessed.
_GUESSES = 20


def is_narrow(snapshot: Snapshot) -> bool:
    return bool(snapshot.instance_id or snapshot.volume_id)


def age(snapshot: Snapshot, volume: Volume) -> Age:
    seconds = snapshot.taken_at - volume.updated_at
    return Age(
        datetime.datetime.fromtimestamp(
            volume.updated_at, datetime.timezone.utc
        ),
        seconds,
        past_grace=seconds >= snapshot.grace_time,
        stale=seconds >= snapshot.stale_time,
    )


def unknown_domains(snapshot: Snapshot) -> set[str]:
    return snapshot.unread_domains.keys() - snapshot.domains.keys()


def instances_here(snapshot: Snapshot) -> list[NovaInstance]:
    """Those whose rows are judged: the host's, or all of the cell's."""
    return [
        each
        for each in snapshot.instances.values()
        if snapshot.host_name in (None, each.host)
    ]


def local_instances(snapshot: Snapshot) -> set[str | None]:
    """Those whose attachments are judged, wherever they are connected."""
    novas = (each.id for each in instances_here(snapshot))
    named = filter(None, [snapshot.host_name and snapshot.instance_id])
    return {*snapshot.domains, *novas, *named}


def is_judged_anyway(snapshot: Snapshot, attachment: Attachment) -> bool:
    """Whether it is judged although its instance is not known here. A
    reservation is tied to no host, and so only if its volume was named."""
    named = snapshot.volume_id == attachment.volume_id
    if snapshot.host_name is None:
        return named or attachment.host in snapshot.compute_hosts.names
    return bool(attachment.here or (named and not attachment.connected))


def all_mappings(snapshot: Snapshot) -> list[Mapping]:
    novas = (m for each in instances_here(snapshot) for m in each.mappings)
    return [*snapshot.mappings, *novas]


def owners(snapshot: Snapshot, of_volume: Iterable[Attachment]) -> list[str]:
    """The instances whose attachments are listed."""
    if is_narrow(snapshot):
        found = {snapshot.instance_id, *(a.instance_id for a in of_volume)}
        found |= {
            each.id
            for each in snapshot.instances.values()
            if each.mapping_of(snapshot.volume_id or "")
        }
    else:
        found = local_instances(snapshot)
        found |= {each.instance_id for each in snapshot.mappings}
    return sorted(filter(None, found))


def may_have_other_holders(snapshot: Snapshot) -> list[str]:
    """The volumes whose status their completed attachments do not give."""
    return [
        each.id
        for each in snapshot.volumes.values()
        if each.id != snapshot.volume_id
        if each.status != "in-use" or not each.attachments
    ]


def volumes(snapshot: Snapshot, listed: Iterable[Attachment]) -> set[str]:
    """Those that there is any trace of, for the instance if one is named."""
    local = local_instances(snapshot)
    failed = (m for i in instances_here(snapshot) for m in i.failed_attaches)
    traces: list[tuple[str | None, str | None]] = [
        (each.instance_id, each.volume_id)
        for some in (all_mappings(snapshot), failed, snapshot.attached_here)
        for each in some
    ]
    traces += [
        (a.instance_id, a.volume_id) for a in listed if a.instance_id in local
    ]
    traces += [
        (domain.id, named)
        for domain in snapshot.domains.values()
        for disk in domain.disks
        for named in (
            naming.volume_named_by(disk),
            naming.volume_in(disk.source),
        )
    ]
    found = [v for i, v in traces if snapshot.instance_id in (None, i)]
    return set(filter(None, [*found, snapshot.volume_id]))


def by_volume(
    snapshot: Snapshot, listed: Iterable[Attachment], wanted: set[str]
) -> dict[str, list[Attachment]]:
    """The wanted volumes' attachments, each with its host if that is known,
    and with its connection info if that host is this one."""
    completed = [a for v in snapshot.volumes.values() for a in v.attachments]
    here = {each.id: each for each in snapshot.attached_here}
    # A cell is listed in several ways, which must give one order.
    first = here.values() if snapshot.host_name else completed
    found: dict[str, list[Attachment]] = {}
    for each in {a.id: a for a in (*first, *listed, *completed)}.values():
        if each.id in here:
            each = replace(here[each.id], status=each.status)
        elif each.connected:
            each = replace(each, here=False if snapshot.host_name else None)
        if each.volume_id in wanted:
            found.setdefault(each.volume_id, []).append(each)
    return found


def all_attachments(snapshot: Snapshot) -> Iterator[Attachment]:
    return (a for listed in snapshot.attachments.values() for a in listed)


def judges_loose(snapshot: Snapshot, volume_id: str) -> bool:
    """Nothing ties a volume that nobody has to a host, unless it is named."""
    cell = snapshot.host_name is None and not is_narrow(snapshot)
    return cell or snapshot.volume_id == volume_id


def is_nobodys(snapshot: Snapshot, volume_id: str) -> bool:
    return not (
        snapshot.attachments.get(volume_id)
        or any(each.volume_id == volume_id for each in snapshot.mappings)
        or any(i.mapping_of(volume_id) for i in snapshot.instances.values())
    )


def unplaced(snapshot: Snapshot) -> Iterator[tuple[Attachment, list[str]]]:
    """Nova's half-made attachments elsewhere, with the hosts to ask about."""
    for each in all_attachments(snapshot):
        instance = snapshot.instances.get(each.instance_id or "")
        if (
            each.status in ("reserved", "attached")
            or each.host
            or not instance
        ):
            continue
        if not instances.at_work(instance, None):
            moves = instance.migrations[::-1]
            ends = [h for m in moves for h in (m.destination, m.source)]
            hosts = [
                instance.host,
                *ends,
                *sorted(snapshot.compute_hosts.names),
            ]
            yield each, list(dict.fromkeys(filter(None, hosts)))[:_GUESSES]


def unexplained(snapshot: Snapshot) -> set[str]:
    """The volumes with an attachment that another host's mapping may hold."""
    held = {i for each in all_mappings(snapshot) for i in each.attachment_ids}
    local = local_instances(snapshot) | {
        m.instance_id for m in snapshot.mappings
    }
    return {
        each.volume_id
        for each in all_attachments(snapshot)
        if each.id not in held and each.instance_id
        if each.instance_id in local or is_judged_anyway(snapshot, each)
    }


def instances_to_look_up(snapshot: Snapshot) -> list[str]:
    """What looks orphaned may be deleted, or on another host."""
    owners = {each.instance_id for each in all_attachments(snapshot)}
    owners |= {*snapshot.domains, *(m.instance_id for m in snapshot.mappings)}
    return sorted(set(filter(None, owners)) - snapshot.instances.keys())


def disks_to_measure(snapshot: Snapshot) -> Iterator[tuple[str, Disk]]:
    """Measuring takes QEMU's time, so only where an extend may be missing."""
    for mapping in all_mappings(snapshot):
        volume = snapshot.volumes.get(mapping.volume_id)
        domain = snapshot.domains.get(mapping.instance_id)
        instance = snapshot.instances.get(mapping.instance_id)
        if not (volume and domain and mapping.at_rest):
            continue
        failed = instance and "extend_volume" in instance.failed_actions
        if failed or (mapping.volume.size or volume.size) < volume.size:
            for disk in domain.live:
                if naming.device_name(disk.target) == mapping.disk.device_name:
                    yield domain.id, disk


def reaches_further(snapshot: Snapshot) -> bool:
    """Whether what was named has a part on another host, or on none."""
    named = [
        each.instance_id
        for each in all_attachments(snapshot)
        if each.volume_id == snapshot.volume_id and each.connected
        if not (each.here or each.instance_id in snapshot.instances)
    ]
    owners = {
        each.instance_id
        for each in all_attachments(snapshot)
        if each.volume_id == snapshot.volume_id
    }
    return bool(named) or any(
        each.host != snapshot.host_name
        for each in snapshot.instances.values()
        if each.id == snapshot.instance_id
        or each.id in owners
        or each.mapping_of(snapshot.volume_id or "")
    )


def domain_of_another_cell(snapshot: Snapshot) -> Domain | None:
    """One that Nova made, if the database that we read is not this host's."""
    ours = snapshot.host_name in snapshot.compute_hosts.names
    for domain in (
        () if ours or "store" in snapshot.unread else snapshot.domains.values()
    ):
        if domain.nova_owned and domain.id not in snapshot.instances:
            if snapshot.instance_id in (None, domain.id):
                return domain
    return None

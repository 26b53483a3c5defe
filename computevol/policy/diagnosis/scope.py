"""What a snapshot must hold, so that the calls grow only with pages."""

from __future__ import annotations

from collections.abc import Iterable

from computevol.model import (
    STUCK,
    Attachment,
    Domain,
    Mapping,
    NovaInstance,
    Snapshot,
    replace,
)
from computevol.policy import naming


def instances_here(snapshot: Snapshot) -> list[NovaInstance]:
    """Those whose rows are judged: the host's, or all of the cell's."""
    return [
        each
        for each in snapshot.instances.values()
        if snapshot.host_name is None
        or (each.host == snapshot.host_name and not each.deleted)
    ]


def local_instances(snapshot: Snapshot) -> set[str | None]:
    """Those whose attachments are judged, wherever they are connected."""
    novas = (each.id for each in instances_here(snapshot))
    named = filter(None, [snapshot.host_name and snapshot.instance_id])
    return {*snapshot.domains, *novas, *named}


def is_this_hosts(snapshot: Snapshot, attachment: Attachment) -> bool:
    """Whether it is judged here although its instance is not. A reservation
    is tied to no host, and so only if its volume was named."""
    named = snapshot.volume_id and not attachment.connected
    return bool(snapshot.host_name and (attachment.here or named))


def all_mappings(snapshot: Snapshot) -> list[Mapping]:
    novas = (m for each in instances_here(snapshot) for m in each.mappings)
    return [*snapshot.mappings, *novas]


def failed_attaches(snapshot: Snapshot) -> set[str]:
    """The volumes of which it matters whether they still exist."""
    return {
        mapping.volume_id
        for instance in instances_here(snapshot)
        if snapshot.instance_id in (None, instance.id)
        for mapping in instance.failed_attaches
        if snapshot.volume_id in (None, mapping.volume_id)
    }


def volumes(snapshot: Snapshot) -> set[str]:
    """Those that the host has any trace of."""
    disks = (d for domain in snapshot.domains.values() for d in domain.disks)
    return {
        *(each.volume_id for each in all_mappings(snapshot)),
        *(each.volume_id for each in snapshot.attached_here),
        *filter(None, map(naming.volume_named_by, disks)),
        *failed_attaches(snapshot),
        *snapshot.attachments,
    }


def by_volume(
    snapshot: Snapshot, listed: Iterable[Attachment]
) -> dict[str, list[Attachment]]:
    """Those of the cloud's attachments that matter here, each with its host
    and connection info if that is this one."""
    everything = snapshot.volume_id or snapshot.host_name is None
    local, wanted = local_instances(snapshot), volumes(snapshot)
    here = {each.id: each for each in snapshot.attached_here}
    found: dict[str, list[Attachment]] = {}
    for each in listed:
        if everything or each.instance_id in local or each.volume_id in wanted:
            if each.connected and snapshot.host_name:
                each = here.get(each.id) or replace(each, here=False)
            found.setdefault(each.volume_id, []).append(each)
    return found


def unexplained(snapshot: Snapshot) -> set[str]:
    """The volumes with an attachment that another host's mapping may hold."""
    held = {i for each in all_mappings(snapshot) for i in each.attachment_ids}
    local = local_instances(snapshot) | {
        m.instance_id for m in snapshot.mappings
    }
    return {
        each.volume_id
        for listed in snapshot.attachments.values()
        for each in listed
        if each.id not in held and each.instance_id
        if each.instance_id in local or is_this_hosts(snapshot, each)
    }


def statuses_to_list(snapshot: Snapshot) -> Iterable[str | None]:
    """None: all volumes, as it matters whether some exist, or are shared."""
    if snapshot.volume_id:
        return ()
    if snapshot.host_name is None:
        return STUCK
    if _is_in_doubt(snapshot):
        return [None]
    return STUCK if volumes(snapshot) else ()


def volumes_to_show(snapshot: Snapshot) -> set[str]:
    """Those that are read one by one, as the lists may lack them."""
    if snapshot.volume_id:
        return {snapshot.volume_id}
    found = failed_attaches(snapshot)
    for listed in () if snapshot.host_name else snapshot.attachments.values():
        for each in listed:
            # It may be the new volume of a retype.
            instance = snapshot.instances.get(each.instance_id or "")
            if instance and instance.mappings and each.connected:
                if not instance.mapping_of(each.volume_id):
                    found.add(each.volume_id)
    return found


def _is_in_doubt(snapshot: Snapshot) -> bool:
    mappings = [m for m in all_mappings(snapshot) if not m.release_pending]
    for mapping in mappings:
        listed = snapshot.attachments.get(mapping.volume_id, ())
        if mapping.cinder.attachment_id not in {each.id for each in listed}:
            return True
        holders = {each.instance_id for each in listed}
        if len(holders) > 1 and not mapping.volume.multiattach:
            return True
    mapped = {(each.instance_id, each.volume_id) for each in mappings}
    names = {(each.instance_id, each.disk.device_name) for each in mappings}
    return any(
        (each.instance_id, each.volume_id) not in mapped
        for each in snapshot.attached_here
        if each.instance_id in snapshot.domains
    ) or any(
        (domain.id, naming.device_name(disk.target)) not in names
        for domain in snapshot.domains.values()
        for disk in domain.disks
        if naming.volume_named_by(disk)
    )


def instances_to_look_up(snapshot: Snapshot) -> set[str]:
    """What looks orphaned may be deleted, or on another host."""
    if snapshot.host_name is None and snapshot.instance_id:
        return {snapshot.instance_id}
    owners = {
        each.instance_id
        for listed in snapshot.attachments.values()
        for each in listed
        if each.instance_id == snapshot.instance_id
        or snapshot.host_name is None
        or is_this_hosts(snapshot, each)
    }
    owners |= {*snapshot.domains, *(m.instance_id for m in snapshot.mappings)}
    return set(filter(None, owners)) - snapshot.instances.keys()


def domain_of_another_cell(snapshot: Snapshot) -> Domain | None:
    """One that Nova made, and that is not in the database that we read."""
    for domain in (
        () if "store" in snapshot.unread else snapshot.domains.values()
    ):
        if domain.nova_owned and domain.id not in snapshot.instances:
            if snapshot.instance_id in (None, domain.id):
                return domain
    return None

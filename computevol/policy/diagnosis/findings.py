"""The findings: one function and one row of ``KINDS`` for each.

An instance's volume gets the first finding of ``KINDS`` whose function has a
problem with it. The manual's table and the metrics are made from the rows.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from computevol.model import (
    NOBODY,
    STUCK,
    Attachment,
    Goal,
    Mapping,
    Remedy,
    Snapshot,
    State,
)
from computevol.model.errors import Conflict
from computevol.policy.diagnosis import scope
from computevol.policy.diagnosis.pairs import Pair, Pairs
from computevol.policy.diagnosis.problem import Kind, Problem
from computevol.policy.identity import bears

_NOBODY_USES = (
    "no other cell or service, such as Zun or cinder-backup, uses it"
)
# What says where a volume is, beside the location's target.
_WHERE = ("hosts", "ports", "auth_username", "secret_uuid")


def _command(verb: str, pair: Pair, *flags: str) -> str:
    return " ".join((verb, pair.instance_id, pair.volume_id, *flags))


def _detach(pair: Pair, detail: str) -> Problem:
    """Only a person takes a disk from a running guest."""
    running = pair.disks or pair.guest.uses
    only_if = "the running guest is to lose the disk" if running else ""
    return Problem(detail, None, _command("volume-detach", pair), only_if)


def _detach_one(pair: Pair, attachment: Attachment) -> str:
    return _command("volume-detach", pair, "--attachment", attachment.id)


def _if_connected(snapshot: Snapshot, volume_id: str) -> str:
    """A forced detach would cut off whoever has the volume's device."""
    status = snapshot.volumes[volume_id].status
    at_work = status not in ("available", "in-use", *STUCK)
    named = (each.data.get("volume_id") for each in snapshot.host.devices)
    return _NOBODY_USES if at_work or volume_id in named else ""


def unfinished_retype(pair: Pair) -> Problem | None:
    if pair.from_afar:
        status = pair.volume and pair.volume.migration_status
        kind, _, old_id = (status or "").partition(":")
        if kind != "target" or pair.recorded or not pair.attachments:
            return None
        return Problem(
            f"the guest may read volume {pair.volume_id} and have its latest "
            f"data there, while Nova names {old_id}; audit on its host tells",
            for_a_person=True,
        )
    ids = (pair.pivot.old_id, pair.pivot.new_id) if pair.pivot else ()
    volumes = filter(None, map(pair.snapshot.volumes.get, ids))
    if any(v.migration_status not in (None, "success") for v in volumes):
        return unfinished_swap(pair)
    return None


def unfinished_swap(pair: Pair) -> Problem | None:
    if (pivot := pair.pivot) is None:
        return None
    running = pair.snapshot.domains[pair.instance_id].running
    return Problem(
        f"the guest's {pivot.disk.target} {'reads' if running else 'may read'}"
        f" volume {pivot.new_id} and has its latest data there, while Nova "
        f"names {pivot.old_id}; do not detach either, nor hard-reboot the "
        "instance"
    )


def guest_outlived_instance(pair: Pair) -> Problem | None:
    has_disk = pair.disks or pair.guest.names_disk
    asked = pair.mappings and all(m.goal is Goal.GONE for m in pair.mappings)
    if pair.instance_deleted and has_disk and not asked:
        detail = "nova-compute destroys such a domain when it runs again"
        return _detach(pair, detail)
    return None


def two_guests(pair: Pair) -> Problem | None:
    guests = pair.pairs.guests_of[pair.volume_id]
    known = pair.volume or (pair.recorded and pair.recorded.volume)
    if pair.instance_id in guests and len(guests) > 1:
        if known and not known.multiattach:
            return Problem(f"they are {', '.join(sorted(guests))}")
    return None


def interrupted(pair: Pair) -> Problem | None:
    if pair.from_nova:
        return _nova_interrupted(pair, pair.mapping) if pair.mapping else None
    for mapping in pair.mappings:
        if mapping.has_work:
            detail = f"it is {mapping.state}, on its way to {mapping.goal}"
            if mapping.request.forbidden:
                return Problem(f"{detail}, and Cinder has refused its caller")
            return Problem(detail, Remedy.FINISH)
    return None


def _nova_interrupted(pair: Pair, mapping: Mapping) -> Problem | None:
    """Nova's row has no state, so the other places tell how far it got."""
    instance, guest, own = pair.instance, pair.guest, pair.own_attachment
    assert instance is not None and mapping.nova is not None
    if pair.from_afar:
        begun = not mapping.nova.finished or (
            pair.detaching_alone and own and instance.began_detach
        )
        return (
            Problem()
            if begun and instance.host and not instance.deleted
            else None
        )
    if mapping.disk.boot_index == 0:
        return None
    if pair.detaching_alone and not (
        pair.disks or (own and own.here is False)
    ):
        # The status is also a swap's, or an administrator's. A detach is on
        # record only if Nova has begun one, and this disk shows that.
        on_record = instance.began_detach and guest.definition_lacks_disk
        if on_record or (guest.running and not guest.live):
            detail = "Nova began to detach it"
            return Problem(detail, Remedy.RELEASE, detach_on_record=on_record)
    if pair.lacks_disk and not mapping.nova.finished:
        detail = "Nova began to attach it, and the guest has no disk"
        return Problem(detail, Remedy.RELEASE)
    return None


def domain_gone(pair: Pair) -> Problem | None:
    if pair.from_afar:
        return Problem() if pair.mapping and pair.instance_deleted else None
    if not pair.expects_disk or pair.guest.domain:
        return None
    if not pair.instance_is_novas:
        return Problem(remedy=Remedy.RELEASE)
    if any(each.here is False for each in pair.attachments):
        return Problem(
            "the instance has an attachment on another host, where its guest "
            "may be running; look there before anything starts it here, as "
            "two guests would write to the volume"
        )
    return Problem("Nova defines it again at a hard reboot")


def disk_gone(pair: Pair) -> Problem | None:
    if not (pair.recorded and pair.lacks_disk):
        return None
    root = pair.recorded.disk.boot_index == 0
    return Problem(remedy=Remedy.RESTORE if root else Remedy.RELEASE)


def _is_otherwise_whole(pair: Pair) -> bool:
    """A lost attachment and a wrong status are worse than half a disk."""
    attached = pair.own_attachment or "cinder" in pair.snapshot.unread
    return pair.expects_disk and bool(attached) and not pair.detaching_alone


def live_only(pair: Pair) -> Problem | None:
    half = pair.guest.uses and pair.guest.definition_lacks_disk
    whole = half and _is_otherwise_whole(pair)
    return Problem(remedy=Remedy.RESTORE) if whole else None


def saved_only(pair: Pair) -> Problem | None:
    half = pair.guest.saved and pair.guest.running and not pair.guest.live
    whole = half and _is_otherwise_whole(pair)
    return Problem(remedy=Remedy.RESTORE) if whole else None


def connection_mismatch(pair: Pair) -> Problem | None:
    if pair.disks and pair.expects_disk and not pair.guest.names_disk:
        target = pair.disks[0].target
        return Problem(f"the guest's {target} reads another source")
    mapping, own = pair.mapping, pair.own_attachment
    if mapping and own and _differ(pair.snapshot, mapping, own):
        detail = "stop the guest first" if pair.guest.uses else ""
        return Problem(detail, command=_command("volume-refresh", pair))
    return None


def _differ(snapshot: Snapshot, mapping: Mapping, own: Attachment) -> bool:
    ours, location = mapping.on_host.connection, mapping.on_host.location
    if own.here is False and mapping.cinder.attachment_id:
        return True  # with no id, it is from before Cinder recorded hosts
    if not (ours and location and own.connection):
        return False
    try:
        target = snapshot.host.location(own.connection).target
    except Conflict:
        return True
    return target != location.target or any(
        ours.data.get(key) != own.connection.data.get(key) for key in _WHERE
    )


def volume_stuck(pair: Pair) -> Problem | None:
    mapping, own, status = pair.mapping, pair.own_attachment, pair.stuck_status
    guest, listed = pair.guest, pair.all_attachments
    if mapping is None:
        return None
    if own is None:
        # Cinder would refuse a new attachment.
        bare = pair.from_nova and status and guest.uses and not listed
        detail = f"it is {status}, with no attachment"
        return _detach(pair, detail) if bare else None
    # A shelved instance rightly keeps a reservation.
    reserved = mapping.state is State.RESERVED or not mapping.host
    if own.status != "attached" and not reserved:
        detail = f"its attachment is {own.status}"
        if pair.nova_will_define and not guest.names_disk:
            return Problem(detail, command=_command("volume-refresh", pair))
        return Problem(detail, Remedy.RESTORE)
    if pair.from_afar:
        return Problem("it is detaching") if pair.detaching_alone else None
    if status is None or _is_anothers_doing(pair, status):
        return None
    if pair.from_nova and not guest.names_disk:
        return Problem(f"it is {status}")
    detail = f"it is {status}, and no detach is on record"
    return Problem(detail, Remedy.RESTORE, stuck_status=status)


def _is_anothers_doing(pair: Pair, status: str) -> bool:
    """Whether another attachment's work may account for the status."""
    for each in pair.all_attachments:
        other = pair.pairs.all.get((each.instance_id or "", each.volume_id))
        whole = other and other.guest.has_disk and other.guest.saved
        detaching = status == "detaching" and other is not pair and not whole
        if detaching or each.status != "attached":
            return True
    return False


def stuck_with_no_instance(pairs: Pairs) -> Iterator[Problem]:
    snapshot = pairs.snapshot
    afar = snapshot.host_name is None
    if snapshot.instance_id if afar else not snapshot.volume_id:
        return  # nothing ties such a volume to a host, unless it is named
    known = {p.volume_id for p in pairs.all.values() if p.mappings or not afar}
    for volume in snapshot.volumes.values():
        held = volume.id in known or volume.id in snapshot.attachments
        wanted = snapshot.volume_id in (None, volume.id)
        if volume.status in STUCK and wanted and not held:
            nobody = snapshot.instance_id or NOBODY
            yield Problem(
                f"it is {volume.status}, with no attachment",
                command=f"audit --volume {volume.id}"
                if afar
                else f"volume-detach {nobody} {volume.id} --force",
                only_if=_if_connected(snapshot, volume.id),
                volume_id=volume.id,
            )


def of_another_cinder(pair: Pair) -> Problem | None:
    mapping, endpoint = pair.mapping, pair.snapshot.endpoint
    if mapping is None or pair.own_attachment or pair.volume:
        return None
    project = mapping.volume.project
    if endpoint is None or (project and project.endpoint != endpoint):
        return Problem(f"the mapping is of another Cinder, {project}")
    return None


def unreadable(pairs: Pairs) -> Iterator[Problem]:
    for place, why in pairs.snapshot.unread.items():
        yield Problem(f"the {place} is unknown: {why}")
    if domain := scope.domain_of_another_cell(pairs.snapshot):
        yield Problem(
            f"the store of Nova's instances, such as {domain.id}, is "
            "unknown; set [nova] database_connection to their cell's"
        )


def volume_gone(pair: Pair) -> Problem | None:
    if pair.mapping is None or pair.own_attachment or pair.volume:
        return None
    if pair.mapping.disk.boot_index == 0 and pair.guest.domain:
        return Problem("it is the root disk, so the instance is to be deleted")
    if pair.guest.uses:
        return _detach(pair, "the guest may have the last copy of its data")
    return Problem(remedy=Remedy.RELEASE)


def attachment_gone(pair: Pair) -> Problem | None:
    mapping = pair.mapping
    if mapping is None or pair.own_attachment:
        return None
    for each in () if pair.from_afar else pair.all_attachments:
        own = each.instance_id == pair.instance_id
        away = each.connected and each.here is False
        if away if own else not mapping.volume.multiattach:
            return _detach(pair, "the volume is held elsewhere now")
    if mapping.cinder.attachment_lost and not pair.guest.uses:
        return _detach(pair, "the instance may have been evacuated")
    return Problem(remedy=Remedy.RESTORE)


def duplicate_attachment(pair: Pair) -> Problem | None:
    if pair.mapping is None or len(pair.attachments) < 2:
        return None
    for each in pair.unowned_attachments:
        if each is not pair.own_attachment and each.here is not False:
            command = None if each.connected else _detach_one(pair, each)
            return Problem(f"it is {each.id}", command=command)
    return None


def device_gone(pair: Pair) -> Problem | None:
    mapping, host = pair.local_mapping, pair.snapshot.host
    device = mapping and mapping.on_host.device
    if not (mapping and device and mapping.on_host.has_connect):
        return None
    if host.resolve(device.source.name) in host.of(mapping).paths:
        return None
    if pair.guest.live:
        return Problem("stop the guest, and repair")
    # Nova connects again whenever it starts a guest.
    return None if pair.from_nova else Problem(remedy=Remedy.RESTORE)


def duplicate_mapping(pair: Pair) -> Problem | None:
    nova = pair.mapping.nova if pair.from_nova and pair.mapping else None
    several = nova is not None and len(nova.ids) > 1
    return Problem(remedy=Remedy.RESTORE) if several else None


def unmapped_disk(pair: Pair) -> Problem | None:
    if not (pair.disks and pair.unmapped):
        return None
    disk = pair.disks[0]
    here = any(each.here for each in pair.attachments)
    away = any(each.here is False for each in pair.attachments)
    named, marked = pair.volume_id in disk.source, bears(disk, pair.volume_id)
    if not (pair.volume or here or named):
        return None  # a serial that only looks like a volume's id
    detail = f"it is {disk.target}"
    proven = (named or marked) if here else named and pair.volume and not away
    if proven and not pair.instance_is_novas:
        return Problem(detail, Remedy.REBUILD)
    if pair.instance_is_away or not (named or marked):
        return Problem(f"{detail}, with the serial {disk.serial}")
    return _detach(pair, detail)


def unmapped_attachment(pair: Pair) -> Problem | None:
    if not pair.unmapped or pair.disks:
        return None
    stranger = not (pair.instance or pair.instance_id in pair.snapshot.domains)
    for each in pair.unowned_attachments:
        detail = f"it is {each.id}, {each.status}"
        if stranger and (each.here or not each.connected):
            detail += ", of an instance that is not known here"
            return Problem(detail, None, _detach_one(pair, each), _NOBODY_USES)
        if each.here or (each.connected and pair.from_afar):
            return Problem(
                detail, None if pair.instance_is_away else Remedy.RELEASE
            )
        if not (each.connected or pair.instance_is_away):
            return Problem(detail, command=_detach_one(pair, each))
    return None


def stray_export(pair: Pair) -> Problem | None:
    if not (pair.failed_attach and pair.unmapped and pair.volume):
        return None
    if pair.disks or any(each.here for each in pair.all_attachments):
        return None
    return Problem(
        command=_command("volume-detach", pair, "--force"),
        only_if=_if_connected(pair.snapshot, pair.volume_id),
    )


def orphan_device(pairs: Pairs) -> Iterator[Problem]:
    snapshot, host = pairs.snapshot, pairs.snapshot.host
    if snapshot.instance_id or not host.devices:
        return
    used = _paths_in_use(pairs)
    for info in host.devices:
        found, named = host.at(info), info.data.get("volume_id")
        busy = found.paths & used or (
            found.mount and any(map(found.serves, used))
        )
        if busy or snapshot.volume_id not in (None, named):
            continue
        detail = f"it is {found.mount or ', '.join(sorted(found.paths))}"
        if found.mount:
            detail += (
                f"; if nothing uses it: umount {shlex.quote(found.mount)}"
            )
        command = named and f"volume-detach {NOBODY} {named}"
        yield Problem(detail, None, command, _NOBODY_USES, volume_id=named)


def _paths_in_use(pairs: Pairs) -> set[str]:
    """What a guest reads, or a mapping or an attachment accounts for."""
    snapshot, host = pairs.snapshot, pairs.snapshot.host
    domains = snapshot.domains.values()
    used = {host.resolve(each) for d in domains for each in d.sources}
    found = [host.of(m) for pair in pairs.all.values() for m in pair.mappings]
    held = {i for each in snapshot.mappings for i in each.attachment_ids}
    found += [
        host.at(a.connection)
        for a in snapshot.attached_here
        if a.id not in held
    ]
    for each in found:
        used |= each.paths | {each.mount or ""}
    return used


KINDS = (
    Kind(
        "unfinished-retype",
        "data",
        "Cinder's retype or migration of the volume has stopped after the "
        "guest was switched to the new volume",
        "A person decides. The message says which volume has the data.",
        unfinished_retype,
        from_afar=True,
    ),
    Kind(
        "unfinished-swap",
        "data",
        "Nova's swap has stopped after the guest was switched to the new "
        "volume",
        "A person decides. The message says which volume has the data.",
        unfinished_swap,
    ),
    Kind(
        "guest-outlived-instance",
        "data",
        "Nova has deleted the instance, and its domain still has the volume",
        "Start nova-compute, or destroy the domain. repair leaves it.",
        guest_outlived_instance,
    ),
    Kind(
        "two-guests",
        "data",
        "a single-attach volume is in two guests",
        "A person chooses which guest loses it, and detaches it there.",
        two_guests,
    ),
    Kind(
        "interrupted",
        "stuck",
        "an operation was cut short, or its release in Cinder is pending",
        "repair, or recover, finishes it.",
        interrupted,
        from_afar=True,
    ),
    Kind(
        "domain-gone",
        "stuck",
        "the mapping's domain no longer exists on this host",
        "repair releases the volume. It never deletes one.",
        domain_gone,
        from_afar=True,
    ),
    Kind(
        "disk-gone",
        "stuck",
        "the domain no longer has the mapping's disk",
        "repair releases the volume.",
        disk_gone,
    ),
    Kind(
        "live-only",
        "stuck",
        "the disk is not in the persistent definition, and goes at the next "
        "start",
        "repair adds it there.",
        live_only,
    ),
    Kind(
        "saved-only",
        "stuck",
        "the disk is in the persistent definition, but not in the running "
        "guest",
        "repair plugs it in.",
        saved_only,
    ),
    Kind(
        "connection-mismatch",
        "data",
        "the store, the guest and Cinder do not agree on where the volume is",
        "Stop the guest, and refresh the volume.",
        connection_mismatch,
    ),
    Kind(
        "volume-stuck",
        "stuck",
        "Cinder shows the volume as attaching, detaching or reserved, and "
        "nothing is under way",
        "repair completes a half-made attachment, and returns a volume that "
        "the guest has to in-use. If Cinder has no attachment, detach with "
        "--force.",
        volume_stuck,
        of_all=stuck_with_no_instance,
        from_afar=True,
    ),
    Kind(
        "unreadable",
        "unknown",
        "one of the four places could not be read",
        "Mend what the message names, and audit again.",
        of_another_cinder,
        of_all=unreadable,
    ),
    Kind(
        "volume-gone",
        "data",
        "the mapping's volume no longer exists in Cinder",
        "repair cleans up, unless a running guest has the disk; then detach.",
        volume_gone,
    ),
    Kind(
        "attachment-gone",
        "data",
        "Cinder no longer has the mapping's attachment, and may give the "
        "volume to another guest",
        "repair makes the attachment again, unless the volume is held "
        "elsewhere; then detach.",
        attachment_gone,
        from_afar=True,
    ),
    Kind(
        "duplicate-attachment",
        "leak",
        "the instance has a second attachment of the volume, which will keep "
        "it reserved after a detach",
        "Detach with --attachment. A connected one goes with the volume.",
        duplicate_attachment,
        from_afar=True,
    ),
    Kind(
        "device-gone",
        "data",
        "the disk's path no longer leads to the volume on this host",
        "repair connects again and corrects the definition, once the guest is"
        " stopped.",
        device_gone,
    ),
    Kind(
        "duplicate-mapping",
        "stuck",
        "Nova has several rows for the volume, and a detach removes only one",
        "repair keeps one.",
        duplicate_mapping,
        from_afar=True,
    ),
    Kind(
        "unmapped-disk",
        "data",
        "a guest has a Cinder disk for which there is no mapping",
        "repair rebuilds the mapping, and the attachment, if the disk's "
        "source is the volume's.",
        unmapped_disk,
    ),
    Kind(
        "unmapped-attachment",
        "stuck",
        "Cinder has an attachment for which there is no mapping and no disk",
        "repair releases one that is connected to this host, if the instance "
        "is known here. Any other goes only by a detach that names it.",
        unmapped_attachment,
        from_afar=True,
    ),
    Kind(
        "stray-export",
        "leak",
        "an attach of Nova's failed at the array, which may still export the "
        "volume to the host",
        "Detach with --force.",
        stray_export,
        from_afar=True,
    ),
    Kind(
        "orphan-device",
        "data",
        "the host has a device or a mount that no guest uses, whose address "
        "may go to another tenant's volume",
        "It may be another service's, so only a command that names it removes"
        " it.",
        of_all=orphan_device,
    ),
)

"""The planner's reasons to wait or to refuse, each with what it tells."""

from __future__ import annotations

import datetime

from computevol.model import (
    Disk,
    Goal,
    GuestView,
    Mapping,
    Migration,
    Neighbours,
    Observation,
    Reason,
    Step,
    TimedOutCall,
    Veto,
)
from computevol.model.errors import (
    Conflict,
    NotFound,
    VolumeAttachmentNotFound,
    Waiting,
)
from computevol.policy import attachments


def forbidden() -> Veto:
    error = Conflict(
        "Cinder refused this request to its caller, so it is not finished "
        "with the service's credentials; make the request again with rights "
        "that suffice, or attach the volume again",
        reason=Reason.FORBIDDEN,
    )
    return Veto(Step.REFUSE_FORBIDDEN, error)


def attachment_lost() -> Veto:
    error = VolumeAttachmentNotFound(
        "Cinder no longer has the attachment, as after an evacuation; run "
        "volume-detach to clean up, or volume-attach to make it again"
    )
    return Veto(Step.REFUSE_LOST, error)


def volume_deleted(mapping: Mapping) -> NotFound:
    return NotFound(
        f"Cinder has no volume {mapping.volume_id}, so it has been deleted; "
        "run volume-detach to clean up",
        reason=Reason.VOLUME_NOT_FOUND,
    )


def left_on_fenced_host(
    mapping: Mapping, seen: Observation
) -> Conflict | None:
    """A detach takes only the attachments that it saw when it was asked."""
    fence, taken = mapping.request.fence, attachments.to_fence(mapping, seen)
    for each in seen.attachments or ():
        theirs = fence and each.host == fence.host and each not in taken
        if theirs and each.instance_id == mapping.instance_id:
            if each.id not in mapping.attachment_ids:
                return Conflict(
                    f"this host is done, but {each.host} keeps attachment "
                    f"{each.id}, which was not seen when it was fenced; if it "
                    f"is still down, run volume-detach --fenced {each.host}"
                )
    return None


def attached_elsewhere(mapping: Mapping, seen: Observation) -> Veto | None:
    other = attachments.on_another_host(mapping, seen.attachments or ())
    if other is None:
        return None
    error = Conflict(
        f"the instance has this volume on {other.host or 'another host'} "
        f"(attachment {other.id}); detach it there, or pass moving_from if "
        "the instance is moving",
        reason=Reason.VOLUME_NOT_AVAILABLE,
    )
    return Veto(Step.REFUSE_ELSEWHERE, error)


def call_in_doubt(mapping: Mapping, seen: Observation) -> Veto | None:
    if not attachments.in_doubt(mapping, seen.read_at):
        return None
    until = mapping.cinder.in_doubt_until or 0
    when = datetime.datetime.fromtimestamp(until, datetime.timezone.utc)
    # An attach wants what it asked for as soon as that shows.
    asked = mapping.cinder.unanswered_create or mapping.origin.to_create
    watching = mapping.goal is not Goal.GONE and asked
    error = Waiting(
        "a call to Cinder timed out and may still land on the array; the "
        f"record stays until {when:%H:%M:%S} UTC ([cinder] settle_time)",
        delay=None if watching else until - (seen.read_at or until),
    )
    return Veto(Step.AWAIT_LATE, error)


def neighbours_call(
    mapping: Mapping, neighbours: Neighbours, call: TimedOutCall
) -> Veto | None:
    """Another instance's call in doubt acts on the export that we share."""
    for other in neighbours.mappings:
        if other.damaged and other.host == mapping.host and not other.at_rest:
            error = Waiting(
                f"instance {other.instance_id} has a damaged row of this "
                "volume, whose call to Cinder may still land; run repair"
            )
            return Veto(Step.AWAIT_LATE, error)
        wait = (other.cinder.in_doubt_until or 0) - neighbours.read_at
        if other.host != mapping.host or wait <= 0:
            continue
        wanted = call is TimedOutCall.DELETE or other.goal is not Goal.GONE
        if other.cinder.timed_out_call is call and wanted:
            error = Waiting(
                f"a call for instance {other.instance_id} timed out and may "
                f"still land; waiting up to {wait:.0f} s for it",
                delay=wait,
            )
            return Veto(Step.AWAIT_LATE, error)
    return None


def export_in_use(
    mapping: Mapping, seen: Observation, neighbours: Neighbours
) -> Veto | None:
    """The array keeps a shared export only for a multiattach volume."""
    users = [
        other.instance_id
        for other in neighbours.mappings
        if other.host == mapping.host and other.holds_host
    ]
    users += neighbours.guests
    exempt = mapping.volume.multiattach or mapping.request.force
    if mapping.adopted and not exempt:
        users += [
            str(each.instance_id)
            for each in attachments.unowned(
                seen.attachments or (), neighbours.mappings
            )
            if each.here and each.instance_id != mapping.instance_id
        ]
    if not users:
        return None
    error = Conflict(
        f"instance {users[0]} on this host uses the same export, which "
        "the array would drop; detach the volume from it too"
    )
    return Veto(Step.REFUSE_IN_USE, error)


def migration_must_wait(mapping: Mapping, migration: Migration) -> Veto | None:
    if not migration.new_id_exists:
        return None  # it has ended, so the old id means the new storage
    for other in migration.old_attachments:
        # Cinder deletes the old storage, even if it has let somebody attach.
        pivoted = mapping.swap.old_volume_id is None
        if pivoted and other.id not in mapping.attachment_ids:
            error = Conflict(
                f"instance {other.instance_id} has attached the old storage "
                f"of volume {other.volume_id}, which the migration would "
                "delete; detach it there"
            )
            return Veto(Step.REFUSE_IN_USE, error)
    if attachments.in_doubt(mapping, migration.read_at):
        # Two of these calls at once swap the records twice, and delete the
        # storage that is in use.
        waiting = Waiting("Cinder may still be ending its migration")
        return Veto(Step.AWAIT_LATE, waiting)
    return None


def guest_cannot_take(mapping: Mapping, guest: GuestView) -> Veto | None:
    domain, old = guest.domain, mapping.swap.old_volume_id
    wanted = mapping.goal is Goal.ATTACHED
    if domain is None:
        error = NotFound(
            f"there is no domain {mapping.instance_id} on this host; define "
            "it, or run volume-detach",
            reason=Reason.INSTANCE_NOT_FOUND,
        )
        return Veto(Step.REFUSE_GUEST, error) if wanted else None
    if foreign := guest.foreign_disk:
        # In a persistent definition, only a block device's path goes stale.
        second = wanted and not guest.saved and foreign.kind != "block"
        if second or foreign in domain.live:
            return Veto(Step.REFUSE_GUEST, _foreign(foreign))
    if old and guest.original is None:
        why = (
            f"the guest is not running with volume {old}; start it, and swap "
            "again"
        )
    elif not old and wanted and domain.suspended and not guest.image:
        why = (
            "the guest has a saved image, which would come back without the "
            "disk; start the guest first"
        )
    elif wanted and mapping.disk.bus == "sata" and guest.running:
        if guest.live:
            return None
        why = "QEMU plugs nothing into the sata bus; stop the guest first"
    else:
        return None
    return Veto(Step.REFUSE_GUEST, Conflict(why, reason=Reason.INSTANCE_STATE))


def copy_dropped() -> Veto:
    error = Conflict(
        "libvirt dropped the copy, as it does on an I/O error or for a "
        "volume of another size; the guest still has the old volume"
    )
    return Veto(Step.REFUSE_GUEST, error)


def cannot_unplug(disk: Disk) -> Veto | None:
    if disk.bus in ("virtio", "scsi", "usb"):
        return None
    error = Conflict(
        f"the guest's disk {disk.target} is on the {disk.bus} bus, from which "
        "QEMU unplugs nothing while it runs; stop the guest first",
        reason=Reason.INSTANCE_STATE,
    )
    return Veto(Step.AWAIT_GUEST, error)


def guest_still_holds(guest: GuestView) -> Veto | None:
    if guest.image:
        error = Waiting(
            "the guest's saved image holds the disk; start the guest, or "
            "drop the image with virsh managedsave-remove"
        )
        return Veto(Step.AWAIT_GUEST, error)
    if guest.foreign_disk:
        return Veto(Step.AWAIT_GUEST, _foreign(guest.foreign_disk))
    return None


def _foreign(disk: Disk) -> Conflict:
    if disk.backing:
        return Conflict(
            f"the guest's disk {disk.target} is a snapshot on top of this "
            "volume; merge it first, with virsh blockcommit --active --pivot"
        )
    return Conflict(
        f"the guest's disk {disk.target} reads this volume, but has neither "
        "its serial nor its alias; remove that disk by hand"
    )

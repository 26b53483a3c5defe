"""swap: copying a live disk to another volume."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from computevol.model import (
    Attachment,
    Disk,
    Goal,
    GuestView,
    InGuest,
    Mapping,
    Origin,
    Reason,
    Request,
    State,
    Swap,
    Volume,
    replace,
)
from computevol.model.errors import Conflict
from computevol.policy import naming
from computevol.policy.admission import common


def begun(
    blank: Mapping,
    old_id: str,
    siblings: Sequence[Mapping],
    *,
    migrating: bool,
) -> Mapping | None:
    """The new volume's mapping, if an earlier call has begun this swap."""
    old = common.current(siblings, replace(blank, volume_id=old_id))
    if old and migrating and old.volume.former_id == blank.volume_id:
        return old  # Cinder has given the new storage the old id
    new = common.current(siblings, blank)
    if new and old_id not in (new.swap.old_volume_id, new.volume.former_id):
        raise Conflict(
            f"the instance has volume {blank.volume_id} already; detach "
            "it first",
            reason=Reason.VOLUME_NOT_AVAILABLE,
        )
    return new


def disk_to_copy(old: Mapping, guest: GuestView) -> Disk:
    if guest.live is None or old.state is not State.ATTACHED:
        raise Conflict(
            "a swap copies under a running guest that has the old volume; "
            "start the guest, or finish the attach",
            reason=Reason.INSTANCE_STATE,
        )
    return guest.live


def check_pair(disk: Disk, before: Volume, after: Volume) -> None:
    if before.encrypted != after.encrypted:
        raise Conflict(
            "a live disk cannot gain or lose encryption; detach the volume "
            "and retype it",
            reason=Reason.UNSUPPORTED,
        )
    if disk.device == "lun":
        raise Conflict(
            "QEMU copies no lun; detach it, and attach a copy",
            reason=Reason.UNSUPPORTED,
        )
    if disk.read_only or after.read_only:
        raise Conflict(
            "a read-only disk cannot be swapped; detach it, and attach a copy",
            reason=Reason.UNSUPPORTED,
        )
    if after.size < before.size:
        raise Conflict(
            f"the old volume has {before.size} GiB and the new one "
            f"{after.size}; extend the new one first",
            reason=Reason.UNSUPPORTED,
        )
    if before.multiattach != after.multiattach:
        raise Conflict(
            "a live disk cannot gain or lose multiattach; use a new volume "
            "that is like the old one in this",
            reason=Reason.UNSUPPORTED,
        )


def check_no_sharers(old: Mapping, listed: Iterable[Attachment]) -> None:
    """Of both volumes. Cinder can show a guest that writes as read-only."""
    for other in listed:
        if other.id not in old.attachment_ids:
            raise Conflict(
                f"instance {other.instance_id} has volume {other.volume_id} "
                "too, and the copy would miss or ruin what it does; "
                "detach it there first",
                reason=Reason.VOLUME_NOT_AVAILABLE,
            )


def check_old_attachments(
    old: Mapping, listed: Sequence[Attachment], *, migrating: bool
) -> None:
    if all(each.id != old.cinder.attachment_id for each in listed):
        # Its address may go to the new volume, with nothing copied.
        raise Conflict(
            f"Cinder no longer has the attachment of volume {old.volume_id}, "
            f"so the guest may be cut off from it; run audit {old.instance_id}"
        )
    others = [each.id for each in listed if each.id not in old.attachment_ids]
    if migrating and others:
        # Cinder ends a migration by dropping them, and leaves their exports.
        raise Conflict(
            f"volume {old.volume_id} has another attachment, {others[0]}, "
            "which the migration would cut off; detach that first",
            reason=Reason.VOLUME_NOT_AVAILABLE,
        )


def new_mapping(
    new: Mapping, old: Mapping, disk: Disk, *, migrating: bool
) -> Mapping:
    """Like the old one, but with no device name until the pivot."""
    was, delete = old.disk, old.volume.delete_on_termination
    return replace(
        new,
        goal=Goal.ATTACHED,
        request=Request(
            rollback_to=Goal.GONE,
            may_create_attachment=True,
            availability_zone=old.request.availability_zone,
        ),
        swap=Swap(
            old_volume_id=old.volume_id,
            target=naming.target(disk.target),
            migrating_volume_id=old.volume_id if migrating else None,
        ),
        volume=replace(new.volume, delete_on_termination=delete),
        origin=Origin(name=old.origin.name),
        disk=InGuest(
            bus=was.bus,
            serial=was.serial,
            alias=was.alias,
            boot_index=was.boot_index,
            tag=was.tag,
            read_only=was.read_only,
        ),
    )

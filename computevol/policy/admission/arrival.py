"""Which volumes of a hand-over come to the destination."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from computevol.model import (
    Attachment,
    BlockDeviceMapping,
    Goal,
    Mapping,
    Reason,
    State,
    Swap,
    replace,
)
from computevol.model.errors import Conflict
from computevol.model.handover import Carried, Handover
from computevol.policy import naming
from computevol.policy.admission import attach
from computevol.policy.admission.moving_from import MovingFrom


@dataclass(frozen=True)
class Arrival:
    """What the destination does with a hand-over."""

    #: By volume, the request that brings it here.
    kept: dict[str, attach.AttachRequest]
    #: Each volume that the source was giving up, and the one that Cinder was
    #: migrating to it, if any.
    dropped: dict[str, str | None]


def arrival(
    given: Handover,
    listed: Sequence[Attachment],
    deleted: set[str],
    siblings: Sequence[Mapping],
    *,
    fenced: bool,
) -> Arrival:
    """``listed`` are the instance's attachments. ``deleted`` are those of the
    swaps' new volumes that Cinder no longer has."""
    here = {m.volume_id for m in siblings if m.goal is not Goal.GONE}
    swaps = [each for each in given.volumes if each.swap != Swap()]
    kept = {
        each.mapping.volume_id: each
        for each in given.volumes
        if each.mapping.goal is not Goal.GONE and each not in swaps
        if not _source_may_delete(each, listed)
    }
    declined: dict[str, str | None] = {}
    for new in swaps:
        volume_id, swap = new.mapping.volume_id, new.swap
        old_id = swap.old_volume_id or swap.migrating_volume_id or ""
        if swap.migrating_volume_id and volume_id in deleted:
            # However it ended, the old id has the data.
            kept[old_id] = Carried(_as_disk(new, old_id))
        elif _has_the_data(new, listed, here):
            kept.pop(old_id, None)
            rest = Swap(migrating_volume_id=swap.migrating_volume_id)
            kept[volume_id] = Carried(_as_disk(new, volume_id), rest)
        else:
            declined[volume_id] = swap.migrating_volume_id
    _check_up_to_date(given, kept.values(), listed, here)
    requests = {
        volume_id: attach.AttachRequest(
            Goal.CONNECTED,
            move=MovingFrom(given.source, each.mapping, fenced, each.swap),
        )
        for volume_id, each in kept.items()
    }
    for volume_id in sorted(here - kept.keys() - declined.keys()):
        requests[volume_id] = attach.AttachRequest(Goal.CONNECTED)
    dropped = {
        volume_id: declined.get(volume_id)
        for volume_id, _ in given.attachments
        if volume_id not in requests and volume_id not in deleted
    }
    return Arrival(requests, dropped)


def _source_may_delete(new: Carried, listed: Sequence[Attachment]) -> bool:
    """When it returns, only a lost attachment tells it that the volume has
    been used. So one that it has not yet attached is left behind."""
    volume_id = new.mapping.volume_id
    return (new.unused and not new.mapping.attachment_id) and not any(
        (each.volume_id, each.status) == (volume_id, "attached")
        for each in listed
    )


def _as_disk(new: Carried, volume_id: str) -> BlockDeviceMapping:
    target, mapping = new.swap.target, new.mapping
    name = naming.device_name(target) if target else mapping.device_name
    return replace(
        mapping, volume_id=volume_id, device_name=name, state=State.ATTACHING
    )


def _has_the_data(
    new: Carried, listed: Sequence[Attachment], here: set[str]
) -> bool:
    """Of a swap's new volume. Its attachment is completed only after the copy
    is, which shows a hand-over that is older than that."""
    volume_id, old_id = new.mapping.volume_id, new.swap.old_volume_id
    if old_id is None or volume_id in here:
        return True
    if old_id in here:
        return False
    own = [each for each in listed if each.volume_id == volume_id]
    if own and all(each.volume_id != old_id for each in listed):
        return True
    whole = any(each.status == "attached" for each in own)
    if whole and not new.swap.copied and new.mapping.goal is not Goal.GONE:
        raise Conflict(
            f"the swap of {old_id} to {volume_id} may have gone on after the "
            "hand-over was taken, so either may have the latest data; give a "
            "newer one, or drop the other volume with volume-detach --fenced "
            + new.mapping.host,
            reason=Reason.INSTANCE_STATE,
        )
    return bool(own) and new.swap.copied


def _check_up_to_date(
    given: Handover,
    kept: Iterable[Carried],
    listed: Sequence[Attachment],
    here: set[str],
) -> None:
    ids = {each.id for each in listed}
    known = here | {volume_id for volume_id, _ in given.attachments}
    known |= {each.swap.migrating_volume_id or "" for each in given.volumes}
    changed = [
        each.volume_id for each in listed if each.volume_id not in known
    ]
    changed += [
        each.volume_id
        for each in (carried.mapping for carried in kept)
        if each.state.value == each.goal.value and each.volume_id not in here
        if each.attachment_id not in ids
    ]
    if changed:
        raise Conflict(
            f"the hand-over and Cinder do not agree on volume {changed[0]}, "
            "which has been attached or detached since; give a newer one, or "
            f"run explain {changed[0]}",
            reason=Reason.INSTANCE_STATE,
        )

"""What several requests start with."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from computevol.model import BlockDeviceMapping, Fence, Goal, Mapping, Reason
from computevol.model.errors import Conflict, InvalidRequest, NotFound


def current(mappings: Iterable[Mapping], like: Mapping) -> Mapping | None:
    """The mapping of that host, instance and volume, if it is more than a
    pending release."""
    key = (like.host, like.instance_id, like.volume_id)
    for each in mappings:
        if (each.host, each.instance_id, each.volume_id) == key:
            if not each.release_pending:
                return each
    return None


def wanted(siblings: Iterable[Mapping], like: Mapping) -> Mapping | None:
    """The same, unless it is being detached."""
    found = current(siblings, like)
    return None if found is None or found.goal is Goal.GONE else found


def no_mapping(like: Mapping) -> NotFound:
    return NotFound(
        f"instance {like.instance_id} does not have volume {like.volume_id} "
        f"on {like.host}; volume-attachments lists what it has",
        reason=Reason.NOT_ATTACHED,
    )


def not_a_volume(given: str, volume_id: str) -> InvalidRequest:
    return InvalidRequest(
        f"{given} is the id of an attachment; give its volume's id, "
        f"{volume_id}"
    )


def refuse_mid_swap(
    volume_id: str, siblings: Iterable[Mapping], *, either: bool = True
) -> None:
    """Only the new volume's mapping knows which of the two the guest has."""
    for each in siblings:
        swap = each.swap
        old = swap.old_volume_id or swap.migrating_volume_id
        if not old or (each.release_pending and swap.old_volume_id):
            continue
        if old == volume_id or (either and each.volume_id == volume_id):
            raise Conflict(
                f"the swap of {old} to {each.volume_id} is not finished; run "
                "recover to finish it, or detach the new volume to drop it",
                reason=Reason.INSTANCE_BUSY,
            )


def check_whole(own: Iterable[Mapping], siblings: Sequence[Mapping]) -> None:
    """A damaged row with the same serial may be a swap of the same disk."""
    for mapping in own:
        mapping.check_whole()
        for each in siblings:
            if each.disk.serial == mapping.disk.serial and not each.at_rest:
                each.check_whole()


def volumes_to_lock(mapping: Mapping) -> set[str]:
    swap = mapping.swap
    ids = (mapping.volume_id, swap.old_volume_id, swap.migrating_volume_id)
    return set(filter(None, ids))


def fence(
    mapping: Mapping,
    host: str | None,
    everywhere: Iterable[Mapping],
    carried: BlockDeviceMapping | None = None,
) -> Fence | None:
    """What is to be done to that host, once nothing can refuse the request."""
    if host is None:
        return None
    known = [
        each
        for old in everywhere
        if (old.host, old.instance_id) == (host, mapping.instance_id)
        for each in old.attachment_ids
    ]
    if carried and carried.attachment_id:
        known.append(carried.attachment_id)
    if (earlier := mapping.request.fence) and earlier.host == host:
        known += earlier.attachment_ids
    return Fence(host, tuple(dict.fromkeys(known)))


def detach_to_finish_first(
    like: Mapping, everywhere: Sequence[Mapping]
) -> Mapping | None:
    """Before an attach: the instance's own detach of the volume, and any
    release of it that this host has pending."""
    mine = current(everywhere, like)
    if mine and mine.goal is not Goal.GONE:
        if mine.on_host.location or mine.request.rollback_to:
            return None
    for each in everywhere:
        if each.is_of_a_move:
            continue
        if each.host == like.host and each.goal is Goal.GONE:
            if each.release_pending or each.request.fenced or each is mine:
                return each
    return None

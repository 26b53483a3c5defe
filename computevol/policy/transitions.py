"""How a mapping moves from one state or goal to the next."""

from __future__ import annotations

from collections.abc import Iterable

from computevol.model import (
    DeleteVolume,
    Device,
    Disk,
    Fact,
    Fence,
    Goal,
    GuestView,
    Mapping,
    Observation,
    OnHost,
    Reason,
    Source,
    State,
    Swap,
    UnansweredCreate,
    Volume,
    replace,
)
from computevol.model.errors import Conflict, Waiting
from computevol.policy import attachments, naming, vetoes

Change = tuple[Mapping, Observation]


def letting_go(mapping: Mapping, goal: Goal) -> Mapping:
    """The mapping once a goal of ``gone`` or ``reserved`` is asked for."""
    delete = mapping.request.delete_volume
    if goal is Goal.GONE and mapping.origin.unused and not delete:
        # If its attachment has gone, the record may be older than a use.
        held = mapping.cinder.attachment_id is not None
        delete = DeleteVolume.IF_STILL_ATTACHED if held else DeleteVolume.YES
    return replace(
        mapping,
        goal=goal,
        state=State.RELEASING if mapping.host_is_clean else State.DETACHING,
        request=replace(
            mapping.request,
            rollback_to=None,
            may_create_attachment=goal is not Goal.GONE,
            extend=False,
            refresh=False,
            fence=None,
            forbidden=False,
            delete_volume=delete,
        ),
        disk=replace(mapping.disk, xml=None),
    )


def taken_over(mapping: Mapping) -> Mapping:
    """The mapping once another host has taken over."""
    gone = letting_go(mapping, Goal.GONE)
    return replace(gone, request=replace(gone.request, fenced=True))


def settled(mapping: Mapping, seen: Observation) -> Change:
    """A state's work is done."""
    if not attachments.in_doubt(mapping, seen.read_at):
        mapping = replace(mapping, cinder=mapping.cinder.out_of_doubt())
        mapping = mapping.with_export_in_doubt(False)
    request, disk = mapping.request, mapping.disk
    if mapping.state is State.RELEASING:
        request = replace(request, force=False, refresh=False)
        mapping = replace(mapping, request=request, on_host=OnHost())
        if mapping.goal is not Goal.RESERVED:
            again = replace(mapping, state=State.ATTACHING)
            return again, replace(seen, guest=None)
    if mapping.goal is Goal.ATTACHED:
        mapping = as_the_guest_reads_it(mapping, seen.guest)
        request = replace(request, moving_from=None)
        disk = replace(disk, address=(), xml=None)
    at_rest = replace(
        mapping.in_use(),
        state=State(mapping.goal.value),
        request=replace(
            request, rollback_to=None, may_create_attachment=False
        ),
        cinder=replace(mapping.cinder, attachment_lost=False),
        disk=disk,
    )
    return at_rest, seen


def rolled_back(mapping: Mapping, seen: Observation) -> Change:
    goal = mapping.request.rollback_to
    assert goal is not None
    seen = replace(seen, failed=None, failed_for_good=False, host=Fact.UNKNOWN)
    if goal in (Goal.GONE, Goal.RESERVED):
        return letting_go(mapping, goal), seen
    request = replace(
        mapping.request, rollback_to=None, fence=None, forbidden=False
    )
    return replace(mapping, goal=goal, request=request), seen


def given_up(mapping: Mapping, seen: Observation) -> Change:
    """The mapping stays, so that each try gets the same answer."""
    lost = vetoes.attachment_lost().error
    if seen.volume_deleted:
        lost = vetoes.volume_deleted(mapping)
        ended = replace(
            mapping.request, may_create_attachment=False, refresh=False
        )
        mapping = replace(mapping, request=ended)
    seen = replace(seen, failed=None, failed_for_good=False, problem=lost)
    if mapping.state is State.RELEASING or not mapping.on_host.location:
        request = replace(mapping.request, extend=False)
        mapping = replace(
            mapping, goal=Goal.RESERVED, request=request, on_host=OnHost()
        )
    cinder = replace(mapping.cinder, attachment_lost=True)
    return replace(
        mapping, state=State(mapping.goal.value), cinder=cinder
    ), seen


def refresh_called_off(mapping: Mapping, seen: Observation) -> Change:
    problem = Conflict(
        "the guest was started during the refresh, and keeps its old "
        "connection; stop it, and refresh again",
        reason=Reason.INSTANCE_STATE,
    )
    request = replace(mapping.request, refresh=False, fence=None)
    mapping = replace(mapping, state=State.ATTACHING, request=request)
    return mapping, replace(seen, problem=problem)


def as_the_guest_reads_it(
    mapping: Mapping, guest: GuestView | None
) -> Mapping:
    """A record that was restored may lack the path of the running guest's
    device, or have one that has gone to another volume since."""
    live, device = guest.live if guest else None, mapping.on_host.device
    if live is None or live.kind != "block":
        return mapping
    if device is None:
        device = Device(Source(kind="block", name=live.source))
    device = replace(device, source=replace(device.source, name=live.source))
    return replace(mapping, on_host=replace(mapping.on_host, device=device))


def unplug_asked(mapping: Mapping, now: float) -> Mapping:
    return replace(mapping, disk=replace(mapping.disk, unplug_asked_at=now))


def kept_waiting(mapping: Mapping, seen: Observation) -> Mapping:
    """The guest has not let go of the disk."""
    left = seen.guest is not None and seen.guest.definition_lacks_disk
    return replace(mapping, disk=replace(mapping.disk, left_definition=left))


def took_over(mapping: Mapping, seen: Observation) -> Change:
    """The fenced host's attachments are now the mapping's to delete."""
    theirs = (each.id for each in attachments.to_fence(mapping, seen))
    extra = (*mapping.cinder.extra_attachment_ids, *theirs)
    if mapping.goal is Goal.GONE:
        left = vetoes.left_on_fenced_host(mapping, seen)
        seen = replace(seen, problem=seen.problem or left)
    request = replace(mapping.request, fence=None)
    if request.rollback_to is Goal.GONE and mapping.goal is not Goal.RESERVED:
        # The other host's reservation goes, so ours must stay.
        request = replace(request, rollback_to=Goal.RESERVED)
    cinder = replace(mapping.cinder, extra_attachment_ids=extra)
    return replace(mapping, request=request, cinder=cinder), seen


def to_fence(fence: Fence, theirs: Iterable[Mapping]) -> list[Mapping]:
    """The fenced host's mappings, such that it cleans up when it returns."""
    marked = []
    for old in theirs:
        known = set(old.attachment_ids) <= set(fence.attachment_ids)
        if known and not (old.request.fenced or old.damaged):
            new = taken_over(old.in_use())
            # It will not find the attachment that a failed connect left.
            if old.cinder.unanswered_create is UnansweredCreate.CONNECT:
                new = new.with_export_in_doubt()
            request = replace(new.request, delete_volume=None)
            marked.append(replace(new, request=request))
    return marked


def caught_up(mapping: Mapping, stored: Mapping) -> Mapping:
    """The store is ahead of the run: by a write of ours that was in doubt,
    or by another host that has fenced this one."""
    if stored.request.fenced and not mapping.request.fenced:
        mapping = taken_over(mapping)
    move = stored.move and mapping.move  # one that has ended stays so
    return replace(mapping, generation=stored.generation, move=move)


def to_put_back(mapping: Mapping, disk: Disk) -> Mapping:
    """A disk that leaves the definition only for a while is kept whole."""
    if mapping.goal not in (Goal.CONNECTED, Goal.ATTACHED):
        return mapping
    kept = replace(mapping.disk, address=disk.address, xml=disk.xml)
    return replace(mapping, goal=Goal.ATTACHED, disk=kept)


def copy_is_whole(mapping: Mapping, guest: GuestView) -> bool:
    """Whether a swap's new volume has all of the guest's data, and is to keep
    it. Where no domain is left to ask, the record has the last word."""
    if mapping.state is not State.ATTACHING:
        return False
    if guest.domain is None:
        return mapping.swap.copied
    return guest.copying is not None and guest.copying.mirror_ready


def handed_over(mapping: Mapping) -> Mapping:
    """After a pivot, the new mapping takes the disk's name."""
    swap, fenced = mapping.swap, mapping.request.fenced
    return replace(
        mapping.named(naming.device_name(swap.target or "")),
        goal=Goal.GONE if fenced else Goal.ATTACHED,
        state=State.DETACHING if fenced else State.ATTACHING,
        request=replace(
            mapping.request,
            rollback_to=None,
            extend=mapping.disk.sliced and not fenced,
        ),
        swap=Swap(migrating_volume_id=swap.migrating_volume_id),
        volume=replace(mapping.volume, former_id=swap.old_volume_id),
    )


def swapped_out(old: Iterable[Mapping]) -> list[Mapping]:
    """The old volume's mappings, which give that name up."""
    going = (letting_go(m, Goal.GONE) for m in old if m.goal is not Goal.GONE)
    return [
        replace(m, disk=replace(m.disk, device_name=None, boot_index=None))
        for m in going
    ]


def renamed(mapping: Mapping, volume_id: str) -> Mapping:
    volume = replace(mapping.volume, former_id=mapping.volume_id)
    return replace(mapping, volume_id=volume_id, volume=volume)


def created(mapping: Mapping, volume_id: str) -> Mapping:
    return replace(
        renamed(mapping, volume_id),
        origin=replace(mapping.origin, to_create=None, creating=True),
        cinder=mapping.cinder.out_of_doubt(),
        disk=replace(mapping.disk, serial=volume_id, alias=f"ua-{volume_id}"),
    )


def check_created(mapping: Mapping, volume: Volume) -> None:
    if volume.status in ("creating", "downloading"):
        raise Waiting(f"waiting for Cinder to create volume {volume.id}")
    if "error" in volume.status and mapping.goal is not Goal.GONE:
        raise Conflict(
            f"Cinder could not create volume {volume.id}; its log and its "
            "user messages say why"
        )


def check_deletable(volume: Volume | None) -> None:
    """What a dry run can tell of a volume that has no attachment."""
    fit = ("available", "deleting")
    if volume and volume.status not in fit and "error" not in volume.status:
        raise Conflict(f"Cinder deletes no volume that is {volume.status}")


def with_volume(mapping: Mapping, volume: Volume, *, guard: bool) -> Mapping:
    """``guard``: whether os-brick wants the backend's operations in turn."""
    info = replace(
        mapping.volume,
        project=volume.project,
        multiattach=volume.multiattach,
        read_only=volume.read_only,
        size=volume.size,
        type=volume.volume_type,
        shared_targets_lock=volume.service_uuid if guard else None,
    )
    return replace(mapping, volume=info)

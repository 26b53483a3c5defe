"""Which of Cinder's attachments are a mapping's, and what each one means."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from computevol.model import (
    Attachment,
    ConnectionInfo,
    DeleteVolume,
    Fact,
    Fence,
    Goal,
    HostState,
    Mapping,
    Observation,
    OnHost,
    State,
    TimedOutCall,
    UnansweredCreate,
    replace,
)
from computevol.model.errors import Conflict
from computevol.policy import usage
from computevol.policy.identity import Verdict, verdict


def in_doubt(mapping: Mapping, read_at: float | None) -> bool:
    """Whether a call that timed out may have landed after Cinder was read."""
    cinder = mapping.cinder
    return cinder.timed_out_call is not None and (
        read_at is None or read_at < (cinder.in_doubt_until or 0)
    )


def timed_out(
    mapping: Mapping,
    seen: Observation,
    call: TimedOutCall,
    until: float,
    clock: tuple[str, float],
) -> Mapping:
    """A delete in doubt outweighs any later call, as it can cut us off."""
    earlier = mapping.cinder.timed_out_call
    if earlier is TimedOutCall.DELETE and in_doubt(mapping, seen.read_at):
        call = earlier
    cinder = replace(
        mapping.cinder, timed_out_call=call, in_doubt_until=until, clock=clock
    )
    return replace(mapping, cinder=cinder)


def on_clock(
    mapping: Mapping, clock: tuple[str, float], latest: float
) -> Mapping:
    """The mapping, with the end of its doubt as this clock will show it.

    Within one boot it is known how far the clock has been set since. After
    another, only that no doubt lasts beyond ``latest``.
    """
    cinder = mapping.cinder
    if (until := cinder.in_doubt_until) is None:
        return mapping
    if cinder.clock and cinder.clock[0] == clock[0]:
        moved = until + clock[1] - cinder.clock[1]
    else:
        moved = min(until, latest)
    if abs(moved - until) < 1:
        return mapping
    cinder = replace(cinder, in_doubt_until=moved, clock=clock)
    return replace(mapping, cinder=cinder)


def to_delete(mapping: Mapping, seen: Observation) -> str | None:
    """The attachment that DELETE and FORCE_DETACH mean."""
    extra = mapping.cinder.extra_attachment_ids
    if mapping.state is State.RELEASING:
        going = mapping.attachment_ids if mapping.goal is Goal.GONE else extra
        return going[0] if going else None
    # While attaching, a second attachment on this host shares our export.
    for attachment in _listed(extra, seen):
        if not (attachment.connected and attachment.here):
            return attachment.id
    return None


def delete_may_unexport(mapping: Mapping, seen: Observation) -> bool:
    """Whether that attachment may be the one with this host's export."""
    found = seen.find(to_delete(mapping, seen))
    return found is None or found.may_be_here


def to_complete(mapping: Mapping, seen: Observation) -> Attachment | None:
    """The attachment that COMPLETE means."""
    own = _listed(mapping.attachment_ids[::-1], seen)
    for attachment in own + to_fence(mapping, seen):
        if attachment.connected and attachment.status != "attached":
            return attachment
    return None


def fencing(mapping: Mapping, listed: Iterable[Attachment]) -> Mapping:
    """The fence, with the attachments that Cinder shows on its host now."""
    if (fence := mapping.request.fence) is None:
        return mapping
    there = [
        each.id
        for each in listed
        if (each.instance_id, each.host) == (mapping.instance_id, fence.host)
    ]
    ids = tuple(dict.fromkeys([*fence.attachment_ids, *there]))
    request = replace(mapping.request, fence=Fence(fence.host, ids))
    return replace(mapping, request=request)


def to_fence(mapping: Mapping, seen: Observation) -> list[Attachment]:
    """The attachments that FENCE takes over."""
    if mapping.request.fence is None:
        return []
    return [
        each
        for each in seen.attachments or ()
        if each.id not in mapping.attachment_ids and not each.here
        if verdict(mapping, each) is Verdict.OURS
    ]


def on_another_host(
    mapping: Mapping, listed: Iterable[Attachment]
) -> Attachment | None:
    """The instance's attachment on a host that it is not moving from."""
    source = mapping.request.moving_from
    for other in listed:
        if (
            other.instance_id == mapping.instance_id
            and other.id not in mapping.attachment_ids
            and other.connected
            and not other.here
            and not (source and other.host in (None, source))
        ):
            return other
    return None


def unowned(
    listed: Iterable[Attachment], mappings: Iterable[Mapping]
) -> list[Attachment]:
    owned = {each for mapping in mappings for each in mapping.attachment_ids}
    return [each for each in listed if each.id not in owned]


def _listed(ids: Sequence[str], seen: Observation) -> list[Attachment]:
    return [found for each in ids if (found := seen.find(each))]


def asking(
    mapping: Mapping, seen: Observation, how: UnansweredCreate
) -> Mapping:
    """What tells a new attachment from older ones if its reply is lost."""
    cinder = replace(mapping.cinder.out_of_doubt(), unanswered_create=how)
    if seen.read_at is not None:
        before = tuple(each.id for each in seen.attachments or ())
        cinder = replace(cinder, attachment_ids_before=before)
    return replace(mapping, cinder=cinder)


def may_claim(mapping: Mapping, seen: Observation) -> bool:
    """Whether Cinder's list may have an attachment for the mapping to take."""
    return bool(mapping.cinder.unanswered_create) or _needs_one(mapping, seen)


def _needs_one(mapping: Mapping, seen: Observation) -> bool:
    return (
        mapping.state is State.ATTACHING
        and mapping.goal is not Goal.RESERVED
        and mapping.request.may_create_attachment
        and not seen.find(mapping.cinder.attachment_id)
    )


def candidates(
    mapping: Mapping, seen: Observation, stored: Sequence[Mapping]
) -> list[Attachment]:
    """The instance's attachments that no mapping owns, newest first."""
    free = unowned(seen.attachments or (), [mapping, *stored])
    return [each for each in free if each.instance_id == mapping.instance_id]


def needs_revision(mapping: Mapping, free: Sequence[Attachment]) -> bool:
    """Whether only the volume's record tells ours from an older one."""
    cinder = mapping.cinder
    unlisted = cinder.attachment_ids_before is None
    return bool(free and cinder.unanswered_create and unlisted)


def claim(
    mapping: Mapping,
    seen: Observation,
    free: Sequence[Attachment],
    revision: str | None,
) -> tuple[Mapping, ConnectionInfo | None]:
    """Take what we asked for, and what is plainly this host's.

    Also returns the connection info of what was taken.
    """
    cinder = mapping.cinder
    mine = _asked_for(mapping, free, revision)
    if not mine and _needs_one(mapping, seen):
        mine = [each for each in free if each.connected and each.here][:1]
    exporting = cinder.unanswered_create is UnansweredCreate.CONNECT
    if not mine:
        if cinder.timed_out_call and exporting:
            cinder = replace(cinder, export_may_remain=True)
        if not in_doubt(mapping, seen.read_at):
            cinder = cinder.answered()
        return replace(mapping, cinder=cinder), None
    first, *rest = mine
    cinder = replace(
        cinder.answered(),
        attachment_id=first.id,
        extra_attachment_ids=cinder.extra_attachment_ids
        + tuple(each.id for each in rest),
        export_may_remain=cinder.export_may_remain
        or (exporting and first.connection is None),
    )
    landed = first.connected or not exporting
    if cinder.timed_out_call is TimedOutCall.CONNECT and landed:
        cinder = cinder.out_of_doubt()
    return replace(mapping, cinder=cinder), first.connection


def _asked_for(
    mapping: Mapping, free: Sequence[Attachment], revision: str | None
) -> list[Attachment]:
    cinder = mapping.cinder
    if cinder.unanswered_create is None:
        return []
    here = [each for each in free if each.may_be_here]
    bare = [each for each in free if not each.connected]
    if cinder.unanswered_create is UnansweredCreate.ANY:
        return here + bare
    before = cinder.attachment_ids_before or ()
    if cinder.unanswered_create is UnansweredCreate.RESERVE:
        # After a restore of the store, we may have connected it since.
        listed = cinder.attachment_ids_before is not None
        here = [each for each in here if each.here and listed]
    # Only we would have completed ours.
    for found in here:
        if found.id not in before and found.status != "attached":
            return [found]
    # Cinder shows no host for a bare one, such as a failed connect leaves.
    bare = [each for each in bare if each.id not in before]
    if cinder.attachment_ids_before is not None:
        return bare[-1:]  # any later one is another host's
    if revision == cinder.volume_revision:
        bare = bare[:-1]  # the volume was reserved before we asked
    return bare[:1]


def drop_missing(
    mapping: Mapping, seen: Observation
) -> tuple[Mapping, Observation]:
    """The mapping less the attachments that Cinder's list lacks."""
    request, cinder = mapping.request, mapping.cinder
    mine = seen.find(cinder.attachment_id)
    if mine and verdict(mapping, mine) is not Verdict.OURS:
        # Another host has taken it over, which left any export to this one.
        left = cinder.export_may_remain or bool(mapping.on_host.connection)
        cinder = replace(cinder, attachment_id=None, export_may_remain=left)
    elif cinder.attachment_id and mine is None:
        mapping = mapping.in_use()  # it may have been, if the record is stale
        seen = replace(seen, attachment_was_gone=True)
        if mapping.swap.old_volume_id:
            # The record may be stale, and the volume hold other data by now.
            request = replace(request, may_create_attachment=False)
        # A reconnect keeps the id, by which the agent cleans up afterwards.
        leaving = mapping.goal is Goal.GONE or mapping.at_rest
        if request.may_create_attachment or leaving:
            cinder = replace(cinder, attachment_id=None)
    extra = tuple(a.id for a in _listed(cinder.extra_attachment_ids, seen))
    cinder = replace(cinder, extra_attachment_ids=extra)
    if request.delete_volume is DeleteVolume.IF_STILL_ATTACHED:
        delete = DeleteVolume.YES if cinder.attachment_ids else None
        request = replace(request, delete_volume=delete)
    return replace(mapping, request=request, cinder=cinder), seen


def missing_connection(
    mapping: Mapping, seen: Observation
) -> ConnectionInfo | None:
    """Connection info that Cinder has for this host, and the mapping lacks."""
    if mapping.on_host.connection is None:
        for each in _listed(mapping.attachment_ids[::-1], seen):
            if each.may_be_here and each.connection:
                return each.connection
    # A running guest's disk keeps the mapping at a lost attachment's address.
    mine, guest = seen.find(mapping.cinder.attachment_id), seen.guest
    free = mapping.state is State.ATTACHING and guest and not guest.live
    if not (free and mine and mine.may_be_here):
        return None
    known = mapping.on_host.connection
    return mine.connection if mine.connection != known else None


def accept(
    mapping: Mapping, seen: Observation, info: ConnectionInfo, host: HostState
) -> tuple[Mapping, Observation]:
    """Record the connection info of an attachment of ours."""
    if not mapping.cinder.timed_out_call:
        mapping = mapping.with_export_in_doubt(False)
    on_host, guest = mapping.on_host, seen.guest
    try:
        location = host.location(info)
    except Conflict as error:
        if mapping.adopted:
            raise  # the host may hold a device that we cannot see
        if info.oversized:  # no row would hold it
            info, seen = ConnectionInfo("", {}), replace(seen, problem=error)
        unusable = replace(on_host, connection=info)  # CONNECT will refuse it
        return replace(mapping, on_host=unusable), seen
    attaching = mapping.state is State.ATTACHING
    if on_host.device and guest and attaching and not guest.live:
        # The device stays on record, as the domain may still name it.
        on_host = replace(on_host, connection=info, location=location)
        seen = replace(seen, host=Fact.UNKNOWN, guest=None)
        return replace(mapping, on_host=on_host), seen
    if on_host.device and guest and guest.uses:
        if host.resolve(on_host.device.source.name) in host.at(info).paths:
            on_host = replace(on_host, connection=info, location=location)
            return replace(mapping, on_host=on_host), seen
        problem = Conflict(
            "Cinder's new connection info does not lead to the disk "
            "that the guest has, so a person must choose: stop the guest "
            "and run volume-refresh, or run volume-detach"
        )
        return mapping, replace(seen, problem=problem)
    mapping = replace(mapping, on_host=OnHost.before_connect(info, location))
    return mapping, replace(
        seen,
        host=Fact.ABSENT if attaching else Fact.UNKNOWN,
        guest=guest and usage.view(mapping, guest.domain, host),
    )


def unexported(
    mapping: Mapping, seen: Observation
) -> tuple[Mapping, Observation]:
    """The export has gone, unless a call in doubt brings it back."""
    if not in_doubt(mapping, seen.read_at):
        mapping = mapping.with_export_in_doubt(False)
    return mapping, replace(seen, unexported=True)


def dropped(
    mapping: Mapping, seen: Observation
) -> tuple[Mapping, Observation]:
    """Both, less the attachment that was to be deleted."""
    gone = to_delete(mapping, seen)
    if seen.attachments is not None:
        rest = tuple(each for each in seen.attachments if each.id != gone)
        seen = replace(seen, attachments=rest)
    return replace(mapping, cinder=mapping.cinder.without(gone)), seen


def deleted(
    mapping: Mapping, seen: Observation
) -> tuple[Mapping, Observation]:
    """The same, and less the export that a plain delete took with it."""
    was = seen.find(to_delete(mapping, seen))
    exported = delete_may_unexport(mapping, seen)
    mapping, seen = dropped(mapping, seen)
    if mapping.state is not State.RELEASING or not exported:
        return mapping, seen
    old_api = was and was.here is None and was.connection is None
    if old_api and mapping.cinder.export_may_remain:
        return mapping, seen  # Cinder kept no connector to unexport with
    mapping, seen = unexported(mapping, seen)
    if mapping.cinder.export_may_remain:
        return mapping, seen
    # Its address may go to another volume now, so stop looking there.
    return replace(mapping, on_host=OnHost()), seen

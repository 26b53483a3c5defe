"""The start of a move, on each of its hosts, and what it keeps out."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from computevol.model import (
    NOBODY,
    Attachment,
    BlockDeviceMapping,
    Domain,
    Goal,
    Mapping,
    Move,
    Reason,
    State,
    Swap,
    replace,
)
from computevol.model.errors import Conflict, InvalidRequest
from computevol.model.handover import Carried, Handover
from computevol.policy import naming
from computevol.policy.admission import attach


@dataclass(frozen=True)
class Arrival:
    """What the destination does with a hand-over."""

    #: By volume, the request that brings it here.
    kept: dict[str, attach.AttachRequest]
    #: Each volume that the source was giving up, and the one that Cinder was
    #: migrating to it, if any.
    dropped: dict[str, str | None]


def record_in(siblings: Iterable[Mapping]) -> Mapping | None:
    """The instance's open move."""
    found = (m for m in siblings if m.is_of_a_move and (m.move or m.damaged))
    return next(found, None)


def check_part_of(move_id: str | None, siblings: Iterable[Mapping]) -> None:
    """While a move is open, only its own requests change the instance."""
    record = record_in(siblings)
    if record is None:
        if move_id:
            raise Conflict(
                "the move has ended meanwhile", reason=Reason.INSTANCE_STATE
            )
        return
    record.check_whole()
    assert record.move is not None
    if record.move.id != move_id:
        raise Conflict(
            f"the instance is moving from {record.move.source} to "
            f"{record.move.destination}; finish or abort that first, or run "
            "recover if its agent has died",
            reason=Reason.INSTANCE_BUSY,
        )


def recorded(blank: Mapping, move: Move) -> Mapping:
    return replace(blank, volume_id=NOBODY, state=State.RELEASING, move=move)


def to_begin(
    blank: Mapping, destination: str, siblings: Sequence[Mapping]
) -> Mapping:
    """The same request again means the same move."""
    record = record_in(siblings)
    if record and record.move:
        ends = (record.move.source, record.move.destination)
        if ends == (blank.host, destination):
            return record
    check_part_of(None, siblings)
    return recorded(
        blank, Move(blank.uuid, blank.host, destination, unready=True)
    )


def _volumes(siblings: Iterable[Mapping]) -> list[Mapping]:
    """Less those that another host has taken over, and those yet to exist."""
    return [
        each
        for each in siblings
        if not (each.is_of_a_move or each.request.fenced)
        if not each.origin.to_create
    ]


def ready(
    move: Move, domain: Domain | None, siblings: Sequence[Mapping]
) -> Move:
    """Once the source has no request open but for Cinder's releases."""
    held = [each for each in _volumes(siblings) if not each.release_pending]
    for each in held:
        if each.has_work:
            raise Conflict(
                f"volume {each.volume_id} is still {each.state}; run recover, "
                "and begin the move again",
                reason=Reason.INSTANCE_BUSY,
            )
    return replace(
        move,
        volumes=tuple((m.volume_id, m.cinder.attachment_id) for m in held),
        live=bool(domain and domain.running and domain.persistent),
        unready=False,
    )


def handover(
    instance_id: str, host: str, siblings: Sequence[Mapping], move: Move | None
) -> Handover:
    """With no move, it carries the open requests too."""
    volumes = _volumes(siblings)
    for each in volumes:
        each.check_whole()
    carried = tuple(
        Carried(each.public(), each.swap, each.origin.unused)
        for each in volumes
        if not (move and each.release_pending)
    )
    if move:
        return Handover(
            move.id, instance_id, host, move.destination, move.live, carried
        )
    name = str(uuid.uuid5(uuid.UUID(instance_id), host))
    return Handover(name, instance_id, host, None, False, carried)


def check_source(host: str, everywhere: Sequence[Mapping]) -> None:
    """A mistyped name would give a hand-over with no volumes."""
    hosts = {m.host for m in everywhere if m.goal is not Goal.GONE}
    if hosts and all(each.host != host for each in everywhere):
        raise InvalidRequest(
            f"the instance has its volumes on {', '.join(sorted(hosts))}, and "
            f"none on {host}; give the host's name as the store has it"
        )


def _theirs(given: Handover) -> tuple[tuple[str, str | None], ...]:
    mappings = (each.mapping for each in given.volumes)
    return tuple((each.volume_id, each.attachment_id) for each in mappings)


def check_destination(given: Handover, host: str, *, fenced: bool) -> None:
    if given.source == host:
        raise InvalidRequest(
            f"the hand-over is from this host, {host}; prepare the move on "
            "the other one"
        )
    if not fenced and given.destination != host:
        raise InvalidRequest(
            f"the hand-over is not for {host}; get one from begin_move on "
            f"{given.source}, or pass fenced=True if that is down for certain"
        )


def to_prepare(
    blank: Mapping,
    given: Handover,
    domain: Domain | None,
    siblings: Sequence[Mapping],
    *,
    fenced: bool,
) -> Mapping:
    """A move whose source dies goes on as an evacuation."""
    record = record_in(siblings)
    if record and record.move and record.move.source == given.source:
        if fenced or record.move.id == given.id:
            evacuation = fenced or record.move.evacuation
            move = replace(record.move, id=given.id, evacuation=evacuation)
            return replace(record, move=move)
    check_part_of(None, siblings)
    held = any(each.goal is not Goal.GONE for each in siblings)
    if (domain and (domain.running or held)) or (held and not fenced):
        raise Conflict(
            f"the instance is on {blank.host} already. If that is left from "
            "an earlier stay, remove its domain, and finish that move here",
            reason=Reason.INSTANCE_STATE,
        )
    move = Move(
        given.id, given.source, blank.host, _theirs(given), given.live, fenced
    )
    return recorded(blank, move)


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
            move=attach.MovingFrom(
                given.source, each.mapping, fenced, each.swap
            ),
        )
        for volume_id, each in kept.items()
    }
    for volume_id in sorted(here - kept.keys() - declined.keys()):
        requests[volume_id] = attach.AttachRequest(Goal.CONNECTED)
    dropped = {
        volume_id: declined.get(volume_id)
        for volume_id, _ in _theirs(given)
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
    known = here | {volume_id for volume_id, _ in _theirs(given)}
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


def to_end(
    blank: Mapping,
    given: Handover | None,
    siblings: Sequence[Mapping],
    *,
    finish: bool,
) -> Mapping | None:
    """The record with which to end the move. None if it has ended so."""
    record = record_in(siblings)
    if record or given is None:
        if given:
            check_part_of(given.id, siblings)
        return record
    if blank.host != given.source and given.destination not in (
        None,
        blank.host,
    ):
        raise InvalidRequest(
            f"the move is from {given.source} to {given.destination}, and "
            f"this is {blank.host}"
        )
    held = [each for each in siblings if each.goal is not Goal.GONE]
    if blank.host == given.source:
        uuids = {each.mapping.uuid for each in given.volumes}
        held = [each for each in held if each.uuid in uuids]
        if finish and held:  # as when the host returns after an evacuation
            volumes = tuple(
                (m.volume_id, m.cinder.attachment_id) for m in held
            )
            there = given.destination or "the other host"
            move = Move(given.id, blank.host, there, volumes, given.live)
            return recorded(blank, move)
    stays = finish == (blank.host != given.source)
    shelved = not finish and all(m.goal is Goal.RESERVED for m in held)
    wanted = any(c.mapping.goal is not Goal.GONE for c in given.volumes)
    if (wanted and not held) if stays else (held and not shelved):
        raise Conflict(
            "the move was aborted, or never prepared here; begin another"
            if finish
            else "the move is finished; begin another to bring it back",
            reason=Reason.INSTANCE_STATE,
        )
    return None

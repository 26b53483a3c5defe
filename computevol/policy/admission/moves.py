"""The start of a move, on each of its hosts, and what it keeps out."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Sequence

from computevol.model import (
    NOBODY,
    Domain,
    Goal,
    Mapping,
    Move,
    Reason,
    State,
    replace,
)
from computevol.model.errors import Conflict, InvalidRequest
from computevol.model.handover import Carried, Handover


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
        given.id,
        given.source,
        blank.host,
        given.attachments,
        given.live,
        fenced,
    )
    return recorded(blank, move)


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

"""The end of a move: on which host the instance lives, and what follows.

Each host decides for itself, from its own domain and from Cinder. Unless its
caller says so, it lets go only while the other host is seen to hold on.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from computevol.model import (
    Domain,
    DomainMigration,
    Goal,
    Mapping,
    Move,
    MoveView,
    Observation,
    Reason,
    State,
    Step,
    Veto,
    replace,
)
from computevol.model.errors import ComputeVolError, Conflict, Unavailable
from computevol.policy import transitions


def next_step(record: Mapping, move: Move, seen: Observation) -> Step | Veto:
    view, asked = seen.move, seen.move_ends_on
    if view is None:
        return Step.LOOK_AT_MOVE
    if view.migration is DomainMigration.UNDER_WAY:
        return _veto(Unavailable, "libvirt is still migrating the guest")
    if asked:
        refusal = _refusal(record, move, view, asked)
        if seen.move_was_over:
            refusal = refusal or _unless_gone(move, view)
        return refusal or (Step.STAY if asked == record.host else Step.LEAVE)
    leaving = record.host == move.source
    step = _at_source(move, view) if leaving else _at_destination(move, view)
    if step is None and not view.abandoned:
        why = "its agent may still be at work on it (move_grace_time)"
        return _veto(Unavailable, why)
    return step or _veto(
        Conflict,
        "this host cannot tell where the instance lives, so it keeps the "
        f"volumes. Run recover on both hosts; or, here, run move-finish "
        f"{record.instance_id} if it is to be on {move.destination}, or "
        f"move-abort if on {move.source}",
    )


def needs_cinder(
    record: Mapping, domain: Domain | None, asked: str | None
) -> bool:
    move, running = record.move, bool(domain and domain.running)
    assert move is not None
    if record.host == move.source:
        return not running
    if asked == move.source:
        return domain is not None and not running
    return not (running and move.live)


def _runs(view: MoveView) -> bool:
    return bool(view.domain and (view.domain.running or view.domain.suspended))


def _source_holds(move: Move, view: MoveView) -> bool:
    theirs = {attachment_id for _, attachment_id in move.volumes}
    return not theirs or any(each.id in theirs for each in view.attachments)


def _another_holds(move: Move, view: MoveView) -> bool:
    ours = {attachment_id for _, attachment_id in move.volumes}
    return any(a.id not in ours and not a.here for a in view.attachments)


def _has_left(move: Move, view: MoveView) -> bool:
    """A destination deletes the source's attachments only once it has taken
    over: the reservations after a cold move, and all in an evacuation."""
    gone = view.domain is None or view.migration is DomainMigration.DONE
    return _another_holds(move, view) and (
        (move.live and gone) or not _source_holds(move, view)
    )


def _at_source(move: Move, view: MoveView) -> Step | None:
    if _has_left(move, view):
        return Step.LEAVE
    idle = view.abandoned and not _another_holds(move, view)
    return Step.STAY if idle else None


def _at_destination(move: Move, view: MoveView) -> Step | None:
    if _runs(view):
        return Step.STAY
    never_came = view.abandoned and not (view.domain or move.evacuation)
    return Step.LEAVE if never_came and _source_holds(move, view) else None


def _refusal(
    record: Mapping, move: Move, view: MoveView, asked: str
) -> Veto | None:
    """Why the move cannot end on the host that the caller names."""
    if asked != record.host and _runs(view):
        return _veto(
            Conflict,
            f"the guest runs on {record.host}; migrate it or remove it first",
            Reason.INSTANCE_STATE,
        )
    if record.host != move.source:
        return _refusal_at_destination(move, view, asked)
    if asked == move.source and _has_left(move, view):
        why = f"the instance has gone to {move.destination}; finish the move"
        return _veto(Conflict, why, Reason.INSTANCE_STATE)
    alone = _source_holds(move, view) and not _another_holds(move, view)
    if asked != move.source and (move.unready or (move.volumes and alone)):
        return _veto(
            Conflict,
            f"{move.destination} has none of the volumes, so the instance "
            "would lose them; prepare the move there, or abort it",
            Reason.INSTANCE_STATE,
        )
    return None


def _refusal_at_destination(
    move: Move, view: MoveView, asked: str
) -> Veto | None:
    if move.evacuation:
        return None
    if asked == move.source:
        if view.domain is None or _source_holds(move, view):
            return None
        why = (
            f"{move.source} has let go of the volumes and the domain is here, "
            "so the instance would lose them; finish the move"
        )
    elif move.live and view.domain is None and _source_holds(move, view):
        why = "the guest has not come; migrate it first, or abort the move"
    else:
        return None
    return _veto(Conflict, why, Reason.INSTANCE_STATE)


def _unless_gone(move: Move, view: MoveView) -> Veto | None:
    """A host that has ended the move by staying leaves only on proof."""
    if _has_left(move, view) or not _source_holds(move, view):
        return None
    why = "the move was aborted, and the instance is here; begin another"
    return _veto(Conflict, why, Reason.INSTANCE_STATE)


def _veto(
    kind: type[ComputeVolError],
    why: str,
    reason: Reason = Reason.INSTANCE_BUSY,
) -> Veto:
    return Veto(Step.AWAIT_MOVE, kind(why, reason=reason))


def _held(siblings: Iterable[Mapping]) -> list[Mapping]:
    return [m for m in siblings if m.goal is not Goal.GONE and not m.damaged]


def staying(
    record: Mapping, view: MoveView, siblings: Sequence[Mapping]
) -> list[Mapping]:
    """The mappings that change once the instance is to live here."""
    move = record.move
    assert move is not None
    if record.host == move.source:
        return []
    ids = {
        i for m in _held(siblings) for i in (m.volume_id, m.volume.former_id)
    }
    for volume_id, _ in move.volumes:
        if volume_id not in ids and not (move.evacuation or _runs(view)):
            raise Conflict(
                f"volume {volume_id} has not come to this host; prepare the "
                "move again, or abort it",
                reason=Reason.INSTANCE_STATE,
            )
    return [_arrived(each, move, view) for each in _held(siblings)]


def _arrived(mapping: Mapping, move: Move, view: MoveView) -> Mapping:
    """It also deletes the reservation that the source kept for it."""
    extra = mapping.cinder.extra_attachment_ids + tuple(
        each.id
        for each in view.attachments
        if (mapping.volume_id, each.id) in move.volumes and not each.connected
        if each.id not in mapping.attachment_ids
    )
    return replace(
        mapping,
        goal=Goal.ATTACHED if view.domain else mapping.goal,
        state=State.ATTACHING if mapping.at_rest else mapping.state,
        request=replace(mapping.request, rollback_to=None),
        cinder=replace(mapping.cinder, extra_attachment_ids=extra),
    )


def leaving(record: Mapping, siblings: Sequence[Mapping]) -> list[Mapping]:
    """The mappings that change once it is to live on the other host."""
    move = record.move
    assert move is not None
    if record.host == move.source:
        moved = {volume_id for volume_id, _ in move.volumes}
        return [
            transitions.taken_over(each)
            if each.swap.old_volume_id
            else transitions.letting_go(each.in_use(), Goal.GONE)
            for each in _held(siblings)
            if each.volume_id in moved
        ]
    if not move.evacuation:
        return [transitions.letting_go(m, Goal.GONE) for m in _held(siblings)]
    # The source has lost its attachments, so the instance is shelved here.
    return [
        replace(kept, request=replace(kept.request, fence=each.request.fence))
        for each in _held(siblings)
        for kept in [transitions.letting_go(each, Goal.RESERVED)]
    ]

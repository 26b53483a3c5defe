"""What each step does to the row and to the observation. No I/O.

``CERTAIN`` is applied after a real step. The steps in ``GUESSED`` bring news,
so their real results are folded in where they are taken; the guesses serve
dry runs, the documentation's diagram and the planner's proof.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from computevol.model import (
    LADDER,
    Attachment,
    Connection,
    Device,
    Disk,
    Fact,
    Goal,
    Link,
    Observation,
    Row,
    Source,
    State,
    Step,
)
from computevol.policy import planner

Effect = Callable[[Row, Observation], tuple[Row, Observation]]

_NO_CONNECTION: dict[str, Any] = dict.fromkeys(
    ("connection", "link", "device", "secret")
)


def with_attachment(seen: Observation, new: Attachment) -> Observation:
    rest = tuple(a for a in seen.attachments or () if a.id != new.id)
    return seen.but(attachments=(new, *rest))


def with_guest(seen: Observation, **changes: Any) -> Observation:
    assert seen.guest is not None
    return seen.but(guest=dataclasses.replace(seen.guest, **changes))


def _completed(row: Row, seen: Observation) -> tuple[Row, Observation]:
    found = seen.find(planner.to_complete(row, seen))
    assert found is not None
    done = dataclasses.replace(found, status="attached")
    return row, with_attachment(seen, done).but(stuck_status=None)


def _fenced(row: Row, seen: Observation) -> tuple[Row, Observation]:
    theirs = (each.id for each in planner.to_fence(row, seen))
    row = row.but(surplus=(*row.surplus, *theirs), fence=None)
    if row.fallback is Goal.GONE and row.goal is not Goal.RESERVED:
        # The other host's reservation goes, so ours must stay.
        row = row.but(fallback=Goal.RESERVED)
    return row, seen


def _nova_updated(row: Row, seen: Observation) -> tuple[Row, Observation]:
    assert row.nova is not None
    kept = [] if row.goal is Goal.GONE else row.nova["ids"][:1]
    named = {"ids": kept, "attachments": [row.attachment_id] * len(kept)}
    return row.but(nova={**row.nova, **named}), seen


def _given_up(row: Row, seen: Observation) -> tuple[Row, Observation]:
    """A mapping that is whole stays, so that each try gets the same answer."""
    seen = seen.but(failed=None, hopeless=False)
    if row.state is State.ATTACHING and row.link:
        return row.but(state=State(row.goal.value)), seen
    return row.lowered(Goal.GONE), seen


def _disconnected(row: Row, seen: Observation) -> tuple[Row, Observation]:
    host = Fact.UNKNOWN if seen.device_in_doubt else Fact.ABSENT
    return (
        row.but(state=State.RELEASING, secret=None, left_definition=False),
        seen.but(host=host, unlocked=False, device_in_doubt=False),
    )


def _retired(row: Row, seen: Observation) -> tuple[Row, Observation]:
    return row.but(surplus=row.held, attachment_id=None), seen


def _unexported(row: Row, seen: Observation) -> tuple[Row, Observation]:
    stray = row.stray and planner.settling(row, seen)
    return row.but(stray=stray), seen.but(unexported=True)


def _dropped(row: Row, seen: Observation) -> tuple[Row, Observation]:
    gone = planner.to_delete(row, seen)
    if seen.attachments is not None:
        rest = tuple(a for a in seen.attachments if a.id != gone)
        seen = seen.but(attachments=rest)
    if row.attachment_id == gone:
        return row.but(attachment_id=None), seen
    return row.but(surplus=tuple(i for i in row.surplus if i != gone)), seen


def _deleted(row: Row, seen: Observation) -> tuple[Row, Observation]:
    was = seen.find(planner.to_delete(row, seen))
    row, seen = _dropped(row, seen)
    exported_here = was is None or (was.connected and was.here is not False)
    if row.state is not State.RELEASING or not exported_here:
        return row, seen
    if was and was.here is None and was.connection is None and row.stray:
        return row, seen  # the old API kept no connector to unexport with
    row, seen = _unexported(row, seen)
    # Its address may go to another volume now, so stop looking there.
    return (row if row.stray else row.but(**_NO_CONNECTION)), seen


def _forced(row: Row, seen: Observation) -> tuple[Row, Observation]:
    row, seen = _unexported(*_dropped(row, seen))
    return row, seen.but(failed=None)


def _turned_back(row: Row, seen: Observation) -> tuple[Row, Observation]:
    assert row.fallback is not None
    seen = seen.but(failed=None, hopeless=False, host=Fact.UNKNOWN)
    if LADDER.index(row.fallback) >= LADDER.index(Goal.CONNECTED):
        kept = row.but(goal=row.fallback, fallback=None)
        return kept.but(fence=None, forbidden=False), seen
    return row.lowered(row.fallback), seen


def _settled(row: Row, seen: Observation) -> tuple[Row, Observation]:
    if not planner.settling(row, seen):
        row = row.but(late=None, settle_at=None, stray=False)
    if row.state is State.RELEASING:
        row = row.but(force=False, refreshing=False, **_NO_CONNECTION)
        if row.goal is not Goal.RESERVED:
            return row.but(state=State.ATTACHING), seen.but(guest=None)
    if row.goal is Goal.ATTACHED:
        row = row.but(moving_from=None, address=(), disk_xml=None)
    state = State(row.goal.value)
    return row.but(state=state, fallback=None, renew=False, unused=False), seen


def _row(**changes: Any) -> Effect:
    return lambda row, seen: (row.but(**changes), seen)


def _seen(**changes: Any) -> Effect:
    return lambda row, seen: (row, seen.but(**changes))


def _guest(**changes: Any) -> Effect:
    return lambda row, seen: (row, with_guest(seen, **changes))


CERTAIN: dict[Step, Effect] = {
    Step.AWAIT_VOLUME: _row(unready=False),
    Step.UNLOCK: _seen(unlocked=True),
    Step.COMPLETE: _completed,
    Step.ROLL_DETACHING: _seen(stuck_status=None),
    Step.FENCE: _fenced,
    Step.UPDATE_NOVA: _nova_updated,
    Step.GIVE_UP: _given_up,
    Step.GROW: _row(growing=False),
    Step.CONFIRM_CLOSED: _seen(closed=True),
    Step.DISCONNECT: _disconnected,
    Step.RETIRE: _retired,
    Step.UNEXPORT: _unexported,
    Step.DELETE: _deleted,
    Step.FORCE_DETACH: _forced,
    Step.DELETE_VOLUME: _row(doom=None),
    Step.FINISH_MIGRATION: _row(migration=None),
    Step.TURN_BACK: _turned_back,
    Step.START_OVER: _row(state=State.DETACHING),
    Step.CALL_OFF: _row(state=State.ATTACHING, refreshing=False),
    Step.SETTLE: _settled,
}


def _attachment(*, connected: bool) -> Effect:
    def guess(row: Row, seen: Observation) -> tuple[Row, Observation]:
        new = Attachment(
            id=row.attachment_id or f"new-{len(row.held)}",
            volume_id=row.volume_id,
            instance_id=row.instance_id,
            status="attaching" if connected else "reserved",
            here=connected or None,
        )
        row = row.but(attachment_id=new.id, asked=None, late=None)
        if connected and row.connection is None:
            link = Link(target="new")
            row = row.but(connection=Connection("new", {}), link=link)
            seen = seen.but(host=Fact.ABSENT)
        return row, with_attachment(seen, new)

    return guess


def _connected(row: Row, seen: Observation) -> tuple[Row, Observation]:
    device = row.device or Device(Source(kind="block", name="new"))
    return row.but(device=device), seen.but(host=Fact.PRESENT)


_DISK = Disk(target="new", mirror_ready=True)

GUESSED: dict[Step, Effect] = {
    Step.CREATE_VOLUME: _row(recipe=None, unready=True, late=None),
    Step.RESERVE: _attachment(connected=False),
    Step.CREATE: _attachment(connected=True),
    Step.EXPORT: _attachment(connected=True),
    Step.CONNECT: _connected,
    Step.PLUG: _guest(live=_DISK),
    Step.DEFINE: _guest(saved=_DISK),
    Step.UNDEFINE: _guest(saved=None),
    Step.UNPLUG: _guest(live=None),
    Step.COPY: _guest(copying=_DISK),
    Step.AWAIT_COPY: _guest(copying=_DISK),
    Step.PIVOT: _guest(copying=None, live=_DISK),
    Step.ABORT_COPY: _guest(copying=None),
    Step.HAND_OVER: _row(
        replaces=None, goal=Goal.ATTACHED, state=State.ATTACHING, fallback=None
    ),
}

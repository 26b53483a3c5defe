"""What a finished run is called."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from computevol.model import (
    Goal,
    GuestView,
    Mapping,
    Observation,
    Outcome,
    Pending,
    State,
    Step,
    replace,
)
from computevol.model.errors import ComputeVolError, Conflict

#: The plan of a dry run that has no step to take.
NOTHING = "nothing"
_SLICED = (
    "the guest sees the new size at its next start, as this libvirt cannot "
    "grow a disk that was swapped to a larger volume"
)


class Words(NamedTuple):
    done: Outcome
    already: Outcome
    pending: Outcome


ATTACH = Words(
    Outcome.ATTACHED, Outcome.ALREADY_ATTACHED, Outcome.ATTACH_PENDING
)
DETACH = Words(
    Outcome.DETACHED, Outcome.ALREADY_DETACHED, Outcome.DETACH_PENDING
)
OTHER = Words(Outcome.DONE, Outcome.ALREADY_DONE, Outcome.PENDING)

_GOALS = {"attach": Goal.ATTACHED, "detach": Goal.GONE, "teardown": Goal.GONE}


@dataclass(frozen=True)
class Ending:
    """How a run of the loop came to its end."""

    #: What the store has now, and what the run wanted it to have.
    stored: Mapping | None
    mapping: Mapping
    seen: Observation
    #: The steps taken, other than looks.
    steps: tuple[Step, ...]
    #: The first failure, which is what set the goal back if anything did...
    cause: ComputeVolError | None
    #: ...and why the run stopped short.
    error: ComputeVolError | None
    #: Whether it may have changed the store.
    recorded: bool
    dry_run: bool


class Standing(NamedTuple):
    """What a run that has not ended has come to."""

    #: The goal with which it began.
    goal: Goal
    #: What the store is about to have, and what it has.
    mappings: tuple[Mapping, ...]
    recorded: bool
    #: A write is under way, which would die with the process.
    writing: bool
    cause: ComputeVolError | None


@dataclass(frozen=True)
class Report:
    """What a caller's ``Result`` is made from."""

    outcome: Outcome
    mapping: Mapping | None = None
    error: ComputeVolError | None = None
    message: str | None = None

    @property
    def text(self) -> str | None:
        return self.message or (str(self.error) if self.error else None)

    @property
    def mapping_with_disk(self) -> Mapping | None:
        """The mapping, if the result has its ``<disk>`` element."""
        found = self.mapping
        if found and found.state in (State.CONNECTED, State.ATTACHED):
            on_host = found.on_host
            if on_host.connection and on_host.device:
                return found if found.disk.device_name else None
        return None


def words_for(goal: Goal | None) -> Words:
    if goal is Goal.ATTACHED:
        return ATTACH
    return DETACH if goal is Goal.GONE else OTHER


def failed(error: ComputeVolError, mapping: Mapping | None = None) -> Report:
    return Report(Outcome.FAILED, mapping, error)


def pending(
    words: Words,
    mapping: Mapping | None,
    why: ComputeVolError | None,
    *,
    sure: bool = True,
) -> Report:
    """``sure``: the store is known to have the request."""
    words = OTHER if mapping and mapping.is_of_a_move else words
    owed = words is DETACH and mapping is not None and mapping.release_pending
    lead = "only Cinder's release is owed" if owed else "not finished yet"
    then = (
        "is recorded: run the same command again, or recover"
        if sure
        else "may be recorded: run the same command again"
    )
    why_not = why or "the run was cut short"
    error = Pending(f"{lead}: {why_not}. The request {then}")
    error.__cause__ = why
    outcome = Outcome.RELEASE_PENDING if owed else words.pending
    return Report(outcome, mapping, error)


def conclude(
    end: Ending, goal: Goal, words: Words, *, was: Mapping | None = None
) -> Report:
    """``was`` is the mapping as it was found, if the run may be a check."""
    now, problem = end.stored, end.seen.problem
    if end.dry_run:
        if problem and Step.FORGET in end.steps:
            note = f"{Step.FORGET.value}, as {problem}"
            return Report(Outcome.PLANNED, now, message=note)
        if error := end.error or problem:
            return failed(error, now)
        plan = "; ".join(s.value for s in end.steps if s is not Step.SETTLE)
        return Report(Outcome.PLANNED, now, message=plan or NOTHING)
    reached = _reached(end, goal)
    if problem and (reached or now is None):
        return failed(problem, now)
    if reached:
        idle = set(end.steps) <= {Step.SETTLE, Step.UNLOCK, Step.FENCE}
        same = idle and was is not None and was.at_rest and was.goal is goal
        return Report(words.already if same else words.done, now)
    if now and now.request.forbidden and end.error:
        return failed(end.error, now)
    if now and now.goal is goal and (now.unfinished or end.recorded):
        return pending(words, now, end.error)
    error = end.cause or end.error or Conflict("another host has taken over")
    message = str(error)
    if now and now.unfinished and Step.TURN_BACK in end.steps:
        message += (
            f". The clean-up is recorded, and recover ends it: {end.error}"
        )
    return Report(Outcome.FAILED, now, error, message)


def _reached(end: Ending, goal: Goal) -> bool:
    now = end.stored
    if now is None:
        return goal is Goal.GONE or Step.HAND_BACK in end.steps
    rolled_back = Step.TURN_BACK in end.steps
    return now == end.mapping and not now.has_work and not rolled_back


def of_attach(
    end: Ending, goal: Goal, words: Words, was: Mapping, guest: GuestView
) -> Report:
    """A repeated attach needs no Cinder to see that the guest has the disk."""
    blind = end.seen.failed is Step.LOOK_AT_CINDER and not end.recorded
    if blind and was.state is State.ATTACHED and guest.has_disk:
        note = f"the guest has the disk; Cinder was not checked: {end.error}"
        return Report(words.already, was, message=note)
    return conclude(end, goal, words, was=was)


def of_extend(end: Ending, was: Mapping) -> Report:
    report = conclude(end, was.goal, OTHER)
    if report.outcome is Outcome.DONE and end.seen.still_sliced:
        return replace(report, message=_SLICED)
    changed = end.seen.grown or was.request.extend
    if report.outcome is Outcome.DONE and not changed:
        size = end.mapping.volume.size
        note = f"the volume has {size} GiB in Cinder, as before"
        return Report(Outcome.ALREADY_DONE, report.mapping, message=note)
    return report


def of_swap(end: Ending, was: Mapping | None) -> Report:
    report = conclude(end, Goal.ATTACHED, OTHER, was=was)
    if report.error or not end.seen.still_sliced:
        return report
    return replace(report, message=_SLICED)


def of_move(end: Ending) -> Report:
    """Of the record of a move. Only an end that was not asked for waits."""
    if Step.STAY in end.steps or Step.LEAVE in end.steps:
        step = Step.STAY if Step.STAY in end.steps else Step.LEAVE
        said = step.value.removeprefix("record that ")
        return Report(Outcome.DONE, message=f"the move has ended: {said}")
    if end.error is None:
        return Report(Outcome.ALREADY_DONE)
    if end.seen.move_ends_on:
        return failed(end.error)
    error = Pending(f"the instance's move has not ended: {end.error}")
    error.__cause__ = end.error
    return Report(Outcome.PENDING, error=error)


def of_forget(end: Ending) -> Report:
    mapping = end.mapping
    left = ", ".join(mapping.attachment_ids) or "none known"
    note = (
        f"the pending release is dropped ({end.error}). Cinder may keep its "
        f"attachment ({left}), and the array an export of volume "
        f"{mapping.volume_id} to {mapping.host}"
    )
    return Report(Outcome.DETACHED, message=note)


def refused(
    operation: str, error: ComputeVolError, mappings: Iterable[Mapping]
) -> Report:
    """A request that could not start. ``mappings`` are its volume's."""
    goal = _GOALS.get(operation)
    if isinstance(error, Pending):
        return Report(words_for(goal).pending, error=error)
    # An earlier request for the same thing goes on all the same. A mapping
    # speaks for the instance before a pending release does.
    earlier = min(mappings, key=lambda m: m.release_pending, default=None)
    if error.retryable and earlier and earlier.unfinished:
        if earlier.goal is goal or operation == "recover":
            return pending(words_for(earlier.goal), earlier, error)
    return failed(error)


def abandoned(
    operation: str,
    error: ComputeVolError,
    run: Standing | None,
    unfinished: Iterable[Mapping],
) -> Report:
    """A job whose caller can wait no longer. ``unfinished`` are its volume's
    mappings, if the store could be read."""
    if run is None or not run.mappings:
        return refused(operation, error, unfinished)
    goal = _GOALS.get(operation, run.goal)
    written = run.recorded or run.writing
    for each in run.mappings:
        if each.goal is goal and (written or each.unfinished):
            plain = operation not in (*_GOALS, "recover")
            words = OTHER if plain else words_for(goal)
            sure = run.recorded or not run.writing
            return pending(words, each, error, sure=sure)
    if run.cause and written:
        note = f"{run.cause}. The clean-up is recorded, and recover ends it"
        now = run.mappings[-1]
        return Report(Outcome.FAILED, now, run.cause, f"{note}: {error}")
    return refused(operation, error, unfinished)

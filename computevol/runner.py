"""The one loop: ask the planner, take the step, record what must be kept."""

from __future__ import annotations

import collections
import datetime
import logging

from computevol import effects
from computevol.job import Job
from computevol.model import Fact, Goal, Observation, Row, State, Step
from computevol.model.errors import (
    Busy,
    ComputeVolError,
    ConfigurationError,
    Forbidden,
    Stale,
    Unanswered,
    Waiting,
)
from computevol.policy import planner
from computevol.steps import ACTIONS, SHARED

LOG = logging.getLogger(__name__)

# A run that takes one step this often, and never fails, is being undone by
# someone else as fast as it works.
_FUTILE = 300
# Any other request only comes across an attach, and does not call it off.
_ATTACHES = ("reserve", "connect", "attach", "swap")


class Run:
    """Takes one row towards its goal, under its job's lock.

    Steps change ``row`` in memory. It is written before the next step that
    has an effect, so that a crash forgets only what a look brings back.
    """

    def __init__(
        self,
        job: Job,
        stored: Row | None,
        row: Row,
        seen: Observation | None = None,
    ) -> None:
        self.job = job
        self.parts = job.parts
        #: What the store has; None before the first write and after the last.
        self.stored = stored
        self.row = row
        self.seen = seen or Observation()
        #: Whether an earlier run had begun to let go.
        self.resumed = stored is not None and stored.state is State.DETACHING
        #: The steps taken, other than looks.
        self.steps: list[Step] = []
        #: The first failure, which is what set the goal back if anything did.
        self.cause: ComputeVolError | None = None
        #: Why the run stopped short.
        self.error: ComputeVolError | None = None
        #: Something to report although the run came to its end.
        self.problem: ComputeVolError | None = None
        #: Whether Cinder's own list of attachments has been read.
        self.listed = False
        #: Whether the host connection was left to somebody else.
        self.left_connected = False
        #: Whether an attachment on record turned out to be gone already.
        self.found_gone = False
        #: Whether an extend found anything to do.
        self.grown = False
        #: How many waits for the guest have ended with the disk still there.
        self.vain_waits = 0
        self.ended = False
        #: Whether this run may have changed the store.
        self.recorded = False
        # A write may have landed, so ``stored`` may not be what is stored.
        self._in_doubt = False
        self._failures: collections.Counter[Step] = collections.Counter()

    def go(self) -> Run:
        taken: collections.Counter[Step] = collections.Counter()
        while not self.ended:
            step = planner.next_step(self.row, self.seen)
            if step in (Step.DONE, Step.STOP):
                break
            try:
                if taken[step] > _FUTILE and not step.looks:
                    raise Busy(f"something keeps undoing: {step.value}")
                self._take(step)
                taken[step] += 1
            except ComputeVolError as error:
                if self._failed(step, error):
                    taken.clear()
        # A check that found nothing to do, or could not look, leaves no trace.
        worth_keeping = self.recorded or self.steps or self.error is None
        if not self.ended and worth_keeping:
            self._write_quietly()
        return self

    def _take(self, step: Step) -> None:
        started = self.parts.clock.monotonic()
        if self.job.dry_run and not step.looks:
            effect = effects.CERTAIN.get(step) or effects.GUESSED.get(step)
            self.ended = effect is None
        else:
            effect = effects.CERTAIN.get(step)
            if action := ACTIONS.get(step):
                if step in SHARED:
                    self.job.share(self.row.volume_id, self.row.guard)
                if not step.looks and step is not Step.FORGET:
                    self.write()
                action(self)
        if effect:
            self.row, self.seen = effect(self.row, self.seen)
        if not step.looks:
            self.steps.append(step)
        seconds = self.parts.clock.monotonic() - started
        self.job.emit("step", step=step.name.lower(), seconds=seconds)

    def _failed(self, step: Step, error: ComputeVolError) -> bool:
        """Decide what a failure means. True if the step is tried again."""
        LOG.debug("%s: %s: %s", self.row.volume_id, step.value, error)
        if isinstance(error, Unanswered):
            self._write_quietly()  # that it may land late
        if isinstance(error, Forbidden) and self.job.call.auth is not None:
            self.row = self.row.but(forbidden=True)
            self._write_quietly()
        # The step may have had its effect, and the world moves on meanwhile.
        self.forget_shared()
        self.seen = self.seen.but(guest=None, volume=Fact.UNKNOWN)
        self._failures[step] += 1
        if not self.seen.failed and self.job.pause(
            error, self._failures[step]
        ):
            return True
        hopeless = self.seen.hopeless or self._hopeless(error)
        self.seen = self.seen.but(failed=step, hopeless=hopeless)
        self.cause = self.cause or error
        self.error = error
        return False

    def _hopeless(self, error: ComputeVolError) -> bool:
        if isinstance(error, Waiting | Busy | Unanswered):
            return False
        if self.job.call.cancelled.is_set():
            return False
        if self.job.operation not in _ATTACHES or self.row.late:
            # The goal stands for as long as it may be reached.
            return not (
                error.retryable or isinstance(error, ConfigurationError)
            )
        return True

    def forget_shared(self) -> None:
        """Drop what holds only for as long as the volume's lock is held."""
        self.seen = self.seen.but(attachments=None, host=Fact.UNKNOWN)

    def write(self, *others: Row) -> None:
        """Make the row durable, after ``others`` and in one transaction."""
        unchanged = self.row == self.stored and not self._in_doubt
        if self.job.dry_run or (unchanged and not others):
            return
        store = self.parts.store
        if self.stored is None or self.stored.state is not self.row.state:
            self.row = self.row.but(since=self.now())
        try:
            if self.stored is None:
                self.row = store.add(self.row)
            else:
                self.row = store.save(*others, self.row)[-1]
        except Unanswered:
            self.recorded = self._in_doubt = True
            raise
        except Stale:
            self._catch_up()
            raise
        self.stored, self.recorded, self._in_doubt = self.row, True, False

    def remove(self) -> None:
        if self.stored is not None:
            try:
                self.parts.store.remove(self.stored)
            except Unanswered:
                self.recorded = self._in_doubt = True
                raise
            except Stale:
                self._catch_up()
                raise
        self.stored, self.recorded, self.ended = None, True, True

    def _catch_up(self) -> None:
        """The row is ahead of us: by a write of ours that was in doubt, or
        by another host that has fenced this one."""
        self.stored = current = self.parts.store.get(self.row.uuid)
        if current is None:
            self.ended = True
            return
        if current.fenced and not self.row.fenced:
            self.row = self.row.lowered(Goal.GONE).but(fenced=True)
        self.row = self.row.but(generation=current.generation)
        raise Stale("the mapping changed meanwhile", patience=3, delay=0)

    def _write_quietly(self) -> None:
        """A write in doubt is sent again, so that the result can be sure."""
        for last in (False, False, True):
            try:
                return self.write()
            except ComputeVolError as error:
                again = isinstance(error, Stale | Unanswered)
                if self.ended or last or not again:
                    self.error = error
                    return

    def finish(self, other: Row) -> Run:
        """Run another row of the instance, whose lock the job holds too."""
        run = Run(self.job, other, other).go()
        self.forget_shared()
        return run

    def now(self) -> datetime.datetime:
        seconds = self.parts.clock.time()
        return datetime.datetime.fromtimestamp(seconds, datetime.UTC)

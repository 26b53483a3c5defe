"""What a step is given: the mapping, what is known, and the job."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial

from computevol.engine.job import Job
from computevol.model import Mapping, Observation, Step, TimedOutCall, replace
from computevol.model.errors import ComputeVolError, Stale, Unanswered
from computevol.policy import attachments, transitions
from computevol.policy.outcome import Ending, Standing


class Run:
    """One mapping on its way to its goal, under its job's lock.

    Steps change ``mapping`` in memory. It is written before the next step
    that has an effect, so that a crash forgets only what a look brings back.
    """

    def __init__(
        self,
        job: Job,
        stored: Mapping | None,
        mapping: Mapping,
        seen: Observation | None = None,
    ) -> None:
        self.job, self.call = job, job.call
        self.store, self.cinder = job.store, job.cinder
        self.host, self.guest = job.host, job.guest
        self.mapping = job.on_our_clock(mapping)
        self.seen = seen or Observation()
        #: What the store has; None before the first write and after the last.
        self.stored = stored
        self.steps: list[Step] = []
        self.cause: ComputeVolError | None = None
        self.error: ComputeVolError | None = None
        self.ended = False
        self.recorded = False
        # A write may have landed, so ``stored`` may not be what is stored.
        self._in_doubt = False
        #: It has begun a step that has an effect.
        self.acted = False
        self._goal = mapping.goal
        self._being_written: Mapping | None = None
        if (mapping.instance_id, mapping.volume_id) == (
            job.instance_id,
            job.volume_id,
        ):
            job.standing = self._standing

    def _standing(self) -> Standing:
        """Another thread asks, at any moment."""
        coming = self._being_written
        known = tuple(filter(None, (coming, self.stored)))
        writing = coming is not None
        return Standing(self._goal, known, self.recorded, writing, self.cause)

    def ending(self) -> Ending:
        return Ending(
            stored=self.stored,
            mapping=self.mapping,
            seen=self.seen,
            steps=tuple(self.steps),
            cause=self.cause,
            error=self.error,
            recorded=self.recorded,
            dry_run=self.job.dry_run,
        )

    def write(self, *others: Mapping) -> None:
        """Store the mapping, after ``others`` and in one transaction."""
        unchanged = self.mapping == self.stored and not self._in_doubt
        if self.job.dry_run or (unchanged and not others):
            return
        if self.stored is None or self.stored.state is not self.mapping.state:
            self.mapping = replace(self.mapping, since=self.job.now())
        # First, so that a caller who leaves now either hears of the request,
        # or is right that there is none.
        self._being_written = self.mapping
        try:
            if not (self.recorded or self.acted):
                self.job.gate.check()
            with self._writing():
                if self.stored is None:
                    self.mapping = self.store.add(self.mapping)
                else:
                    self.mapping = self.store.save(*others, self.mapping)[-1]
            self.stored, self.recorded = self.mapping, True
            self._in_doubt = False
        finally:
            self._being_written = None

    def write_quietly(self) -> None:
        """A write in doubt is sent again, so that the result can be sure."""
        for last in (False, False, True):
            try:
                return self.write()
            except ComputeVolError as error:
                again = isinstance(error, (Stale, Unanswered))
                if self.ended or last or not again:
                    self.error = error
                    return

    def remove(self) -> None:
        if self.stored is not None:
            with self._writing():
                self.store.remove(self.stored)
        self.stored, self.recorded, self.ended = None, True, True

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Unanswered:
            self.recorded = self._in_doubt = True
            raise
        except Stale:
            self.stored = self.store.get(self.mapping.uuid)
            if self.stored is None:
                self.ended = True
                raise
            self.mapping = transitions.caught_up(self.mapping, self.stored)
            message = "the mapping changed meanwhile"
            raise Stale(message, patience=3, delay=0) from None

    @contextlib.contextmanager
    def may_time_out(
        self, call: TimedOutCall, *, export_in_doubt: bool = False
    ) -> Iterator[None]:
        """Note a call to Cinder that may yet have its effect."""
        gate, clock = self.job.gate, self.job.deadline.clock
        stored, seen = self.stored, self.seen

        def doubting(mapping: Mapping) -> Mapping:
            if export_in_doubt:
                mapping = mapping.with_export_in_doubt()
            until = clock.time() + self.job.parts.settle_time
            return attachments.timed_out(
                mapping, seen, call, until, clock.identity()
            )

        gate.doubting = partial(doubting, stored) if stored else None
        try:
            yield
        except Unanswered:
            self.mapping = doubting(self.mapping)
            raise
        finally:
            gate.doubting = None

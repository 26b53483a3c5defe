"""The time that one call of the manager has."""

from __future__ import annotations

import math
import threading

from computevol.model import Reason
from computevol.ports import Parts
from computevol.ports.parts import Clock

#: No call outlasts its timeout, or its being cancelled, by more than this.
MARGIN = 3.0
#: For this much of the margin the work goes on, without waiting or retrying...
GRACE = 2.0
#: ...and in this much, what is still unanswered is put on record.
LAST_WORDS = 0.6
#: A timeout of 0 asks once, and the answers have this long in all.
ASKING_ONCE = 30.0


class Deadline:
    """First the waiting and retrying end, and a little later the caller
    leaves. Cancelling brings both forward."""

    def __init__(
        self, parts: Parts, timeout: float, cancel: threading.Event | None
    ) -> None:
        self.clock = SteadyClock(parts.clock)
        #: Ours, as the caller's own event may serve other calls too.
        self.cancelled = threading.Event()
        self.cancellable = cancel is not None
        self._causes = [parts.underway.closing, *filter(None, [cancel])]
        self._workers = workers = parts.workers
        self._until = self.clock.monotonic() + timeout
        self._leaves_at = math.inf
        if workers:
            now = workers.monotonic()
            began = parts.underway.began or now
            self._until -= now - began
            limit = timeout + GRACE if timeout else ASKING_ONCE
            self._leaves_at = began + limit
        #: When each place last answered one of its jobs, in the workers' time.
        self.answered: dict[str, float] = {}

    def remaining(self) -> float:
        """The seconds for which to wait and retry."""
        if self.is_over():
            return 0.0
        return max(self._until - self.clock.monotonic(), 0.0)

    def left(self) -> float:
        """The seconds until the caller leaves."""
        if any(each.is_set() for each in self._causes):
            self.cancel()
        return self._left()

    def left_for_last_words(self) -> float:
        """However many parts the call has, they share ``LAST_WORDS``."""
        return min(self._left(beyond=LAST_WORDS), LAST_WORDS)

    def _left(self, beyond: float = 0.0) -> float:
        if self._workers is None:
            return math.inf
        return max(self._leaves_at + beyond - self._workers.monotonic(), 0.0)

    def is_over(self) -> bool:
        """Whether nothing more is to be begun."""
        return not self.left() or self.cancelled.is_set()

    def why_over(self) -> tuple[str, Reason]:
        if self.cancelled.is_set():
            return "it was cancelled", Reason.CANCELLED
        return "time ran out", Reason.TIMED_OUT

    def cancel(self) -> None:
        """Too late once the caller has left, and been told how things are."""
        if self._left() and not self.cancelled.is_set():
            if self._workers:
                soon = self._workers.monotonic() + GRACE
                self._leaves_at = min(self._leaves_at, soon)
            self.cancelled.set()


class SteadyClock:
    """Its time of day goes on evenly, even if the machine's is set."""

    def __init__(self, clock: Clock) -> None:
        self.monotonic, self.sleep = clock.monotonic, clock.sleep
        self.boot = clock.boot
        self._origin = round(clock.time() - clock.monotonic(), 3)

    def time(self) -> float:
        return self._origin + self.monotonic()

    def identity(self) -> tuple[str, float]:
        """The boot, and the time of day at which ``monotonic`` was 0."""
        return self.boot(), self._origin

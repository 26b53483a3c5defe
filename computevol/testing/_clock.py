"""Time that passes only when somebody waits."""

from __future__ import annotations

import heapq
import itertools
import threading
import time
from collections.abc import Callable

_EPOCH = 1_800_000_000.0
# How long one thread really waits for another, whatever it asked for.
_LONGEST_REAL_WAIT = 30.0


class FakeClock:
    """A sleep returns at once, and moves the time on."""

    def __init__(self) -> None:
        #: Held while anything in the fake cloud changes.
        self.mutex = threading.RLock()
        self._now = 0.0
        self._epoch = _EPOCH
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def time(self) -> float:
        return self._epoch + self._now

    def monotonic(self) -> float:
        return self._now

    def boot(self) -> str:
        return "fake"

    def advance(self, seconds: float) -> None:
        """Let time pass, and with it whatever was due to happen."""
        with self.mutex:
            end = self._now + seconds
            while self._timers and self._timers[0][0] <= end:
                when, _, action = heapq.heappop(self._timers)
                self._now = max(self._now, when)
                action()
            self._now = max(self._now, end)

    def later(self, seconds: float, action: Callable[[], object]) -> None:
        """Do something once that much time has passed."""
        with self.mutex:
            timer = (self._now + seconds, next(self._order), action)
            heapq.heappush(self._timers, timer)

    def sleep(self, seconds: float, cancelled: threading.Event) -> None:
        if not cancelled.is_set():
            self.advance(seconds)

    def wait_for_timer(self, ready: Callable[[], bool], limit: float) -> bool:
        """Wait for something that only the passing of time brings about."""
        with self.mutex:
            end = self._now + limit
            while not ready():
                if not self._timers or self._timers[0][0] > end:
                    self.advance(end - self._now)
                    return ready()
                self.advance(self._timers[0][0] - self._now)
            return True

    def wait_for_thread(self, ready: Callable[[], bool], limit: float) -> bool:
        """Wait for something that another thread brings about."""
        end = time.monotonic() + min(limit, _LONGEST_REAL_WAIT)
        while not ready():
            if time.monotonic() >= end:
                return False
            time.sleep(0.0005)
        return True

"""Runs tasks side by side in virtual time, the same way every time."""

import dataclasses
import heapq

import greenlet

from computevol import VolumeManager
from computevol.ports.workers import Underway
from computevol.testing import FakeClock


class Scheduler(FakeClock):
    """A task gives way to the others whenever it waits for any time."""

    def __init__(self):
        super().__init__()
        self._hub = greenlet.getcurrent()
        self._sleeping = []

    def run(self, tasks):
        """Start each function after its delay, and run them all to the end."""
        if len(tasks) == 1:
            ((delay, task),) = tasks
            self.advance(delay)
            task()
        else:
            self._interleave(tasks)

    def beside_workers(self, task):
        """Run a function that starts workers, in a task if this is none."""
        if greenlet.getcurrent() is not self._hub:
            return task()
        results = []
        self._interleave([(0, lambda: results.append(task()))])
        return results[0]

    def start(self, work):
        self._wake(greenlet.greenlet(work, self._hub), self._now)

    def _interleave(self, tasks):
        self._hub = greenlet.getcurrent()
        for delay, task in tasks:
            self._wake(greenlet.greenlet(task), self._now + delay)
        while self._sleeping:
            when, _, task = heapq.heappop(self._sleeping)
            self.advance(max(when - self._now, 0))
            task.switch()

    def _wake(self, task, when):
        heapq.heappush(self._sleeping, (when, next(self._order), task))

    def pause(self, seconds):
        end = self._now + seconds
        if self._sleeping and self._sleeping[0][0] <= end:
            self._wake(greenlet.getcurrent(), end)
            self._hub.switch()
        elif self._timers and self._timers[0][0] <= end:
            self.advance(seconds)
        else:
            self._now = end

    def sleep(self, seconds, cancelled):
        self.pause(0 if cancelled.is_set() else seconds)

    def wait_for_timer(self, ready, limit):
        end, interval = self._now + limit, 0.01
        while not ready():
            if self._now >= end - 1e-9:
                return False
            self.pause(min(interval, end - self._now))
            interval = min(interval * 2, 0.5)
        return True

    wait_for_thread = wait_for_timer


class Workers:
    """``ports.Workers`` in a scheduler's time. ``wrap`` adapts each work."""

    def __init__(self, clock, wrap=lambda work: work):
        self.monotonic = clock.monotonic
        self.start = lambda work: clock.start(wrap(work))
        self.signal = lambda: _Signal(clock)

    def close(self):
        """None is ever idle."""


class _Signal:
    def __init__(self, clock):
        self._clock, self._set = clock, False

    def set(self):
        self._set = True

    def clear(self):
        self._set = False

    def wait(self, timeout):
        # A wait always takes some time, however little is left.
        timeout = max(timeout, 1e-6)
        return self._clock.wait_for_timer(lambda: self._set, timeout)


def with_workers(manager, clock, *wrap):
    """The manager as it is on a real host, where a call can hang."""
    parts = dataclasses.replace(
        manager._parts,
        workers=Workers(clock, *wrap),
        underway=Underway(),
        max_threads=256,
    )
    return VolumeManager(parts)

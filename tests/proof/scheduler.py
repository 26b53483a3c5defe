"""Runs tasks side by side in virtual time, the same way every time."""

import heapq

import greenlet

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
            return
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
        self.pause(seconds)

    def wait_for_timer(self, ready, limit):
        end, interval = self._now + limit, 0.01
        while not ready():
            if self._now >= end - 1e-9:
                return False
            self.pause(min(interval, end - self._now))
            interval = min(interval * 2, 0.5)
        return True

    wait_for_thread = wait_for_timer

"""Work on a worker, which its caller waits for only so long.

Nothing can stop a call that hangs. So the caller is the watchdog: it hands the
work over, and leaves when its time is up. The task is then *abandoned*, and
ends when the call does.
"""

from __future__ import annotations

import contextvars
import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any

from computevol.model.errors import ComputeVolError, Unsent
from computevol.ports import Parts
from computevol.ports.workers import Signal

LOG = logging.getLogger(__name__)

#: With this many abandoned tasks, a manager starts no other.
MOST_ABANDONED = 1024
# How soon a waiting caller notices that it is cancelled.
_POLL_SECONDS = 0.1

#: The task that this code runs in, if any.
CURRENT: contextvars.ContextVar[Task | None]
CURRENT = contextvars.ContextVar("computevol_task", default=None)


@dataclasses.dataclass
class Wait:
    """A call to an adapter that has not returned."""

    #: The adapter, and for libvirt the domain or else the method.
    place: str
    which: str
    #: What has to answer, in an operator's words.
    who: str
    method: str
    since: float
    #: It has an effect.
    changes: bool = False
    #: Whether that has left the process. None: the adapter does not say.
    sent: bool | None = None

    @property
    def subject(self) -> tuple[str, str]:
        """Calls that hang together have the same."""
        return self.place, self.which

    def describe(self, now: float) -> str:
        return (
            f"{self.who} has not answered for {now - self.since:.1f} s "
            f"({self.method}); check that it runs, and what it waits for"
        )


class Task:
    def __init__(
        self, work: Callable[[], Any], owner: object, *, reads: bool = False
    ) -> None:
        self._work = work
        #: The deadline of the call that it works for.
        self.owner = owner
        #: Its job goes on without it, if it takes too long.
        self.reads = reads
        #: It starts only once these have ended.
        self.after: Sequence[Task] = ()
        self.wait: Wait | None = None
        self.done = self.abandoned = False
        self.value: Any = None
        self.error: BaseException | None = None

    def start(self, parts: Parts, ended: Signal) -> None:
        assert parts.workers
        underway = parts.underway

        def run() -> None:
            CURRENT.set(self)
            try:
                self.value = self._work()
            except BaseException as error:
                self.error = error
                if self.abandoned and _is_a_bug(error):
                    LOG.error("abandoned work raised %r", type(error))
            self.done = True
            underway.tasks.discard(self)
            underway.abandoned.discard(self)
            ended.set()

        if len(underway.abandoned) >= MOST_ABANDONED:
            self.done = True
            self.error = Unsent(
                f"{MOST_ABANDONED} earlier calls still hang; mend what they "
                "wait for, or restart this process"
            )
            return
        underway.tasks.add(self)
        context = contextvars.copy_context()
        parts.workers.start(lambda: context.run(run))

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.value


def _is_a_bug(error: BaseException) -> bool:
    ours = isinstance(error, ComputeVolError)
    return isinstance(error, Exception) and not ours


class Batch:
    """Tasks that start in order, each once the one before it has ended or has
    had its head start."""

    def __init__(
        self,
        parts: Parts,
        tasks: Sequence[Task],
        *,
        head_start: float = 0.0,
        at_once: int = MOST_ABANDONED,
    ) -> None:
        assert parts.workers
        self._parts, self._now = parts, parts.workers.monotonic
        self._head_start, self._at_once = head_start, at_once
        self._ended = parts.workers.signal()
        self._queue = list(tasks)
        self._running: list[Task] = []
        self._latest: tuple[Task, float] | None = None

    def watch(self, time_left: Callable[[], float]) -> None:
        """Return once all have ended, or there is no time left."""
        while True:
            self._ended.clear()
            self._running = [each for each in self._running if not each.done]
            if not (self._queue or self._running):
                return
            if (left := time_left()) <= 0:
                return
            if (pause := self._start_next()) > 0:
                self._ended.wait(min(pause, left))

    def _start_next(self) -> float:
        """Returns the seconds until another may be due."""
        ready = (t for t in self._queue if all(a.done for a in t.after))
        task = next(ready, None)
        if task is None or len(self._running) >= self._at_once:
            return _POLL_SECONDS
        if self._latest and not self._latest[0].done:
            if (pause := self._latest[1] - self._now()) > 0:
                return min(pause, _POLL_SECONDS)
        self._queue.remove(task)
        self._running.append(task)
        self._latest = task, self._now() + self._head_start
        task.start(self._parts, self._ended)
        return 0.0

    def leave(self) -> None:
        """Abandon those that still run."""
        abandoned = self._parts.underway.abandoned
        for task in self._running:
            task.abandoned = True
            abandoned.add(task)
            if task.done or task not in self._parts.underway.tasks:
                abandoned.discard(task)

    def run(self, time_left: Callable[[], float]) -> None:
        try:
            self.watch(time_left)
        finally:
            self.leave()


def run_for(parts: Parts, seconds: float, tasks: Sequence[Task]) -> None:
    """Side by side. Whatever takes longer is abandoned."""
    assert parts.workers
    now = parts.workers.monotonic
    until = now() + seconds
    Batch(parts, tasks).run(lambda: until - now())


def waits(parts: Parts, seconds: float) -> list[tuple[Wait, float]]:
    """The manager's calls that have taken this long, and their seconds."""
    if parts.workers is None:
        return []
    now = parts.workers.monotonic()
    found = filter(None, (t.wait for t in parts.underway.tasks.copy()))
    return [(w, now - w.since) for w in found if now - w.since >= seconds]

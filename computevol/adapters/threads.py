"""``ports.Workers``: daemon threads, each used again and again.

The standard library's pool will not do, as the process waits for its threads
when it ends, also for one that hangs.
"""

from __future__ import annotations

import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable
from typing import Optional

# A thread that has had no work for this many seconds ends.
_IDLE_SECONDS = 30.0
_Work = Optional[Callable[[], object]]


class Threads:
    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        #: Where each idle thread looks for work. None while closed.
        self._idle: list[queue.Queue[_Work]] | None = None

    def start(self, work: Callable[[], object]) -> None:
        if self._pid != os.getpid():
            self._reset()  # no thread survives a fork
        with self._lock:
            self._idle = self._idle or []
            inbox = self._idle.pop() if self._idle else None
        if inbox is None:
            inbox = queue.Queue()
            threading.Thread(
                target=self._serve,
                args=[inbox],
                name="computevol",
                daemon=True,
            ).start()
        inbox.put(work)

    def _serve(self, inbox: queue.Queue[_Work]) -> None:
        while work := self._next(inbox):
            work()
            del work  # and with it the manager
            with self._lock:
                if self._idle is None:
                    return
                self._idle.append(inbox)

    def _next(self, inbox: queue.Queue[_Work]) -> _Work:
        with contextlib.suppress(queue.Empty):
            return inbox.get(timeout=_IDLE_SECONDS)
        with self._lock:
            if self._idle and inbox in self._idle:
                self._idle.remove(inbox)
                return None
        return inbox.get()  # it has just been chosen

    def signal(self) -> threading.Event:
        return threading.Event()

    def monotonic(self) -> float:
        return time.monotonic()

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, None
        for inbox in idle or ():
            inbox.put(None)

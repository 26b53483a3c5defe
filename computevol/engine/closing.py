"""Closing a manager, in time although its calls or its services hang."""

from __future__ import annotations

import threading

from computevol.engine import tasks
from computevol.engine.deadline import GRACE, LAST_WORDS
from computevol.engine.tasks import CURRENT, Task
from computevol.ports import Parts

_POLL_SECONDS = 0.02


def close(parts: Parts, seconds: float = GRACE + LAST_WORDS) -> None:
    """Cancel the calls that run, give them time to end, and close the
    adapters. What takes longer than ``seconds`` ends by itself."""
    underway, workers = parts.underway, parts.workers
    closing, underway.closing = underway.closing, threading.Event()
    closing.set()
    found = (parts.guest, parts.cinder, parts.nova, parts.store)
    closes = [each.close for each in found if each is not None]
    if workers is None:
        for each in closes:
            each()
        return
    until, never = workers.monotonic() + seconds, workers.signal()
    while workers.monotonic() < until and (
        underway.tasks - underway.abandoned - {CURRENT.get()}
    ):
        never.wait(_POLL_SECONDS)
    closers = [Task(each, None) for each in closes]
    left = until - workers.monotonic()
    tasks.run_for(parts, max(left, 5 * _POLL_SECONDS), closers)
    workers.close()
    for task in closers:
        task.result()

"""``ports.Clock``: the machine's own time."""

from __future__ import annotations

import functools
import threading
import time
import uuid


@functools.cache
def _boot_id() -> str:
    """Without one, only this process is known to share our clock."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()
    except OSError:
        return str(uuid.uuid4())


class SystemClock:
    def time(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def boot(self) -> str:
        return _boot_id()

    def sleep(self, seconds: float, cancelled: threading.Event) -> None:
        cancelled.wait(seconds)

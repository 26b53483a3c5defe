"""The adapters and settings that one manager works with."""

from __future__ import annotations

import dataclasses
import threading
import time
from collections.abc import Callable

from computevol import ports
from computevol.model import Event


class SystemClock:
    def time(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float, cancelled: threading.Event) -> None:
        cancelled.wait(seconds)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parts:
    store: ports.Store
    cinder: ports.Cinder
    host: ports.Host
    guest: ports.Guest
    keys: ports.Keys
    locks: ports.Locks
    nova: ports.Nova | None = None
    clock: ports.Clock = dataclasses.field(default_factory=SystemClock)
    listeners: tuple[Callable[[Event], None], ...] = ()

    host_name: str
    zone: str = "nova"
    cross_az_attach: bool = True
    settle_time: float = 300.0
    max_repairs: int = 10
    #: How many volumes one call works on at a time. 1 starts no thread.
    max_threads: int = 256

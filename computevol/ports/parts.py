"""The small ports, and all that one manager is made of."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from computevol.model import (
    Encryption,
    Event,
)
from computevol.ports.call import Call
from computevol.ports.cinder import Cinder
from computevol.ports.guest import Guest
from computevol.ports.host import Host
from computevol.ports.nova import Nova
from computevol.ports.store import Store
from computevol.ports.trail import Trail
from computevol.ports.workers import Underway, Workers


class Keys(Protocol):
    def passphrase(self, call: Call, encryption: Encryption) -> bytes:
        """In Nova's form. Raises ``Conflict`` unless QEMU can decrypt it."""


class Locks(Protocol):
    """Locks of this host, which exclude threads and processes alike."""

    def hold(
        self,
        name: str,
        seconds: float,
        *,
        keep: bool = False,
        cancelled: threading.Event | None = None,
    ) -> AbstractContextManager[None]:
        """Raises ``Busy``. ``keep`` leaves a file that others use too."""

    def held(self, names: Sequence[str]) -> set[str]:
        """Which of these somebody holds. Creates nothing."""

    def named(self, prefix: str) -> set[str]:
        """All with this prefix that may be held, each less the prefix."""

    def sweep(self) -> None:
        """Remove what killed processes left."""


class Clock(Protocol):
    def time(self) -> float: ...

    def monotonic(self) -> float:
        """The same in every process, until the host boots again."""

    def boot(self) -> str:
        """Tells this boot of the host from any other."""

    def sleep(self, seconds: float, cancelled: threading.Event) -> None: ...


@dataclasses.dataclass(frozen=True)
class Parts:
    """The adapters and the settings that one manager works with."""

    store: Store
    cinder: Cinder
    host: Host
    guest: Guest
    keys: Keys
    locks: Locks
    clock: Clock
    host_name: str
    nova: Nova | None = None
    trail: Trail | None = None
    listeners: tuple[Callable[[Event], None], ...] = ()
    zone: str = "nova"
    cross_az_attach: bool = True
    settle_time: float = 300.0
    grace_time: float = 600.0
    stale_time: float = 21600.0
    move_grace_time: float = 300.0
    max_repairs: int = 10
    #: How many volumes one call works on at a time.
    max_threads: int = 256
    #: None: all work is done in the caller's thread, and nothing may hang.
    workers: Workers | None = None
    underway: Underway = dataclasses.field(default_factory=Underway)

    def required_zone(self, of_instance: str | None) -> str | None:
        """The zone that an instance's volumes must be in, if any."""
        return None if self.cross_az_attach else of_instance or self.zone

"""``ports.Locks`` in memory."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence

from computevol.model.errors import Busy
from computevol.testing._clock import FakeClock


class MemoryLocks:
    def __init__(self, clock: FakeClock) -> None:
        self._clock = clock
        self._holders: dict[str, object] = {}

    @contextlib.contextmanager
    def hold(
        self,
        name: str,
        seconds: float,
        *,
        keep: bool = False,
        cancelled: threading.Event | None = None,
    ) -> Iterator[None]:
        me = object()

        def take() -> bool:
            return self._holders.setdefault(name, me) is me

        def ready() -> bool:
            return take() or bool(cancelled and cancelled.is_set())

        if not take():
            self._clock.wait_for_thread(ready, seconds)
        if self._holders.get(name) is not me:
            raise Busy(
                "another thread or process on this host is working on it; "
                "try again when that has ended"
            )
        try:
            yield
        finally:
            del self._holders[name]

    def held(self, names: Sequence[str]) -> set[str]:
        return {name for name in names if name in self._holders}

    def named(self, prefix: str) -> set[str]:
        found = (n for n in list(self._holders) if n.startswith(prefix))
        return {name.removeprefix(prefix) for name in found}

    def sweep(self) -> None:
        """A lock in memory leaves nothing behind."""

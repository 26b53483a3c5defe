"""Where work runs while its caller keeps an eye on the time."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable
from typing import Any, Protocol


class Signal(Protocol):
    """As much of ``threading.Event`` as a caller needs to await a worker."""

    def set(self) -> None: ...

    def clear(self) -> None: ...

    def wait(self, timeout: float) -> bool: ...


class Workers(Protocol):
    def start(self, work: Callable[[], object]) -> None:
        """Run it beside the caller, at once. It keeps no process alive."""

    def signal(self) -> Signal: ...

    def monotonic(self) -> float:
        """The time by which a ``Signal`` waits."""

    def close(self) -> None:
        """Dismiss each worker as soon as it has nothing to do."""


@dataclasses.dataclass
class Underway:
    """What all the calls of one manager share."""

    #: The engine's tasks that are running, and those of them that nobody
    #: waits for.
    tasks: set[Any] = dataclasses.field(default_factory=set)
    abandoned: set[Any] = dataclasses.field(default_factory=set)
    #: For a command that makes several calls: the workers' time from which
    #: their timeouts count.
    began: float | None = None
    #: Cancels the calls that began since the manager was last closed.
    closing: threading.Event = dataclasses.field(
        default_factory=threading.Event
    )

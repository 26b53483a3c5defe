"""Who asks, and for how long."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable
from typing import Any


@dataclasses.dataclass(frozen=True)
class Call:
    request_id: str
    #: The seconds that the caller is still willing to wait.
    remaining: Callable[[], float] = lambda: 60.0
    #: The end user's keystoneauth plugin.
    auth: Any = dataclasses.field(default=None, repr=False)
    #: Set when the caller is interrupted: nothing waits any longer.
    cancelled: threading.Event = dataclasses.field(
        default_factory=threading.Event
    )

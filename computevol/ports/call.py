"""Who asks, and for how long."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any


@dataclasses.dataclass(frozen=True)
class Call:
    request_id: str
    #: The seconds that the caller is still willing to wait.
    remaining: Callable[[], float] = lambda: 60.0
    #: The end user's keystoneauth plugin.
    auth: Any = dataclasses.field(default=None, repr=False)
    #: A read has this many seconds, even if none remain.
    least: float = 10.0
    #: Is told who is asked next, and whether for a change. Raises ``Unsent``
    #: if that request is no longer to be made.
    waits_for: Callable[[str, bool], None] = lambda who, changes: None

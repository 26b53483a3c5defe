"""The record of the changes that were made on this machine."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Protocol

from computevol.model.explanation import Happening


class Trail(Protocol):
    def who(self, auth: Any) -> str:
        """The account that runs us, and the end user. Asks no service."""

    def append(self, change: Happening) -> None: ...

    def read(self, ids: Collection[str]) -> list[Happening]:
        """At least the recent changes of these instances and volumes."""

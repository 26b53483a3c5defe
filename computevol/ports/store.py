"""Our own record of the mappings."""

from __future__ import annotations

from typing import Protocol

from computevol.model import (
    Mapping,
)
from computevol.ports.marks import change


class Store(Protocol):
    """A write raises ``Unanswered`` if it may have been committed."""

    def rows(
        self,
        *,
        host: str | None = None,
        instance_id: str | None = None,
        volume_id: str | None = None,
        unfinished: bool = False,
    ) -> list[Mapping]:
        """The matching mappings, pending releases included, oldest first.

        A row that cannot be understood is among them, marked ``damaged``.
        """

    def get(self, uuid: str) -> Mapping | None: ...

    @change
    def add(self, mapping: Mapping) -> Mapping:
        """Insert with generation 1. Raises ``Taken``."""

    @change
    def save(self, *mappings: Mapping) -> list[Mapping]:
        """Write all, in order, or none. Raises ``Stale`` or ``Taken``,
        and ``Conflict`` for one that is damaged."""

    @change
    def remove(self, mapping: Mapping) -> None:
        """Raises ``Stale``."""

    def close(self) -> None: ...

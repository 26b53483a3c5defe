"""The database of one of Nova's cells."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Protocol

from computevol.model import (
    ComputeHosts,
    Mapping,
    NovaInstance,
    NovaMigration,
)


class Nova(Protocol):
    """Nova's own table of mappings. Its rows come as mappings at rest, whose
    ``nova`` field says which of Nova's rows they were made from."""

    def instance(self, instance_id: str) -> NovaInstance | None:
        """None if Nova has never had it."""

    def instances(self, host: str | None) -> Iterator[NovaInstance]:
        """Those of one host, or of the cell, page by page."""

    def by_id(self, ids: Sequence[str]) -> Iterator[NovaInstance]:
        """Those that it has, deleted ones too."""

    def archived(self, ids: Sequence[str]) -> Iterator[NovaInstance]:
        """Those that were deleted and then moved out of its tables."""

    def holders(self, volume_ids: Sequence[str]) -> list[str]:
        """The instances with a row, or a failed attach, of these volumes."""

    def compute_hosts(self) -> ComputeHosts: ...

    def end_migration(self, migration: NovaMigration, status: str) -> None:
        """Like the next two, it does nothing if Nova has gone on since."""

    def clear_task(self, instance: NovaInstance) -> None: ...

    def move(
        self, instance: NovaInstance, migration: NovaMigration, status: str
    ) -> None:
        """Record the instance at the migration's destination, and end that."""

    def check_writable(self) -> None:
        """Raises unless ``save`` and ``remove`` would be allowed."""

    def save(self, mapping: Mapping) -> None:
        """Store the attachment and any details, in one row. Safe to repeat.

        Raises ``Stale`` if Nova's row is no longer the one that was read.
        """

    def remove(self, mapping: Mapping) -> None:
        """Soft-delete its rows. Safe to repeat.

        Raises ``Stale`` if one is left, as Nova has changed it since.
        """

    def close(self) -> None: ...

"""The database of one of Nova's cells."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

from computevol.model import (
    ComputeHosts,
    Mapping,
    NovaInstance,
    NovaMigration,
)
from computevol.model.explanation import Happening, Server
from computevol.ports.marks import change


class NovaHistory(Protocol):
    """What no finding turns on. Each call may be refused on its own."""

    def servers(self, instance_ids: Collection[str]) -> list[Server]: ...

    def servers_named(self, name: str) -> list[Server]:
        """Deleted ones too."""

    def servers_of_domain(self, name: str) -> list[Server]:
        """By Nova's default template for the names of domains."""

    def rows_naming(self, attachment_id: str) -> list[tuple[str, str]]:
        """The instance and the volume of each, deleted rows too."""

    def former_holders(self, volume_id: str) -> list[str]:
        """The instances of its latest rows, deleted rows too."""

    def happenings(self, instance_id: str) -> list[Happening]:
        """Its latest actions and migrations, and what ``note`` added."""

    def note(self, change: Happening) -> None:
        """Add a finished action and its event, if the instance is Nova's."""


class Nova(Protocol):
    """Nova's own table of mappings. Its rows come as mappings at rest, whose
    ``nova`` field says which of Nova's rows they were made from."""

    @property
    def history(self) -> NovaHistory: ...

    def instance(self, instance_id: str) -> NovaInstance | None:
        """None if Nova has never had it."""

    def instances(self, host: str | None) -> Iterator[NovaInstance]:
        """Those of one host, or of the cell, page by page. A deleted one is
        among them only if it still has a row for a volume."""

    def by_id(self, ids: Sequence[str]) -> Iterator[NovaInstance]:
        """Those that it has, deleted ones too."""

    def archived(self, ids: Sequence[str]) -> Iterator[NovaInstance]:
        """Those that were deleted and then moved out of its tables."""

    def holders(self, volume_ids: Sequence[str]) -> list[str]:
        """The instances with a row, or a failed attach, of these volumes."""

    def compute_hosts(self, only: str | None = None) -> ComputeHosts:
        """With ``only``: that one, and those that are forced down."""

    @change
    def end_migration(self, migration: NovaMigration, status: str) -> None:
        """Like the next two, it does nothing if Nova has gone on since."""

    @change
    def clear_task(self, instance: NovaInstance) -> None: ...

    @change
    def move(
        self, instance: NovaInstance, migration: NovaMigration, status: str
    ) -> None:
        """Record the instance at the migration's destination, and end that."""

    def check_writable(self) -> None:
        """Raises unless ``save`` and ``remove`` would be allowed."""

    @change
    def save(self, mapping: Mapping) -> None:
        """Store the attachment and any details, in one row. Safe to repeat.

        Raises ``Stale`` if Nova's row is no longer the one that was read.
        """

    @change
    def remove(self, mapping: Mapping) -> None:
        """Soft-delete its rows. Safe to repeat.

        Raises ``Stale`` if one is left, as Nova has changed it since.
        """

    def close(self) -> None: ...

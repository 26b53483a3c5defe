"""The database of one of Nova's cells."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from computevol.model import (
    Mapping,
    NovaInstance,
)


class Nova(Protocol):
    """Nova's own table of mappings. Its rows come as mappings at rest, whose
    ``nova`` field says which of Nova's rows they were made from."""

    def instance(self, instance_id: str) -> NovaInstance | None:
        """None if Nova has never had it."""

    def instances(self, host: str | None) -> Iterator[NovaInstance]:
        """Those of one host, or of the cell, page by page."""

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

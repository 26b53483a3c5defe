"""Cinder and Nova, as the controller of a whole cloud reads them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Protocol

from computevol.model import Attachment
from computevol.ports.call import Call
from computevol.ports.cinder import Cinder
from computevol.ports.nova import Nova


class Cloud(Protocol):
    def cells(self) -> Mapping[str, Nova]:
        """By UUID. Empty in a cloud without Nova."""

    def attachments(self, call: Call) -> Iterator[Attachment]:
        """All of them, with connection info and with no host."""

    def cinder_of(self, host: str) -> Cinder:
        """As that host sees it."""

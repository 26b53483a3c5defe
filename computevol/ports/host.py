"""The host's storage connections."""

from __future__ import annotations

from collections import abc
from typing import Any, Protocol

from computevol.model import (
    ConnectionInfo,
    Device,
    Encryption,
    HostPaths,
    Location,
)
from computevol.ports.marks import change


class Host(Protocol):
    """Only a change may load os-brick, and only if the protocol needs it."""

    def snapshot(self) -> Host:
        """For many looks and no change: it may answer from earlier reads."""

    def connector(self) -> abc.Mapping[str, Any]:
        """How the storage knows this host."""

    def needs_guard(self, shared_targets: bool | None) -> bool:
        """Whether os-brick wants such a backend's operations serialised."""

    def describe(self, connection: ConnectionInfo) -> Location:
        """Raises ``Conflict`` for an unknown protocol or unusable details."""

    @change
    def connect(self, connection: ConnectionInfo) -> Device:
        """Safe to repeat. The source is known to exist."""

    @change
    def disconnect(
        self, connection: ConnectionInfo, device: Device | None, *, force: bool
    ) -> None:
        """Safe to repeat. Returns only when ``look`` finds nothing connected.

        The caller has made sure that nobody else uses ``Location.shared``.
        ``device`` is None if a connect was cut short, and its path may since
        have gone to another volume.
        """

    def look(
        self, connection: ConnectionInfo, device: Device | None
    ) -> HostPaths:
        """Changes nothing, and does not block on dead storage."""

    def resolve(self, source: str) -> str:
        """A disk's source in the form that ``HostPaths.paths`` has."""

    @change
    def extend(self, connection: ConnectionInfo, device: Device) -> int | None:
        """Make the host see a grown volume. Its bytes, if the host knows."""

    @change
    def format_blank(
        self, device: Device, encryption: Encryption, passphrase: bytes
    ) -> None:
        """Give a block device a LUKS header, if it starts with zeros. A call
        that was cut short is finished by the next."""

    def inventory(self) -> list[tuple[ConnectionInfo, HostPaths]]:
        """Every Cinder-like device and mount on the host, with details that
        are enough for ``describe``, ``look`` and ``disconnect``. The details
        have ``volume_id`` when the device's name shows it."""

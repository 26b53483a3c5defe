"""What the host has of a volume: its devices and mounts."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Source:
    """Where QEMU finds a volume's bytes."""

    #: ``file``, ``block`` or ``network``.
    kind: str
    #: A path, or ``pool/image``.
    name: str
    format: str = "raw"
    io: str | None = None
    protocol: str | None = None
    hosts: tuple[tuple[str, str], ...] = ()
    auth_user: str | None = None
    #: The UUID of the libvirt secret that holds the user's key.
    auth_secret: str | None = None


@dataclasses.dataclass(frozen=True)
class Location:
    """What connection info means to this host, known before connecting."""

    #: Equal for two sets of details that lead to the same storage.
    target: str
    #: Names what a connect makes on the host, such as a LUN or a mount.
    #: Volumes with the same name share it. None: a connect makes nothing.
    shared: str | None = None
    #: The disk's source, if that does not depend on the connect.
    source: Source | None = None


@dataclasses.dataclass(frozen=True)
class Device:
    """What a connect gave, which a disconnect needs."""

    source: Source
    info: Mapping[str, Any] = dataclasses.field(
        default_factory=dict, repr=False
    )


@dataclasses.dataclass(frozen=True)
class HostPaths:
    """What the host has of a connection now, found by identity."""

    #: Whether a device or a mount exists, which a disconnect would remove.
    connected: bool = False
    #: The resolved source names that lead to the volume.
    paths: frozenset[str] = frozenset()
    #: The mount point, if the connection is a mount.
    mount: str | None = None
    #: Those of ``paths`` that may as well lead to another volume.
    ambiguous: frozenset[str] = frozenset()

    def serves(self, path: str) -> bool:
        """Whether a disconnect would cut off a disk with this source."""
        return path in self.paths or (
            self.mount is not None and f"{path}/".startswith(self.mount + "/")
        )

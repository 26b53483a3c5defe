"""The words in which the adapters describe Cinder, the host and the guest."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

GIB = 1024**3
#: Stands for an instance that nobody can name.
NOBODY = "00000000-0000-0000-0000-000000000000"


@dataclasses.dataclass(frozen=True)
class Home:
    """Where a volume lives: only there does a 404 prove anything."""

    #: Cinder's URL, without a project id.
    endpoint: str
    project_id: str | None


@dataclasses.dataclass(frozen=True)
class Caller:
    """What Keystone and Cinder say of an end user's token."""

    project_id: str | None
    #: In lower case. None in a cloud with no Keystone.
    roles: frozenset[str] | None
    #: Whether Cinder shows the volume to it. None if Cinder is down.
    sees_volume: bool | None


@dataclasses.dataclass(frozen=True)
class Connection:
    """Cinder's connection details. They hold passwords, so repr hides them."""

    #: ``driver_volume_type``.
    protocol: str
    data: Mapping[str, Any] = dataclasses.field(repr=False)

    @property
    def encrypted(self) -> bool:
        return bool(self.data.get("encrypted"))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Attachment:
    """Cinder's record of one volume for one instance."""

    id: str
    volume_id: str
    instance_id: str | None
    #: ``reserved``, ``attaching``, ``attached``...
    status: str
    connection: Connection | None = None
    #: Whether it is connected to this host; None if Cinder will not say.
    here: bool | None = None
    #: The host that it is connected to, when known.
    host: str | None = None

    @property
    def connected(self) -> bool:
        """Whether deleting it makes the array drop an export."""
        return self.status != "reserved"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Volume:
    id: str
    home: Home
    #: In GiB.
    size: int
    #: For reports, and for volumes that we create. Never for an attach.
    status: str
    #: Opaque. It changes when Cinder reserves a volume that nobody held.
    revision: str = ""
    zone: str | None = None
    volume_type: str | None = None
    multiattach: bool = False
    encrypted: bool = False
    read_only: bool = False
    shared_targets: bool | None = False
    service_uuid: str | None = None
    #: Only an admin sees it. A retype's new volume has ``target:OLD``.
    migration_status: str | None = None
    #: Only the completed ones, and without connection details.
    attachments: tuple[Attachment, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Encryption:
    provider: str
    key_id: str
    #: Such as ``aes-xts-plain64``, with a key of this many bits.
    cipher: str | None = None
    key_size: int | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Link:
    """What connection details mean to this host, known before connecting."""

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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Footprint:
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Disk:
    """A disk as a domain's XML shows it."""

    #: ``vdb``
    target: str
    bus: str = "virtio"
    #: ``file``, ``block`` or ``network``.
    kind: str = "file"
    #: A path or ``pool/image``; empty for a drive with no medium.
    source: str = ""
    alias: str | None = None
    serial: str | None = None
    read_only: bool = False
    boot_order: int | None = None
    #: The attributes of its ``<address>``.
    address: tuple[tuple[str, str], ...] = ()
    #: The UUID of its LUKS secret.
    secret: str | None = None
    #: What lies under its source, as after an external snapshot.
    backing: tuple[str, ...] = ()
    #: The source that it is being copied to.
    mirror: str | None = None
    mirror_ready: bool = False
    #: ``disk``, ``cdrom`` or ``lun``.
    device: str = "disk"
    #: The whole element.
    xml: str = dataclasses.field(default="", repr=False, compare=False)

    @property
    def sources(self) -> tuple[str, ...]:
        """All that QEMU opens for it."""
        return tuple(filter(None, (self.source, self.mirror, *self.backing)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Domain:
    id: str
    name: str
    #: Whether a QEMU process exists, in whatever state.
    running: bool
    persistent: bool
    #: Whether it has a managed-save image.
    suspended: bool = False
    #: Whether its metadata says that Nova made it.
    nova_owned: bool = False
    #: Whether SCSI controller 0 is virtio-scsi, which has room for all units.
    virtio_scsi: bool = False
    live: tuple[Disk, ...] = ()
    saved: tuple[Disk, ...] = ()
    image: tuple[Disk, ...] = ()
    #: Host paths that it uses in other ways than as a disk's plain source.
    other_sources: tuple[str, ...] = ()

    @property
    def disks(self) -> tuple[Disk, ...]:
        return self.live + self.saved + self.image


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiskSpec:
    """A disk to be given to a domain."""

    source: Source
    target: str
    bus: str
    alias: str
    serial: str
    read_only: bool = False
    shareable: bool = False
    boot_order: int | None = None
    address: tuple[tuple[str, str], ...] = ()
    secret: str | None = None
    device: str = "disk"
    #: The XML that the disk had, of which only the source is to change.
    template: str | None = None
    #: Cinder's ``discard``, ``qos_specs`` and block sizes are read from here.
    connection: Connection

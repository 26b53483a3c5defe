"""What libvirt says of domains and their disks."""

from __future__ import annotations

import dataclasses
import enum

from computevol.model.cinder import ConnectionInfo
from computevol.model.host import Source
from computevol.model.public import BlockDeviceMapping


@dataclasses.dataclass(frozen=True)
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
    #: Other guests may have it too.
    shareable: bool = False
    #: The bytes of the source that it is given, if not all.
    slice: int | None = None
    #: The whole element.
    xml: str = dataclasses.field(default="", repr=False, compare=False)

    @property
    def sources(self) -> tuple[str, ...]:
        """All that QEMU opens for it."""
        return tuple(filter(None, (self.source, self.mirror, *self.backing)))


@dataclasses.dataclass(frozen=True)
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
    #: Whether SCSI controller 0 is virtio-scsi, which has room for all units,
    #: or is yet to be added.
    virtio_scsi: bool = False
    live: tuple[Disk, ...] = ()
    saved: tuple[Disk, ...] = ()
    image: tuple[Disk, ...] = ()
    #: Host paths that it uses in other ways than as a disk's plain source.
    other_sources: tuple[str, ...] = ()

    @property
    def disks(self) -> tuple[Disk, ...]:
        return self.live + self.saved + self.image

    @property
    def sources(self) -> set[str]:
        """All that it may open on the host."""
        of_disks = (each for disk in self.disks for each in disk.sources)
        return {*of_disks, *self.other_sources}


class DomainMigration(enum.Enum):
    """What libvirt knows of a domain's migration."""

    NONE = enum.auto()
    UNDER_WAY = enum.auto()
    #: It is shut off here, as it has gone to another host.
    DONE = enum.auto()


@dataclasses.dataclass(frozen=True)
class DiskSpec:
    """A disk to be given to a domain."""

    source: Source
    target: str
    bus: str
    alias: str
    serial: str
    #: Cinder's ``discard``, ``qos_specs`` and block sizes are read from here.
    connection: ConnectionInfo
    read_only: bool = False
    shareable: bool = False
    boot_order: int | None = None
    address: tuple[tuple[str, str], ...] = ()
    secret: str | None = None
    device: str = "disk"
    #: The XML that the disk had, of which only the source is to change.
    template: str | None = None
    #: That XML's slice is a swap's, and goes.
    unslice: bool = False
    #: For a copy, the bytes of the source to use, if not all.
    slice: int | None = None
    #: For the agent's hook.
    mapping: BlockDeviceMapping | None = None

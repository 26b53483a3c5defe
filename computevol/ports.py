"""What the core asks of each adapter. All of it is private.

An adapter raises only ``ComputeVolError``, and never answers "absent" for
something that it could not read.
"""

from __future__ import annotations

import dataclasses
import threading
from collections import abc
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from computevol.model import (
    Attachment,
    Caller,
    ConnectionInfo,
    Device,
    Disk,
    DiskSpec,
    Domain,
    Encryption,
    Event,
    HostPaths,
    Location,
    Mapping,
    NewVolume,
    NovaInstance,
    Project,
    Volume,
)


@dataclasses.dataclass(frozen=True)
class Call:
    """Who asks, and for how long."""

    request_id: str
    #: The seconds that the caller is still willing to wait.
    remaining: Callable[[], float] = lambda: 60.0
    #: The end user's keystoneauth plugin.
    auth: Any = dataclasses.field(default=None, repr=False)
    #: Set when the caller is interrupted: nothing waits any longer.
    cancelled: threading.Event = dataclasses.field(
        default_factory=threading.Event
    )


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
        """The matching mappings, pending releases included, oldest first."""

    def get(self, uuid: str) -> Mapping | None: ...

    def add(self, mapping: Mapping) -> Mapping:
        """Insert with generation 1. Raises ``Taken``."""

    def save(self, *mappings: Mapping) -> list[Mapping]:
        """Write all, in order, or none. Raises ``Stale`` or ``Taken``."""

    def remove(self, mapping: Mapping) -> None:
        """Raises ``Stale``."""

    def close(self) -> None: ...


class Cinder(Protocol):
    """A change raises ``Unanswered`` if it timed out, ``Unsent`` if it never
    left, and ``Unavailable`` for any other failure with an unknown effect.
    A 404 or an empty list proves something only if it is from ``project``.
    """

    def check(
        self,
        call: Call,
        project: Project | None = None,
        *,
        admin: bool = False,
    ) -> Project:
        """Returns ``project``, or else the caller's own. Makes no Cinder call.

        Raises ``ConfigurationError`` if Cinder would never let the caller
        delete an attachment in ``project``, or do what needs an ``admin``.
        """

    def caller(self, call: Call, volume_id: str | None) -> Caller:
        """Who ``call.auth`` is. With no volume, ``sees_volume`` is true.

        Raises ``ConfigurationError`` for a token that is not valid, and
        ``Unavailable`` if nobody can tell.
        """

    def volume(self, call: Call, volume_id: str) -> Volume:
        """Raises ``NotFound`` if the caller sees no such volume."""

    def attachment(self, call: Call, attachment_id: str) -> Attachment:
        """Raises ``NotFound`` if the caller sees no such attachment."""

    def attachments(
        self,
        call: Call,
        volume_id: str,
        project: Project | None,
        *,
        other_host: str | None = None,
    ) -> tuple[Attachment, ...]:
        """All of a volume's, newest first, with details, ``here`` and, if it
        is completed or is at ``other_host``, ``host``."""

    def create(
        self,
        call: Call,
        volume_id: str,
        instance_id: str,
        connector: abc.Mapping[str, Any] | None,
        *,
        read_only: bool,
    ) -> Attachment:
        """Reserve and, with a connector, export. Not idempotent.

        Raises ``Refused`` if the volume is not reserved, and ``NotFound``.
        """

    def update(
        self, call: Call, attachment_id: str, connector: abc.Mapping[str, Any]
    ) -> Attachment:
        """Export. Raises ``NotFound``."""

    def complete(self, call: Call, attachment_id: str) -> None:
        """Raises ``NotFound``."""

    def roll_detaching(self, call: Call, volume_id: str) -> None:
        """From ``detaching`` back to ``in-use``. Leaves any other status."""

    def delete(
        self,
        call: Call,
        attachment_id: str,
        volume_id: str,
        project: Project | None,
    ) -> None:
        """Raises ``VolumeAttachmentNotFound`` if it is proven gone."""

    def unexport(
        self, call: Call, volume_id: str, connector: abc.Mapping[str, Any]
    ) -> None:
        """``os-terminate_connection``. Raises ``NotFound``."""

    def force_detach(
        self,
        call: Call,
        volume_id: str,
        attachment_id: str | None,
        connector: abc.Mapping[str, Any],
    ) -> None:
        """``os-force_detach``. Raises ``NotFound``."""

    def encryption(self, call: Call, volume_id: str) -> Encryption: ...

    def create_volume(
        self,
        call: Call,
        recipe: NewVolume,
        zone: str | None,
        mark: str,
        project: Project | None,
    ) -> str:
        """Returns its id. Raises ``Conflict`` if Cinder refuses, or if the
        caller is not of ``project``."""

    def find_volume(
        self, call: Call, mark: str, project: Project | None
    ) -> str | None:
        """The volume that ``create_volume`` made with this mark."""

    def delete_volume(self, call: Call, volume_id: str) -> None:
        """Returns if it is gone or going. Raises ``Conflict`` if refused."""

    def finish_migration(
        self, call: Call, old_id: str, new_id: str, *, failed: bool
    ) -> str:
        """The id by which the new storage now goes. Safe to repeat."""

    def all_attachments(
        self,
        call: Call,
        *,
        instance_id: str | None = None,
        volume_id: str | None = None,
        here: bool = False,
    ) -> Iterator[Attachment]:
        """Every project's, page by page. Needs an admin.

        With ``here``: only this host's, with details. Otherwise ``here`` and
        ``connection`` are None.
        """

    def all_volumes(
        self, call: Call, *, status: str | None = None
    ) -> Iterator[Volume]:
        """Every project's, page by page. Needs an admin."""

    def close(self) -> None: ...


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

    def connect(self, connection: ConnectionInfo) -> Device:
        """Safe to repeat. The source is known to exist."""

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

    def extend(self, connection: ConnectionInfo, device: Device) -> int | None:
        """Make the host see a grown volume. Its bytes, if the host knows."""

    def format_blank(
        self, device: Device, encryption: Encryption, passphrase: bytes
    ) -> None:
        """Give a block device a LUKS header, if it starts with zeros. A call
        that was cut short is finished by the next."""

    def inventory(self) -> list[tuple[ConnectionInfo, HostPaths]]:
        """Every Cinder-like device and mount on the host, with details that
        are enough for ``describe``, ``look`` and ``disconnect``. The details
        have ``volume_id`` when the device's name shows it."""


class Guest(Protocol):
    """A change raises ``Conflict`` if libvirt refuses it."""

    def look(self, instance: str) -> Domain | None:
        """By UUID or name. None if libvirt says that there is none."""

    def domains(self) -> list[Domain]: ...

    def disk_xml(self, spec: DiskSpec) -> str: ...

    def plug(self, instance_id: str, spec: DiskSpec) -> None:
        """Add to the running domain."""

    def define(self, instance_id: str, spec: DiskSpec) -> None:
        """Add to the persistent definition."""

    def undefine(self, instance_id: str, disk: Disk) -> None:
        """Remove from the persistent definition."""

    def unplug(
        self, instance_id: str, disk: Disk, wait: float, ask: bool = True
    ) -> bool:
        """Ask the guest, or only wait. True if a QEMU that still runs has
        closed the disk. A request may complete at any later time."""

    def confirm_closed(self, instance_id: str) -> None:
        """Return once QEMU has closed every disk that has left the XML."""

    def wait_for_removal(self, seconds: float) -> bool:
        """Whether any guest let go of a disk since this last returned."""

    def capacity(self, instance_id: str, disk: Disk) -> int:
        """The bytes that the guest sees."""

    def resize(self, instance_id: str, disk: Disk, size: int) -> None: ...

    def copy(self, instance_id: str, disk: Disk, spec: DiskSpec) -> None:
        """Start to mirror a live disk."""

    def copied(self, instance_id: str, disk: Disk) -> float:
        """How much of the copy is done, from 0 to 1. With no copy, 1."""

    def end_copy(self, instance_id: str, disk: Disk, *, pivot: bool) -> None:
        """Switch to the copy, or drop it."""

    def find_secret(self, volume_id: str) -> str | None: ...

    def set_secret(self, volume_id: str, passphrase: bytes) -> str:
        """Returns the secret's UUID. Safe to repeat."""

    def remove_secret(self, volume_id: str) -> None:
        """Safe to repeat."""

    def close(self) -> None: ...


class Keys(Protocol):
    def passphrase(self, call: Call, encryption: Encryption) -> bytes:
        """In Nova's form. Raises ``Conflict`` unless QEMU can decrypt it."""


class Locks(Protocol):
    """Locks of this host, which exclude threads and processes alike."""

    def hold(
        self, name: str, seconds: float, *, keep: bool = False
    ) -> AbstractContextManager[None]:
        """Raises ``Busy``. ``keep`` leaves a file that others use too."""

    def held(self, names: Sequence[str]) -> set[str]:
        """Which of these somebody holds. Creates nothing."""

    def sweep(self) -> None:
        """Remove what killed processes left."""


class Clock(Protocol):
    def time(self) -> float: ...

    def monotonic(self) -> float: ...

    def sleep(self, seconds: float, cancelled: threading.Event) -> None: ...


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


@dataclasses.dataclass(frozen=True)
class Parts:
    """The adapters and the settings that one manager works with."""

    store: Store
    cinder: Cinder
    host: Host
    guest: Guest
    keys: Keys
    locks: Locks
    clock: Clock
    host_name: str
    nova: Nova | None = None
    listeners: tuple[Callable[[Event], None], ...] = ()
    zone: str = "nova"
    cross_az_attach: bool = True
    settle_time: float = 300.0
    max_repairs: int = 10
    #: How many volumes one call works on at a time. 1 starts no thread.
    max_threads: int = 256

    def required_zone(self, of_instance: str | None) -> str | None:
        """The zone that an instance's volumes must be in, if any."""
        return None if self.cross_az_attach else of_instance or self.zone

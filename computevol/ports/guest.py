"""libvirt's domains."""

from __future__ import annotations

from typing import Protocol

from computevol.model import (
    Disk,
    DiskSpec,
    Domain,
    DomainMigration,
)
from computevol.ports.marks import change


class Guest(Protocol):
    """A change raises ``Conflict`` if libvirt refuses it."""

    def look(self, instance: str) -> Domain | None:
        """By UUID or name. None if libvirt says that there is none."""

    def domains(self) -> list[Domain]: ...

    def domain_ids(self) -> list[str]:
        """Reads none of the domains."""

    def is_paused(self, instance_id: str) -> bool: ...

    def migration(self, instance_id: str) -> DomainMigration: ...

    def disk_xml(self, spec: DiskSpec) -> str: ...

    @change
    def plug(self, instance_id: str, spec: DiskSpec) -> None:
        """Add to the running domain."""

    @change
    def define(self, instance_id: str, spec: DiskSpec) -> None:
        """Add to the persistent definition."""

    @change
    def persist(self, instance_id: str) -> None:
        """Give a transient domain a definition, like the live one."""

    @change
    def undefine(self, instance_id: str, disk: Disk) -> None:
        """Remove from the persistent definition."""

    @change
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

    @change
    def resize(self, instance_id: str, disk: Disk, size: int) -> None: ...

    @change
    def copy(self, instance_id: str, disk: Disk, spec: DiskSpec) -> None:
        """Start to mirror a live disk. Once the copy is ready, it has each
        write before the guest is told so."""

    def copied(self, instance_id: str, disk: Disk) -> tuple[int, int] | None:
        """The bytes copied, and those to copy. None if there is no copy."""

    @change
    def end_copy(self, instance_id: str, disk: Disk, *, pivot: bool) -> None:
        """Switch to the copy, or drop it."""

    def find_secret(self, volume_id: str) -> str | None: ...

    @change
    def set_secret(self, volume_id: str, passphrase: bytes) -> str:
        """Returns the secret's UUID. Safe to repeat."""

    @change
    def remove_secret(self, volume_id: str) -> None:
        """Safe to repeat."""

    def close(self) -> None: ...

"""``ports.Guest``: one host's libvirtd."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from uuid import UUID, uuid5

from computevol.adapters.guest import xml
from computevol.model import GIB, Disk, DiskSpec, Domain, DomainMigration
from computevol.model.errors import Conflict
from computevol.testing._array import Storage
from computevol.testing._cinder import FakeCinder
from computevol.testing._guest import Drive, FakeGuest, parse_disk
from computevol.testing._host import Kernel


class Hypervisor:
    def __init__(self, kernel: Kernel, cinder: FakeCinder) -> None:
        self.kernel = kernel
        self.clock = cinder._clock
        self.guests: dict[str, FakeGuest] = {}
        #: The UUID and the value of each volume's secret.
        self.secrets: dict[str, tuple[str, bytes]] = {}
        #: Whether a disk has left a guest since anybody asked.
        self.removed = False
        self.adjust: xml.Adjust | None = None
        self._cinder = cinder

    def add(self, id: str, name: str, disks: Iterable[str]) -> FakeGuest:
        """Define a domain, or define it anew."""
        guest = self.guests.setdefault(id, FakeGuest(self, id, name))
        guest.persistent = True
        guest._saved = list(map(self.written, disks))
        return guest

    def written(self, element: str) -> Drive:
        """A disk of a persistent definition, which nothing has opened."""
        source = parse_disk(element).source
        return Drive(element, self.kernel.stands_for(source))

    def storage_of(self, volume_id: str) -> Storage:
        volume = self._cinder._volumes.get(volume_id)
        return (
            volume.storage if volume else self.kernel.array.storage[volume_id]
        )

    def volume_at(self, source: str) -> str | None:
        storage = self.kernel.reaches(source)
        volumes = self._cinder._volumes.values()
        return next((v.id for v in volumes if v.storage is storage), None)

    def secret(self, uuid: str) -> bytes | None:
        return dict(self.secrets.values()).get(uuid)

    def look(self, instance: str) -> Domain | None:
        guest = self.guests.get(instance) or next(
            (each for each in self.guests.values() if each.name == instance),
            None,
        )
        return guest._describe() if guest else None

    def domains(self) -> list[Domain]:
        return [guest._describe() for guest in self.guests.values()]

    def domain_ids(self) -> list[str]:
        return list(self.guests)

    def is_paused(self, instance_id: str) -> bool:
        guest = self.guests.get(instance_id)
        return guest is not None and guest.state == "paused"

    def migration(self, instance_id: str) -> DomainMigration:
        guest = self.guests.get(instance_id)
        if guest and guest.running and guest.migrating:
            return DomainMigration.UNDER_WAY
        return DomainMigration.NONE

    def disk_xml(self, spec: DiskSpec) -> str:
        return xml.disk_xml(spec, adjust=self.adjust)

    def plug(self, instance_id: str, spec: DiskSpec) -> None:
        guest, element = self._running(instance_id), self.disk_xml(spec)
        disk = parse_disk(element)
        _refuse_duplicate(guest._live, disk)
        if disk.bus == "sata":
            raise Conflict("disk bus 'sata' does not support hotplugging")
        drive = guest._open(element)
        shareable = "<shareable" in element
        for other in self.guests.values():
            for held in other._live + other._closing:
                if held.storage is drive.storage and not shareable:
                    if disk.kind != "network":
                        raise Conflict('Failed to get "write" lock')
        guest._live.append(drive)

    def define(self, instance_id: str, spec: DiskSpec) -> None:
        guest = self._persistent(instance_id)
        drive = self.written(self.disk_xml(spec))
        _refuse_duplicate(guest._saved, drive.disk)
        guest._saved.append(drive)

    def persist(self, instance_id: str) -> None:
        guest = self._running(instance_id)
        guest.persistent = True
        guest._saved = [self.written(each.element) for each in guest._live]

    def undefine(self, instance_id: str, disk: Disk) -> None:
        guest = self._persistent(instance_id)
        guest._saved.remove(_must_find(guest._saved, disk))

    def unplug(
        self, instance_id: str, disk: Disk, wait: float, ask: bool = True
    ) -> bool:
        guest = self.guests.get(instance_id)
        if guest is None or not guest.running:
            return False
        if drive := _find(guest._live, disk):
            if drive.mirror:
                raise Conflict(f"{disk.target} is in an active block job")
            if ask:
                guest._ask_to_unplug(drive)
            self.clock.wait_for_timer(lambda: drive not in guest._live, wait)
            if drive in guest._live or drive not in guest._closing:
                return False
        guest._closing.clear()
        return True

    def confirm_closed(self, instance_id: str) -> None:
        if guest := self.guests.get(instance_id):
            guest._closing.clear()

    def wait_for_removal(self, seconds: float) -> bool:
        removed = self.clock.wait_for_timer(lambda: self.removed, seconds)
        self.removed = False
        return removed

    def capacity(self, instance_id: str, disk: Disk) -> int:
        return _must_find(self._running(instance_id)._live, disk).capacity

    def resize(self, instance_id: str, disk: Disk, size: int) -> None:
        drive = _must_find(self._running(instance_id)._live, disk)
        device = self.kernel.devices.get(disk.source)
        if drive.disk.slice:
            raise Conflict("Cannot resize fixed-size raw disks")
        if device and size > device.size * GIB:
            raise Conflict("Cannot grow device files")
        drive.capacity = size

    def copy(self, instance_id: str, disk: Disk, spec: DiskSpec) -> None:
        guest = self._running(instance_id)
        drive = _must_find(guest._live, disk)
        if drive.mirror:
            raise Conflict(f"{disk.target} is in an active block job")
        target = guest._open(xml.destination_xml(spec))
        if target.capacity != drive.capacity:
            return  # libvirt drops the job, and says nothing
        drive.mirror = target.storage
        drive.destination = xml.destination_xml(spec)
        drive.disk = begun = dataclasses.replace(
            drive.disk, mirror=spec.source.name
        )

        def ready() -> None:
            if drive.disk is begun and drive in guest._live:
                assert drive.mirror and drive.storage
                drive.mirror.data = drive.storage.data
                drive.disk = dataclasses.replace(begun, mirror_ready=True)

        self.clock.later(guest.copy_time, ready)

    def copied(self, instance_id: str, disk: Disk) -> tuple[int, int] | None:
        guest = self.guests.get(instance_id)
        drive = _find(guest._live, disk) if guest else None
        if not (drive and drive.mirror):
            return None
        total = drive.capacity
        return total if drive.disk.mirror_ready else total // 2, total

    def end_copy(self, instance_id: str, disk: Disk, *, pivot: bool) -> None:
        guest = self._running(instance_id)
        drive = _must_find(guest._live, disk)
        source, storage = drive.disk.mirror, drive.mirror
        if source is None or (pivot and not drive.disk.mirror_ready):
            raise Conflict(f"{disk.target} has no copy that is ready")
        drive.mirror = None
        drive.disk = dataclasses.replace(
            drive.disk, mirror=None, mirror_ready=False
        )
        if pivot:
            assert storage is not None
            for each in filter(None, (_find(guest._saved, disk), drive)):
                each.pivot(drive.destination, storage)

    def find_secret(self, volume_id: str) -> str | None:
        found = self.secrets.get(volume_id)
        return found[0] if found else None

    def set_secret(self, volume_id: str, passphrase: bytes) -> str:
        uuid = str(uuid5(UUID(volume_id), "luks"))
        self.secrets[volume_id] = (uuid, passphrase)
        return uuid

    def remove_secret(self, volume_id: str) -> None:
        self.secrets.pop(volume_id, None)

    def close(self) -> None:
        """There is no connection to close."""

    def _running(self, instance_id: str) -> FakeGuest:
        guest = self.guests.get(instance_id)
        if guest is None or not guest.running:
            raise Conflict(f"domain {instance_id} is not running")
        return guest

    def _persistent(self, instance_id: str) -> FakeGuest:
        guest = self.guests.get(instance_id)
        if guest is None or not guest.persistent:
            raise Conflict(
                f"domain {instance_id} has no persistent definition"
            )
        return guest


def _refuse_duplicate(drives: list[Drive], disk: Disk) -> None:
    for drive in drives:
        if drive.disk.target == disk.target:
            raise Conflict(f"target {disk.target} already exists")
        if disk.alias and drive.disk.alias == disk.alias:
            raise Conflict(f"non unique alias detected: {disk.alias}")


def _find(drives: list[Drive], disk: Disk) -> Drive | None:
    """As libvirt does: by alias, or else by target alone."""
    for drive in drives:
        if disk.alias:
            if drive.disk.alias == disk.alias:
                return drive
        elif drive.disk.target == disk.target:
            return drive
    return None


def _must_find(drives: list[Drive], disk: Disk) -> Drive:
    if drive := _find(drives, disk):
        return drive
    raise Conflict(f"no device found with alias {disk.alias}")

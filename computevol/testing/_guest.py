"""A domain: its QEMU process, its persistent definition and its save image."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from computevol.adapters.guest import xml
from computevol.model import GIB, Disk, Domain
from computevol.model.errors import Conflict, InvalidRequest, NotFound
from computevol.testing._array import Storage

if TYPE_CHECKING:
    from computevol.testing._cloud import FakeHost
    from computevol.testing._hypervisor import Hypervisor

LUKS_HEADER = 2 * 1024**2
# QEMU closes a file some time after the disk has left the XML.
_CLOSE_TIME = 0.5


@functools.lru_cache(maxsize=4096)
def parse_disk(element: str) -> Disk:
    domain = f"<domain><devices>{element}</devices></domain>"
    (disk,) = xml.disks(ElementTree.fromstring(domain))
    return disk


def split_disks(disks: Iterable[str]) -> list[str]:
    """One ``<disk>`` element in each string."""
    devices = ElementTree.fromstring(f"<devices>{''.join(disks)}</devices>")
    for each in devices:
        if each.tag != "disk":
            raise InvalidRequest(
                f"<{each.tag}> is not a disk; give results' disk_xml"
            )
    return [xml.text(each) for each in devices]


@dataclasses.dataclass(eq=False)
class Drive:
    """A disk, and the truth behind it."""

    #: Its ``<disk>`` element, with all that it was given.
    element: str
    #: What its source led to when it was given to the domain.
    storage: Storage | None
    #: The bytes that the guest sees.
    capacity: int = 0
    #: Where a block copy is writing.
    mirror: Storage | None = None
    #: The ``<disk>`` element that says so.
    destination: str = ""
    #: The guest has been asked to let go.
    leaving: bool = False
    #: The host has rebooted since the source was written down.
    stale: bool = False
    disk: Disk = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self.rewrite(self.element)

    def rewrite(self, element: str) -> None:
        self.element, self.disk = element, parse_disk(element)

    def pivot(self, destination: str, storage: Storage) -> None:
        """Only the source changes, so the serial stays the old volume's."""
        disk, new = map(ElementTree.fromstring, (self.element, destination))
        disk.set("type", new.attrib["type"])
        disk[:] = [
            new.findall("source")[0] if each.tag == "source" else each
            for each in disk
            if each.tag != "encryption"
        ]
        self.rewrite(xml.text(disk))
        self.storage = storage


class FakeGuest:
    """What its owner and its agent can see of a domain, and do to it."""

    def __init__(self, hypervisor: Hypervisor, id: str, name: str) -> None:
        self.id = id
        self.name = name
        #: ``running``, ``paused``, ``stopped``, ``saved`` or ``gone``.
        self.state = "stopped"
        self.persistent = True
        #: Whether its metadata says that Nova made it.
        self.nova_owned = False
        #: The seconds that it takes to let go of a disk.
        self.unplug_time = 0.1
        #: It loses requests to unplug, as a guest does while it boots.
        self.deaf = False
        #: The seconds that a block copy takes.
        self.copy_time = 1.0
        #: libvirt is in the middle of migrating it.
        self.migrating = False
        self._hypervisor = hypervisor
        self._live: list[Drive] = []
        self._saved: list[Drive] = []
        self._image: list[Drive] = []
        self._closing: list[Drive] = []

    @property
    def host(self) -> str:
        return self._hypervisor.kernel.name

    @property
    def running(self) -> bool:
        """Whether it has a QEMU process."""
        return self.state in ("running", "paused")

    def disks(self, *, saved: bool = False) -> dict[str, str | None]:
        """The volume that each target reads now, or would at a start."""
        drives = self._saved if saved or not self.running else self._live
        return {
            drive.disk.target: self._hypervisor.volume_at(drive.disk.source)
            for drive in drives
        }

    def has_disk(self, volume_id: str) -> bool:
        """Whether the volume is in the domain, its definition or its image."""
        wanted = self._hypervisor.storage_of(volume_id)
        drives = self._live + self._saved + self._image
        return any(drive.storage is wanted for drive in drives)

    def size(self, volume_id: str) -> int:
        """The bytes that the running guest sees."""
        return self._drive(volume_id).capacity

    def read(self, volume_id: str) -> object:
        return self._reach(self._drive(volume_id)).data

    def write(self, volume_id: str, data: object) -> None:
        """Replace what the volume holds."""
        drive = self._drive(volume_id)
        if drive.disk.read_only:
            raise Conflict(f"{drive.disk.target} is read-only")
        self._reach(drive).data = data
        if drive.mirror:
            drive.mirror.data = data

    def start(self) -> None:
        """From its save image, if it has one."""
        self._expect("stopped", "saved")
        drives = self._image if self.state == "saved" else self._saved
        self._live = [self._open(drive.element) for drive in drives]
        self._image, self.state = [], "running"

    def stop(self) -> None:
        """Also drops a save image. A transient domain is then gone."""
        self._live, self._closing, self._image = [], [], []
        self.state = "stopped" if self.persistent else "gone"
        if not self.persistent:
            self._hypervisor.guests.pop(self.id, None)

    def pause(self) -> None:
        self._expect("running")
        self.state = "paused"

    def resume(self) -> None:
        self._expect("paused")
        self.state = "running"
        for drive in self._live:
            if drive.leaving:
                self._ask_to_unplug(drive)

    def reboot(self) -> None:
        """A reset, which completes every unplug that it has been asked for."""
        self._expect("running", "paused")
        self.state = "running"
        for drive in list(self._live):
            if drive.leaving:
                self._let_go(drive)

    def save(self) -> None:
        """A managed save."""
        self._expect("running", "paused")
        if not self.persistent or any(each.mirror for each in self._live):
            raise Conflict("it is transient, or has a block job")
        self._image = [Drive(d.element, d.storage) for d in self._live]
        self._live, self._closing, self.state = [], [], "saved"

    def undefine(self) -> None:
        """A domain that runs becomes transient; any other is gone."""
        self.persistent, self._saved = False, []
        if not self.running:
            self.stop()

    def destroy(self) -> None:
        """Stop it, and undefine it."""
        self.undefine()
        self.stop()

    def migrate(self, host: FakeHost, disks: Iterable[str]) -> FakeGuest:
        """Move it live, with the ``disk_xml`` that the other host gave.

        Returns the guest there. This one is gone.
        """
        self._expect("running", "paused")
        there = split_disks(disks)
        if {(d.target, d.serial) for d in map(parse_disk, there)} != {
            (drive.disk.target, drive.disk.serial) for drive in self._live
        }:
            raise Conflict("the destination's disks are not the guest's")
        moved = host._hypervisor.add(self.id, self.name, there)
        try:
            moved.start()
        except Conflict:
            moved.destroy()
            raise
        self.destroy()
        return moved

    def _expect(self, *states: str) -> None:
        if self.state not in states:
            raise Conflict(f"domain {self.name} is {self.state}")

    def _drive(self, volume_id: str) -> Drive:
        wanted = self._hypervisor.storage_of(volume_id)
        for drive in self._live:
            if drive.storage is wanted:
                return drive
        raise NotFound(f"domain {self.name} does not have {volume_id} open")

    def _reach(self, drive: Drive) -> Storage:
        storage = self._hypervisor.kernel.reaches(drive.disk.source)
        if storage is None:
            raise Conflict(f"cannot access storage {drive.disk.source}")
        return storage

    def _open(self, element: str) -> Drive:
        drive = Drive(element, None)
        disk = drive.disk
        drive.storage = storage = self._reach(drive)
        drive.capacity = disk.slice or storage.size * GIB
        if disk.secret:
            if self._hypervisor.secret(disk.secret) != storage.passphrase:
                raise Conflict(f"no secret {disk.secret} opens {disk.source}")
            drive.capacity -= LUKS_HEADER
        return drive

    def _ask_to_unplug(self, drive: Drive) -> None:
        if drive.disk.bus == "scsi":  # it goes without the guest's consent
            self._let_go(drive)
        elif not self.deaf:
            drive.leaving = True
            self._hypervisor.clock.later(
                self.unplug_time,
                lambda: self.state == "running" and self._let_go(drive),
            )

    def _let_go(self, drive: Drive) -> bool:
        if drive not in self._live:
            return False
        self._live.remove(drive)
        self._closing.append(drive)
        self._hypervisor.removed = True
        self._hypervisor.clock.later(_CLOSE_TIME, lambda: self._close(drive))
        return True

    def _close(self, drive: Drive) -> None:
        if drive in self._closing:
            self._closing.remove(drive)

    def _describe(self) -> Domain:
        return Domain(
            id=self.id,
            name=self.name,
            running=self.running,
            persistent=self.persistent,
            suspended=self.state == "saved",
            nova_owned=self.nova_owned,
            virtio_scsi=True,
            live=tuple([drive.disk for drive in self._live]),
            saved=tuple([drive.disk for drive in self._saved]),
            image=tuple([drive.disk for drive in self._image]),
        )

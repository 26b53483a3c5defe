"""A real QEMU guest, seen from outside computevol."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import pathlib
import shlex
import xml.etree.ElementTree as ET

import libvirt

from tests.lab.util import eventually, frozen, script

LIVE = libvirt.VIR_DOMAIN_AFFECT_LIVE
CONFIG = libvirt.VIR_DOMAIN_AFFECT_CONFIG


@dataclasses.dataclass(frozen=True)
class Disk:
    target: str
    bus: str
    source: str | None
    serial: str | None
    alias: str | None
    read_only: bool
    xml: str = dataclasses.field(repr=False, compare=False)


class Guest:
    def __init__(self, hypervisor, id, name):
        self.hypervisor = hypervisor
        self.id = id
        self.name = name

    @property
    def domain(self):
        return self.hypervisor.connection.lookupByUUIDString(self.id)

    # Inside the guest.

    def exec(self, command):
        """The output of a busybox shell command that must succeed."""
        return script("guest-exec", self.hypervisor.folder, self.id, command)

    def write(self, serial, text):
        """Write and sync a line at the start of the disk with this serial."""
        self.exec(
            f"disk=$(find-disk {serial} 40) && echo {shlex.quote(text)} | "
            "dd of=$disk bs=4096 conv=sync,fsync"
        )

    def read(self, serial):
        """The disk's first line, past the guest's cache."""
        block = self.exec(
            f"disk=$(find-disk {serial} 40) && "
            "dd if=$disk bs=4096 count=1 iflag=direct"
        )
        return block.partition("\n")[0].rstrip("\0")

    def size(self, serial):
        """The bytes that the guest sees."""
        return int(self.exec(f"blockdev --getsize64 $(find-disk {serial} 40)"))

    # What libvirt and QEMU have.

    def live_disks(self):
        domain = self.domain
        return _disks(domain.XMLDesc()) if domain.isActive() else []

    def saved_disks(self):
        domain = self.domain
        xml = domain.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE)
        return _disks(xml) if domain.isPersistent() else []

    def has_disk(self, volume_id):
        """Whether the running domain or its definition names the volume."""
        disks = self.live_disks() + self.saved_disks()
        return any(volume_id in (disk.source or "") for disk in disks)

    def open_files(self):
        """The paths that QEMU has open."""
        found = set()
        for link in pathlib.Path(f"/proc/{self._pid()}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                found.add(os.readlink(link).removesuffix(" (deleted)"))
        return found

    def _pid(self):
        run = self.hypervisor.folder / "run/libvirt/qemu/run"
        return int((run / f"{self.name}.pid").read_text())

    # Changes behind computevol's back.

    def frozen(self):
        """Its QEMU answers nothing, as when it waits for dead storage."""
        return frozen(self._pid())

    def plug(
        self, path, target, *, serial=None, alias=None, live=True, saved=True
    ):
        """Add a file as a disk, and create it if there is none."""
        if not os.path.exists(path):
            pathlib.Path(path).write_bytes(bytes(1 << 20))
        bus = "scsi" if target.startswith("sd") else "virtio"
        self.domain.attachDeviceFlags(
            "<disk type='file'><driver name='qemu' type='raw'/>"
            f"<source file='{path}'/><target dev='{target}' bus='{bus}'/>"
            + (f"<serial>{serial}</serial>" if serial else "")
            + (f"<alias name='{alias}'/>" if alias else "")
            + "</disk>",
            LIVE * live | CONFIG * saved,
        )

    def unplug(self, target, *, live=True, saved=True):
        for disk in self.saved_disks() if saved else ():
            if disk.target == target:
                self.domain.detachDeviceFlags(disk.xml, CONFIG)
        if live:
            self._unplug({target}, 60)

    def pause(self):
        self.domain.suspend()

    def resume(self):
        self.domain.resume()

    def power_off(self):
        self.domain.destroy()

    def power_on(self, *, wait=True):
        self.domain.create()
        if wait:
            self.exec("true")

    def save(self):
        """Suspend to a managed-save image. ``power_on`` restores it."""
        self.domain.managedSave()

    def make_transient(self):
        self.domain.undefine()

    def remove(self):
        domain = self.domain
        if domain.isPersistent():
            domain.undefineFlags(libvirt.VIR_DOMAIN_UNDEFINE_MANAGED_SAVE)
        with contextlib.suppress(libvirt.libvirtError):
            domain.destroy()

    def clean(self):
        """Make it as if just booted. False if that needs a new boot."""
        domain = self.domain
        if not (domain.isActive() and domain.isPersistent()):
            return False
        try:
            if domain.state()[0] == libvirt.VIR_DOMAIN_PAUSED:
                domain.resume()
            for disk in self.saved_disks():
                domain.detachDeviceFlags(disk.xml, CONFIG)
            self._unplug({disk.target for disk in self.live_disks()}, 5)
        except (libvirt.libvirtError, TimeoutError):
            return False
        return "<metadata>" not in domain.XMLDesc()

    def _unplug(self, targets, seconds):
        def gone():
            left = [d for d in self.live_disks() if d.target in targets]
            for disk in left:
                # Asked again each time, as a guest can miss a request.
                with contextlib.suppress(libvirt.libvirtError):
                    self.domain.detachDeviceFlags(disk.xml, LIVE)
            return not left

        eventually(gone, seconds)


def _disks(xml):
    def attribute(disk, tag, *names):
        element = disk.find(tag)
        found = {} if element is None else element.attrib
        return next((found[name] for name in names if name in found), None)

    return [
        Disk(
            target=attribute(disk, "target", "dev"),
            bus=attribute(disk, "target", "bus"),
            source=attribute(disk, "source", "file", "dev", "name"),
            serial=disk.findtext("serial"),
            alias=attribute(disk, "alias", "name"),
            read_only=disk.find("readonly") is not None,
            xml=ET.tostring(disk, encoding="unicode"),
        )
        for disk in ET.fromstring(xml).findall("devices/disk")
    ]

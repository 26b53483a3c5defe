"""Guests in the VM, and what their volumes leave on the host.

The guests stay paused, as nested emulation is too slow to boot one. A SCSI
disk needs no answer from its guest, and QEMU itself does the reads and writes.
"""

import pathlib
import uuid

import libvirt
import libvirt_qemu

from tests.lab.guest import Guest
from tests.storage.targets import block_devices, sessions

SCSI = {"bus": "scsi", "timeout": 300}
DOMAIN = """
<domain type='qemu'>
  <name>{id}</name><uuid>{id}</uuid><memory unit='MiB'>32</memory>
  <os><type arch='x86_64' machine='pc'>hvm</type></os>
  <devices>
    <controller type='usb' model='none'/><memballoon model='none'/>
    <controller type='scsi' model='virtio-scsi'/>
    {devices}
  </devices>
</domain>
"""


def define(hypervisor, devices="", *, start=True):
    id = str(uuid.uuid4())
    xml = DOMAIN.format(id=id, devices=devices)
    domain = hypervisor.connection.defineXML(xml)
    if start:
        domain.createWithFlags(libvirt.VIR_DOMAIN_START_PAUSED)
    return Guest(hypervisor, id, id)


def qemu_io(guest, disk, command):
    said = libvirt_qemu.qemuMonitorCommand(
        guest.domain,
        f'qemu-io -d {disk.alias} "{command}"',
        libvirt_qemu.VIR_DOMAIN_QEMU_MONITOR_COMMAND_HMP,
    )
    assert "rror" not in said


def write(guest, letter, serial=None):
    """To the guest's only disk, or to the one with this serial."""
    [disk] = [d for d in guest.live_disks() if serial in (None, d.serial)]
    qemu_io(guest, disk, f"write -P {ord(letter)} 0 4k")
    qemu_io(guest, disk, "flush")


def on_host():
    mounts = pathlib.Path("/proc/mounts").read_text().splitlines()
    return block_devices() + sessions() + [m for m in mounts if " nfs4 " in m]


def assert_gone(manager, cloud, *volumes):
    assert on_host() == manager.mappings(debts=True) == []
    for volume in volumes:
        assert cloud.attachments(volume.id) == cloud.exports(volume.id) == []

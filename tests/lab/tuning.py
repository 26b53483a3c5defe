"""Disks that an operator, or Nova, has set up with more than we would."""

import xml.etree.ElementTree as ET

import libvirt

_LIMITS = "<iotune><total_iops_sec>300</total_iops_sec></iotune>"

#: Each has all but the source, the serial and the alias.
TUNED = {
    "virtio": (
        "<disk device='disk'><target dev='vdb' bus='virtio'/>"
        "<driver name='qemu' type='raw' cache='writethrough' io='threads' "
        "discard='unmap' error_policy='stop' queues='2'/>"
        "<blockio logical_block_size='4096' physical_block_size='4096'/>"
        f"{_LIMITS}<boot order='2'/>"
        "<address type='pci' bus='9' slot='0' function='0'/></disk>"
    ),
    "scsi-cdrom": (
        "<disk device='cdrom'><target dev='sdc' bus='scsi'/><readonly/>"
        "<driver name='qemu' type='raw' cache='writethrough'/>"
        f"{_LIMITS}<boot order='2'/>"
        "<address type='drive' controller='0' target='3' unit='5'/></disk>"
    ),
    "sata-cdrom": (
        "<disk device='cdrom'><target dev='sdc' bus='sata'/><readonly/>"
        "<driver name='qemu' type='raw' cache='writethrough'/>"
        f"{_LIMITS}<boot order='2'/>"
        "<address type='drive' controller='0' unit='4'/></disk>"
    ),
}


def tune(guest, kind, folder):
    """Redefine the guest's one disk, and add a local disk that boots first."""
    saved = guest.domain.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE)
    domain, new = ET.fromstring(saved), ET.fromstring(TUNED[kind])
    devices, system = domain.find("devices"), domain.find("os")
    (old,) = devices.findall("disk")
    new.set("type", old.get("type"))
    new.extend(e for e in old if e.tag in ("source", "serial", "alias"))
    local = folder / "local-disk"
    local.write_bytes(bytes(1 << 20))
    first = ET.fromstring(
        "<disk type='file'><driver name='qemu' type='raw'/>"
        f"<source file='{local}'/><target dev='vda'/><boot order='1'/></disk>"
    )
    devices.remove(old)
    devices.extend([first, new])
    system[:] = [each for each in system if each.tag != "boot"]
    xml = ET.tostring(domain, encoding="unicode")
    guest.hypervisor.connection.defineXML(xml)
    return guest.saved_disks()[1]


def settings(disk):
    """All of a disk but its source, and what libvirt adds while it runs."""
    element = ET.fromstring(disk.xml)
    element[:] = [
        each for each in element if each.tag not in ("source", "backingStore")
    ]
    xml = ET.tostring(element, encoding="unicode")
    return ET.canonicalize(xml, strip_text=True)

"""A node of the cloud, and the operator's shell on it."""

import dataclasses
import pathlib
import xml.etree.ElementTree as ET

import libvirt
import libvirt_qemu

libvirt.registerErrorHandler(lambda *_: None, None)  # each is raised too


class Node:
    def __init__(self, name, shell, etc, nova_conf):
        self.name, self._shell = name, shell
        self.configs = [nova_conf, etc / "nova-db.conf"]
        self._at_once = etc / "at-once.conf"

    def computevol(self, *arguments, at_once=False):
        """Run the command on this node's nova.conf, with JSON for output.

        With ``at_once`` it takes unfinished work for dead, however young.
        """
        configs = self.configs + [self._at_once] * at_once
        options = [w for each in configs for w in ("--config-file", each)]
        return self._shell.computevol(*options, *arguments, "-f", "json")


@dataclasses.dataclass(frozen=True)
class Domain:
    """Each definition gives the name of each volume's source, by its serial.

    It is None if the domain has no such definition.
    """

    running: bool
    live: dict | None
    saved: dict | None
    copying: bool


def _volumes(xml):
    return ET.fromstring(xml).findall("devices/disk[serial]")


def _sources(xml):
    return {
        disk.findtext("serial"): pathlib.Path(
            disk.find("source").get("dev")
        ).name
        for disk in _volumes(xml)
    }


class Compute(Node):
    def __init__(self, name, shell, etc, nova_conf, libvirt_uri):
        super().__init__(name, shell, etc, nova_conf)
        self.service = f"nova-{name}"
        self._libvirt = libvirt.open(libvirt_uri)
        self.libvirt_uri = libvirt_uri

    def domain(self, instance_id):
        if not (found := self._find(instance_id)):
            return None
        xml = found.XMLDesc()
        saved = found.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE)
        return Domain(
            running=found.state()[0] == libvirt.VIR_DOMAIN_RUNNING,
            live=_sources(xml) if found.isActive() else None,
            saved=_sources(saved) if found.isPersistent() else None,
            copying="<mirror" in xml,
        )

    def capacity(self, instance_id, serial):
        """The size of that disk, as the guest sees it."""
        domain = self._find(instance_id)
        target = self._disk(domain, serial).find("target").get("dev")
        return domain.blockInfo(target)[0]

    def write(self, instance_id, serial, byte, offset, length):
        """Write to that disk through QEMU, as the guest would."""
        domain = self._find(instance_id)
        alias = self._disk(domain, serial).find("alias").get("name")
        device = f"/machine/peripheral/{alias}/virtio-backend"
        libvirt_qemu.qemuMonitorCommand(
            domain,
            f'qemu-io -d {device} "write -P {byte} {offset} {length}"',
            libvirt_qemu.VIR_DOMAIN_QEMU_MONITOR_COMMAND_HMP,
        )

    def stop_guests(self):
        running = libvirt.VIR_CONNECT_LIST_DOMAINS_ACTIVE
        for domain in self._libvirt.listAllDomains(running):
            domain.destroy()

    def remove_domain(self, instance_id):
        if (domain := self._find(instance_id)) and domain.isActive():
            domain.destroy()
        if domain := self._find(instance_id):
            domain.undefineFlags(libvirt.VIR_DOMAIN_UNDEFINE_MANAGED_SAVE)

    def _find(self, instance_id):
        try:
            return self._libvirt.lookupByUUIDString(instance_id)
        except libvirt.libvirtError as error:
            if error.get_error_code() != libvirt.VIR_ERR_NO_DOMAIN:
                raise
            return None

    @staticmethod
    def _disk(domain, serial):
        disks = _volumes(domain.XMLDesc())
        (disk,) = (d for d in disks if d.findtext("serial") == serial)
        return disk

"""Disks, block jobs and secrets of libvirt's domains."""

from __future__ import annotations

import contextlib
import dataclasses
import time
import uuid
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any
from xml.etree import ElementTree

import libvirt

from computevol.adapters.guest import hotplug, sources, xml
from computevol.adapters.guest.connection import Connections
from computevol.model import Disk, DiskSpec, Domain, DomainMigration, as_uuid
from computevol.model.errors import Conflict, Silent, Unavailable

CONFIG = libvirt.VIR_DOMAIN_AFFECT_CONFIG
_WHOLE_DEFINITION = (
    libvirt.VIR_DOMAIN_XML_INACTIVE | libvirt.VIR_DOMAIN_XML_SECURE
)

_PAUSED = (libvirt.VIR_DOMAIN_PAUSED, libvirt.VIR_DOMAIN_PMSUSPENDED)

_MIGRATED = (libvirt.VIR_DOMAIN_SHUTOFF, libvirt.VIR_DOMAIN_SHUTOFF_MIGRATED)
_MIGRATING = {
    (libvirt.VIR_DOMAIN_PAUSED, libvirt.VIR_DOMAIN_PAUSED_STARTING_UP),
    (libvirt.VIR_DOMAIN_PAUSED, libvirt.VIR_DOMAIN_PAUSED_MIGRATION),
    (libvirt.VIR_DOMAIN_PAUSED, libvirt.VIR_DOMAIN_PAUSED_POSTCOPY),
    (libvirt.VIR_DOMAIN_PAUSED, libvirt.VIR_DOMAIN_PAUSED_POSTCOPY_FAILED),
    (libvirt.VIR_DOMAIN_RUNNING, libvirt.VIR_DOMAIN_RUNNING_POSTCOPY),
}
# Before libvirt 8.0 there is none, and a ready copy may lag behind the guest.
_IN_STEP = getattr(libvirt, "VIR_DOMAIN_BLOCK_COPY_SYNCHRONOUS_WRITES", 0)

_POLL_SECONDS = 0.2
# A QEMU whose monitor has owed an answer for this long is not measured.
_HUNG_MILLISECONDS = 2000


@contextlib.contextmanager
def _unless(code: int) -> Iterator[None]:
    try:
        yield
    except libvirt.libvirtError as error:
        if error.get_error_code() != code:
            raise


def _tree(domain: Any, flags: int = 0) -> ElementTree.Element:
    return ElementTree.fromstring(domain.XMLDesc(flags))


def _runs(tree: ElementTree.Element) -> bool:
    return tree.get("id") not in (None, "-1")


def _sends(domain: Any) -> bool:
    """On the host that receives a guest, libvirt gives no statistics."""
    with _unless(libvirt.VIR_ERR_OPERATION_UNSUPPORTED):
        sending = libvirt.VIR_DOMAIN_JOB_OPERATION_MIGRATION_OUT
        return bool(domain.jobStats().get("operation") == sending)
    return True


def _read(domain: Any) -> Domain:
    """In an order that misses no disk while the domain starts or stops."""
    while True:
        persistent = bool(domain.isPersistent())
        inactive = libvirt.VIR_DOMAIN_XML_INACTIVE
        saved = _tree(domain, inactive) if persistent else None
        tree = _tree(domain)
        running = _runs(tree)
        image = None
        if not running and domain.hasManagedSaveImage():
            image = ElementTree.fromstring(domain.managedSaveGetXMLDesc())
        if running or not domain.isActive():
            return Domain(
                id=domain.UUIDString(),
                name=domain.name(),
                running=running,
                persistent=persistent,
                suspended=image is not None,
                nova_owned=xml.is_novas(tree),
                virtio_scsi=xml.has_virtio_scsi(tree),
                live=xml.disks(tree) if running else (),
                saved=() if saved is None else xml.disks(saved),
                image=() if image is None else xml.disks(image),
                other_sources=sources.others(
                    domain, tree if running else None, saved, image
                ),
            )


class LibvirtGuest:
    def __init__(
        self,
        uri: str,
        given: Any = None,
        cache_modes: Mapping[str, str] | None = None,
        adjust: xml.Adjust | None = None,
    ) -> None:
        self._libvirt = Connections(uri, given)
        self._cache_modes, self._adjust = cache_modes, adjust

    def close(self) -> None:
        self._libvirt.close()

    @contextlib.contextmanager
    def _domain(self, instance_id: str, doing: str) -> Iterator[Any]:
        with self._libvirt.use_for_qemu(instance_id, doing) as connection:
            yield connection.lookupByUUIDString(instance_id)

    @contextlib.contextmanager
    def _reading(self, what: str) -> Iterator[Any]:
        """A read that fails is never a refusal, and never an answer."""
        try:
            with self._libvirt.use(f"read {what}") as connection:
                yield connection
        except Conflict as error:
            raise Unavailable(str(error), patience=2) from None

    def look(self, instance: str) -> Domain | None:
        with (
            self._reading(f"domain {instance}") as connection,
            _unless(libvirt.VIR_ERR_NO_DOMAIN),
        ):
            if as_uuid(instance):
                return _read(connection.lookupByUUIDString(instance))
            return _read(connection.lookupByName(instance))
        return None

    def domains(self) -> list[Domain]:
        found = []
        with self._reading("the domains") as connection:
            for domain in connection.listAllDomains():
                with _unless(libvirt.VIR_ERR_NO_DOMAIN):
                    found.append(_read(domain))
        return found

    def domain_ids(self) -> list[str]:
        with self._reading("the domains") as connection:
            return [each.UUIDString() for each in connection.listAllDomains()]

    def is_paused(self, instance_id: str) -> bool:
        with self._reading(f"domain {instance_id}") as connection:
            state, _ = connection.lookupByUUIDString(instance_id).state()
            return state in _PAUSED

    def migration(self, instance_id: str) -> DomainMigration:
        with (
            self._reading(f"domain {instance_id}") as connection,
            _unless(libvirt.VIR_ERR_NO_DOMAIN),
        ):
            domain = connection.lookupByUUIDString(instance_id)
            state = tuple(domain.state())
            if state == _MIGRATED:
                return DomainMigration.DONE
            if state in _MIGRATING or (domain.isActive() and _sends(domain)):
                return DomainMigration.UNDER_WAY
        return DomainMigration.NONE

    def disk_xml(self, spec: DiskSpec) -> str:
        return xml.disk_xml(spec, self._cache_modes, self._adjust)

    def plug(self, instance_id: str, spec: DiskSpec) -> None:
        with self._domain(instance_id, f"plug {spec.target}") as domain:
            if spec.bus == "scsi" and xml.lacks_scsi_controller(_tree(domain)):
                hotplug.attach(domain, xml.SCSI_CONTROLLER, "virtio")
            hotplug.attach(domain, self.disk_xml(spec), spec.bus)

    def define(self, instance_id: str, spec: DiskSpec) -> None:
        with self._domain(instance_id, f"define {spec.target}") as domain:
            saved = partial(_tree, domain, libvirt.VIR_DOMAIN_XML_INACTIVE)
            if spec.bus == "scsi" and xml.lacks_scsi_controller(saved()):
                domain.attachDeviceFlags(xml.SCSI_CONTROLLER, CONFIG)
            # libvirt does not take both ways of giving a boot order.
            booted = spec.template and xml.has_boot_order(spec.template)
            boots = booted or spec.boot_order is not None
            if boots and saved().find("os/boot") is not None:
                if booted:
                    # It has added <os><boot> itself, when the disk left.
                    whole = domain.XMLDesc(_WHOLE_DEFINITION)
                    disks = [self.disk_xml(spec)]
                    domain.connect().defineXML(xml.with_disks(whole, disks))
                    return
                spec = dataclasses.replace(spec, boot_order=None)
            domain.attachDeviceFlags(self.disk_xml(spec), CONFIG)

    def persist(self, instance_id: str) -> None:
        with self._domain(instance_id, "define the domain") as domain:
            domain.connect().defineXML(domain.XMLDesc(_WHOLE_DEFINITION))

    def undefine(self, instance_id: str, disk: Disk) -> None:
        with self._domain(instance_id, f"undefine {disk.target}") as domain:
            if disk.alias:
                domain.detachDeviceAlias(disk.alias, CONFIG)
                return
            # This call goes by the target alone, so check whose it is now.
            tree = _tree(domain, libvirt.VIR_DOMAIN_XML_INACTIVE)
            elements = tree.findall("devices/disk")
            for element, found in zip(elements, xml.disks(tree)):
                if found == disk:
                    domain.detachDeviceFlags(xml.text(element), CONFIG)

    def unplug(
        self, instance_id: str, disk: Disk, wait: float, ask: bool = True
    ) -> bool:
        assert disk.alias is not None  # a running domain names every device
        deadline, doing = time.monotonic() + wait, f"unplug {disk.target}"
        with self._libvirt.removal(instance_id, disk.alias) as removed:
            if ask:
                with (
                    self._libvirt.use_for_qemu(instance_id, doing) as it,
                    _unless(libvirt.VIR_ERR_NO_DOMAIN),
                ):
                    domain = it.lookupByUUIDString(instance_id)
                    hotplug.ask_to_detach(domain, disk.alias)
            while True:
                left = max(deadline - time.monotonic(), 0)
                told = removed.wait(min(left, _POLL_SECONDS))
                removed.clear()
                if (live := self._live_disks(instance_id, doing)) is None:
                    return False
                if all(each.alias != disk.alias for each in live):
                    if not told:
                        self.confirm_closed(instance_id)
                    return True
                if left <= _POLL_SECONDS and not told:
                    return False

    def _live_disks(
        self, instance_id: str, doing: str
    ) -> tuple[Disk, ...] | None:
        """None unless the domain runs."""
        with (
            self._libvirt.use(doing) as connection,
            _unless(libvirt.VIR_ERR_NO_DOMAIN),
        ):
            tree = _tree(connection.lookupByUUIDString(instance_id))
            return xml.disks(tree) if _runs(tree) else None
        return None

    def confirm_closed(self, instance_id: str) -> None:
        with (
            self._libvirt.use_for_qemu(instance_id, "wait for QEMU") as it,
            _unless(libvirt.VIR_ERR_NO_DOMAIN),
        ):
            hotplug.barrier(it.lookupByUUIDString(instance_id))

    def wait_for_removal(self, seconds: float) -> bool:
        happened = self._libvirt.any_removed.wait(seconds)
        if happened:
            self._libvirt.any_removed.clear()
        return happened

    def capacity(self, instance_id: str, disk: Disk) -> int:
        # Each audit would leave one more of libvirtd's workers waiting.
        with self._reading(f"domain {instance_id}") as connection:
            domain = connection.lookupByUUIDString(instance_id)
            state, _, milliseconds = domain.controlInfo()
        occupied = state == libvirt.VIR_DOMAIN_CONTROL_OCCUPIED
        if occupied and milliseconds > _HUNG_MILLISECONDS:
            raise Silent(
                f"the QEMU of guest {instance_id} does not answer libvirtd; "
                "check that it runs, and what it waits for"
            )
        with self._domain(instance_id, f"measure {disk.target}") as domain:
            return int(domain.blockInfo(disk.target)[0])

    def resize(self, instance_id: str, disk: Disk, size: int) -> None:
        with self._domain(instance_id, f"resize {disk.target}") as domain:
            in_bytes = libvirt.VIR_DOMAIN_BLOCK_RESIZE_BYTES
            domain.blockResize(disk.target, size, in_bytes)

    def copy(self, instance_id: str, disk: Disk, spec: DiskSpec) -> None:
        flags = (
            libvirt.VIR_DOMAIN_BLOCK_COPY_REUSE_EXT
            | libvirt.VIR_DOMAIN_BLOCK_COPY_TRANSIENT_JOB
            | _IN_STEP
        )
        with self._domain(instance_id, f"copy {disk.target}") as domain:
            domain.blockCopy(disk.target, xml.destination_xml(spec), {}, flags)

    def copied(self, instance_id: str, disk: Disk) -> tuple[int, int] | None:
        with self._domain(instance_id, f"follow {disk.target}") as domain:
            job = domain.blockJobInfo(disk.target)
        return (job["cur"], job["end"]) if job else None

    def end_copy(self, instance_id: str, disk: Disk, *, pivot: bool) -> None:
        flags = libvirt.VIR_DOMAIN_BLOCK_JOB_ABORT_PIVOT if pivot else 0
        with self._domain(instance_id, f"end the copy of {disk.target}") as it:
            it.blockJobAbort(disk.target, flags)

    def _secret(self, connection: Any, volume_id: str) -> Any:
        with _unless(libvirt.VIR_ERR_NO_SECRET):
            kind = libvirt.VIR_SECRET_USAGE_TYPE_VOLUME
            return connection.secretLookupByUsage(kind, volume_id)
        return None

    def find_secret(self, volume_id: str) -> str | None:
        with self._reading("a secret") as connection:
            secret = self._secret(connection, volume_id)
            return str(secret.UUIDString()) if secret else None

    def set_secret(self, volume_id: str, passphrase: bytes) -> str:
        with self._libvirt.use("store the volume's key") as connection:
            # The same on every host, so that a domain's XML stays right.
            name = str(uuid.uuid5(uuid.UUID(volume_id), "luks"))
            secret = self._secret(connection, volume_id)
            if secret is None:
                wanted = xml.secret_xml(name, volume_id)
                secret = connection.secretDefineXML(wanted)
            secret.setValue(passphrase)
            return str(secret.UUIDString())

    def remove_secret(self, volume_id: str) -> None:
        with self._libvirt.use("remove the volume's key") as connection:
            if secret := self._secret(connection, volume_id):
                secret.undefine()

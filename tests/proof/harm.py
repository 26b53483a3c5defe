"""The rules of a host that others share, where much is broken already.

So each effect of the product's is judged by what it changes. Nothing here
trusts the product's view of a guest, a host, Cinder or Nova.
"""

from typing import NamedTuple

from tests.proof import tuning
from tests.proof.rules import Violation


class Limit(Exception):
    """Harm that guarantees.rst says cannot be avoided. It ends a history."""


class Before(NamedTuple):
    #: For each drive that QEMU has open: its guest, and what serves it.
    open: dict
    #: Those of them that the guest has not been asked to let go.
    kept: set
    #: The guest of each drive of a saved definition.
    saved: dict
    #: The volume and the host of each attachment.
    attachments: dict
    #: The kernel of each device that reads the volume that it was made for.
    devices: dict
    bystanders: dict


class Harm:
    def __init__(self, cloud, database):
        self.cloud, self.cinder, self.database = cloud, cloud.cinder, database
        self.bystanders = []
        #: The (instance, storage) pairs whose detach somebody has asked for.
        self.detaching = set()
        #: The instances that Nova has deleted.
        self.deleted = set()
        #: The storage that the request names, if it names one.
        self.named = None
        #: What the disk of each (instance, storage) has had beside its source.
        self.traits = {}
        #: The (host, address) pairs that the array has taken from a volume.
        self.forgotten = set()
        #: Those that a store may name, which was restored from a backup.
        self.restored = set()
        #: The open drives that somebody else has cut off, or released.
        self._cut_off = set()
        self._before = None

    def given(self, instance_id, storage, element=None):
        """The guest has the disk anew, so an older detach is void."""
        self.detaching.discard((instance_id, storage))
        self.traits.pop((instance_id, storage), None)
        if element:
            self.traits[instance_id, storage] = tuning.traits(element)

    def remember(self):
        """What is so now is not the product's doing."""
        self._before = self._look()
        for drive, (guest, has) in self._before.open.items():
            disowned = guest.id in self.deleted and "attachment" not in has
            if disowned or "export" not in has:
                self._cut_off.add(drive)

    def _look(self):
        now = Before({}, set(), {}, {}, {}, {})
        for each in self.cinder._attachments.values():
            now.attachments[each] = each.host
        for host in self.cloud._hosts.values():
            kernel = host._kernel
            for guest in host._hypervisor.guests.values():
                for drive in guest._live + guest._closing:
                    now.open[drive] = guest, self._serving(guest, drive)
                now.kept.update(d for d in guest._live if not d.leaving)
                now.saved.update(dict.fromkeys(guest._saved, guest))
            for device in kernel.devices.values():
                if kernel.reaches(device.path) is device.storage:
                    now.devices[device] = kernel
        for each in self.bystanders:
            now.bystanders[each] = each.holdings()
        return now

    def _serving(self, guest, drive):
        kernel, storage = guest._hypervisor.kernel, drive.storage
        has = set()
        if kernel.reaches(drive.disk.source) is storage:
            has.add("path")
        if kernel.name in storage.exports:
            has.add("export")
        if self._attached(guest, storage):
            has.add("attachment")
        return has

    def _attached(self, guest, storage):
        return any(
            each.instance_id == guest.id
            and each.host == guest.host
            and self.cinder._volumes[each.volume_id].storage is storage
            for each in self.cinder._attachments.values()
        )

    def check(self, request):
        """``request`` is the call that has just had its effect."""
        if request.name.startswith(("store.", "nova.")):
            return
        before, self._before = self._before, self._look()
        for rule in (
            self._bystanders,
            self._guests,
            self._definitions,
            self._new_disks,
            self._attachments,
            self._devices,
        ):
            rule(before, self._before, request)

    def _bystanders(self, before, now, request):
        for each, had in before.bystanders.items():
            for lost in sorted(had - now.bystanders[each]):
                if lost == "device" and each.attachment is None:
                    address = each.host.name, each.device.address
                    stale = self.forgotten | self.restored | self._released()
                    if address in stale:
                        raise Limit("backups at a stale record's address")
                raise Violation(f"rule 10: {each.service} has lost its {lost}")

    def _released(self):
        """The addresses of pending releases, whose export may have gone."""
        return {
            (row.host, tuple(map(info.data.get, ("target", "target_lun"))))
            for host in self.cloud._hosts.values()
            for row in host._store._rows.values()
            if (info := row.on_host.connection) and row.state == "releasing"
        }

    def _guests(self, before, now, request):
        for drive, (guest, had) in before.open.items():
            where = f"{guest.name}'s {drive.disk.target}"
            if drive in before.kept and drive not in now.kept:
                if (guest.id, drive.storage) not in self.detaching:
                    raise Violation(f"rule 11: unplugged unasked: {where}")
            if drive in now.open and drive not in self._cut_off:
                for lost in sorted(had - now.open[drive][1]):
                    raise Violation(
                        f"rule 1: a disk in use lost its {lost}: {where}"
                    )

    def _definitions(self, before, now, request):
        for drive, guest in before.saved.items():
            storage = drive.storage
            if drive in now.saved or (guest.id, storage) in self.detaching:
                continue
            running = any(each.storage is storage for each in guest._live)
            if running or self.named not in (None, storage):
                raise Violation(
                    f"rule 10: undefined unasked: {guest.name}'s "
                    f"{drive.disk.target}"
                )

    def _new_disks(self, before, now, request):
        new = [
            (d, g) for d, (g, _) in now.open.items() if d not in before.open
        ]
        new += [(d, g) for d, g in now.saved.items() if d not in before.saved]
        for drive, guest in new:
            where = f"{guest.name}'s {drive.disk.target}"
            if guest.id in self.deleted:
                raise Violation(f"rule 11: a deleted instance got {where}")
            device = guest._hypervisor.kernel.devices.get(drive.disk.source)
            if device and (guest.host, device.address) in self.forgotten:
                if self._misnamed(guest, drive, device):
                    raise Limit("disks at an address that Cinder misnames")
            if not self._attached(guest, drive.storage):
                raise Violation(f"rule 10: another's volume became {where}")
            key = guest.id, drive.storage
            if key in self.traits and key not in self.detaching:
                if lost := self.traits[key] - tuning.traits(drive.element):
                    raise Violation(
                        f"rule 12: a disk was written back with less: {where} "
                        f"lacks {sorted(lost)}"
                    )

    def _misnamed(self, guest, drive, device):
        """Whether Cinder gives that address for the disk's own volume."""
        return any(
            (each.instance_id, each.host) == (guest.id, guest.host)
            and each.volume_id == drive.disk.serial
            and self.cinder._volume(each.volume_id).storage
            is not device.storage
            and device.address
            == tuple(map(each.connection.data.get, ("target", "target_lun")))
            for each in self.cinder._attachments.values()
        )

    def _attachments(self, before, now, request):
        for each, host in before.attachments.items():
            if each in now.attachments:
                continue
            if host not in (None, request.host):
                raise Violation(
                    f"rule 4: another host's {each.id} was deleted"
                )
            if self.database.rows("attachment_id", each.id):
                raise Violation(f"rule 12: Nova's row names deleted {each.id}")
        for each, host in now.attachments.items():
            if host and not before.attachments.get(each):
                if each.instance_id in self.deleted:
                    raise Violation(
                        f"rule 11: a deleted instance got {each.id}"
                    )

    def _devices(self, before, now, request):
        held = {
            guest._hypervisor.kernel.devices.get(drive.disk.source)
            for drive, (guest, _) in now.open.items()
            if drive in self._cut_off
        }
        for device, kernel in before.devices.items():
            if not (device in now.devices or device in held or device.unasked):
                if kernel.devices.get(device.path) is device:
                    raise Violation(
                        f"rule 2: a device outlives its export: {device.path} "
                        f"of {kernel.name}"
                    )

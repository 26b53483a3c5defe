"""The safety rules, checked against what the fakes really hold.

Nothing here trusts the product's view of a guest, a host or Cinder. The store
is read only to see that a record exists.
"""

import collections


class Violation(AssertionError):
    pass


class Rules:
    def __init__(self, cloud, counts=None):
        self.cloud = cloud
        #: How often each excuse has been made.
        self.counts = collections.Counter() if counts is None else counts
        #: What other services hold, and must keep.
        self.bystanders = {}
        #: Storage that an outsider, or a risk that is accepted, has harmed.
        self.excused = set()
        #: Storage that was held without a record before the product came.
        self.orphans = set()
        #: The (host, instance) pairs that have been declared dead.
        self.fenced = set()
        #: The (instance, volume) pairs that must keep a reservation.
        self.reserved = set()
        #: The (host, instance, storage) of attaches that reported failure.
        self.refused = set()
        #: The volumes that must not be deleted.
        self.precious = set()
        self._written = {}

    def check(self, request=None):
        """``request`` is the call that has just had its effect."""
        cloud = self.cloud
        if request and request.name.startswith("store."):
            if not self._weakened(cloud.host(request.host)._store):
                return
        for each, had in self.bystanders.items():
            for lost in sorted(had - each.holdings()):
                raise Violation(f"rule 10: {each.service} has lost its {lost}")
        owner = {v.storage: v for v in cloud.cinder._volumes.values()}
        users = {}
        for host in cloud._hosts.values():
            rows = [
                row
                for row in host._store._rows.values()
                if row.host == host.name
            ]
            for guest in host._hypervisor.guests.values():
                if (host.name, guest.id) not in self.fenced:
                    self._guest(host, guest, rows, owner, users)
            for device in list(host._kernel.devices.values()):
                self._device(host, device, rows, owner, request)
        self._cinder(owner)

    def _weakened(self, store):
        """Whether a write took away something that a rule asks of a row."""
        before, now = self._written.get(store), store._rows
        self._written[store] = now
        if before is None:
            return True
        for uuid, old in before.items():
            new = now.get(uuid)
            if new is not old and (
                new is None
                or new.volume_id != old.volume_id
                or (old.on_host.connection and not new.on_host.connection)
                or (new.release_pending and not old.release_pending)
            ):
                return True
        return False

    def _guest(self, host, guest, rows, owner, users):
        for drive in guest._live + guest._closing:
            self._drive(host, guest, drive, rows, owner)
            storage = drive.storage
            if drive.mirror:
                self._served(
                    host, guest, drive.disk.mirror, drive.mirror, owner
                )
            if users.setdefault(storage, guest.id) != guest.id:
                if storage not in self.excused:
                    if not owner[storage].multiattach:
                        raise Violation(f"rule 5: two guests have {storage}")
        for drive in guest._saved + guest._image:
            self._drive(host, guest, drive, rows, owner)

    def _drive(self, host, guest, drive, rows, owner):
        storage, disk = drive.storage, drive.disk
        if storage in self.excused:
            return
        where = f"{guest.name}'s {disk.target} on {host.name}"
        if storage is None:
            raise Violation(f"{where} was given a source that leads nowhere")
        source = None if drive.stale else disk.source
        self._served(host, guest, source, storage, owner)
        if storage.encrypted:
            if host._hypervisor.secret(disk.secret) != storage.passphrase:
                raise Violation(f"rule 4: {where} has lost its secret")
        if (host.name, guest.id, storage) in self.refused:
            raise Violation(f"{where} is from an attach that reported failure")
        if storage not in self.orphans:
            ids = (owner[storage].id, storage.id)
            for row in rows:
                if row.instance_id == guest.id and row.volume_id in ids:
                    if row.on_host.connection and not row.release_pending:
                        return
            raise Violation(f"rule 3: {where} has no record")

    def _served(self, host, guest, source, storage, owner):
        if storage in self.excused:
            return
        where = f"{guest.name} on {host.name}"
        if source and host._kernel.reaches(source) is not storage:
            raise Violation(f"rule 1: {where} is cut off from {storage}")
        if host.name not in storage.exports:
            raise Violation(f"rule 1: {where} has {storage}, not exported")
        if storage not in owner:
            raise Violation(f"rule 1: {where} has {storage}, deleted")
        for each in owner[storage].attachments:
            if each.instance_id == guest.id and each.host == host.name:
                return
        if storage not in self.orphans:
            raise Violation(f"rule 1: {where} has {storage}, released")

    def _device(self, host, device, rows, owner, request):
        storage = device.storage
        if storage in self.excused:
            return
        where = f"{host.name}'s {device.path}"
        ids = (storage.id, storage in owner and owner[storage].id)
        known = [
            row.on_host.connection.data
            for row in rows
            if row.volume_id in ids and row.on_host.connection
        ]
        if host._kernel.array.at(host.name, device.address) is not storage:
            ours = request and request.host == host.name and not request.late
            told = any(
                (data["target"], data["target_lun"]) == device.address
                for data in known
            )
            if not device.unasked or (told and ours):
                raise Violation(f"rule 2: {where} outlives {storage}")
            # A scan made it of an export whose address Cinder never told us,
            # or which a late call or another host has now removed.
            del host._kernel.devices[device.path]
            self.counts["scanned devices that nobody could remove"] += 1
        elif not (known or device.unasked or storage in self.orphans):
            if all(each.device is not device for each in self.bystanders):
                raise Violation(f"rule 3: {where} has no record")

    def _cinder(self, owner):
        cloud, cinder = self.cloud, self.cloud.cinder
        stores = {host._store for host in cloud._hosts.values()}
        rows = [row for store in stores for row in store._rows.values()]
        theirs = {each.attachment for each in self.bystanders}
        exported = {(b.volume, b.host.name) for b in self.bystanders}
        for storage, volume in owner.items():
            if storage in self.excused or storage in self.orphans:
                continue
            ids = (volume.id, storage.id)
            for each in list(volume.attachments):
                for row in rows:
                    if row.instance_id == each.instance_id:
                        if row.volume_id in ids:
                            break
                else:
                    if each not in theirs:
                        raise Violation(f"rule 3: {each} has no record")
            for host in storage.exports:
                if (volume, host) in exported or storage in self.excused:
                    continue
                if all(each.host != host for each in volume.attachments):
                    if not any(
                        row.host == host and row.volume_id in ids
                        for row in rows
                    ):
                        raise Violation(
                            f"rule 7: {storage} has an export to {host} that "
                            "nobody knows of"
                        )
        for instance_id, volume_id in self.reserved:
            if all(
                each.instance_id != instance_id
                for each in cinder.attachments(volume_id)
            ):
                if cinder._volume(volume_id).storage not in self.excused:
                    raise Violation(f"{volume_id} was free for a moment")
        if lost := self.precious - cinder._volumes.keys():
            raise Violation(f"{lost} should not have been deleted")

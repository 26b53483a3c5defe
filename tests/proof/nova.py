"""Nova: its tables, and flows that can die between any two steps.

The tables are SQLite's, and the product reads them with its real adapter. A
flow acts straight on the fakes. Each ``yield`` is a place where it can die.
"""

import atexit
import contextlib
import datetime
import functools
import itertools
import json
import sqlite3
import tempfile

from computevol.adapters.guest import xml
from computevol.adapters.nova import NovaTables
from computevol.model import DiskSpec
from computevol.testing._faults import Request
from tests.nova.cell import Cell
from tests.proof import tuning

_LONG_AGO = datetime.datetime(2020, 1, 1)


@functools.cache
def _cell():
    """One database serves every history of a process, in turn."""
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    path = f"{stack.enter_context(tempfile.TemporaryDirectory())}/cell.sqlite"
    Cell(f"sqlite:///{path}").close()
    direct = sqlite3.connect(path, isolation_level=None)
    direct.row_factory = sqlite3.Row
    direct.execute("PRAGMA journal_mode = WAL")
    direct.execute("PRAGMA synchronous = OFF")
    tables = NovaTables(f"sqlite:///{path}", grace_time=0)
    stack.callback(direct.close)
    stack.callback(tables.close)
    return direct, tables


class Database:
    """Empty at first. What the adapter has read of an instance is kept until
    the next write for that instance, as reading is most of the cost."""

    def __init__(self):
        self._direct, self._tables = _cell()
        self._read, self._seconds = {}, itertools.count()
        names = "SELECT name FROM sqlite_master WHERE type = 'table'"
        for (name,) in self._direct.execute(names).fetchall():
            self._direct.execute(f"DELETE FROM {name}")

    def now(self):
        passed = datetime.timedelta(seconds=next(self._seconds))
        return str(_LONG_AGO + passed)

    def insert(self, table, **columns):
        marks = ", ".join("?" * len(columns))
        return self._direct.execute(
            f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})",
            list(columns.values()),
        ).lastrowid

    def update(self, table, number, **columns):
        changes = ", ".join(f"{name} = ?" for name in columns)
        self._direct.execute(
            f"UPDATE {table} SET {changes} WHERE id = ?",
            [*columns.values(), number],
        )

    def rows(self, column, value):
        """The live mappings."""
        return self._direct.execute(
            "SELECT * FROM block_device_mapping "
            f"WHERE deleted = 0 AND {column} = ? ORDER BY id",
            [value],
        ).fetchall()

    def written(self, instance_id):
        self._read.pop(instance_id, None)

    def instance(self, instance_id):
        if instance_id not in self._read:
            self._read[instance_id] = self._tables.instance(instance_id)
        return self._read[instance_id]

    def instances(self, host):
        ids = self._direct.execute(
            "SELECT uuid FROM instances "
            "WHERE deleted = 0 AND host = COALESCE(?, host)",
            [host],
        )
        return [self.instance(each) for (each,) in ids.fetchall()]

    def by_id(self, ids):
        return list(filter(None, map(self.instance, ids)))

    def __getattr__(self, name):
        if name in ("end_migration", "clear_task", "move"):
            self._read.clear()
        return getattr(self._tables, name)

    def check_writable(self):
        """It always is."""

    def save(self, row):
        self.written(row.instance_id)
        self._tables.save(row)

    def remove(self, row):
        self.written(row.instance_id)
        self._tables.remove(row)


class Port:
    """``ports.Nova`` for one host, behind the gate at which calls fail."""

    def __init__(self, database, gate, host):
        self._database, self._gate, self._host = database, gate, host

    def __getattr__(self, name):
        changes = name in ("save", "remove", "end_migration", "move")
        request = Request(self._host, f"nova.{name}", changes)
        method = getattr(self._database, name)
        return functools.partial(self._gate.call, request, method)


def details(connection, multiattach=False):
    info = {"driver_volume_type": connection.protocol, "data": connection.data}
    return json.dumps(info | ({"multiattach": True} if multiattach else {}))


class Server:
    """One of Nova's instances, and what Nova does to it."""

    def __init__(self, world, instance):
        self.world, self.instance = world, instance
        self.cinder, self.database = world.cinder, world.database
        self.id = instance.id
        instance.guest.nova_owned = True
        self.number = self.database.insert(
            "instances",
            uuid=self.id,
            host=instance.host,
            vm_state="active",
            deleted=0,
        )

    @property
    def host(self):
        return self.world.cloud.host(self.instance.host)

    def rows(self):
        return self.database.rows("instance_uuid", self.id)

    def _save(self, number, **columns):
        now = self.database.now()
        self.database.update(
            "block_device_mapping", number, updated_at=now, **columns
        )

    def _begin(self, name):
        """Returns what records the action's end."""
        database = self.database
        action = database.insert(
            "instance_actions",
            instance_uuid=self.id,
            action=name,
            start_time=database.now(),
        )
        table = "instance_actions_events"
        event = database.insert(
            table, action_id=action, start_time=database.now()
        )
        return lambda: database.update(
            table, event, finish_time=database.now()
        )

    def _begin_detaching(self, volume):
        if len(volume.attachments) == 1 and volume.status == "in-use":
            self.cinder.reset_status(volume.id, "detaching")

    def _drives(self, drives, row):
        name = row["device_name"].removeprefix("/dev/")
        return [each for each in drives if each.disk.target == name]

    def _spec(self, host, connection, volume_id, target):
        return DiskSpec(
            source=host._kernel.connect(connection).source,
            target=target,
            bus="scsi" if target.startswith("sd") else "virtio",
            alias=f"ua-{volume_id}",
            serial=volume_id,
            shareable=self.cinder._volume(volume_id).multiattach,
            connection=connection,
        )

    def _disconnect(self, host, attachment):
        """Unless another attachment needs the device or the mount."""
        nfs = attachment.connection.protocol == "nfs"
        if not any(
            each is not attachment
            and each.host == host.name
            and (
                each.volume_id == attachment.volume_id
                or (nfs and each.connection.protocol == "nfs")
            )
            for each in self.cinder._attachments.values()
        ):
            host._kernel.disconnect(attachment.connection, None, force=True)

    def _whole(self, row):
        """Its attachment, if Nova's next flow would find all in order."""
        guest = self.instance.guest
        held = self.cinder._attachments.get(row["attachment_id"])
        if held and held.host == guest.host and held.status == "attached":
            storage = self.cinder._volume(held.volume_id).storage
            drives = self._drives(guest._live, row)
            if drives and drives[0].storage is storage:
                if self.host._kernel.reaches(drives[0].disk.source) is storage:
                    return None if drives[0].leaving else held
        return None

    def attach(self, volume_id, *, cdrom):
        guest, rows = self.instance.guest, self.rows()
        if any(row["volume_id"] == volume_id for row in rows):
            return
        if not guest.running or guest.has_disk(volume_id):
            return
        aliases = {each.disk.alias for each in guest._live + guest._saved}
        if f"ua-{volume_id}" in aliases:
            return  # a swapped disk has it still, so libvirt would refuse
        taken = {row["device_name"][5:] for row in rows}
        taken |= {each.disk.target for each in guest._live + guest._saved}
        names = (("sd" if cdrom else "vd") + c for c in "bcdefghijklmnop")
        target = next(each for each in names if each not in taken)
        made = self.cinder.create_attachment(volume_id, self.id)
        number = self.database.insert(
            "block_device_mapping",
            instance_uuid=self.id,
            volume_id=volume_id,
            attachment_id=made,
            device_name=f"/dev/{target}",
            device_type="cdrom" if cdrom else "disk",
            disk_bus="scsi" if cdrom else "virtio",
            source_type="volume",
            destination_type="volume",
            created_at=self.database.now(),
            deleted=0,
        )
        end = self._begin("attach_volume")
        yield
        connection = self.cinder._update(made, guest.host).connection
        yield
        spec = self._spec(self.host, connection, volume_id, target)
        yield
        element = tuning.tuned(xml.disk_xml(spec), cdrom=cdrom)
        drive = guest._open(element)
        guest._live.append(drive)
        guest._saved.append(self.host._hypervisor.written(element))
        self.world.rules.given(self.id, drive.storage, element)
        yield
        info = details(connection, self.cinder._volume(volume_id).multiattach)
        self._save(number, connection_info=info, volume_size=1)
        yield
        self.cinder._complete(made)
        end()

    def detach(self, row):
        guest, held = self.instance.guest, self._whole(row)
        if held is None:
            return
        volume = self.cinder._volume(held.volume_id)
        self._begin_detaching(volume)
        yield
        end = self._begin("detach_volume")
        self.world.rules.detaching.add((self.id, volume.storage))
        yield
        for drives in (guest._saved, guest._live):
            for drive in self._drives(drives, row):
                drives.remove(drive)
            yield
        self._disconnect(self.host, held)
        yield
        self.cinder.delete_attachment(held.id)
        yield
        self._save(row["id"], deleted=row["id"])
        end()

    def swap(self, row, new_id):
        """With no ``new_id``, it is a retype that Cinder asks for."""
        guest, held, cinder = (
            self.instance.guest,
            self._whole(row),
            self.cinder,
        )
        old = held and cinder._volume(held.volume_id)
        if not old or old.multiattach or old.status != "in-use":
            return
        if old.migrating_to or row["device_type"] == "cdrom":
            return
        if new_id is None:
            new_id = cinder.start_migration(old.id)
        elif cinder.status(new_id) != "available" or any(
            each["volume_id"] == new_id for each in self.rows()
        ):
            return
        self._begin_detaching(old)
        yield
        made = cinder.create_attachment(new_id, self.id)
        end = self._begin("swap_volume")
        yield
        connection = cinder._update(made, guest.host).connection
        spec = self._spec(self.host, connection, new_id, "")
        yield
        storage = cinder._volume(new_id).storage
        for drive in self._drives(guest._live + guest._saved, row):
            drive.pivot(xml.destination_xml(spec), storage)
            self.world.rules.given(self.id, storage, drive.element)
        yield
        self._disconnect(self.host, held)
        cinder._complete(made)
        yield
        cinder.delete_attachment(held.id)
        yield
        self._save(
            row["id"],
            volume_id=cinder._finish_migration(old.id, new_id, False),
            attachment_id=made,
            connection_info=details(connection),
        )
        end()

    def migrate(self, there):
        guest, rows, source = self.instance.guest, self.rows(), self.host
        old = [self._whole(row) for row in rows]
        if not (guest.running and all(old) and len(old) == len(guest._live)):
            return
        if self.id in there._hypervisor.guests:
            return
        number = self.database.insert(
            "migrations",
            instance_uuid=self.id,
            status="error",
            created_at=self.database.now(),
            deleted=0,
        )
        new, disks = [], []
        for row in rows:
            made = self.cinder.create_attachment(
                row["volume_id"], self.id, there.name
            )
            self.cinder._complete(made)
            new.append(self.cinder._attachment(made))
        yield
        for row, held in zip(rows, new):
            spec = self._spec(there, held.connection, held.volume_id, "")
            (drive,) = self._drives(guest._live, row)
            copy = there._hypervisor.written(drive.element)
            copy.pivot(xml.destination_xml(spec), drive.storage)
            disks.append(copy.element)
            info = details(held.connection)
            self._save(row["id"], attachment_id=held.id, connection_info=info)
        yield
        self.instance.guest = guest.migrate(there, disks)
        self.instance.guest.nova_owned = True
        yield
        for held in old:
            self._disconnect(source, held)
            self.cinder.delete_attachment(held.id)
        self.instance.host = there.name
        self.database.update("instances", self.number, host=there.name)
        self.database.update("migrations", number, status="completed")

    def delete(self, *, reaches_cinder, keeps_rows):
        """The API's own delete, while nova-compute is down."""
        for row in self.rows():
            if reaches_cinder:
                if row["attachment_id"] in self.cinder._attachments:
                    self.cinder.delete_attachment(row["attachment_id"])
            if not keeps_rows:
                self._save(row["id"], deleted=row["id"])
        self.database.update(
            "instances", self.number, vm_state="deleted", deleted=self.number
        )
        self.database.written(self.id)
        self.world.rules.deleted.add(self.id)

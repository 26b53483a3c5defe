"""A state, built on the fakes, with bystanders around it."""

import dataclasses
import functools
import json
import re

from computevol import VolumeManager
from computevol.adapters.guest import xml
from computevol.model import GIB, ConnectionInfo, DiskSpec
from computevol.model.errors import NoLibvirt
from computevol.testing import FakeCloud
from computevol.testing._guest import Drive
from tests.states.database import LATER, LONG_AGO, Database, Port
from tests.states.space import SIDES

CONTROLLER = "controller"
_VM_STATES = {"offloaded": "shelved_offloaded", "unlaunched": "error"}
_TASKS = {
    "active": "rebooting_hard",
    "stopped": "powering-on",
    "error": "rebuilding",
    "shelved": "shelving_offloading",
    "offloaded": "spawning",
    "deleted": "deleting",
    "unlaunched": "deleting",
    "building": "block_device_mapping",
}
#: The status in which a migration hangs, and its instance's task_state.
_HANGS = {
    "live-migration": ("running", "migrating"),
    "migration": ("post-migrating", "resize_migrated"),
    "resize": ("migrating", "resize_migrating"),
    "evacuation": ("pre-migrating", "rebuild_spawning"),
}
_MONTH = 30 * 86400


def stored(connection):
    """Connection info, as Nova's row has it."""
    info = {"driver_volume_type": connection.protocol, "data": connection.data}
    return json.dumps(info)


def connection_of(row):
    info = json.loads(row["connection_info"] or "{}")
    if not info:
        return None
    return ConnectionInfo(info["driver_volume_type"], info["data"])


@functools.cache
def _element(source, target, volume_id, alias):
    nothing = ConnectionInfo("", {})
    spec = DiskSpec(
        source, target, "virtio", f"ua-{volume_id}", volume_id, nothing
    )
    element = xml.disk_xml(spec)
    return element if alias else re.sub("<alias [^>]*>", "", element)


class _NoLibvirt:
    def __getattr__(self, name):
        def fail(*args, **options):
            raise NoLibvirt("this machine has no libvirt")

        return fail


class World:
    """Two hosts and a controller.

    The instance has a second volume, the sibling, which is in order where its
    guest is. Each host has a neighbour, an instance whose volumes are at the
    addresses that the volume has on the other host, or had on this one.
    """

    def __init__(self, state):
        self.state = state
        self.cloud = cloud = FakeCloud(shared_store=False)
        self.cinder, self.database = cloud.cinder, Database()
        names = "ab" if state.on == "a" else "ba"
        self.sides = dict(zip(SIDES, map(cloud.host, names)))
        self.dead = self.sides.get(state.dead)
        self.hosts = {
            name: cloud.host(name)
            for name in "ab"
            if cloud.host(name) is not self.dead
        }
        #: What each id is called in a report.
        self.names = {}
        self.instance = self._named("I", cloud.new_id())
        self.old, self.sibling = self._volume("V"), self._volume("S")
        self.new = None if state.target == "none" else self._volume("W")
        #: For each neighbour, its host and its volumes' storage.
        self.neighbours = {}
        _Builder(self).build()
        cloud.clock.advance(_MONTH)
        self.managers = {
            name: self._manager(name) for name in (*self.hosts, CONTROLLER)
        }

    def _named(self, name, id):
        self.names[id] = name
        return id

    def _volume(self, name):
        """Its storage, since a retype gives that to another id."""
        made = self.cloud.create_volume(self.state.protocol)
        return self.cinder._volume(self._named(name, made)).storage

    def _manager(self, name):
        parts = self.cloud.manager(name)._parts
        port = Port(self.database, self.cloud._gate, name)
        guest = _NoLibvirt() if name == CONTROLLER else parts.guest
        parts = dataclasses.replace(parts, nova=port, guest=guest)
        return VolumeManager(parts)

    @property
    def server(self):
        """The instance's row."""
        return self.database.instance(self.instance)

    def rows(self):
        return self.database.mappings(instance_uuid=self.instance)

    def guests(self):
        """The instance's domains, on the hosts that are alive."""
        found = (h._hypervisor.guests for h in self.hosts.values())
        return [each[self.instance] for each in found if self.instance in each]

    def volume_of(self, storage):
        """Cinder's record, unless it has been deleted."""
        volumes = self.cinder._volumes.values()
        return next((v for v in volumes if v.storage is storage), None)

    def disk(self, host, connection, volume_id, target):
        """Connect the host, and give the disk's XML."""
        source = host._kernel.connect(connection).source
        return _element(source, target, volume_id, self.state.alias == "yes")


class _Builder:
    def __init__(self, world):
        self.world, self.state = world, world.state
        self.cinder, self.database = world.cinder, world.database
        self.array = world.cinder._array
        self.target = "vda" if self.state.disk == "root" else "vdb"
        #: By side, the connection info and the disk that the volume had.
        self.connections, self.disks = {}, {}
        self.held = []

    def build(self):
        world, state = self.world, self.state
        self._services()
        self._instance()
        for side, host in world.sides.items():
            self._neighbour(side, host)
        self._give("away")
        for side in SIDES:
            self._connect(side)
        self.held = [
            self._attach(world.old, world.instance, world.sides.get(w), status)
            for w, status in state.held
        ]
        for side in SIDES:
            self._guest(side)
        self._new_volume()
        for side in SIDES:
            self._device_and_neighbour(side)
        self._sibling()
        self._row()
        self._status()
        if state.size == "grown":
            world.old.size += 1
        if world.dead:
            world.dead.reboot()

    def _services(self):
        for host in self.world.sides.values():
            self.database.insert(
                "services",
                host=host.name,
                binary="nova-compute",
                forced_down=host is self.world.dead,
                deleted=0,
            )

    def _instance(self):
        world, state = self.world, self.state
        task = _TASKS[state.server]
        if state.migration != "none":
            kind, how, way = state.migration.split(":")
            status, task = _HANGS[kind]
            source, dest = (h.name for h in world.sides.values())
            if way == "in":
                source, dest = dest, source
            self.database.insert(
                "migrations",
                instance_uuid=world.instance,
                status=status if how == "stale" else "error",
                migration_type=kind,
                source_compute=source,
                dest_compute=dest,
                dest_node=dest,
                created_at=LATER,
                deleted=0,
            )
            if kind == "live-migration" and all(map(state.runs, SIDES)):
                # A migration leaves one guest. Somebody has started the other.
                self.database.insert(
                    "instance_actions",
                    instance_uuid=world.instance,
                    action="reboot",
                    start_time="2020-01-03 00:00:00",
                )
        if state.action != "none":
            self.database.insert(
                "instance_actions",
                instance_uuid=world.instance,
                action=f"{state.action}_volume",
                start_time=LATER,
            )
        self._insert_instance(
            world.instance,
            host=state.on if state.placed == "yes" else None,
            vm_state=_VM_STATES.get(state.server, state.server),
            task_state=task if state.task == "stale" else None,
            deleted=int(state.server == "deleted"),
            launched_at=None
            if state.server in ("unlaunched", "building")
            else LONG_AGO,
        )

    def _insert_instance(self, id, **columns):
        usual = {"vm_state": "active", "launched_at": LONG_AGO, "deleted": 0}
        usual |= {"node": columns["host"], "updated_at": LATER}
        self.database.insert("instances", uuid=id, **usual | columns)

    def _insert_row(self, instance, volume, attachment, connection, target):
        self.database.insert(
            "block_device_mapping",
            instance_uuid=instance,
            volume_id=volume,
            attachment_id=attachment,
            connection_info=connection and stored(connection),
            volume_size=connection and 1,
            device_name=f"/dev/{target}",
            boot_index=0 if target == "vda" else None,
            device_type="disk",
            disk_bus="virtio",
            source_type="volume",
            destination_type="volume",
            created_at=LONG_AGO,
            deleted=0,
        )

    def _attach(self, storage, instance, host, status="attached"):
        cinder = self.cinder
        cinder.reset_status(storage.id, "available")
        made = cinder.create_attachment(
            storage.id, instance, host and host.name
        )
        if host and status == "attached":
            cinder._complete(made)
        return cinder._attachment(made)

    def _whole(self, storage, instance, host, target):
        """A volume that is in order in all four places."""
        made = self._attach(storage, instance, host)
        element = self.world.disk(host, made.connection, storage.id, target)
        if guest := host._hypervisor.guests.get(instance):
            if guest.persistent:
                guest._saved.append(Drive(element, storage))
            if guest.running:
                guest._live.append(Drive(element, storage, GIB))
        self._insert_row(
            instance, storage.id, made.id, made.connection, target
        )

    def _neighbour(self, side, host):
        guest = self.world.cloud.boot_guest(host=host.name)
        guest.nova_owned = True
        self.world.neighbours[guest.id] = (host, [])
        self.world.names[guest.id] = f"N-{side}"
        self._insert_instance(guest.id, host=host.name)

    def _give(self, side):
        """One more volume for the neighbour, at the lowest free address."""
        world = self.world
        for id, (host, volumes) in world.neighbours.items():
            if host is world.sides[side]:
                volumes.append(world._volume(f"N-{side}-{len(volumes)}"))
                self._whole(volumes[-1], id, host, "vd" + "abc"[len(volumes)])

    def _open(self, storage, host):
        """Export it and connect, as for an attachment that has since gone."""
        self.array.export(storage, host.name)
        info = self.array.connection(storage, host.name, {})
        old_id = self.world.old.id  # a swapped disk keeps its serial
        return info, self.world.disk(host, info, old_id, self.target)

    def _connect(self, side):
        found = self._open(self.world.old, self.world.sides[side])
        self.connections[side], self.disks[side] = found

    def _guest(self, side):
        world, shape = self.world, self.state.guest(side)
        if shape is None:
            return
        host = world.sides[side]
        guest = world.cloud.define_guest(world.instance, host=host.name)
        guest.nova_owned, guest.persistent = True, shape.persistent
        guest.state = "running" if shape.running else "stopped"
        disks = {"old": (self.disks[side], world.old)}
        if side in self.state.swapping:
            disks["new"] = (self._open(world.new, host)[1], world.new)
        if shape.saved:
            guest._saved.append(Drive(*disks[shape.saved]))
        if shape.live:
            guest._live.append(drive := Drive(*disks[shape.live], GIB))
        if shape.mirror:
            copy = Drive(*disks["new"])
            drive.mirror, drive.destination = world.new, copy.element
            drive.disk = dataclasses.replace(
                drive.disk, mirror=copy.disk.source, mirror_ready=True
            )

    def _new_volume(self):
        world, state = self.world, self.state
        if state.target in ("none", "unattached"):
            return
        (side,) = state.swapping or ["home"]
        host = None if state.target == "bare" else world.sides[side]
        made = self._attach(world.new, world.instance, host, state.target)
        if host:
            host._kernel.connect(made.connection)

    def _device_and_neighbour(self, side):
        """The neighbour takes what the volume gives up."""
        state, host = self.state, self.world.sides[side]
        device, usual = state.device(side), state.usually_connected(side)
        stays = device in ("extra", "unexported") or (
            usual and device == "usual"
        )
        # The kernel keeps the name of a device that is open, and the array
        # keeps the LUN of an attachment.
        keeps = state.reads(side) and state.attached(side)
        if stays or keeps:
            self._give(side)
        if not stays:
            host._kernel.disconnect(self.connections[side], None, force=True)
        if not state.attached(side) and (device == "unexported" or not stays):
            self.array.unexport(self.world.old, host.name)
        if not (stays or keeps):
            self._give(side)

    def _sibling(self):
        world, state = self.world, self.state
        if state.server == "deleted":
            return
        if state.placed == "no" or (
            state.server == "offloaded" and state.home == "none"
        ):
            self._reserved_sibling()
            return
        host = world.sides["away" if state.has_moved else "home"]
        self._whole(world.sibling, world.instance, host, "vdc")

    def _reserved_sibling(self):
        """Nova keeps the connection info of the instance's last host."""
        world, storage, last = self.world, self.world.sibling, None
        if world.server["launched_at"]:
            self.array.export(storage, self.state.on)
            last = self.array.connection(storage, self.state.on, {})
            self.array.unexport(storage, self.state.on)
        made = self._attach(storage, world.instance, None)
        self._insert_row(world.instance, storage.id, made.id, last, "vdc")

    def _row(self):
        world, state = self.world, self.state
        volume, connection = world.old.id, self.connections["home"]
        if state.row == "none":
            return
        if state.row == "deleted":
            named = world._named("deleted", world.cloud.new_id())
        elif state.row == "unfinished":
            named, connection = self.held[0].id if self.held else None, None
        else:
            if state.row == "new":
                (held,) = self.cinder.attachments(volume := world.new.id)
            else:
                sides = [side for side, _ in state.held]
                held = self.held[sides.index(state.row)]
            named, connection = held.id, held.connection or connection
        self._insert_row(
            world.instance, volume, named, connection, self.target
        )

    def _status(self):
        world, state = self.world, self.state
        right = state.status == "right"
        status = state.derived_status if right else state.status
        self.cinder.reset_status(world.old.id, status)
        if status == "retyping":
            self.cinder._volume(world.old.id).migrating_to = world.new.id
            self.cinder._volume(world.new.id).target_of = world.old.id

"""Nova's instances on the fake cloud, which has block devices and crashes.

Nova's tables are real. A manager with a store of its own plays nova-compute.
"""

import contextlib
import dataclasses
import json

from computevol import (
    VolumeManager,
)
from computevol.adapters.nova import NovaTables
from computevol.model.errors import NoLibvirt
from computevol.testing import FakeCloud
from computevol.testing._store import MemoryStore
from tests.nova.cell import Cell

HERE, THERE = "compute-1", "compute-2"


class _NoLibvirt:
    def __getattr__(self, name):
        def refuse(*args, **options):
            raise NoLibvirt("this machine has no libvirt")

        return refuse


class World:
    def __init__(self, cloud, cell):
        self.cloud, self.cinder, self.cell = cloud, cloud.cinder, cell
        self.tables = NovaTables(cell.url)
        self.manager = self.changed(HERE, nova=self.tables)
        self.compute = self.changed(HERE, store=MemoryStore())
        self.guest = self.boot()

    def changed(self, host, **parts):
        usual = self.cloud.manager(host)._parts
        return VolumeManager(dataclasses.replace(usual, **parts))

    def boot(self, host=HERE):
        guest = self.cloud.boot_guest(host=host)
        self.cell.instance(guest.id, host=host)
        return guest

    def attach(self, volume=None, guest=None, **columns):
        volume = volume or self.cloud.create_volume("fibre_channel")
        guest = guest or self.guest
        self.compute.attach(guest.id, volume)
        (row,) = self.compute._parts.store.rows(
            instance_id=guest.id, volume_id=volume
        )
        self.record(guest, volume, row.cinder.attachment_id, **columns)
        return volume

    def record(self, guest, volume, attachment_id, **columns):
        (found,) = (
            each
            for each in self.cinder.attachments(volume)
            if each.id == attachment_id
        )
        info = {"driver_volume_type": found.connection.protocol}
        info["data"] = dict(found.connection.data)
        usual = {"attachment_id": found.id, "volume_size": 1}
        usual["connection_info"] = json.dumps(info)
        self.cell.mapping(guest.id, volume, **usual | columns)

    def controller(self):
        """A machine with Nova's database and Cinder, and no libvirt."""
        return self.changed("controller", nova=self.tables, guest=_NoLibvirt())

    def findings(self, **options):
        return [each.name for each in self.manager.audit(**options)]

    def devices(self):
        return list(self.cloud.host().devices().values())

    def assert_gone(self, volume):
        assert not self.guest.has_disk(volume)
        assert volume not in self.devices()
        assert self.cinder.exports(volume) == []
        assert self.cinder.status(volume) == "available"
        assert volume not in [each["volume_id"] for each in self.cell.live()]
        assert self.manager.mappings(volume_id=volume, debts=True) == []
        assert self.findings() == []


@contextlib.contextmanager
def new_world(path):
    with (
        FakeCloud() as cloud,
        contextlib.closing(Cell(f"sqlite:///{path}")) as cell,
    ):
        world = World(cloud, cell)
        with contextlib.closing(world.tables):
            yield world

"""What the core relies on of a host, shown on the real adapter and the fake.

The real one reads its block devices and mounts from a tree like ``/sys``.
tests/storage connects and disconnects them on a real kernel.
"""

import shutil

import pytest

from computevol.model import GIB, ConnectionInfo, Device, HostPaths, Source
from computevol.model.errors import Conflict, Unavailable
from computevol.testing import FakeCloud
from tests.unit.host.machine import Machine

VOLUME = "11111111-2222-4333-8444-555555555555"
RBD = ConnectionInfo(
    "rbd", {"name": "volumes/a", "hosts": ["192.0.2.1"], "ports": ["6789"]}
)


class Fake:
    def __init__(self):
        self.cloud = FakeCloud()
        self.api = self.cloud.host()._kernel
        self.cinder = self.cloud.cinder

    def _exported(self, protocol):
        self.volume = self.cloud.create_volume(protocol)
        self.cinder.create_attachment(self.volume, "guest", self.api.name)
        return self.cinder.attachments(self.volume)[0].connection

    def file(self):
        return self._exported("local")

    def grow(self):
        self.cinder.extend(self.volume, 2)

    def take_away(self):
        made = self.cinder.attachments(self.volume)[0]
        self.cinder.delete_attachment(made.id)

    def lun(self, protocol):
        connection = self._exported(protocol)
        return connection, self.api.connect(connection)

    def reboot(self):
        self.api.reboot()

    def reuse_address(self):
        self.take_away()
        self.api.connect(self._exported("fibre_channel"))

    def shares(self):
        return self._exported("nfs"), self._exported("nfs")

    def mount(self, connection):
        self.api.connect(connection)


class Real:
    def __init__(self, folder):
        self.folder = folder
        self.machine = Machine(folder / "root")
        self.api = self.machine.host()
        self.volume = VOLUME

    def file(self):
        self.api = Machine("/").host()
        self._resize(1)
        return ConnectionInfo(
            "local", {"device_path": str(self.folder / "file")}
        )

    def _resize(self, size):
        with (self.folder / "file").open("ab") as file:
            file.truncate(size * GIB)

    def grow(self):
        self._resize(2)

    def take_away(self):
        (self.folder / "file").unlink()

    def lun(self, protocol, wwid="naa.1"):
        data = {"target_lun": 1}
        if protocol == "iscsi":
            iqn = f"iqn.2010-10.org.openstack:volume-{VOLUME}"
            self.machine.session(1, iqn, "192.0.2.1", sda=(1, wwid))
            data |= {"target_iqn": iqn, "target_portal": "192.0.2.1:3260"}
        else:
            self.machine.fc_port(1, "500a098280feeba5", sda=(1, wwid))
            data["target_wwn"] = ["500a098280feeba5"]
        source = Source(kind="block", name="/dev/sda")
        return ConnectionInfo(protocol, data), Device(source, {"wwid": wwid})

    def reboot(self):
        shutil.rmtree(self.machine.root)

    def reuse_address(self):
        self.reboot()
        self.lun("fibre_channel", "naa.2")

    def shares(self):
        return [
            ConnectionInfo(
                "nfs", {"export": "nfs.invalid:/cinder", "name": name}
            )
            for name in "ab"
        ]

    def mount(self, connection):
        point = self.api.look(connection, None).mount
        self.machine.mount(connection.data["export"], point, "nfs4")
        self.machine.write(f"{point}/volume-{VOLUME}")


@pytest.fixture(params=["fake", "real"])
def side(request, tmp_path):
    return Fake() if request.param == "fake" else Real(tmp_path)


def test_the_connector_names_the_host(side):
    assert side.api.connector()["host"]
    guarded = [side.api.needs_guard(each) for each in (None, True, False)]
    assert guarded == [True, True, False]


@pytest.mark.parametrize(
    "protocol", ["floppy", "iscsi", "nfs", "rbd", "local"]
)
def test_unusable_details_are_refused(side, protocol):
    with pytest.raises(Conflict):
        side.api.describe(ConnectionInfo(protocol, {}))


def test_rbd_needs_nothing_of_the_host(side):
    link, device = side.api.describe(RBD), side.api.connect(RBD)

    assert (link.shared, link.source) == (None, device.source)
    assert (device.source.kind, device.source.name) == ("network", "volumes/a")
    assert device.source.hosts == (("192.0.2.1", "6789"),)
    assert side.api.extend(RBD, device) is None
    side.api.disconnect(RBD, device, force=False)
    assert side.api.look(RBD, None) == HostPaths(paths={"volumes/a"})
    assert side.api.resolve("volumes/a") == "volumes/a"


def test_a_local_file_must_exist_and_is_never_connected(side):
    connection = side.file()
    link, device = side.api.describe(connection), side.api.connect(connection)

    assert (link.shared, link.source) == (None, device.source)
    path = side.api.resolve(device.source.name)
    assert side.api.look(connection, device) == HostPaths(paths={path})
    side.grow()
    assert side.api.extend(connection, device) == 2 * GIB
    side.take_away()
    with pytest.raises(Unavailable):
        side.api.connect(connection)


@pytest.mark.parametrize("protocol", ["iscsi", "fibre_channel"])
def test_a_block_device_is_found_with_or_without_its_record(side, protocol):
    connection, device = side.lun(protocol)
    link = side.api.describe(connection)
    assert link.shared is not None
    assert link.source is None

    found = HostPaths(connected=True, paths={device.source.name})
    assert side.api.look(connection, device) == found
    assert side.api.look(connection, None) == found
    ((listed, footprint),) = side.api.inventory()
    assert (side.api.describe(listed), footprint) == (link, found)
    named = side.volume if protocol == "iscsi" else None
    assert listed.data.get("volume_id") == named

    side.reboot()
    assert side.api.look(connection, device) == HostPaths()
    assert side.api.inventory() == []
    with pytest.raises(Unavailable):
        side.api.extend(connection, device)


def test_only_the_record_tells_a_reused_address_from_ours(side):
    connection, device = side.lun("fibre_channel")

    side.reuse_address()

    assert side.api.look(connection, device) == HostPaths()
    assert side.api.look(connection, None).connected


def test_the_volumes_of_a_share_have_one_mount(side):
    first, second = side.shares()
    one, other = map(side.api.describe, (first, second))
    assert one.shared == other.shared
    assert one.target != other.target
    before = side.api.look(second, None)
    assert (before.connected, before.paths) == (False, set())

    side.mount(first)

    after = side.api.look(second, None)
    assert (after.connected, after.paths) == (True, {other.source.name})
    assert after.mount == before.mount
    assert after.serves(one.source.name)
    ((listed, footprint),) = side.api.inventory()
    assert side.api.describe(listed).shared == one.shared
    assert footprint == HostPaths(connected=True, mount=after.mount)

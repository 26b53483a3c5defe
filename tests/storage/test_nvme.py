"""The adapter on the kernel's NVMe/TCP target and host."""

import os
import pathlib
import subprocess

from computevol.model import ConnectionInfo, HostPaths
from tests.lab.util import eventually
from tests.storage.targets import MIB, block_devices, read, write


def controllers():
    return os.listdir("/sys/class/nvme")


def test_one_namespace(array, host):
    volume = array.nvme()
    assert host.connector()["nqn"].endswith(":storage-vm")
    device = host.connect(volume.connection)
    uuid = volume.data["vol_uuid"]
    assert device.source.name == f"/dev/disk/by-id/nvme-uuid.{uuid}"
    assert host.connect(volume.connection) == device
    write(device.source.name, b"hello")
    assert read(volume.file, 5) == b"hello"
    volume.grow(96 * MIB)
    assert host.extend(volume.connection, device) == 96 * MIB

    [(found, footprint)] = host.inventory()
    assert footprint.paths == {host.resolve(device.source.name)}
    assert host.describe(found) == host.describe(volume.connection)
    for _ in range(2):
        host.disconnect(volume.connection, None, force=False)
    assert controllers() == block_devices() == []


def test_the_old_shape_and_a_reused_name(array, host):
    first, second = array.nvme(), array.nvme()
    connection = ConnectionInfo(
        "nvmeof",
        {
            "nqn": first.data["target_nqn"],
            "target_portal": "127.0.0.1",
            "target_port": first.cables[0].port,
            "transport_type": "tcp",
        },
    )
    old = host.connect(connection)
    assert host.connect(connection) == old
    host.disconnect(connection, old, force=False)

    new = host.connect(second.connection)
    assert new.info["path"] == old.info["path"]
    host.disconnect(connection, old, force=True)
    assert host.look(second.connection, new).connected


def test_two_paths_go_down_in_turn(array, multipath_host):
    host, volume = multipath_host, array.nvme(paths=2)
    device = host.connect(volume.connection)
    assert len(controllers()) == 2
    volume.cables[0].cut()
    write(device.source.name, b"one path")
    assert read(volume.file, 8) == b"one path"
    volume.cables[1].cut()
    host.disconnect(volume.connection, device, force=False)
    assert controllers() == block_devices() == []


def test_a_reader_is_stuck_with_every_path_down(array, multipath_host):
    """As udev is, which reads the partitions when a writer closes the disk."""
    host, volume = multipath_host, array.nvme(paths=2)
    device = host.connect(volume.connection)
    for cable in volume.cables:
        cable.cut()
    states = list(pathlib.Path("/sys/class/nvme").glob("*/state"))
    eventually(lambda: all(s.read_text() == "connecting\n" for s in states))
    reader = subprocess.Popen(["blockdev", "--rereadpt", device.source.name])
    stack = pathlib.Path(f"/proc/{reader.pid}/stack")
    eventually(lambda: "read_part_sector" in stack.read_text())

    host.disconnect(volume.connection, device, force=False)

    assert controllers() == block_devices() == []
    reader.wait(60)


def test_a_shared_subsystem(array, host):
    volume = array.nvme()
    other = volume.add_namespace(2)
    device, kept = host.connect(volume.connection), host.connect(other)

    host.disconnect(volume.connection, device, force=False)
    assert host.look(volume.connection, device) == HostPaths(
        paths=frozenset({host.resolve(device.source.name)})
    )
    volume.remove_namespace(1)
    eventually(lambda: not host.look(volume.connection, device).paths)
    write(kept.source.name, b"still here")

    # The last one is withdrawn first, which leaves an empty controller.
    volume.remove_namespace(2)
    eventually(lambda: block_devices() == [])
    assert host.look(other, kept) == HostPaths(connected=True)
    host.disconnect(other, kept, force=False)
    assert controllers() == []

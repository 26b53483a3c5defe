"""The adapter on tgt, the kernel's initiator and multipathd."""

import json
import logging
import os
import pathlib

import pytest

from computevol.model import HostPaths
from computevol.model.errors import ConfigurationError, Unavailable
from tests.lab.util import eventually
from tests.storage.targets import (
    MIB,
    PASSWORD,
    await_offline,
    block_devices,
    read,
    run,
    sessions,
    write,
)


def assert_clean():
    assert block_devices() == sessions() == []
    assert not list(pathlib.Path("/etc/iscsi").glob("nodes/*/*"))


def test_one_path(array, host, caplog):
    caplog.set_level(logging.DEBUG)
    volume = array.iscsi()
    connection = volume.but(encrypted=True)
    assert host.connector()["initiator"].endswith(":storage-vm")
    assert not host.needs_guard(True)

    device = host.connect(connection)
    assert device.source.name.startswith("/dev/disk/by-path/ip-")
    assert json.loads(json.dumps(device.info)) == device.info
    assert host.connect(connection) == device
    assert host.look(connection, None) == HostPaths(
        connected=True, paths=frozenset({host.resolve(device.source.name)})
    )
    write(device.source.name, b"hello")
    assert read(volume.file, 5) == b"hello"

    volume.grow(96 * MIB)
    assert host.extend(connection, device) == 96 * MIB

    for _ in range(2):
        host.disconnect(connection, device, force=False)
    assert_clean()
    assert not list(pathlib.Path("/dev/disk/by-id").glob("os-brick*"))
    assert "iscsiadm" in caplog.text
    assert "sesame" not in caplog.text


def test_a_late_link_is_no_reason_for_the_kernels_name(array, host):
    connection = array.iscsi().connection
    run("udevadm", "control", "--stop-exec-queue")
    try:
        with pytest.raises(Unavailable, match="udev has made no link"):
            host.connect(connection)
    finally:
        run("udevadm", "control", "--start-exec-queue")
    device = host.connect(connection)
    assert device.source.name.startswith("/dev/disk/by-path/ip-")
    host.disconnect(connection, device, force=False)
    assert_clean()


def test_a_wrong_password_leaves_nothing(array, host):
    connection = array.iscsi().but(auth_password=PASSWORD + "!")
    with pytest.raises(Unavailable) as caught:
        host.connect(connection)
    assert "sesame" not in str(caught.value)
    assert_clean()


def test_missing_tools_do_not_block_the_rollback(array, host, monkeypatch):
    connection = array.iscsi().connection
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "/nowhere")
        with pytest.raises(ConfigurationError, match="iscsiadm"):
            host.connect(connection)
        host.disconnect(connection, None, force=False)
    assert_clean()


def test_two_paths_and_then_one(array, multipath_host):
    host, volume = multipath_host, array.iscsi(paths=2)
    device = host.connect(volume.connection)
    assert device.source.name.startswith("/dev/disk/by-id/dm-uuid-mpath-")
    paths = host.look(volume.connection, device).paths
    assert len(paths) == 3
    assert host.resolve(device.source.name) in paths
    volume.grow(96 * MIB)
    assert host.extend(volume.connection, device) == 96 * MIB

    volume.cables[0].cut()
    await_offline()
    write(device.source.name, b"one path")
    assert read(volume.file, 8) == b"one path"
    host.disconnect(volume.connection, None, force=False)
    assert_clean()


def test_a_path_is_down_from_the_start(array, multipath_host):
    host, volume = multipath_host, array.iscsi(paths=2)
    volume.cables[0].cut()
    device = host.connect(volume.connection)
    write(device.source.name, b"second")
    assert read(volume.file, 6) == b"second"
    host.disconnect(volume.connection, device, force=False)
    assert_clean()


def test_paths_that_discovery_finds(array, multipath_host):
    host, volume = multipath_host, array.discoverable_iscsi()
    device = host.connect(volume.connection)
    paths = host.look(volume.connection, device).paths
    assert host.resolve(device.source.name) in paths
    host.disconnect(volume.connection, device, force=False)
    assert block_devices() == sessions() == []


def test_all_paths_down(array, multipath_host):
    host, volume = multipath_host, array.iscsi(paths=2)
    device = host.connect(volume.connection)
    with open(device.source.name, "rb"):
        for cable in volume.cables:
            cable.cut()
        await_offline(2)
        for force in (False, True):
            with pytest.raises(Unavailable, match="multipath map"):
                host.disconnect(volume.connection, device, force=force)
        assert len(block_devices()) == 3
    host.disconnect(volume.connection, device, force=False)
    assert_clean()


def test_a_map_that_has_outlived_its_paths(array, multipath_host):
    host, volume = multipath_host, array.iscsi(paths=2)
    device = host.connect(volume.connection)
    with open(device.source.name, "rb"):
        run("iscsiadm", "-m", "session", "--logout")
        eventually(
            lambda: not list(pathlib.Path("/sys/block").glob("*/slaves/*"))
        )
    assert host.look(volume.connection, device) == HostPaths(connected=True)
    host.disconnect(volume.connection, device, force=False)
    assert_clean()


@pytest.mark.parametrize("ending", ["mend", "force"])
def test_a_failed_flush(array, host, ending):
    volume = array.iscsi()
    device = host.connect(volume.connection)
    volume.cables[0].cut()
    await_offline()
    with pytest.raises(Unavailable, match="flush"):
        host.disconnect(volume.connection, device, force=False)
    assert host.look(volume.connection, device).connected
    if ending == "mend":
        volume.cables[0].mend()
        await_offline(0)
    host.disconnect(volume.connection, device, force=ending == "force")
    assert_clean()


def test_the_target_was_deleted_first(array, host):
    volume = array.iscsi()
    device = host.connect(volume.connection)
    volume.unexport()
    await_offline()
    host.disconnect(volume.connection, device, force=False)
    assert_clean()


def test_a_disk_in_use_stays_and_is_no_leftover(array, host, tmp_path):
    volume = array.iscsi()
    device = host.connect(volume.connection)
    with (
        open(device.source.name, "r+b"),
        pytest.raises(Unavailable, match=f"process {os.getpid()}"),
    ):
        host.disconnect(volume.connection, device, force=False)

    run("mkswap", device.source.name)
    run("swapon", device.source.name)
    assert host.inventory() == []
    with pytest.raises(Unavailable, match="swap"):
        host.disconnect(volume.connection, device, force=False)
    run("swapoff", device.source.name)

    [(found, footprint)] = host.inventory()
    assert footprint == host.look(volume.connection, device)
    assert host.describe(found) == host.describe(volume.connection)
    assert found.data["volume_id"] == volume.data["volume_id"]
    host.disconnect(found, None, force=False)
    assert_clean()


def test_the_kernel_gives_the_name_to_another_volume(array, host):
    first, second = array.iscsi(), array.iscsi()
    old = host.connect(first.connection)
    host.disconnect(first.connection, old, force=False)
    new = host.connect(second.connection)
    assert new.info["path"] == old.info["path"]

    assert not os.path.exists(old.source.name)
    assert host.look(first.connection, old) == HostPaths()
    host.disconnect(first.connection, old, force=True)
    write(new.source.name, b"still here")
    assert read(second.file, 10) == b"still here"


def test_the_array_gives_the_lun_to_another_volume(array, host):
    volume = array.iscsi(name="array")
    volume.remove_lun(1)
    old = host.connect(volume.add_lun(1))
    assert old.source.name.startswith("/dev/disk/by-id/wwn-")
    volume.remove_lun(1)
    connection = volume.add_lun(1, b"newcomer")

    new = host.connect(connection)
    assert new.source.name != old.source.name
    eventually(lambda: not os.path.exists(old.source.name))
    assert host.look(volume.connection, old) == HostPaths()
    host.disconnect(volume.connection, old, force=True)
    assert read(new.source.name, 8) == b"newcomer"


def test_a_shared_target_outlives_one_lun(array, host):
    volume = array.iscsi()
    other = volume.add_lun(2, b"neighbour")
    device, kept = host.connect(volume.connection), host.connect(other)
    # Nova's connect of an encrypted volume leaves such a link.
    link = pathlib.Path("/dev/disk/by-id/os-brick+dev+old")
    link.symlink_to(device.info["path"])

    host.disconnect(volume.connection, None, force=False)
    assert not link.is_symlink()
    assert read(kept.source.name, 9) == b"neighbour"
    host.disconnect(other, kept, force=False)
    assert_clean()

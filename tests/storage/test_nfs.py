"""The adapter on the kernel's NFS server and client."""

import hashlib
import os
import time

import pytest

from computevol.model.errors import Conflict, Unavailable
from tests.storage.targets import MIB, Cable, read, write


def test_one_mount_serves_an_export(array, make_host, tmp_path):
    first, second, host = array.nfs(), array.nfs(), make_host()
    point = tmp_path / "mnt" / hashlib.md5(b"127.0.0.1:/").hexdigest()
    device = host.connect(first.connection)
    assert device.source.name == str(point / first.data["name"])
    write(device.source.name, b"hello")
    assert read(first.file, 5) == b"hello"
    first.grow(96 * MIB)
    assert host.extend(first.connection, device) == 96 * MIB

    host = make_host()  # As after a restart.
    other = host.connect(second.connection)
    footprint = host.look(first.connection, None)
    assert footprint.paths == {host.resolve(device.source.name)}
    assert footprint.serves(host.resolve(other.source.name))
    [(found, _)] = host.inventory()
    assert (
        host.describe(found).shared == host.describe(first.connection).shared
    )

    with open(other.source.name), pytest.raises(Unavailable, match="busy"):
        host.disconnect(first.connection, device, force=False)
    for connection in (found, first.connection):
        host.disconnect(connection, None, force=False)
        assert not point.exists()


def test_files_that_are_not_the_volume(array, host):
    volume = array.nfs()
    with pytest.raises(Unavailable, match="no such file"):
        host.connect(volume.but(name="missing"))
    volume.file.with_name("way-out").symlink_to("/etc/hostname")
    with pytest.raises(Conflict, match="leaves the share"):
        host.connect(volume.but(name="way-out"))
    host.disconnect(volume.connection, None, force=False)
    assert host.inventory() == []


def test_a_refused_mount_leaves_nothing(array, host, tmp_path):
    with pytest.raises(Unavailable, match="mount"):
        host.connect(array.nfs().but(export="127.0.0.1:/missing"))
    assert os.listdir(tmp_path / "mnt") == []


def test_a_dead_server_blocks_no_look(array, make_host):
    volume = array.nfs()
    volume.cables.append(Cable(2049))
    host = make_host(nfs_mount_options=f"noac,port={volume.cables[0].port}")
    device = host.connect(volume.connection)
    assert len(host.inventory()) == 1
    volume.cables[0].cut()

    start = time.monotonic()
    paths = host.look(volume.connection, device).paths
    assert host.resolve(device.source.name) in paths
    assert time.monotonic() - start < 2
    assert host.inventory() == []  # Nothing shows whose share it is.
    assert time.monotonic() - start < 10
    host.disconnect(volume.connection, device, force=False)
    assert not host.look(volume.connection, device).connected

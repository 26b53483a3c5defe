"""A libvirtd that asks for a password over TCP, and that speaks German."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import uuid

import libvirt
import pytest

from computevol import ConfigurationError, Conflict
from computevol.adapters.guest.adapter import LibvirtGuest
from computevol.model import ConnectionInfo, DiskSpec, Source
from tests.lab.kolla import PASSWORD, GuardedHypervisor, write_auth_conf


@pytest.fixture(scope="module")
def libvirtd():
    with GuardedHypervisor.running(language="de") as libvirtd:
        with pytest.raises(libvirt.libvirtError, match="nicht gefunden"):
            libvirtd.connection.lookupByName("nobody")
        yield libvirtd


@pytest.fixture
def auth_conf(tmp_path, monkeypatch):
    monkeypatch.setenv("LIBVIRT_AUTH_FILE", str(tmp_path / "auth.conf"))
    return tmp_path / "auth.conf"


@pytest.fixture
def api(libvirtd, auth_conf):
    write_auth_conf(auth_conf, PASSWORD)
    with contextlib.closing(LibvirtGuest(libvirtd.tcp_uri)) as api:
        yield api
    libvirtd.reset()


@pytest.fixture
def plug(api, tmp_path):
    def plug(guest, target):
        serial = str(uuid.uuid4())
        (tmp_path / serial).write_bytes(bytes(1 << 20))
        spec = DiskSpec(
            source=Source(kind="file", name=str(tmp_path / serial)),
            target=target,
            bus="scsi" if target.startswith("sd") else "virtio",
            alias=f"ua-{serial}",
            serial=serial,
            connection=ConnectionInfo("local", {}),
        )
        api.plug(guest.id, spec)
        return next(d for d in api.look(guest.id).live if d.serial == serial)

    return plug


def paused(libvirtd, **options):
    """A guest whose QEMU runs, at no cost of a boot."""
    guest = libvirtd.define(**options)
    domain = libvirtd.connection.lookupByUUIDString(guest.id)
    domain.createWithFlags(libvirt.VIR_DOMAIN_START_PAUSED)
    return guest


def test_it_logs_in_again_after_a_restart(libvirtd, api):
    guest = libvirtd.define()
    assert api.domain_ids() == [guest.id]

    libvirtd.restart()

    assert api.domain_ids() == [guest.id]


@pytest.mark.parametrize("password", ["wrong-word", None])
def test_a_refusal_names_auth_conf(libvirtd, api, auth_conf, password):
    write_auth_conf(auth_conf, password)

    with pytest.raises(ConfigurationError, match=r"auth\.conf") as caught:
        api.domain_ids()

    assert "wrong-word" not in str(caught.value)


def test_a_socket_that_is_closed_to_us():
    program = """if True:
        import os, sys
        from computevol.adapters.guest.adapter import LibvirtGuest
        api = LibvirtGuest(sys.argv[1])
        if os.geteuid() == 0:
            os.seteuid(65534)
        api.domain_ids()
    """
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX) as server,
    ):
        server.bind(f"{folder}/socket")
        os.chmod(f"{folder}/socket", 0)
        uri = f"qemu+unix:///system?socket={folder}/socket"
        command = [sys.executable, "-c", program, uri]
        done = subprocess.run(command, capture_output=True, text=True)

    last = done.stderr.splitlines()[-1]
    assert "ConfigurationError" in last
    assert "libvirt's group" in last


def test_a_disk_that_goes_has_gone_or_has_no_guest(libvirtd, api, plug):
    guest = paused(libvirtd)
    disk = plug(guest, "sda")

    assert api.unplug(guest.id, disk, 30)
    assert api.unplug(guest.id, disk, 0)
    assert disk.source not in guest.open_files()

    guest.power_off()
    assert not api.unplug(guest.id, disk, 0)
    assert api.confirm_closed(guest.id) is None


@pytest.mark.slow
def test_a_request_that_is_under_way_can_be_repeated(libvirtd, api, plug):
    guest = libvirtd.boot(NATIVE_HOTPLUG=1)
    disk = plug(guest, "vdb")
    guest.size(disk.serial)
    guest.pause()

    assert [api.unplug(guest.id, disk, 0) for _ in range(3)] == [False] * 3

    domain = libvirtd.connection.lookupByUUIDString(guest.id)
    with pytest.raises(libvirt.libvirtError, match="device_del"):
        domain.detachDeviceAlias(disk.alias, libvirt.VIR_DOMAIN_AFFECT_LIVE)


@pytest.mark.parametrize(
    ("machine", "room"),
    [
        ({"ROOT_PORTS": 1}, 1),
        pytest.param({"MACHINE": "pc"}, 31, marks=pytest.mark.slow),
    ],
)
def test_a_guest_with_no_free_slot(libvirtd, plug, machine, room):
    guest = paused(libvirtd, **machine)
    plug(guest, "vdb")
    with pytest.raises(Conflict) as caught:
        plug(guest, "vdb")
    assert "use the scsi bus" not in str(caught.value)

    with pytest.raises(Conflict, match="use the scsi bus"):
        for number in range(room):
            plug(guest, f"vd{'ab'[number // 26]}{chr(97 + number % 26)}")

"""A volume that Nova has attached through os-brick's host encryptor.

The tools are stand-ins, which do to the made-up /sys what the real ones do.
"""

import os

import pytest
from os_brick import privileged

from computevol.model import Device, Source
from computevol.model.errors import Conflict, Unavailable
from tests.unit.host.shapes import IQN, shape

LINK = "/dev/disk/by-id/os-brick+dev+dm-0"
NAME = "crypt-os-brick+dev+dm-0"
VOLUME = shape("iscsi", encrypted=True)


def encrypt(machine, name=NAME):
    machine.session(1, IQN, "192.0.2.1", sda=(1, "naa.61"))
    machine.mapper("dm-0", "mpath-361", "sda")
    machine.mapper("dm-1", f"CRYPT-LUKS2-0a1b-{name}", "dm-0")
    (machine.root / "sys/class/block/dm-1/dm/name").write_text(name)
    machine.link(f"/dev/mapper/{name}", "../dm-1")
    machine.link(LINK, f"/dev/mapper/{name}")


@pytest.fixture
def host(machine, tmp_path_factory):
    locks = str(tmp_path_factory.mktemp("locks"))
    return machine.host(oslo_concurrency={"lock_path": locks})


@pytest.fixture
def tools(machine, tmp_path_factory, monkeypatch):
    """Gives the commands that have run."""
    monkeypatch.setattr(privileged.default, "client_mode", False)
    folder = tmp_path_factory.mktemp("bin")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    holder = machine.root / "sys/class/block/dm-0/holders/dm-1"
    (folder / "log").touch()
    for tool, code in {
        "cryptsetup": f"unlink {holder}",
        "rm": "",
        "blockdev": "",
        "find": f"cat {machine.root}/open",
        "multipath": f"/bin/rm -r {machine.root}/sys/class/iscsi_session",
        "iscsiadm": "",
    }.items():
        note = f'/bin/echo {tool} "$@" >> {folder}/log'
        (folder / tool).write_text(f"#!/bin/sh\n{note}\n{code}\n")
        (folder / tool).chmod(0o755)
    return lambda: (folder / "log").read_text().splitlines()


@pytest.mark.parametrize("name", [NAME, "crypt-scsi-361"])
def test_the_guests_source_leads_to_the_volume(machine, host, name):
    encrypt(machine, name)
    assert host.look(VOLUME, None).serves(host.resolve(LINK))


def test_the_inventory_has_it(machine, host):
    encrypt(machine)
    [(_, found)] = host.inventory()
    assert found.serves(host.resolve(LINK))


def test_an_administrators_mapping_is_the_hosts_own(machine, host, tools):
    encrypt(machine, "luks-0a1b")
    assert host.inventory() == []
    with pytest.raises(Unavailable, match="held by luks-0a1b"):
        host.disconnect(shape("iscsi"), None, force=False)


def test_a_disconnect_closes_it_first(machine, host, tools):
    encrypt(machine)

    host.disconnect(VOLUME, None, force=False)

    assert "/dev/dm-1" in tools()[0]
    assert tools()[1:5] == [
        f"rm -f -- {LINK}",
        f"cryptsetup close {NAME}",
        "blockdev --flushbufs /dev/dm-0",
        "multipath -f 361",
    ]


@pytest.mark.parametrize(
    "use",
    [
        lambda m: m.mount("/dev/dm-1", "/srv", "ext4"),
        lambda m: m.write("/open", "/proc/7/fd /dev/dm-1"),
    ],
)
def test_one_that_is_in_use_stays_open(machine, host, tools, use):
    encrypt(machine)
    use(machine)

    with pytest.raises(Unavailable, match="/dev/dm-1"):
        host.disconnect(VOLUME, None, force=False)

    assert {each.split()[0] for each in tools()} <= {"find"}


def test_it_is_not_extended(machine, host):
    encrypt(machine)
    with pytest.raises(Conflict, match="dm-crypt"):
        host.extend(VOLUME, Device(Source(kind="block", name=LINK)))

"""Each bus, and each state that a domain can be in."""

import os
import subprocess

import pytest

import computevol
from tests.lab.places import ATTACHED, NOWHERE


@pytest.mark.parametrize(("bus", "name"), [("virtio", "vdb"), ("scsi", "sda")])
def test_a_running_guest_writes_to_the_volume(
    cloud, manager, places, guest, volume, bus, name
):
    mapping = manager.attach(guest.name, volume, bus=bus).mapping

    assert (mapping.device_name, mapping.serial) == (f"/dev/{name}", volume)
    assert places(guest, volume) == ATTACHED.but(live=(name,), saved=(name,))
    (disk,) = guest.live_disks()
    assert (disk.bus, disk.serial, disk.alias) == (bus, volume, f"ua-{volume}")
    guest.write(volume, "hello")

    assert manager.detach(guest.name, volume).outcome == "detached"

    assert str(cloud.path(volume)) not in guest.open_files()
    assert places(guest, volume) == NOWHERE
    with cloud.path(volume).open("rb") as data:
        assert data.readline() == b"hello\n"


def test_names_fill_the_gaps_and_avoid_other_disks(
    cloud, manager, tmp_path, guest
):
    guest.plug(tmp_path / "live", "vdb", saved=False)
    guest.plug(tmp_path / "saved", "vdd", live=False)

    names = [
        manager.attach(guest.id, cloud.create_volume()).mapping.device_name
        for _ in range(2)
    ]

    assert names == ["/dev/vdc", "/dev/vde"]


def test_a_far_scsi_name_needs_no_new_controller(manager, guest, volume):
    manager.attach(guest.id, volume, device="/dev/sdk")

    guest.write(volume, "far")
    assert guest.domain.XMLDesc().count("<controller type='scsi'") == 1


def test_a_read_only_disk_cannot_be_written(manager, guest, volume):
    manager.attach(guest.id, volume, read_only=True)

    assert guest.read(volume) == ""
    with pytest.raises(RuntimeError, match=r"not permitted|Read-only"):
        guest.write(volume, "no")


def test_a_paused_guest_takes_a_disk(manager, places, guest, volume):
    guest.pause()

    assert manager.attach(guest.id, volume).outcome == "attached"

    guest.resume()
    guest.write(volume, "awake")
    assert places(guest, volume) == ATTACHED


def test_a_scsi_disk_leaves_a_paused_guest(manager, places, guest, volume):
    manager.attach(guest.id, volume, bus="scsi")
    guest.pause()

    assert manager.detach(guest.id, volume).outcome == "detached"
    assert places(guest, volume) == NOWHERE


def test_a_shut_off_guest_boots_with_the_disk(
    hypervisor, manager, places, volume
):
    guest = hypervisor.define()

    assert manager.attach(guest.id, volume).outcome == "attached"
    assert places(guest, volume) == ATTACHED.but(live=())

    guest.power_on()
    guest.write(volume, "booted")
    guest.power_off()

    assert manager.detach(guest.id, volume).outcome == "detached"
    assert places(guest, volume) == NOWHERE


def test_a_saved_image_keeps_its_disk_and_takes_no_other(
    cloud, hypervisor, manager, places, volume
):
    guest, second = hypervisor.boot(), cloud.create_volume()
    manager.attach(guest.id, volume)
    guest.save()

    with pytest.raises(computevol.Conflict, match="saved image"):
        manager.attach(guest.id, second)
    assert places(guest, second) == NOWHERE
    with pytest.raises(computevol.Pending, match="saved image"):
        manager.detach(guest.id, volume, timeout=0)
    assert places(guest, volume) == ATTACHED.but(
        store=("detaching",), live=(), saved=()
    )

    guest.power_on()
    guest.write(volume, "still here")
    assert manager.detach(guest.id, volume).outcome == "detached"
    assert places(guest, volume) == NOWHERE


def test_a_transient_guest_that_then_goes(
    cloud, hypervisor, manager, places, volume
):
    guest = hypervisor.boot()
    guest.make_transient()

    manager.attach(guest.id, volume)
    guest.write(volume, "brief")
    assert places(guest, volume) == ATTACHED.but(saved=())
    manager.detach(guest.id, volume)
    assert places(guest, volume) == NOWHERE

    manager.attach(guest.id, volume)
    guest.power_off()

    assert manager.detach(guest.id, volume).outcome == "detached"
    assert manager.mappings(debts=True) == []
    assert cloud.attachments(volume) == cloud.exports(volume) == []


@pytest.mark.parametrize("lost", ["live", "saved"])
def test_a_disk_that_is_in_only_one_half(manager, places, guest, volume, lost):
    half = {"live": lost == "live", "saved": lost == "saved"}
    manager.attach(guest.id, volume)

    guest.unplug("vdb", **half)
    assert manager.attach(guest.id, volume).outcome == "attached"
    assert places(guest, volume) == ATTACHED

    guest.unplug("vdb", **half)
    assert manager.detach(guest.id, volume).outcome == "detached"
    assert places(guest, volume) == NOWHERE


def test_a_request_that_a_booting_guest_loses_is_sent_again(
    hypervisor, manager, places, volume
):
    guest = hypervisor.define()
    manager.attach(guest.id, volume)
    guest.power_on(wait=False)

    assert manager.detach(guest.id, volume, timeout=180).outcome == "detached"
    assert places(guest, volume) == NOWHERE


def test_no_force_takes_the_disk_from_a_deaf_guest(
    hypervisor, manager, places, volume
):
    guest = hypervisor.define(
        KERNEL_ARGS="acpiphp.disable=1 pcie_ports=compat"
    )
    manager.attach(guest.id, volume)
    guest.power_on()

    with pytest.raises(computevol.Pending) as caught:
        manager.detach(guest.id, volume, force=True, timeout=1)

    assert caught.value.result.outcome == "detach-pending"
    assert places(guest, volume) == ATTACHED.but(
        store=("detaching",), saved=()
    )
    guest.write(volume, "in use")

    guest.power_off()
    assert manager.detach(guest.id, volume).outcome == "detached"
    assert places(guest, volume) == NOWHERE


@pytest.fixture
def block_device(cloud, volume, tmp_path):
    """Puts a loop device where Cinder says that the volume is."""

    def as_root(*arguments):
        sudo = ["sudo"] if os.geteuid() else []
        return subprocess.check_output([*sudo, *arguments], text=True).strip()

    data = tmp_path / "data"
    data.write_bytes(bytes(8 << 20))
    device = as_root("losetup", "--find", "--show", data)
    try:
        owner = os.stat(device).st_uid
        as_root("chown", str(os.geteuid()), device)
        cloud.path(volume).unlink()
        cloud.path(volume).symlink_to(device)
        yield data
        as_root("chown", str(owner), device)
    finally:
        as_root("losetup", "--detach", device)


def test_a_local_volume_that_is_a_block_device(
    manager, places, guest, volume, block_device
):
    manager.attach(guest.id, volume)

    assert '<disk type="block"' in guest.live_disks()[0].xml
    guest.write(volume, "raw")
    manager.detach(guest.id, volume)

    assert places(guest, volume) == NOWHERE
    assert block_device.read_bytes().startswith(b"raw\n")


@pytest.mark.parametrize("volume", ["file-encrypted"], indirect=True)
def test_a_blank_encrypted_device_is_formatted_and_no_other(
    manager, guest, volume, block_device
):
    """LP 1739442: Cinder leaves the header to the first attach."""
    manager.attach(guest.id, volume)
    guest.write(volume, "top secret")
    assert guest.size(volume) > 5 << 20
    manager.detach(guest.id, volume)
    assert block_device.read_bytes().startswith(b"LUKS")
    assert b"top secret" not in block_device.read_bytes()
    manager.attach(guest.id, volume)
    assert guest.read(volume) == "top secret"
    manager.detach(guest.id, volume)

    with open(block_device, "r+b") as file:
        file.write(bytes(4096))
    damaged = block_device.read_bytes()
    with pytest.raises(computevol.Conflict, match="LUKS"):
        manager.attach(guest.id, volume)
    assert block_device.read_bytes() == damaged

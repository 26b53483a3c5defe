"""Ceph, multiattach, encryption and disk settings, on real guests."""

import concurrent.futures
import subprocess

import libvirt
import pytest

import computevol
from tests.lab import Command, eventually
from tests.lab.command import HOST
from tests.lab.places import ATTACHED, NOWHERE

GIB = 1024**3


@pytest.fixture
def ceph(cloud, hypervisor):
    hypervisor.add_ceph_secret(cloud)


def secret_of(hypervisor, volume):
    secrets = hypervisor.connection.listAllSecrets()
    return next((s for s in secrets if s.usageID() == volume), None)


def test_a_second_guest_reads_what_the_first_wrote_to_ceph(
    ceph, cloud, manager, places, guest, other_guest
):
    volume = cloud.create_volume("rbd-qos")
    manager.attach(guest.id, volume)
    assert places(guest, volume) == ATTACHED
    xml = guest.live_disks()[0].xml
    assert "<total_iops_sec>500<" in xml
    assert "unmap" in xml
    assert cloud.env["ceph"]["secret_uuid"] in xml
    guest.write(volume, "on ceph")
    assert manager.audit() == []

    manager.detach(guest.id, volume)
    assert places(guest, volume) == NOWHERE
    manager.attach(other_guest.id, volume)
    assert other_guest.read(volume) == "on ceph"


def test_ceph_with_several_monitors_of_which_one_is_down(
    ceph, cloud, proxy, manager, guest
):
    def add_a_monitor(reply):
        details = reply["attachment"]["connection_info"]
        details["hosts"].insert(0, "127.0.0.1")
        details["ports"].insert(0, "1")

    volume = cloud.create_volume("rbd")
    proxy.on("POST", "^/attachments$", edit=add_a_monitor)
    manager.attach(guest.id, volume)
    assert guest.live_disks()[0].xml.count("<host ") == 2
    guest.write(volume, "found one")
    assert guest.read(volume) == "found one"


@pytest.mark.parametrize("kind", ["file-multiattach", "rbd-multiattach"])
def test_two_processes_attach_and_detach_one_volume_at_once(
    ceph, cloud, command, guest, other_guest, kind
):
    volume, guests = cloud.create_volume(kind), (guest, other_guest)

    def both(verb):
        started = [command.start(verb, each.id, volume) for each in guests]
        return [command.finish(process).code for process in started]

    assert both("volume-attach") == [0, 0]
    assert "<shareable" in guest.live_disks()[0].xml
    guest.write(volume, "shared")
    assert other_guest.read(volume) == "shared"
    assert command("audit").code == 0
    assert both("volume-detach") == [0, 0]
    assert cloud.attachments(volume) == cloud.exports(volume) == []


def test_two_hosts_attach_at_once_although_cinder_refuses_one(
    cloud, proxy, make_manager, hypervisor, tmp_path
):
    volume = cloud.create_volume("file-multiattach")
    guests = hypervisor.define(), hypervisor.define()
    managers = [
        make_manager(DEFAULT={"host": name, "state_path": tmp_path / name})
        for name in "ab"
    ]
    with (
        cloud.array_fault(volume, "connect", "sleep 1"),
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        running = [
            pool.submit(manager.attach, each.id, volume)
            for manager, each in zip(managers, guests, strict=True)
        ]
    assert [each.result().outcome for each in running] == ["attached"] * 2
    assert 400 in [call.status for call in proxy.calls]
    assert cloud.exports(volume) == ["a", "b"]


def test_the_backend_holds_only_ciphertext(
    cloud, hypervisor, make_manager, places, guest
):
    volume = cloud.create_volume("file-encrypted")
    manager = make_manager()
    manager.attach(guest.id, volume)
    guest.write(volume, "top secret")
    assert guest.size(volume) == GIB
    with open(cloud.path(volume), "rb") as file:
        assert b"top secret" not in file.read(8 << 20)
    with pytest.raises(libvirt.libvirtError, match="private"):
        secret_of(hypervisor, volume).value()

    # A key manager that is down never blocks a detach.
    keyless = make_manager(key_manager=None)
    assert keyless.detach(guest.id, volume).outcome == "detached"
    assert secret_of(hypervisor, volume) is None

    with pytest.raises(computevol.ComputeVolError):
        keyless.attach(guest.id, volume, timeout=0)
    assert places(guest, volume) == NOWHERE
    manager.attach(guest.id, volume)
    assert guest.read(volume) == "top secret"


def test_ceph_holds_only_ciphertext(ceph, cloud, manager, guest, other_guest):
    volume = cloud.create_volume("rbd-encrypted")
    manager.attach(guest.id, volume)
    guest.write(volume, "top secret")
    manager.detach(guest.id, volume)

    image = "rbd:{pool}/volume-{0}:id={user}:conf={conf}"
    read = ("qemu-io", "-r", "-f", "raw", "-c", "read -v 0 2200k")
    dump = subprocess.check_output(
        [*read, image.format(volume, **cloud.env["ceph"])], text=True
    )
    assert "LUKS" in dump.splitlines()[0]
    assert "top.secret" not in dump
    manager.attach(other_guest.id, volume)
    assert other_guest.read(volume) == "top secret"


def test_a_wrong_key_leaves_nothing_and_is_never_shown(
    cloud, hypervisor, configure, places, guest
):
    volume, key = cloud.create_volume("file-encrypted"), "ab" * 32
    command = Command(configure(key_manager={"fixed_key": key}))
    run = command("-vv", "volume-attach", guest.id, volume)
    assert run.code == 1
    assert "Invalid password" in run.stderr
    assert key not in run.stderr + run.stdout
    assert places(guest, volume) == NOWHERE
    assert secret_of(hypervisor, volume) is None


@pytest.mark.parametrize("kind", ["file", "file-encrypted", "rbd"])
def test_the_running_guest_sees_an_extend(ceph, cloud, command, guest, kind):
    """LP 1861071: Nova asked for a LUKS volume's size with its header."""
    volume = cloud.create_volume(kind)
    command("volume-attach", guest.id, volume)
    guest.write(volume, "kept")
    extend = ("volume-extend", guest.id, volume)
    assert command.json(*extend).ended == (0, "already-done")

    cloud.action(volume, "os-extend", {"new_size": 2})
    eventually(lambda: cloud.volume(volume)["size"] == 2)
    assert command.json(*extend).ended == (0, "done")
    eventually(lambda: guest.size(volume) == 2 * GIB)
    assert guest.read(volume) == "kept"


def test_an_extend_never_shrinks(cloud, proxy, manager, guest):
    volume = cloud.create_volume(size=2)
    manager.attach(guest.id, volume)
    proxy.on("GET", "/volumes/", edit=lambda r: r["volume"].update(size=1))
    manager.extend(guest.id, volume)
    assert cloud.path(volume).stat().st_size == guest.size(volume) == 2 * GIB


def test_block_sizes_and_cache_modes(proxy, make_manager, guest, volume):
    sizes = {"logical_block_size": 4096, "physical_block_size": 4096}
    proxy.on(
        "POST",
        "^/attachments$",
        edit=lambda r: r["attachment"]["connection_info"].update(sizes),
    )
    manager = make_manager(libvirt={"disk_cachemodes": "file=writeback"})
    manager.attach(guest.id, volume)
    assert "writeback" in guest.live_disks()[0].xml
    seen = guest.exec(f"blockdev --getss $(find-disk {volume} 40)")
    assert int(seen) == 4096


def test_a_volume_flagged_read_only_is_so_for_its_owner_too(
    cloud, manager, guest, volume
):
    cloud.action(volume, "os-update_readonly_flag", {"readonly": True})
    manager.attach(guest.id, volume, auth=cloud.auth("demo"))
    assert guest.live_disks()[0].read_only


def test_an_unknown_protocol_leaves_nothing(
    proxy, manager, places, guest, volume
):
    def rename(reply):
        reply["attachment"]["connection_info"]["driver_volume_type"] = "pigeon"

    proxy.on("POST", "^/attachments$", edit=rename)
    with pytest.raises(computevol.Conflict, match="pigeon"):
        manager.attach(guest.id, volume)
    assert places(guest, volume) == NOWHERE


def test_one_guests_detach_leaves_the_export_to_the_other(
    cloud, manager, hypervisor
):
    """LP 1752115 and 1945452."""
    volume = cloud.create_volume("file-multiattach")
    first, second = hypervisor.define(), hypervisor.define()
    for each in (first, second):
        manager.attach(each.id, volume)
    manager.detach(first.id, volume)
    assert [m.instance_id for m in manager.mappings()] == [second.id]
    assert cloud.exports(volume) == [HOST]

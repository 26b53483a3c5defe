"""The command, while something hangs. Each ends before that is thawed."""

import contextlib
import signal
import socket
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import libvirt
import pytest

import computevol
from computevol.adapters.guest.adapter import LibvirtGuest
from computevol.model import NOBODY, Disk
from tests.lab import Command, eventually
from tests.lab.places import ATTACHED, NOWHERE


def test_commands_end_while_libvirtd_is_frozen(
    hypervisor, command, guest, volume
):
    commands = [
        ("volume-attach", guest.id, volume),
        ("volume-attachments", guest.name),
        ("repair", "--yes"),
        ("doctor",),
    ]
    with hypervisor.frozen():
        started = [command.start(*c, "--timeout", 3) for c in commands]
        for run in map(command.finish, started):
            assert run.code == 1
            assert "libvirtd has not answered" in run.stdout + run.stderr


def test_sigterm_ends_a_detach_from_a_frozen_qemu(
    manager, command, places, guest, volume
):
    manager.attach(guest.id, volume)
    guest.write(volume, "seen")
    with guest.frozen():
        process = command.start(
            "volume-detach", guest.id, volume, "--timeout", 3600, "-f", "json"
        )
        eventually(lambda: guest.domain.controlInfo()[2] > 200)
        process.terminate()
        run = command.finish(process)
    assert run.ended == (3, "detach-pending")
    assert f"QEMU of guest {guest.id}" in run.row["message"]
    assert [each.outcome for each in manager.recover()] == ["detached"]
    assert places(guest, volume) == NOWHERE


def test_a_change_that_outlives_the_command_is_on_record(
    proxy, manager, command, guest, volume
):
    manager.attach(guest.id, volume)
    guest.write(volume, "seen")
    proxy.on("DELETE", forward=True, stall=600)
    run = command.json("volume-detach", guest.id, volume, "--timeout", 10)
    assert run.ended == (3, "release-pending")
    (result,) = manager.recover(timeout=0)
    assert "settle_time" in result.message


def test_ctrl_c_calls_a_swap_off(
    cloud, manager, command, places, guest, volume
):
    new = cloud.create_volume()
    manager.attach(guest.id, volume)
    guest.write(volume, "kept")
    with open(cloud.path(volume), "r+b") as file:  # so the copy takes a while
        file.seek(1 << 20)
        file.writelines([b"x" * (1 << 20)] * 512)
    process = command.start("volume-swap", guest.id, volume, new, "-f", "json")
    assert any("copying" in line for line in process.stderr)
    guest.domain.blockJobSetSpeed("vdb", 1)
    process.send_signal(signal.SIGINT)
    run = command.finish(process)

    assert run.ended == (3, "failed")
    assert "cancelled" in run.row["message"]
    manager.recover()
    assert not guest.domain.blockJobInfo("vdb")
    assert (places(guest, volume), places(guest, new)) == (ATTACHED, NOWHERE)
    assert guest.read(volume) == "kept"


@pytest.mark.slow
@pytest.mark.parametrize("service", ["keystone", "cinder"])
def test_six_disks_leave_while_a_service_is_frozen(
    cloud, manager, configure, places, guest, service
):
    volumes = [cloud.create_volume() for _ in range(6)]
    manager.attach_many(guest.id, volumes)
    guest.write(volumes[-1], "seen")
    command = Command(configure(cinder={"settle_time": 1}))
    with cloud.frozen(service):
        run = command.json("volume-detach", guest.id, *volumes, "--timeout", 3)
        assert run.code == 3
        eventually(lambda: guest.live_disks() == guest.saved_disks() == [])
    assert not any(each.error for each in manager.recover())
    assert {places(guest, each) for each in volumes} == {NOWHERE}


def test_an_audit_ends_although_cinders_pages_never_do(proxy, command):
    one = dict.fromkeys(("id", "volume_id", "instance", "status"), NOBODY)
    page = {"attachments": [one]}
    proxy.on("GET", "^/attach", times=None, delay=0.5, status=200, body=page)
    run = command.json("audit", "--timeout", 3)
    assert (run.code, run.row["finding"]) == (1, "unreadable")
    assert "Cinder has not answered" in run.row["message"]


def test_a_frozen_guest_takes_few_of_libvirtds_workers(
    cloud, manager, guest, other_guest, volume
):
    volumes = [cloud.create_volume() for _ in range(6)]
    manager.attach_many(guest.id, volumes, bus="scsi")
    with guest.frozen():
        results = manager.detach_many(guest.id, volumes, timeout=3)
        assert {each.outcome for each in results} == {"detach-pending"}
        assert manager.attach(other_guest.id, volume).outcome == "attached"
    eventually(lambda: not any(each.error for each in manager.recover()))
    assert guest.live_disks() == []


@pytest.mark.slow
def test_five_frozen_guests_leave_libvirt_to_a_sixth(
    cloud, hypervisor, manager, guest, volume
):
    guests = [hypervisor.define() for _ in range(5)]
    with contextlib.ExitStack() as frozen:
        for each in guests:
            each.domain.createWithFlags(libvirt.VIR_DOMAIN_START_PAUSED)
            frozen.enter_context(each.frozen())
            with pytest.raises(computevol.Pending, match="QEMU"):
                manager.attach(each.id, cloud.create_volume(), timeout=3)
        assert manager.attach(guest.id, volume).outcome == "attached"
    eventually(lambda: not manager._parts.underway.tasks)


def test_the_watcher_goes_on_beside_a_frozen_guest(
    cloud, config, manager, places, guest, other_guest, volume, tmp_path
):
    def leave_pending(guest, volume):
        manager.attach(guest.id, volume, bus="scsi")
        cancel = threading.Event()
        stopping = computevol.VolumeManager.from_config(
            [config], on_event=lambda event: event.step and cancel.set()
        )
        with stopping, pytest.raises(computevol.Pending):
            stopping.detach(guest.id, volume, cancel=cancel)

    def metrics():
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{port}/metrics") as reply:
            return reply.read().decode()

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    leave_pending(guest, volume)
    systemd = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    systemd.bind(str(tmp_path / "notify"))
    systemd.settimeout(60)
    command = Command(config, NOTIFY_SOCKET=str(tmp_path / "notify"))
    with systemd, guest.frozen():
        watch = command.start(
            "recover", "--watch", "--interval", 1, "--metrics", port
        )
        try:
            assert systemd.recv(100) == b"READY=1"
            said = f"waiting for the QEMU of guest {guest.id}"
            assert any(said in line for line in watch.stderr)
            labels = f'instance_id="{guest.id}",place="guest"'
            assert f"computevol_waiting_seconds{{{labels}}}" in metrics()

            second = cloud.create_volume()
            leave_pending(other_guest, second)
            eventually(lambda: places(other_guest, second) == NOWHERE)

            systemd.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                while systemd.recv(100):
                    pass
            systemd.settimeout(60)
            assert systemd.recv(100) == b"WATCHDOG=1"
        finally:
            watch.terminate()
        assert command.finish(watch).code == 0
    assert [each.outcome for each in manager.recover()] == ["detached"]


def test_no_call_to_libvirt_waits_behind_one_that_hangs(
    hypervisor, guest, other_guest, tmp_path
):
    """libvirt 9's client can forget to send a call that comes just after
    another on its connection, until that one is answered."""
    api = LibvirtGuest(hypervisor.uri)
    guest.plug(str(tmp_path / "disk"), "vdb")
    with contextlib.closing(api), ThreadPoolExecutor(5) as pool:
        for _ in range(100):
            with guest.frozen():
                hung = pool.submit(api.capacity, guest.id, Disk("vdb"))
                ids = [other_guest.id] * 8
                assert all(pool.map(api.look, ids, timeout=4))
            assert hung.result()

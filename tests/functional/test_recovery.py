"""Lost and late replies, retries, restarts, signals and races."""

import concurrent.futures
import signal
import socket
import threading
import time
import urllib.request

import pytest

import computevol
from tests.lab import eventually
from tests.lab.command import HOST
from tests.lab.places import ATTACHED, NOWHERE, OWED

CREATE = ("POST", "^/attachments$")


def creates(proxy):
    return sum(call.path == "/attachments" for call in proxy.calls)


def test_recover_with_nothing_to_do_calls_nobody(
    proxy, manager, guest, volume
):
    manager.attach(guest.id, volume)
    proxy.calls.clear()
    assert manager.recover() == proxy.calls == []


@pytest.mark.parametrize("fault", [{"drop": True}, {"status": 504}])
@pytest.mark.parametrize("verb", ["reserve", "attach"])
def test_a_lost_reply_makes_no_second_attachment(
    cloud, proxy, manager, guest, volume, verb, fault
):
    """LP 1960401."""
    proxy.on(*CREATE, forward=True, **fault)
    made = getattr(manager, verb)(guest.id, volume).mapping
    assert [a["id"] for a in cloud.attachments(volume)] == [made.attachment_id]
    assert creates(proxy) == 1
    assert manager.recover() == []


@pytest.mark.parametrize("forward", [True, False])
def test_another_hosts_reservation_is_not_taken_for_ours(
    cloud, proxy, manager, guest, volume, forward
):
    theirs = cloud.create_attachment(volume, guest.id)["id"]
    proxy.on(*CREATE, forward=forward, drop=True)
    assert manager.attach(guest.id, volume).mapping.attachment_id != theirs
    manager.detach(guest.id, volume)
    assert [a["id"] for a in cloud.attachments(volume)] == [theirs]


def test_a_connect_that_lands_after_we_gave_up(
    cloud, make_manager, places, guest, volume
):
    manager = make_manager(cinder={"timeout": 1, "settle_time": 6})
    with cloud.array_fault(volume, "connect", "sleep 4"):
        with pytest.raises(computevol.Pending):
            manager.attach(guest.id, volume, timeout=0)
        gone = manager.detach(guest.id, volume, timeout=0)
        assert gone.outcome == "release-pending"
        eventually(lambda: cloud.exports(volume) == [HOST])
    assert cloud.status(volume) == "available"
    assert [each.outcome for each in manager.recover()] == ["detached"]
    assert places(guest, volume) == NOWHERE


def test_a_delete_that_may_land_late_keeps_a_new_attach_off(
    cloud, proxy, make_manager, places, guest, volume
):
    """LP 1978444: a proxy gave 504 while Cinder went on deleting."""
    manager = make_manager(cinder={"settle_time": 1000})
    manager.attach(guest.id, volume)
    proxy.on("DELETE", forward=True, status=504)
    assert manager.detach(guest.id, volume).outcome == "release-pending"
    assert places(guest, volume) == NOWHERE.but(store=("releasing",))
    with pytest.raises(computevol.Unavailable, match="settle_time"):
        manager.attach(guest.id, volume)
    assert creates(proxy) == 1


@pytest.mark.parametrize(
    "fault",
    [
        {"status": 429, "headers": {"Retry-After": "1"}},
        {"status": 502},
        {"status": 503},
        {"status": 401},
        {"drop": True},
    ],
)
def test_passing_trouble_is_waited_out(
    proxy, manager, places, hypervisor, volume, fault
):
    guest = hypervisor.define()
    for call in (
        ("GET", "/volumes/"),
        CREATE,
        ("POST", "/action"),
        ("DELETE",),
    ):
        proxy.on(*call, **fault)
    assert manager.attach(guest.id, volume).outcome == "attached"
    assert manager.detach(guest.id, volume).outcome == "detached"
    assert places(guest, volume) == NOWHERE


def test_a_retry_after_beyond_the_deadline_is_not_defied(
    proxy, manager, guest, volume
):
    manager.attach(guest.id, volume)
    rule = proxy.on(
        "DELETE", times=None, status=429, headers={"Retry-After": "3600"}
    )
    assert manager.detach(guest.id, volume).outcome == "release-pending"
    assert rule.hits == 1


def test_an_older_cinder_is_met_at_its_version(proxy, manager, guest, volume):
    text = "Version 3.69 is not supported. Minimum is 3.0 and maximum is 3.50."
    proxy.on(status=406, body={"computeFault": {"message": text}})
    manager.attach(guest.id, volume, read_only=True)
    versions = [call.headers["OpenStack-API-Version"] for call in proxy.calls]
    assert versions == ["volume 3.69"] + ["volume 3.50"] * 3
    assert guest.live_disks()[0].read_only


def test_libvirtd_restarts_in_the_middle_of_a_detach(
    hypervisor, make_manager, places, guest, volume
):
    killed, back = threading.Event(), threading.Event()

    def on_event(event):
        if event.phase == "progress" and not killed.is_set():
            hypervisor.kill()
            killed.set()
        elif event.step and killed.is_set() and not back.is_set():
            back.set()
            guest.resume()
            # A request that crossed the removal could crash libvirtd itself.
            eventually(lambda: not guest.live_disks())

    manager = make_manager(on_event=on_event)
    manager.attach(guest.id, volume)
    guest.write(volume, "seen")
    guest.pause()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        detaching = pool.submit(manager.detach, guest.id, volume, timeout=120)
        assert killed.wait(60)
        hypervisor.start()
        assert detaching.result().outcome == "detached"
    assert places(guest, volume) == NOWHERE
    # The new connection has events again.
    assert manager._parts.guest.wait_for_removal(10)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_record(
    cloud, proxy, manager, command, places, guest, volume, number
):
    volumes = [volume, cloud.create_volume()]
    reached, go_on = threading.Semaphore(0), threading.Event()

    def hold(_):
        reached.release()
        go_on.wait(60)

    proxy.on(*CREATE, times=2, after=hold)
    process = command.start("volume-attach", guest.id, *volumes, "-f", "json")
    assert reached.acquire(timeout=60) and reached.acquire(timeout=60)
    process.send_signal(number)
    run = command.finish(process)
    go_on.set()
    assert run.code == 3
    assert "computevol: interrupted" in run.stderr
    assert [row["outcome"] for row in run.rows] == ["attach-pending"] * 2
    assert [each.outcome for each in manager.recover()] == ["attached"] * 2
    assert places(guest, volume) == ATTACHED


def test_watch_ends_a_detach_as_soon_as_the_guest_lets_go(
    manager, command, places, guest, volume
):
    manager.attach(guest.id, volume)
    guest.write(volume, "seen")
    guest.pause()
    with pytest.raises(computevol.Pending):
        manager.detach(guest.id, volume, timeout=0)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def metrics():
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{port}/metrics") as reply:
            return reply.read().decode()

    # With this interval, only the guest's event can start a second round.
    watch = command.start(
        "recover", "--watch", "--interval", 3600, "--metrics", port
    )
    try:
        assert any("detach-pending" in line for line in watch.stderr)
        assert 'computevol_pending{state="detaching"} 1.0' in metrics()
        guest.resume()
        eventually(lambda: places(guest, volume) == NOWHERE)
        eventually(lambda: 'outcome="detached"' in metrics())
        assert 'computevol_step_seconds_count{step="delete"} 1.0' in metrics()
    finally:
        watch.terminate()
    assert command.finish(watch).code == 0


def test_one_stuck_volume_holds_up_no_other(
    cloud, proxy, hypervisor, manager, places, guest, volume
):
    stopped, other = hypervisor.define(), cloud.create_volume()
    manager.attach(guest.id, volume)
    manager.attach(stopped.id, other)
    guest.write(volume, "seen")
    guest.pause()
    with pytest.raises(computevol.Pending):
        manager.detach(guest.id, volume, timeout=0)
    proxy.on("DELETE", status=500)
    manager.detach(stopped.id, other)
    assert places(stopped, other) == OWED

    # The guest runs again only once the later volume's debt is paid.
    proxy.on("DELETE", after=lambda _: guest.resume())
    assert [each.outcome for each in manager.recover()] == ["detached"] * 2


def test_attaches_and_detaches_race_from_threads_and_processes(
    cloud, manager, command, places, guest, volume, tmp_path
):
    """LP 1937375 and 2160224."""

    def act(turn):
        verb = ("attach", "detach")[turn % 2]
        if turn % 3 == 0:
            return command(f"volume-{verb}", guest.id, volume).code
        time.sleep(turn / 10)
        manager.mappings()
        return int(getattr(manager, verb)(guest.id, volume).error is not None)

    with concurrent.futures.ThreadPoolExecutor(12) as pool:
        assert list(pool.map(act, range(12))) == [0] * 12
    assert places(guest, volume) in (ATTACHED, NOWHERE)
    assert list((tmp_path / "state/locks").glob("computevol-*")) == []


@pytest.mark.parametrize("bus", ["virtio", "scsi"])
def test_many_volumes_get_names_in_order_and_fail_alone(
    cloud, proxy, manager, command, guest, bus
):
    """LP 1792077 and 1867075: each SCSI disk gets a whole address."""
    volumes = [cloud.create_volume() for _ in range(9)]
    proxy.on("GET", volumes[0], delay=1)
    with cloud.array_fault(volumes[8], "connect", "fail"):
        run = command.json("volume-attach", guest.id, *volumes, "--bus", bus)
    assert run.code == 1
    assert [row["volume_id"] for row in run.rows] == volumes
    assert [row["outcome"] for row in run.rows] == ["attached"] * 8 + [
        "failed"
    ]
    names = [row["device_name"] for row in run.rows[:8]]
    assert names == sorted(set(names))
    guest.write(volumes[7], "the last")

    results = manager.detach_many(guest.id, volumes)
    assert [r.outcome for r in results] == ["detached"] * 8 + [
        "already-detached"
    ]
    assert guest.live_disks() == guest.saved_disks() == []


def test_cinder_calls_overlap_within_their_bound(
    cloud, proxy, hypervisor, make_manager
):
    volumes = [cloud.create_volume() for _ in range(4)]
    pair, running, most = threading.Barrier(2), [], []

    def count(call):
        running.append(call)
        pair.wait(60)  # so at least two run at once
        time.sleep(0.2)
        most.append(len(running))
        running.remove(call)

    proxy.on("GET", "/volumes/", times=None, before=count)
    manager = make_manager(cinder={"max_concurrent_calls": 2})
    results = manager.attach_many(hypervisor.define().id, volumes)
    assert [each.outcome for each in results] == ["attached"] * 4
    assert max(most) == 2


def test_a_retry_inside_a_handler_still_knows_a_timeout(
    proxy, make_manager, guest, volume
):
    """The refusal that the caller is handling is not this call's cause."""
    manager = make_manager(cinder={"timeout": 1})
    manager.attach(guest.id, volume)
    proxy.on("DELETE", forward=True, stall=3)
    try:
        with proxy.outage():
            manager.extend(guest.id, volume, timeout=0)
    except computevol.Pending as pending:
        assert "cannot reach" in str(pending)
        try:
            raise pending.__cause__
        except computevol.Unavailable:
            result = manager.detach(guest.id, volume)
    assert "settle_time" in result.message


def test_a_catalog_without_cinder_keeps_no_disk_in_a_guest(
    make_manager, manager, places, guest, volume
):
    manager.attach(guest.id, volume)
    lost = {"endpoint_override": None, "catalog_info": "none::publicURL"}
    result = make_manager(cinder=lost).detach(guest.id, volume)
    assert (result.outcome, places(guest, volume)) == ("release-pending", OWED)

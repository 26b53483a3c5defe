"""Calls that hang, and calls that are cancelled, in a scheduler's time."""

import fnmatch
import functools
import inspect
import itertools
import threading

import prometheus_client
import pytest

from computevol import (
    ComputeVolError,
    InvalidRequest,
    NewVolume,
    Pending,
    Unavailable,
)
from computevol.engine import gate, tasks
from computevol.engine.deadline import ASKING_ONCE, MARGIN
from computevol.metrics import Metrics
from computevol.testing import Crash, FakeCloud
from tests.proof import agreement
from tests.proof.rules import Rules
from tests.proof.scheduler import Scheduler, with_workers

WHO = {
    "store": "the store",
    "cinder": "Cinder",
    "host": "os-brick",
    "guest": "libvirtd",
    "keys": "the key manager",
}


class Host:
    """A manager with workers, whose calls hang as the test says."""

    def __init__(self):
        self.clock = Scheduler()
        self.cloud = cloud = FakeCloud(clock=self.clock)
        self.cinder = cloud.cinder
        #: One without workers, which is another process on the host.
        self.other = cloud.manager()
        self.manager = with_workers(cloud.manager(), self.clock)
        self.underway = self.manager._parts.underway
        self.guest, self.volume = cloud.boot_guest(), cloud.create_volume()
        self.ids = (self.guest.id, self.volume)
        #: The seconds that each call takes.
        self.latency = 0
        self.hung = []
        self._hangs = lambda request, args: False
        cloud._gate.choose = self._choose
        cloud._gate.changed = Rules(cloud).check

    def _choose(self, request, args):
        self.clock.pause(self.latency)
        if (hangs := self._hangs)(request, args):
            self.hung.append(request.name)
            self.clock.wait_for_timer(lambda: self._hangs is not hangs, 10**5)
        return self.cloud._gate._by_rule(request, args)

    def freeze(self, *patterns, guest=None, skip=0):
        """After ``skip`` such calls, they hang. With a guest, only its own."""
        passes = iter(range(skip))

        def hangs(request, args):
            named = any(fnmatch.fnmatch(request.name, p) for p in patterns)
            meant = guest is None or args[:1] in ((), (guest.id,))
            return named and meant and next(passes, None) is None

        self._hangs = hangs

    def thaw(self):
        self._hangs = lambda request, args: False
        assert self.clock.wait_for_timer(lambda: not self.underway.tasks, 100)

    def within(self, seconds, call, *args, **options):
        """What the call returns or raises, in no more than that time."""
        began = self.clock.monotonic()
        try:
            found = call(*args, **options)
        except ComputeVolError as error:
            found = error
        assert self.clock.monotonic() - began <= seconds
        return found

    def in_time(self, verb, *args, timeout=3, **options):
        call = getattr(self.manager, verb)
        return self.within(
            timeout + MARGIN, call, *args, timeout=timeout, **options
        )

    def cancel_after(self, seconds):
        cancel = threading.Event()
        self.clock.later(seconds, cancel.set)
        return cancel

    def attached(self, guest=None, count=1):
        volumes = [self.cloud.create_volume() for _ in range(count)]
        self.other.attach_many((guest or self.guest).id, volumes)
        return volumes

    def pending_detach(self, guest):
        (volume,) = self.attached(guest)
        self.cloud.fail("guest.undefine")
        with pytest.raises(Pending):
            self.other.detach(guest.id, volume)
        return volume


def on_a_host(test):
    """Gives the test a ``Host``, and runs it as one of its tasks."""

    def run(**parameters):
        host = Host()

        def whole():
            test(host, **parameters)
            host.thaw()

        host.clock.beside_workers(whole)

    names = test.__code__.co_varnames[1 : test.__code__.co_argcount]
    run.__signature__ = inspect.Signature(
        [inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY) for n in names]
    )
    return functools.update_wrapper(run, test, updated=())


def prepared(host, verb):
    """The arguments of a call that has something to do."""
    guest, cloud = host.guest, host.cloud
    if verb == "attach":
        return guest.name, cloud.create_volume(encrypted=True)
    if verb == "reserve":
        return guest.id, NewVolume(name="new", size=1)
    if verb in ("recover", "repair", "audit", "explain", "begin_move"):
        host.pending_detach(guest)
        return (guest.id, "elsewhere") if verb == "begin_move" else ()
    (volume,) = host.attached()
    if verb in ("refresh", "reconnect"):
        guest.stop()
    elif verb in ("teardown", "shelve", "connect_all"):
        guest.destroy()
    elif verb == "extend":
        host.cinder._volume(volume).storage.size += 1
    if verb in ("reconnect", "teardown", "shelve", "connect_all", "mappings"):
        return (guest.id,)
    return (guest.id, volume, *[host.volume] * (verb == "swap"))


@pytest.mark.parametrize(
    "verb",
    [
        *("reserve", "attach", "detach", "disconnect", "extend", "refresh"),
        *("swap", "reconnect", "teardown", "recover", "repair", "audit"),
        *("explain", "mappings", "shelve", "connect_all", "begin_move"),
    ],
)
def test_a_call_ends_in_time_whichever_of_its_calls_hangs(verb):
    def hang_at(host, place, skip):
        args = prepared(host, verb)
        host.freeze(f"{place}.*", skip=skip)
        found = host.in_time(verb, *args)
        if hung := bool(host.hung):
            said = [getattr(e, "message", e) for e in _listed(found)]
            failed = any(getattr(e, "error", None) for e in _listed(found))
            if failed or isinstance(found, Exception):
                assert WHO[place] in str(said), (place, skip, host.hung)
        host.thaw()
        host.clock.advance(max(host.cloud.settle_time, 301))
        results = host.other.recover()
        assert [r.error for r in results if r.error] == [], (place, skip)
        if verb == "extend":  # it may have been refused
            host.other.extend(*args)
        if verb not in ("reconnect", "teardown", "shelve", "connect_all"):
            agreement.check(host.cloud)
        return hung

    points = 0
    for place in WHO:
        for skip in itertools.count():
            host = Host()
            trial = functools.partial(hang_at, host, place, skip)
            if not host.clock.beside_workers(trial):
                break
            points += 1
    assert points


def _listed(found):
    return found if isinstance(found, list) else [found]


@on_a_host
def test_an_abandoned_change_keeps_its_lock_and_is_folded_in(host):
    host.freeze("host.connect")
    error = host.in_time("attach", *host.ids)
    assert error.result.outcome == "attach-pending"
    assert "os-brick" in str(error)

    assert "another thread" in str(host.in_time("detach", *host.ids))
    assert host.cinder.attachments(host.volume)

    host.thaw()
    (row,) = agreement.all_rows(host.cloud)
    assert row.on_host.device
    assert not host.guest.has_disk(host.volume), "it has begun another step"
    assert [each.outcome for each in host.other.recover()] == ["attached"]


@pytest.mark.parametrize("call", ["guest.look", "store.rows", "cinder.volume"])
@on_a_host
def test_a_request_that_was_refused_does_not_happen_later(host, call):
    host.freeze(call)
    error = host.in_time("attach", *host.ids)
    assert isinstance(error, Unavailable) and not isinstance(error, Pending)
    host.thaw()
    assert host.other.mappings(debts=True) == []


@on_a_host
def test_a_request_whose_write_hangs_is_pending(host):
    host.freeze("store.add")
    error = host.in_time("attach", *host.ids)
    assert isinstance(error, Pending)
    # The write dies with the process, so recover alone is not advised.
    assert "may be recorded" in str(error) and "recover" not in str(error)
    host.thaw()
    assert [each.outcome for each in host.other.recover()] == ["attached"]


@on_a_host
def test_a_repeated_request_is_pending_although_it_cannot_start(host):
    volume = host.pending_detach(host.guest)
    host.freeze("guest.*")
    error = host.in_time("detach", host.guest.id, volume)
    assert error.result.outcome == "detach-pending"


@on_a_host
def test_a_change_in_cinder_is_on_record_before_the_process_can_end(host):
    (volume,) = host.attached()
    host.freeze("cinder.delete")
    result = host.in_time("detach", host.guest.id, volume)
    assert result.outcome == "release-pending"
    (row,) = agreement.all_rows(host.cloud)
    assert row.cinder.timed_out_call

    host.thaw()
    assert not any(r.error for r in host.other.recover(timeout=0))
    assert host.other.mappings(debts=True) == []


@pytest.mark.parametrize("count", [1, 48])
@pytest.mark.parametrize("recorded", [True, False])
@on_a_host
def test_disks_leave_the_guest_while_cinder_hangs(host, count, recorded):
    if not recorded:  # only Cinder could tell whose a LUN is
        host.cinder.default_protocol = "rbd"
    volumes = host.attached(count=count)
    if not recorded:
        host.cloud.host()._store._rows = {}
        host.cloud._gate.changed = lambda request: None
    host.freeze("cinder.*")
    results = host.in_time("detach_many", host.guest.id, volumes)
    assert all("Cinder" in each.message for each in results)
    assert host.guest.disks() == host.guest.disks(saved=True) == {}


@on_a_host
def test_asking_once_has_time_on_a_slow_machine(host):
    host.latency = 1
    assert host.manager.attach(*host.ids, timeout=0).outcome == "attached"
    assert host.clock.monotonic() > 3 * MARGIN
    host.freeze("guest.*")
    error = host.within(
        ASKING_ONCE + MARGIN, host.manager.detach, *host.ids, timeout=0
    )
    assert "libvirtd" in str(error)


@pytest.mark.parametrize("verb", ["recover", "repair"])
@on_a_host
def test_one_hung_guest_delays_no_other(host, verb):
    hung, healthy = host.guest, host.cloud.boot_guest()
    stuck = [host.pending_detach(hung) for _ in range(3)]
    volume, done = host.pending_detach(healthy), []
    host.clock.later(5, lambda: done.append(host.cinder.status(volume)))
    host.freeze("guest.undefine", guest=hung)

    results = {r.volume_id: r for r in host.in_time(verb, timeout=60)}

    assert done == ["available"]
    assert results[volume].error is None
    for each in stuck:
        assert isinstance(results[each].error, Pending)
        assert f"QEMU of guest {hung.id}" in results[each].message


@on_a_host
def test_a_hung_swap_delays_no_other_guest(host):
    (old,), healthy = host.attached(), host.cloud.boot_guest()
    with pytest.raises(Pending):
        host.other.swap(host.guest.id, old, host.volume, timeout=0)
    host.pending_detach(healthy)
    host.freeze("guest.look", guest=host.guest)
    outcomes = [each.outcome for each in host.in_time("recover")]
    assert outcomes == ["attach-pending", "detached"]


@on_a_host
def test_a_hung_guest_does_not_keep_the_backends_lock(host):
    host.cloud.host()._kernel.needs_guard = lambda shared_targets: True
    healthy, volume = host.cloud.boot_guest(), host.cloud.create_volume()
    host.freeze("guest.plug", guest=host.guest)
    assert host.in_time("attach", *host.ids).result.mapping
    assert agreement.all_rows(host.cloud)[0].volume.shared_targets_lock
    assert host.in_time("attach", healthy.id, volume).outcome == "attached"


@on_a_host
def test_a_domain_that_cannot_be_read_hides_no_other(host):
    hung, healthy = host.guest, host.cloud.boot_guest()
    host.attached(hung)
    volume = host.pending_detach(healthy)
    host.freeze("guest.look", "guest.domains", guest=hung)

    found = {(f.name, f.instance_id) for f in host.in_time("audit")}
    assert found == {("unreadable", hung.id), ("interrupted", healthy.id)}
    assert [f.name for f in host.in_time("audit", healthy.id)] == [
        "interrupted"
    ]

    # For all that is known, it uses the device too.
    (result,) = host.in_time("recover", timeout=10)
    assert f"guest {hung.id} cannot be read" in result.message
    assert not healthy.has_disk(volume)
    assert volume in host.cloud.host().devices().values()


@on_a_host
def test_a_qemu_that_cannot_be_measured_hides_no_other(host):
    hung, healthy = host.guest, host.cloud.boot_guest()
    for volume in host.attached(hung) + host.attached(healthy):
        host.cinder._volume(volume).storage.size += 1
    (expected,) = host.other.audit(healthy.id)
    host.freeze("guest.capacity", guest=hung)

    findings = host.within(6, host.manager.audit)
    assert [(f.name, f.instance_id) for f in findings] == [
        ("unreadable", hung.id),
        (expected.name, healthy.id),
    ]
    results = {r.instance_id: r for r in host.in_time("repair", timeout=60)}
    assert results[healthy.id].outcome == "done"


@on_a_host
def test_few_workers_are_left_to_one_thing_that_hangs(host):
    healthy = host.cloud.boot_guest()
    host.freeze("guest.look", guest=host.guest)
    for _ in range(3 * gate.MOST_UNANSWERED):
        error = host.in_time("attach", host.guest.id, host.cloud.new_id())
        assert "libvirtd has not answered" in str(error)
    assert len(host.underway.tasks) == gate.MOST_UNANSWERED
    assert host.manager.attach(healthy.id, host.volume).outcome == "attached"
    host.thaw()
    assert not host.underway.abandoned


@on_a_host
def test_abandoned_workers_have_a_bound_in_all(host):
    host.underway.abandoned |= {
        tasks.Task(print, None) for _ in range(tasks.MOST_ABANDONED)
    }
    assert "still hang" in str(host.in_time("mappings"))
    host.underway.abandoned.clear()
    assert host.manager.mappings() == []


@on_a_host
def test_a_call_that_is_cancelled_beforehand_changes_nothing(host):
    cancel = threading.Event()
    cancel.set()
    (volume,) = host.attached()
    before = agreement.all_rows(host.cloud)
    for manager in (host.manager, host.other):
        for call, each in (
            (manager.attach, host.volume),
            (manager.detach, volume),
            (manager.extend, volume),
        ):
            with pytest.raises(Unavailable, match="cancelled"):
                call(host.guest.id, each, cancel=cancel)
    assert agreement.all_rows(host.cloud) == before
    for no_event in (True, threading.Event):
        with pytest.raises(InvalidRequest):
            host.manager.recover(cancel=no_event)


@pytest.mark.parametrize("hangs", [False, True])
@on_a_host
def test_a_cancelled_detach_is_pending(host, hangs):
    (volume,) = host.attached()
    host.guest.pause()
    host.freeze(*["guest.unplug"] * hangs)
    error = host.within(
        5 + MARGIN, host.manager.detach, host.guest.id, volume,
        timeout=None, cancel=host.cancel_after(5),
    )  # fmt: skip
    assert error.result.outcome == "detach-pending"
    assert "cancelled" in str(error)


@on_a_host
def test_a_wait_for_a_lock_is_cancelled(host):
    host.freeze("host.connect")
    host.in_time("attach", *host.ids)
    cancel = host.cancel_after(1)
    host.within(2, host.manager.detach, *host.ids, cancel=cancel)
    assert len(host.underway.tasks) == 1


@pytest.mark.parametrize("how", ["cancel", "close", "without workers"])
@on_a_host
def test_a_cancelled_swap_leaves_the_old_volume(host, how):
    (old,) = host.attached()
    host.guest.copy_time = 3600
    manager = host.other if how == "without workers" else host.manager
    cancel = None if how == "close" else host.cancel_after(10)
    if how == "close":
        host.clock.later(10, lambda: host.clock.start(manager.close))

    error = host.within(
        10 + MARGIN, manager.swap, host.guest.id, old, host.volume,
        cancel=cancel,
    )  # fmt: skip

    assert (str(error), type(error)) == ("the swap was cancelled", Unavailable)
    assert list(host.guest.disks().values()) == [old]
    assert host.cinder.status(host.volume) == "available"
    assert manager.recover() == []
    agreement.check(host.cloud)


@on_a_host
def test_a_swap_is_cancelled_on_record_while_qemu_hangs(host):
    (old,) = host.attached()
    host.guest.copy_time = 60
    host.clock.later(5, lambda: host.freeze("guest.copied"))

    with pytest.raises(Pending):
        cancel = host.cancel_after(15)
        host.manager.swap(host.guest.id, old, host.volume, cancel=cancel)

    # The process may end here, and recover goes by the record.
    goals = {m.volume_id: m.goal for m in host.other.mappings()}
    assert goals == {old: "attached", host.volume: "gone"}
    host.thaw()
    assert not any(each.mirror for each in host.guest._live)
    assert [each.outcome for each in host.other.recover()] == ["detached"]
    assert list(host.guest.disks().values()) == [old]
    agreement.check(host.cloud)


@on_a_host
def test_a_move_that_cannot_begin_in_time_blocks_nothing(host):
    host.pending_detach(host.guest)
    host.freeze("guest.unplug")
    assert "QEMU" in str(host.in_time("begin_move", host.guest.id, "b"))
    host.thaw()
    assert host.other.attach(*host.ids).outcome == "attached"


@on_a_host
def test_a_cancelled_recover_lets_a_swap_go_on(host):
    (old,) = host.attached()
    host.guest.copy_time = 30
    with pytest.raises(Pending):
        host.other.swap(host.guest.id, old, host.volume, timeout=1)
    (result,) = host.manager.recover(cancel=host.cancel_after(1))
    assert isinstance(result.error, Pending)
    host.manager.recover()
    assert list(host.guest.disks().values()) == [host.volume]


@on_a_host
def test_close_ends_in_time(host):
    parts = host.manager._parts
    parts.guest.close = lambda: host.clock.pause(50)
    host.within(MARGIN, host.manager.close)


@on_a_host
def test_a_workers_crash_is_the_callers(host):
    host.cloud.fail("host.connect", "crash")
    with pytest.raises(Crash):
        host.manager.attach(*host.ids)


@pytest.mark.parametrize("set_by", [-86_400, 86_400])
@pytest.mark.parametrize("when", ["between the calls", "while it waits"])
def test_a_doubt_lasts_as_long_whatever_the_clock_is_set_to(
    fake_cloud, fake_manager, fake_guest, fake_volume, set_by, when
):
    clock = fake_cloud.clock

    def set_clock():
        clock._epoch += set_by

    fake_manager.attach(fake_guest.id, fake_volume)
    fake_cloud.fail("cinder.delete", "late")
    fake_manager.detach(fake_guest.id, fake_volume)
    began = clock.monotonic()
    if when == "while it waits":
        clock.later(10, set_clock)
    else:
        set_clock()

    (result,) = fake_cloud.manager().recover(timeout=1000)

    assert result.outcome == "detached"
    waited = clock.monotonic() - began
    assert waited == pytest.approx(fake_cloud.settle_time, abs=1)


def test_after_a_reboot_no_doubt_outlasts_the_settle_time(
    fake_cloud, fake_manager, fake_guest, fake_volume
):
    clock = fake_cloud.clock
    fake_manager.attach(fake_guest.id, fake_volume)
    fake_cloud.fail("cinder.delete", "late")
    fake_manager.detach(fake_guest.id, fake_volume)
    clock._epoch, clock.boot = 0, lambda: "another"

    assert fake_manager.recover(timeout=0)[0].outcome == "release-pending"
    clock.advance(fake_cloud.settle_time)
    assert fake_manager.recover(timeout=0)[0].outcome == "detached"


@pytest.mark.parametrize(("paused", "seconds"), [(False, 6.5), (True, 100)])
def test_a_guest_that_has_the_request_is_not_asked_again(
    fake_cloud, fake_manager, fake_guest, fake_volume, paused, seconds
):
    """As with native PCIe hot-plug, and a round of recover every second."""
    asks = []

    def count(request, args):
        asks.append(request.name == "guest.unplug" and args[3])

    fake_manager.attach(fake_guest.id, fake_volume)
    fake_guest.unplug_time = 6.5
    if paused:
        fake_guest.pause()
    fake_cloud._gate.choose = count
    with pytest.raises(Pending):
        fake_manager.detach(fake_guest.id, fake_volume, timeout=0)
    for _ in range(int(seconds)):
        fake_cloud.clock.advance(1)
        (result,) = fake_cloud.manager().recover(timeout=0)
        assert result.outcome == "detach-pending"
    assert sum(asks) == 1


def test_a_stuck_extend_is_counted(
    fake_cloud, fake_manager, fake_guest, fake_volume
):
    registry = prometheus_client.CollectorRegistry()
    Metrics(fake_manager, registry)
    fake_manager.attach(fake_guest.id, fake_volume)
    fake_cloud.fail("host.extend")
    with pytest.raises(Pending):
        fake_manager.extend(fake_guest.id, fake_volume)

    labels = {"state": "extending"}
    assert registry.get_sample_value("computevol_pending", labels) == 1
    fake_manager.recover()
    assert registry.get_sample_value("computevol_pending", labels) == 0

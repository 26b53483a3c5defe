"""Whole instances: getting their disks ready, shelving them, moving them."""

import contextlib
import random

import pytest

from computevol import (
    ComputeVolError,
    Conflict,
    InvalidRequest,
    NewVolume,
    Pending,
    Unavailable,
)
from computevol.model import NOBODY
from computevol.testing import Crash
from tests.proof import agreement
from tests.unit.two_hosts import LONG, Pair, xml


def test_a_live_move(p):
    handover = p.begin()
    p.migrate(handover)

    assert [r.outcome for r in p.b.finish_move(handover)] == ["attached"] * 2
    assert [r.outcome for r in p.a.finish_move(handover)] == ["detached"] * 2

    p.rests("b")
    assert p.guest.read(p.v) == "old"
    assert p.a.finish_move(handover) == p.b.finish_move(handover) == []


def test_a_cold_move_and_the_move_back(p):
    for source, there in ((p.a, p.b), (p.b, p.a)):
        p.guest.destroy()
        handover = source.begin_move(p.id, there.host)
        assert p.cloud.cinder.exports(p.v) == []
        p.boot(there.prepare_move(handover), there.host)
        there.finish_move(handover)
        source.finish_move(handover)
        p.rests(there.host)


def test_an_abort(p):
    handover = p.begin()
    p.b.prepare_move(handover)
    p.b.abort_move(handover)
    p.a.abort_move(handover)
    p.rests("a")
    assert p.a.abort_move(handover) == p.b.abort_move(handover) == []


def test_each_call_can_be_repeated(p):
    handover = p.begin()
    assert p.begin() == handover
    assert xml(p.b.prepare_move(handover)) == xml(p.b.prepare_move(handover))


@pytest.mark.parametrize("side", ["a", "b"])
def test_nothing_else_changes_an_instance_that_moves(p, side):
    p.b.prepare_move(p.begin())
    manager, other = getattr(p, side), p.cloud.create_volume()
    before = agreement.goals(p.cloud)
    changes = [
        lambda: manager.reserve(p.id, other),
        lambda: manager.connect(p.id, p.v),
        lambda: manager.detach(p.id, p.v),
        lambda: manager.disconnect(p.id, p.v),
        lambda: manager.swap(p.id, p.v, other),
        lambda: manager.extend(p.id, p.v),
        lambda: manager.refresh(p.id, p.v),
        lambda: manager.update(p.id, p.v, delete_on_termination=True),
        lambda: manager.connect_all(p.id),
        lambda: manager.begin_move(p.id, "c"),
    ]
    if side == "b":
        changes += [lambda: p.b.teardown(p.id), lambda: p.b.shelve(p.id)]
    for change in changes:
        with pytest.raises(Conflict, match="is moving") as refusal:
            change()
        assert refusal.value.reason == "instance-busy"
    assert all(each.error for each in manager.reconnect(p.id))
    assert agreement.goals(p.cloud) == before
    assert [m.volume_id for m in manager.mappings(debts=True)] == [p.v, p.w]
    assert manager.audit() == []


def test_an_instance_with_no_volume_gets_none_while_it_moves(cloud, volume):
    a, guest = cloud.manager("a"), cloud.boot_guest(host="a")
    handover = a.begin_move(guest.id, "b")
    with pytest.raises(Conflict, match="is moving"):
        a.attach(guest.id, volume)

    a.abort_move(handover)

    assert a.attach(guest.id, volume).outcome == "attached"


def test_a_move_waits_for_an_attach_that_has_begun(cloud, guest, volume):
    refusals = []

    def meanwhile(request):
        if not refusals:
            with pytest.raises(Unavailable) as refusal:
                cloud.manager().begin_move(guest.id, "b", timeout=0)
            refusals.append(refusal.value)

    choose = cloud._gate.choose
    cloud._gate.choose = lambda request, args: (
        meanwhile(request) if request.name == "cinder.volume" else None,
        choose(request, args),
    )[1]

    assert cloud.manager().attach(guest.id, volume).outcome == "attached"
    assert refusals[0].reason == "locked"
    agreement.check(cloud)


def test_a_pending_detach_is_finished_before_a_move(p):
    p.guest.pause()
    with pytest.raises(Pending):
        p.a.detach(p.id, p.v, timeout=1)
    with pytest.raises(Unavailable, match="comes first"):
        p.a.begin_move(p.id, "b", timeout=1)
    p.guest.resume()

    handover = p.begin()
    p.migrate(handover)
    p.b.finish_move(handover)
    p.a.finish_move(handover)

    p.rests("b", p.w)


@pytest.mark.parametrize("call", ["shelve", "connect_all"])
def test_a_pending_detach_outlives_the_domain(p, call):
    p.guest.pause()
    with pytest.raises(Pending):
        p.a.detach(p.id, p.v, timeout=1)
    p.guest.destroy()

    assert [r.volume_id for r in getattr(p.a, call)(p.id)] == [p.w]

    p.boot(p.a.connect_all(p.id), "a")
    xml(p.a.attach_all(p.id))
    p.rests("a", p.w)


def test_a_pending_detach_is_carried_through_an_evacuation(p):
    p.guest.pause()
    with pytest.raises(Pending):
        p.a.detach(p.id, p.v, timeout=1)
    p.evacuate(p.lose_a())
    p.rests("b", p.w)


def test_shelving_needs_the_domain_gone(p):
    with pytest.raises(Conflict, match="still exists"):
        p.a.shelve(p.id)
    p.guest.destroy()
    xml(p.a.shelve(p.id))
    p.rests("a", goal="reserved")


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_recover_finishes_a_move_whose_guest_has_migrated(p, order):
    p.migrate(p.begin())
    for side in order:
        xml(getattr(p, side).recover())
    p.rests("b")


def test_recover_finishes_a_cold_move_whose_guest_has_started(p):
    p.guest.destroy()
    p.boot(p.b.prepare_move(p.begin()))
    p.cloud.clock.advance(LONG)

    (unsure,) = p.a.recover()
    assert "cannot tell" in unsure.message
    xml(p.b.recover() + p.a.recover())

    p.rests("b")


@pytest.mark.parametrize("cold", [False, True])
def test_recover_undoes_a_move_only_once_its_agent_has_had_its_time(p, cold):
    if cold:
        p.guest.destroy()
    p.b.prepare_move(p.begin())
    before = agreement.goals(p.cloud)

    waiting = p.a.recover() + p.b.recover()
    assert [(r.outcome, r.volume_id) for r in waiting] == [
        ("pending", NOBODY)
    ] * 2
    assert agreement.goals(p.cloud) == before

    p.cloud.clock.advance(LONG)
    xml(p.b.recover() + p.a.recover())
    p.rests("a", goal="reserved" if cold else "attached")


def test_a_running_source_is_free_again_without_its_destination(p):
    p.b.prepare_move(p.begin())
    p.cloud.clock.advance(LONG)
    xml(p.a.recover())
    assert p.a.attach(p.id, p.cloud.create_volume()).outcome == "attached"


def test_nothing_ends_a_move_while_libvirt_migrates(p):
    handover = p.begin()
    p.guest.migrating = True
    p.cloud.clock.advance(LONG)
    assert [r.outcome for r in p.a.recover()] == ["pending"]
    with pytest.raises(Unavailable, match="still migrating"):
        p.a.abort_move(handover)


def test_a_host_that_cannot_tell_says_so_and_keeps_the_volumes(p):
    p.migrate(p.begin())
    p.cloud.host("b").reboot()
    p.cloud.clock.advance(1000)

    (result,) = p.b.recover()
    (finding,) = p.b.audit()

    assert result.outcome == "pending" and "move-finish" in result.message
    assert finding.name == "unfinished-move"
    assert finding.next_command == f"echo computevol move-finish {p.id}"
    xml(p.b.finish_move(p.id) + p.a.recover())
    p.guest.start()
    p.rests("b")


def test_a_guest_that_is_on_neither_host_keeps_its_volumes(p):
    p.migrate(p.begin())
    p.guest.destroy()
    p.cloud.clock.advance(LONG)
    for manager in (p.a, p.b, p.a, p.b):
        manager.recover()
    assert p.cloud.cinder.exports(p.v) == ["b"]


def test_an_end_that_the_domain_contradicts_is_refused(p):
    handover = p.begin()
    with pytest.raises(Conflict, match="runs on a"):
        p.a.finish_move(handover)
    p.migrate(handover)
    with pytest.raises(Conflict, match="runs on b"):
        p.b.abort_move(handover)
    with pytest.raises(Conflict, match="has gone to b"):
        p.a.abort_move(handover)
    p.b.finish_move(handover)
    p.a.finish_move(handover)
    for manager in (p.a, p.b):
        with pytest.raises(Conflict, match="is finished"):
            manager.abort_move(handover)
    with pytest.raises(Conflict, match="on b already"):
        p.b.prepare_move(handover)
    p.rests("b")


def test_a_source_never_gives_up_the_last_attachment(p):
    p.guest.destroy()
    handover = p.begin()
    with pytest.raises(Conflict, match="would lose them"):
        p.a.finish_move(handover)
    p.a.abort_move(handover)
    with pytest.raises(Conflict, match="would lose them"):
        p.a.finish_move(handover)
    p.rests("a", goal="reserved")


def test_a_late_finish_leaves_an_instance_that_has_come_back(p):
    handovers = []
    for source, there in ((p.a, p.b), (p.b, p.a)):
        p.guest.destroy()
        handovers.append(handover := source.begin_move(p.id, there.host))
        p.boot(there.prepare_move(handover), there.host)
        there.finish_move(handover)
        source.finish_move(handover)
    p.guest.stop()
    assert p.a.finish_move(handovers[0]) == []
    p.rests("a")


def test_an_aborted_evacuation_leaves_the_instance_shelved(p):
    handover = p.lose_a()
    xml(p.b.prepare_move(handover, fenced=True))
    xml(p.b.abort_move(handover))
    p.guest.destroy()
    p.a.finish_move(handover)
    p.rests("b", goal="reserved")


def test_a_source_that_dies_in_a_move_is_evacuated(p):
    handover = p.begin()
    p.b.prepare_move(handover)
    p.lose_a()
    p.evacuate(handover)
    p.rests("b")


def swap_calls(retype):
    p = Pair(True)
    p.cloud.calls.clear()
    swap(p, retype)
    return len(p.cloud.calls)


def swap(p, retype):
    random.seed(0)  # the jitter, on which the number of calls depends
    cinder = p.cloud.cinder
    p.new = cinder.start_migration(p.v) if retype else cinder.create_volume()
    p.a.swap(p.id, p.v, p.new, complete_migration=retype)


@pytest.mark.parametrize("retype", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_wherever_a_swap_dies_the_evacuated_guest_has_its_data(shared, retype):
    for skip in range(swap_calls(retype)):
        p = Pair(shared)
        p.cloud.fail("*", "crash-after", skip=skip)
        with pytest.raises(Crash):
            swap(p, retype)
        (drive,) = (d for d in p.guest._live if d.disk.target == "vdb")
        for storage in filter(None, (drive.storage, drive.mirror)):
            storage.data = "latest"
        if drive.mirror and not drive.disk.mirror_ready:
            drive.mirror.data = "half"
        handover = p.lose_a()
        named = [each["mapping"]["volume_id"] for each in handover["volumes"]]
        if retype and p.new not in named:
            # The agent had not taken it on, and Cinder gives up.
            with contextlib.suppress(ComputeVolError):
                p.cloud.cinder._finish_migration(p.v, p.new, True)

        p.evacuate(handover)

        holder = p.guest.disks()["vdb"]
        assert p.guest.read(holder) == "latest", skip
        assert holder == p.v or not retype
        p.rests("b", holder, p.w)


def test_a_hand_over_that_is_older_than_a_swap_is_refused(p):
    p.guest.copy_time, new = 10, p.cloud.create_volume()
    before = p.a.handover(p.id)
    with pytest.raises(Pending):
        p.a.swap(p.id, p.v, new, timeout=1)
    during = p.a.handover(p.id)
    p.cloud.fail("guest.end_copy", "crash-after")
    with pytest.raises(Crash):
        p.a.recover()
    p.lose_a()

    for stale in (before, during):
        with pytest.raises(Conflict, match="give a newer one"):
            p.b.prepare_move(stale, fenced=True)

    assert p.b.mappings(debts=True) == [] and p.b.recover() == []


def test_a_shelve_keeps_the_volume_that_a_dead_swap_had_switched_to(p):
    new = p.cloud.create_volume()
    p.cloud.fail("guest.end_copy", "crash-after")
    with pytest.raises(Crash):
        p.a.swap(p.id, p.v, new)
    p.guest.write(new, "latest")
    p.guest.destroy()

    xml(p.a.shelve(p.id))

    p.rests("a", new, p.w, goal="reserved")


def test_a_mapping_is_the_same_on_the_other_host(cloud):
    a, b, instance = cloud.manager("a"), cloud.manager("b"), cloud.new_id()
    root = NewVolume(name="root", size=1, image_id=cloud.new_id())
    a.reserve(instance, root, boot_index=0, delete_on_termination=True)
    a.reserve(instance, cloud.create_volume(), device_type="cdrom", tag="x")
    before = a.mappings(instance)

    b.prepare_move(a.begin_move(instance, "b"))

    own = ("uuid", "host", "goal", "state", "since", "generation")
    own = dict.fromkeys((*own, "attachment_id"))
    assert [m.to_dict() | own for m in b.mappings(instance)] == [
        m.to_dict() | own for m in before
    ]
    assert before[0].source_type == "image"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda h: None,
        lambda h: "text",
        lambda h: h | {"format": 2},
        lambda h: h | {"id": 7},
        lambda h: h | {"instance_id": "x"},
        lambda h: h | {"instance_id": NOBODY},
        lambda h: h | {"source": "b"},
        lambda h: h | {"source": "a\n"},
        lambda h: h | {"destination": "c"},
        lambda h: h | {"volumes": [{}]},
        lambda h: h | {"volumes": h["volumes"] * 200},
        lambda h: h | {"volumes": [h["volumes"][0] | {"target": "<x>"}]},
    ],
)
def test_a_bad_hand_over_changes_nothing(p, spoil):
    handover = spoil(p.begin())
    with pytest.raises(InvalidRequest):
        p.b.prepare_move(handover)
    assert p.b.recover() == [] and p.cloud.cinder.exports(p.v) == ["a"]


def test_one_call_reconnects_every_instance(cloud):
    manager = cloud.manager(max_threads=8)
    guests = {cloud.boot_guest(): {} for _ in range(3)}
    for guest, disks in guests.items():
        for name in ("vdb", "vdc"):
            disks[name] = cloud.create_volume()
            manager.attach(guest.id, disks[name])
    cloud.host().reboot()

    cloud.calls.clear()
    assert len(xml(manager.reconnect())) == 6
    assert sum(name.startswith("cinder") for name in cloud.calls) == 1

    for guest, disks in guests.items():
        guest.start()
        assert guest.disks() == disks


def test_reconnecting_a_host_still_tells_of_an_evacuated_instance(p):
    stays, volume = p.cloud.boot_guest(host="a"), p.cloud.create_volume()
    p.a.attach(stays.id, volume)
    p.boot(p.b.prepare_move(p.lose_a(), fenced=True))
    p.cloud._gate.changed = lambda request: None  # its paths are stale

    failed = {each.instance_id for each in p.a.reconnect() if each.error}

    assert failed == {p.id}

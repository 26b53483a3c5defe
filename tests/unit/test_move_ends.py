"""Ends of a move that come late, or that the domain contradicts."""

import pytest

from computevol import Conflict, InvalidRequest, NewVolume
from computevol.model import NOBODY
from computevol.testing import Crash
from tests.unit.two_hosts import LONG, Pair, xml


def test_a_destination_keeps_the_last_attachments_of_its_domain(p):
    handover = p.begin()
    p.migrate(handover)
    xml(p.a.recover())
    p.guest.stop()

    with pytest.raises(Conflict, match="would lose them"):
        p.b.abort_move(handover)

    xml(p.b.finish_move(handover))
    p.rests("b")


def test_a_destination_gives_up_what_its_source_has_detached_since(p):
    handover = p.begin()
    p.b.prepare_move(handover)
    p.a.abort_move(handover)
    xml(p.a.detach_many(p.id, [p.v, p.w]))

    xml(p.b.abort_move(handover))

    assert p.cloud.cinder.status(p.v) == "available"


@pytest.mark.parametrize("cold", [False, True])
def test_a_late_finish_of_an_aborted_move_changes_nothing(p, cold):
    if cold:
        p.guest.destroy()
    handover = p.begin()
    p.b.prepare_move(handover)
    p.a.abort_move(handover)
    if not cold:
        p.guest.stop()

    with pytest.raises(Conflict, match="was aborted"):
        p.a.finish_move(handover)

    xml(p.b.abort_move(handover))
    p.rests("a", goal="reserved" if cold else "attached")


def test_a_guest_that_migrates_after_its_time_is_let_go(p):
    handover = p.begin()
    disks = xml(p.b.prepare_move(handover))
    p.cloud.clock.advance(LONG)
    xml(p.a.recover())
    p.guest = p.guest.migrate(p.cloud.host("b"), disks)

    xml(p.b.finish_move(handover) + p.a.finish_move(handover))

    p.rests("b")


def test_a_live_move_does_not_finish_without_its_guest(p):
    handover = p.begin()
    p.b.prepare_move(handover)

    with pytest.raises(Conflict, match="has not come"):
        p.b.finish_move(handover)

    xml(p.b.abort_move(handover) + p.a.abort_move(handover))
    p.rests("a")


def test_no_request_reaches_the_record_of_a_move(p):
    p.migrate(p.begin())
    with pytest.raises(Conflict, match="is moving"):
        p.b.attach(p.id, NOBODY)


def test_a_hand_over_is_not_of_a_host_that_lacks_the_instance():
    p = Pair(True)
    with pytest.raises(InvalidRequest, match="has its volumes on a"):
        p.b.handover(p.id, host="a.example")


@pytest.mark.parametrize("on_return", ["recover", "finish_move", "teardown"])
@pytest.mark.parametrize("shared", [False, True])
def test_a_host_that_returns_deletes_no_volume_that_was_given_out(
    shared, on_return
):
    for skip in range(3, 9):
        p = Pair(shared)
        p.cloud.fail("cinder.*", "crash-after", skip=skip)
        with pytest.raises(Crash):
            p.a.attach(p.id, NewVolume(name="new", size=1))
        handover, stale = p.lose_a(), p.guest
        if shared:
            handover = p.b.handover(p.id, host="a")
        p.boot(p.b.prepare_move(handover, fenced=True))
        xml(p.b.finish_move(handover))
        new = p.b.attach(p.id, NewVolume(name="new", size=1)).volume_id
        p.guest.write(new, "precious")
        p.b.detach(p.id, new)

        stale.destroy()
        args = {"recover": (), "finish_move": (handover,), "teardown": (p.id,)}
        getattr(p.a, on_return)(*args[on_return])

        assert p.cloud.cinder.status(new) == "available", skip

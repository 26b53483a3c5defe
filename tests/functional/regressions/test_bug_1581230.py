"""Launchpad 1581230: the volume's status is checked before reserving.

Nova read a volume's status and judged it, and then asked Cinder to reserve
it, which judges it again. The first check was stale by the time of the second,
and wrong for any status that Nova did not know. Only the availability zone
needs a check of our own, because Cinder is never told the instance's.
"""

import concurrent.futures
import threading

import pytest

import computevol
from tests.lab.places import ATTACHED, NOWHERE


def test_a_status_that_we_have_never_heard_of(
    proxy, manager, places, guest, volume
):
    future = proxy.on(
        "GET",
        f"/volumes/{volume}",
        edit=lambda reply: reply["volume"].update(status="defragmenting"),
        times=None,
    )

    assert manager.attach(guest.id, volume).outcome == "attached"
    assert future.hits and places(guest, volume) == ATTACHED


def test_a_status_other_than_available_that_cinder_accepts(
    cloud, manager, places, guest, volume
):
    cloud.set_status(volume, "downloading")

    assert manager.attach(guest.id, volume).outcome == "attached"
    assert places(guest, volume) == ATTACHED


def test_a_volume_shows_available_and_is_then_refused(
    cloud, proxy, command, places, guest, volume
):
    proxy.on(
        "POST",
        "/attachments",
        before=lambda call: cloud.set_status(volume, "maintenance"),
    )

    run = command.json("volume-attach", guest.id, volume)

    assert proxy.calls[0].reply["volume"]["status"] == "available"
    assert run.ended == (1, "failed")
    assert "the current status is maintenance" in run.row["message"]
    assert places(guest, volume) == NOWHERE


def test_two_instances_race_for_one_volume(
    manager, places, guest, other_guest, volume
):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        tries = {
            each: pool.submit(manager.attach, each.id, volume)
            for each in (guest, other_guest)
        }

    winner, loser = sorted(tries, key=lambda g: bool(tries[g].exception()))
    assert tries[winner].result().outcome == "attached"
    assert isinstance(tries[loser].exception(), computevol.Conflict)
    assert places(winner, volume) == ATTACHED
    assert places(loser, volume).but(exports=()) == NOWHERE


def test_two_hosts_race_and_only_cinder_can_decide(
    cloud, proxy, make_manager, tmp_path, guest, other_guest, volume
):
    hosts = {
        each: make_manager(
            DEFAULT={"host": each.name, "state_path": tmp_path / each.name}
        )
        for each in (guest, other_guest)
    }
    both = threading.Barrier(2, timeout=60)
    proxy.on("POST", "/attachments$", before=lambda _: both.wait(), times=2)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        tries = {g: pool.submit(hosts[g].attach, g.id, volume) for g in hosts}

    winner, loser = sorted(tries, key=lambda g: bool(tries[g].exception()))
    assert tries[winner].result().outcome == "attached"
    assert isinstance(tries[loser].exception(), computevol.Conflict)
    assert [a["instance"] for a in cloud.attachments(volume)] == [winner.id]
    assert cloud.exports(volume) == [winner.name]
    assert hosts[loser].mappings(debts=True) == []
    assert not loser.has_disk(volume)


def test_another_zone_is_refused_only_without_cross_az_attach(
    cloud, make_manager, manager, places, guest
):
    volume = cloud.create_volume(availability_zone="zone2")
    strict = make_manager(cinder={"cross_az_attach": False})

    with pytest.raises(computevol.Conflict, match="zone2"):
        strict.attach(guest.id, volume)
    assert places(guest, volume) == NOWHERE
    assert cloud.status(volume) == "available"

    assert manager.attach(guest.id, volume).outcome == "attached"
    manager.detach(guest.id, volume)

    same = strict.attach(guest.id, volume, availability_zone="zone2")
    assert same.outcome == "attached"

"""Launchpad 1581230: the volume's status is checked before reserving.

Nova read a volume's status and judged it, and then asked Cinder to reserve
it, which judges it again. The first check was stale by the time of the second,
and wrong for any status that Nova did not know.
"""

from __future__ import annotations

import concurrent.futures
import threading

import pytest
import requests

from computevol import Conflict, VolumeManager
from computevol.conformance._site import Site
from computevol.conformance._states import NOWHERE, is_attached
from computevol.conformance._wire import Send, Wire, reply


def test_a_status_that_we_have_never_heard_of(
    site: Site, manager: VolumeManager, stopped: str, volume: str
) -> None:
    """LP 1581230: an unknown status stops no attach."""

    def from_the_future(send: Send) -> requests.Response:
        shown = send().json()["volume"] | {"status": "defragmenting"}
        return reply(200, {"volume": shown})

    rule = site.wire.on(f"GET .*/volumes/{volume}", from_the_future)

    assert manager.attach(stopped, volume).outcome == "attached"

    assert rule.hits and is_attached(site, stopped, volume)


def test_a_volume_shows_available_and_is_then_refused(
    site: Site, manager: VolumeManager, stopped: str, volume: str
) -> None:
    """LP 1581230: a late refusal leaves nothing behind."""

    def an_admin_is_faster(send: Send) -> requests.Response:
        site.act(volume, "os-reset_status", status="maintenance")
        return send()

    site.wire.on("POST .*/attachments$", an_admin_is_faster)

    with pytest.raises(Conflict, match="maintenance"):
        manager.attach(stopped, volume)

    assert site.places(stopped, volume) == NOWHERE


def test_two_instances_race_for_one_volume(
    site: Site, manager: VolumeManager, stopped: str, volume: str
) -> None:
    """LP 1581230: of two instances, one gets the volume."""
    if site.volume(volume)["multiattach"]:
        pytest.skip("both may have it")
    guests = (stopped, site.define_guest())
    with concurrent.futures.ThreadPoolExecutor() as pool:
        tries = {g: pool.submit(manager.attach, g, volume) for g in guests}

    winner, loser = sorted(tries, key=lambda g: bool(tries[g].exception()))
    assert isinstance(tries[loser].exception(), Conflict)
    assert is_attached(site, winner, volume)
    assert [each.instance_id for each in site.attachments(volume)] == [winner]
    assert manager.mappings(loser, debts=True) == []


def test_two_hosts_race_and_only_cinder_can_decide(
    site: Site, volume: str
) -> None:
    """LP 1581230: of two hosts, one reserves the volume."""
    if site.volume(volume)["multiattach"]:
        pytest.skip("both may have it")
    wire, both = Wire(), threading.Barrier(2, timeout=60)

    def together(send: Send) -> requests.Response:
        both.wait()
        return send()

    wire.on("POST .*/attachments$", together, times=2)
    hosts = {
        site.define_guest(): site.new_manager(f"conformance-{name}", wire)
        for name in "ab"
    }
    with concurrent.futures.ThreadPoolExecutor() as pool:
        tries = {g: pool.submit(hosts[g].reserve, g, volume) for g in hosts}

    winner, loser = sorted(tries, key=lambda g: bool(tries[g].exception()))
    assert isinstance(tries[loser].exception(), Conflict)
    assert [each.instance_id for each in site.attachments(volume)] == [winner]
    assert hosts[loser].mappings(debts=True) == []

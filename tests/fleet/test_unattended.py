"""``repair --unattended``. Each run is a new command, as from a timer."""

import argparse
import dataclasses
import io
import json
import random
import types

import pytest

from computevol import VolumeManager
from computevol.adapters.no_libvirt import NoGuests
from computevol.cmd import unattended as command
from computevol.engine.dispatch import Dispatch
from computevol.engine.operations import unattended
from computevol.policy.unattended import Rules
from tests.states import space
from tests.states.agreement import disagreements
from tests.states.harm import Watch
from tests.states.world import CONTROLLER, World
from tests.unit.explain.site import Hung

RESET = "status=detaching"
#: Where a detach can die: the disk is half gone, gone, and released.
HALF = "action=detach,status=detaching,home=live-only"
UNPLUGGED = "action=detach,status=detaching,home=running-without"
RELEASED = "action=detach,row=deleted,attachments=none,home=running-without"


class Timer:
    def __init__(self, state, folder, **settings):
        self.world = World(space.State.named(state))
        self.folder, self.clock = folder, self.world.cloud.clock
        parts = self.world.managers["a"]._parts
        self.parts = dataclasses.replace(parts, **settings)
        (folder / "conf").write_text(f"[DEFAULT]\nstate_path = {folder}\n")

    def run(self, *words, after=150):
        class Repair(command.Repair):
            """On the fakes."""

            def open(_):
                return VolumeManager(self.parts)

        self.clock.advance(after)
        app = types.SimpleNamespace(stdout=io.StringIO())
        files = argparse.Namespace(
            config_file=[self.folder / "conf"], config_dir=[]
        )
        repair = Repair(app, files)
        words = ["--unattended", "-f", "json", *map(str, words)]
        code = repair.run(repair.get_parser("repair").parse_args(words))
        self.rows = json.loads(app.stdout.getvalue() or "[]")
        return code

    def runs(self, count, *words, **options):
        return [self.run(*words, **options) for _ in range(count)]

    @property
    def has_disk(self):
        (guest,) = self.world.guests()
        return any(each.disk.target == "vdb" for each in guest._live)


@pytest.fixture
def timer(tmp_path):
    return lambda state, **settings: Timer(state, tmp_path, **settings)


@pytest.mark.parametrize("state", [RESET, UNPLUGGED, RELEASED])
def test_the_third_run_mends(timer, state):
    timer = timer(state)
    assert timer.runs(2) == [3, 3] and disagreements(timer.world)
    assert timer.run() == 0
    assert disagreements(timer.world) == []
    assert timer.has_disk == (state == RESET)


def test_neither_many_quick_runs_nor_two_far_apart_are_enough(timer):
    timer = timer(RESET)
    assert timer.runs(5, after=1) == [3] * 5
    (timer.folder / "sightings.json").write_text("[1, 2")
    assert timer.runs(3, after=9000) == [3, 3, 0]


def test_a_finding_that_changes_begins_anew(timer):
    timer = timer(RESET)
    timer.runs(2)
    timer.world.cinder.reset_status(timer.world.old.id, "attaching")
    assert timer.runs(3) == [3, 3, 0]


def test_a_place_that_cannot_be_read_breaks_the_count(timer):
    timer = timer(RESET)
    timer.runs(2)
    timer.world.cloud.fail("cinder.all_attachments", times=None)
    assert timer.run() == 1
    timer.world.cloud.heal()
    assert timer.runs(3) == [3, 3, 0]


def test_a_hung_guest_holds_back_no_other(timer):
    timer = timer(RESET)
    hung = timer.world.cloud.boot_guest(host="a")
    guests = Hung(timer.parts.guest, hung.id)
    timer.parts = dataclasses.replace(timer.parts, guest=guests)
    assert timer.runs(3) == [1] * 3
    assert timer.world.cinder.status(timer.world.old.id) == "in-use"


def test_a_controller_mends_nothing_that_it_sees_in_part(timer):
    timer = timer("status=detaching,home=running-without")
    parts = timer.world.managers[CONTROLLER]._parts
    timer.parts = dataclasses.replace(parts, guest=NoGuests())
    assert timer.runs(3) == [4] * 3


def test_a_change_after_the_last_sighting_is_left(timer):
    timer, rules = timer(RESET), Rules(sightings=2, seconds=0)
    call = Dispatch(timer.parts, "repair", 60)
    plan = unattended.look(call, rules, {})
    plan = unattended.look(call, rules, plan.sightings)
    timer.world.cinder.reset_status(timer.world.old.id, "attaching")

    (result,) = unattended.mend(call, rules, plan.due)

    assert "changed since it was seen" in result.message
    assert disagreements(timer.world)


def test_a_disk_is_taken_from_a_guest_only_if_that_is_allowed(timer):
    timer = timer(HALF)
    assert timer.runs(4) == [4] * 4 and timer.has_disk
    assert "--may-unplug" in timer.rows[0]["message"]
    assert timer.runs(3, "--may-unplug") == [3, 3, 0]
    assert not timer.has_disk and disagreements(timer.world) == []


def test_it_goes_on_only_to_what_is_allowed(timer):
    timer = timer(f"{RESET},size=grown")
    assert timer.runs(3, "--allow", "volume-stuck") == [3, 3, 1]
    assert "What is left is not-extended" in timer.rows[0]["message"]
    assert timer.runs(3, "--allow", "volume-stuck") == [4] * 3
    assert timer.runs(3) == [3, 3, 0]


def test_a_dry_run_counts_for_nothing(timer):
    timer = timer(RESET)
    assert timer.runs(3, "--dry-run") == [3] * 3
    assert timer.runs(2) == [3, 3]
    assert timer.run("--dry-run") == 0
    assert timer.rows[0]["outcome"] == "planned"
    assert disagreements(timer.world)


def test_above_the_cap_nothing_is_mended(timer, caplog):
    timer = timer(RESET, max_repairs=1)
    world, metrics = timer.world, timer.folder / "metrics.prom"
    world.cinder.reset_status(world.sibling.id, "attaching")

    assert timer.runs(4, "--textfile", metrics) == [5] * 4

    assert "ALARM: there are 2 findings" in caplog.text
    assert "computevol_unattended_alarm 1.0" in metrics.read_text()
    world.cinder.reset_status(world.sibling.id, "in-use")
    assert timer.runs(3, "--textfile", metrics) == [3, 3, 0]
    assert "computevol_unattended_alarm 0.0" in metrics.read_text()
    assert 'findings{outcome="mended"} 1.0' in metrics.read_text()


@pytest.mark.parametrize(
    "words", ["--allow unreadable", "--allow x", "--sightings 1", "vm1"]
)
def test_bad_options(timer, words):
    assert timer(RESET).run(*words.split()) == 2


def test_no_state_comes_to_harm_or_loses_a_disk():
    def disks(world):
        return {
            (host, guest.id, drive.disk.target)
            for host, machine in world.hosts.items()
            for guest in machine.guests()
            for drive in guest._live
        }

    rules, mended = Rules(sightings=2, seconds=0), 0
    for state in random.Random(0).sample(space.states(0, 0), 130):
        world = World(state)
        watch, before = Watch(world), disks(world)
        for manager in world.managers.values():
            call = Dispatch(manager._parts, "repair", 60)
            plan = unattended.look(call, rules, {})
            if plan.waiting:
                plan = unattended.look(call, rules, plan.sightings)
            watch.before(set(), ours=True)
            for result in unattended.mend(call, rules, plan.due):
                assert "since it was seen" not in (result.message or ""), state
                mended += result.error is None
            watch.after()
        assert disks(world) >= before, state
    assert mended > 10

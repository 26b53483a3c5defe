"""explain against audit, on a sample of the states that Nova can leave."""

import dataclasses
import random

import pytest

from computevol import VolumeManager
from computevol.adapters import snapshots
from computevol.policy.explanation import replay
from tests.states.space import states
from tests.states.world import World
from tests.unit.explain.site import command


def named(findings):
    return {(f.name, f.volume_id, f.message, f.next_command) for f in findings}


@pytest.mark.parametrize(
    "count", [12, pytest.param(400, marks=pytest.mark.slow)]
)
def test_each_finding_is_marked_and_survives_the_file(tmp_path, count):
    path = tmp_path / "saved.json"
    for state in random.Random(count).sample(states(), count):
        world, readings = World(state), []
        for usual in world.managers.values():
            nova = world.database._adapter  # which has the history too
            parts = dataclasses.replace(usual._parts, nova=nova)
            manager = VolumeManager(parts)

            found = manager.explain(world.instance)

            audited = manager.audit(world.instance)
            assert named(found.findings) == named(audited), state.faults
            assert found.entries, state.faults
            for entry in found.entries:
                wrong = entry.verdict == "wrong"
                assert bool(entry.disagree) == wrong, (state.faults, entry)
            readings += found._readings
        snapshots.save(path, readings)
        assert replay.explain({"": snapshots.load(path)}, None) == (
            replay.explain({"": readings}, None)
        )
        lines = command("explain", "--load", path).stdout.splitlines()
        assert max(map(len, lines)) < 80, state.faults

"""A short run of the simulation. tools/simulate makes the long one."""

import collections

import pytest

from tests.proof import simulation


@pytest.mark.parametrize("seed", [1, 2])
def test_random_histories_break_no_rule_and_come_to_rest(seed):
    counts = collections.Counter()

    for failure in simulation.simulate(3000, seed, counts):
        pytest.fail(simulation.explain(*failure), pytrace=False)

    for verb in ("attach", "detach", "connect", "swap", "refresh", "recover"):
        assert counts[f"{verb} done"] > 0
    assert counts["faults"] > 300


def test_a_history_replays_exactly_from_what_is_printed():
    told = simulation.tell(7, simulation.history(7))

    code = told.rpartition("--replay ")[2].strip("'")

    assert simulation.tell(*simulation.parse(code)) == told

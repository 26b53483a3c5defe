"""A short run of the simulation. tools/simulate makes the long one."""

import collections

import pytest

from computevol import Unavailable
from computevol.testing import Fault
from computevol.testing._faults import Trouble
from tests.proof import simulation
from tests.proof.world import World


@pytest.mark.parametrize("seed", [1, 2])
def test_random_histories_break_no_rule_and_come_to_rest(seed):
    counts = collections.Counter()

    for failure in simulation.simulate(3000, seed, counts, share=0):
        pytest.fail(simulation.explain(*failure), pytrace=False)

    for verb in ("attach", "detach", "connect", "swap", "refresh", "recover"):
        assert counts[f"{verb} done"] > 0
    assert counts["faults"] > 300


def test_random_histories_do_no_harm_on_shared_hosts():
    counts = collections.Counter()

    for failure in simulation.simulate(1000, 1, counts, share=1):
        pytest.fail(simulation.explain(*failure), pytrace=False)

    for name in (
        "commands pasted",
        "flows in which Nova died",
        "stores restored",
        "refresh done",
        "finding guest-outlived-instance",
        "finding orphan-device",
        "finding unfinished-swap",
        "finding unmapped-attachment",
        "finding volume-stuck",
    ):
        assert counts[name] > 0, name


def test_a_reservation_that_passes_for_an_older_one_is_counted():
    """Within one second, another's goes and our unanswered one is made."""
    world = World(1)
    cinder, instance = world.cinder, world.instances[0]
    volume = world.cloud.create_volume()
    theirs = cinder.create_attachment(volume, world.cloud.new_id())
    world.rules.orphans.add(cinder._volume(volume).storage)

    def choose(request, args):
        if request.name == "cinder.create" and theirs in cinder._attachments:
            cinder.delete_attachment(theirs)
            world.rules.orphans.clear()
            return Trouble(Fault.DRIVER_ERROR)
        return world._choose(request, args)

    world.cloud._gate.choose = choose

    with pytest.raises(Unavailable):
        world.managers["a"].attach(instance.id, volume)

    assert [each.status for each in cinder.attachments(volume)] == ["reserved"]
    assert world.counts["reservations that passed for older"] == 1


@pytest.mark.parametrize("seed", [7, simulation.SHARED + 7])
def test_a_history_replays_exactly_from_what_is_printed(seed):
    told = simulation.tell(seed, simulation.history(seed))

    code = told.rpartition("--replay ")[2].strip("'")

    assert simulation.tell(*simulation.parse(code)) == told

"""kill -9 the real command around each of its calls, and then go on."""

import itertools
import signal
import subprocess
import sys

import pytest

from tests.lab import ROOT
from tests.lab.places import ATTACHED, NOWHERE

ENDS = {"attach": ATTACHED, "detach": NOWHERE}
OPPOSITE = {"attach": "detach", "detach": "attach"}
FOLLOW_UPS = ["same", "recover", "opposite"]


@pytest.fixture
def kill_at(cloud, config, manager, command, places, guest, volume):
    """Returns the point's name, or None if the command ended before it."""
    written = []

    def write():
        written.append(f"write {len(written)}")
        guest.write(volume, written[-1])

    def kill_at(where, verb, follow_up):
        if verb == "attach":
            manager.detach(guest.id, volume)
        elif manager.attach(guest.id, volume).outcome == "attached":
            write()
        ids = (guest.id, volume)
        killed = subprocess.run(
            [
                *(sys.executable, ROOT / "tests/lab/killed.py", str(where)),
                *("--config-file", config, f"volume-{verb}", *ids),
            ],
            capture_output=True,
            text=True,
        )
        if killed.returncode == 0:
            return None
        assert killed.returncode == -signal.SIGKILL, killed.stderr
        point = killed.stderr.splitlines()[-1]

        if follow_up == "recover":
            # Killed before its first write, it has not been asked for yet.
            goals = [each.goal for each in manager.mappings(debts=True)]
            goal = "attach" if goals == ["attached"] else "detach"
            run = command("recover")
        else:
            goal = verb if follow_up == "same" else OPPOSITE[verb]
            run = command(f"volume-{goal}", *ids)
        assert run.code == 0, (point, run.stderr)
        assert places(guest, volume) == ENDS[goal], point
        if goal == "attach":
            assert guest.read(volume) == written[-1], point
        else:
            assert not any(volume in path for path in guest.open_files())
            with open(cloud.path(volume), "rb") as file:
                assert file.readline().decode() == f"{written[-1]}\n", point
        return point

    manager.attach(guest.id, volume)
    write()
    return kill_at


@pytest.mark.parametrize("verb", ENDS)
def test_some_kills(kill_at, verb):
    follow_ups = itertools.cycle(FOLLOW_UPS)
    points = {
        "attach": ["libvirt attachDeviceFlags", "store commit", "cinder POST"],
        "detach": [
            "libvirt detachDeviceAlias",
            "store commit",
            "cinder DELETE",
        ],
    }[verb]
    for point in points:
        assert kill_at(f"after {point}", verb, next(follow_ups))


@pytest.mark.slow
@pytest.mark.timeout(0)
@pytest.mark.parametrize("follow_up", FOLLOW_UPS)
@pytest.mark.parametrize("verb", ENDS)
def test_every_kill(kill_at, verb, follow_up, record_property):
    points = []
    while point := kill_at(len(points) + 1, verb, follow_up):
        points.append(point)
    record_property("kills", len(points))
    assert {point.split()[2] for point in points} == {
        "cinder",
        "libvirt",
        "store",
    }

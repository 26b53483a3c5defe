"""Repair with nobody at the keyboard, and the playbooks on both nodes."""

import pytest

from tests.lab import Command
from tests.stock.cloud import until
from tests.stock.operations import Detach
from tests.stock.scene import Scene


@pytest.fixture
def scenes(stock, made):
    def scenes(count):
        new = [Scene(stock, "compute1") for _ in range(count)]
        for scene in new:
            scene.make_volume()
            made[1].append(scene.volume)
            scene.boot()
            made[0].append(scene.server)
        for scene in new:
            scene.server.wait_for_boot()
        return new

    return scenes


def test_a_detach_whose_nova_compute_was_killed_ends_right(
    stock, compute, scenes
):
    points = Detach().points()[:-1]  # after the last, nothing is left to do
    held = dict(zip(points, scenes(len(points)), strict=True))
    for point, scene in held.items():
        scene.watch()
        scene.hold_at(point)
        Detach().start(scene)
        scene.wait_until_held(point)
    stock.kill(compute.service)
    for scene in held.values():
        scene.let_go()
    assert all(scene.disagreements() for scene in held.values())
    configs = [*compute._configs, compute._at_once]
    words = [word for each in configs for word in ("--config-file", each)]
    words += ["repair", "--unattended", "--watch", "--interval", "2"]
    words += ["--unchanged-for", "5"]
    # Its disk has left the persistent definition, and the guest still has it.
    half = held.pop("source-disk-detach-1")

    def watch(scenes, *more):
        process = Command(None).start(*words, *more)
        try:
            until(lambda: not any(s.disagreements() for s in scenes), 120)
        finally:
            process.terminate()
            run = Command(None).finish(process)
            print(run.stderr)
        assert run.code == 0
        return run.stderr

    assert "needs --may-unplug" in watch(held.values())
    assert half.volume.id in compute.domain(half.server.id).live
    watch([half], "--may-unplug")

    for point, scene in [*held.items(), ("half", half)]:
        scene.check(point, attached=point == "source-start-1")

"""Real calls, which tools/compat makes with old and new libraries."""

import json
import pathlib
import subprocess
import sys

import pytest

from tests.lab import ROOT
from tests.lab.places import ATTACHED, NOWHERE


def test_an_attach_and_a_detach(manager, places, guest, volume):
    assert manager.attach(guest.id, volume).outcome == "attached"
    guest.write(volume, "hello")
    assert places(guest, volume) == ATTACHED
    assert manager.audit(guest.id) == []

    assert manager.detach(guest.id, volume).outcome == "detached"
    assert places(guest, volume) == NOWHERE


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("dist") / "computevol.pyz"
    subprocess.run([ROOT / "tools/bundle", path], check=True)
    return path


def test_the_bundle_runs_on_these_libraries(
    bundle, config, places, tmp_path, guest, volume
):
    def run(*words):
        done = subprocess.run(
            [sys.executable, "-I", bundle, "--config-file", config, *words],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("doctor")
    run("volume-attach", guest.id, volume)
    assert places(guest, volume) == ATTACHED
    assert volume in run("explain", volume)
    run("volume-detach", guest.id, volume)
    assert places(guest, volume) == NOWHERE


def test_under_eventlet_a_frozen_qemu_stops_no_green_thread(
    cloud, config, places, guest
):
    volumes = [cloud.create_volume() for _ in range(2)]
    script = pathlib.Path(__file__).with_name("green.py")
    with subprocess.Popen(
        [sys.executable, script, config, guest.id, *volumes],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as agent:

        def go_on():
            print(file=agent.stdin, flush=True)
            return json.loads(agent.stdout.readline())

        try:
            assert json.loads(agent.stdout.readline())[0] == ["attached"] * 2
            with guest.frozen():
                outcomes, longest_gap = go_on()
            assert outcomes == ["detach-pending"] * 2
            # It would have stood still for as long as QEMU did.
            assert longest_gap < 4
            assert all(each.endswith("detached") for each in go_on()[0])
            print(file=agent.stdin, flush=True)
            assert agent.wait(60) == 0
        finally:
            agent.kill()
    assert [places(guest, each) for each in volumes] == [NOWHERE] * 2

"""The README's first command."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.lab import ROOT


@pytest.fixture
def demo(tmp_path):
    """In a process group of its own, as under a terminal."""
    with subprocess.Popen(
        [ROOT / "tools/demo"],
        cwd=tmp_path,
        env=os.environ
        | {"TMPDIR": str(tmp_path), "COMPUTEVOL_VENV": sys.prefix},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        yield process
        process.terminate()


def running_in(folder):
    return [
        process.info
        for process in psutil.process_iter(["cmdline"])
        if str(folder) in " ".join(process.info["cmdline"] or ())
    ]


def test_it_tells_the_whole_story_and_leaves_nothing(demo, tmp_path):
    story = demo.stdout.read()

    assert demo.wait() == 0, story
    explained = ("! Cinder", "computevol repair: done, by")
    for words in ("Hello from the guest", "already-detached", *explained):
        assert words in story
    assert running_in(tmp_path) == list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_ctrl_c_leaves_nothing(demo, tmp_path):
    assert any("1. Attach" in line for line in demo.stdout)
    assert running_in(tmp_path)

    os.killpg(demo.pid, signal.SIGINT)

    assert "Traceback" not in demo.stdout.read()
    assert demo.wait() == 130
    assert running_in(tmp_path) == list(tmp_path.iterdir()) == []

"""Whole processes, against the least that each could be."""

import functools
import os
import subprocess
import sys

from benchmarks.common import interleaved, ms, ratio, services, timed
from tests.lab import ROOT, write_config
from tests.lab.command import PROGRAM


def compare(work, ours, floor, rounds):
    # An installed program has its byte code.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    call = functools.partial(
        subprocess.run, check=True, capture_output=True, env=environment
    )
    took = interleaved(
        {
            "computevol": lambda: {work: timed(call, ours)},
            "floor": lambda: {work: timed(call, floor)},
        },
        rounds,
    )
    return {
        "work": work,
        "computevol, ms": ms(took["computevol", work]),
        "floor, ms": ms(took["floor", work]),
        "/ floor": ratio(took["computevol", work], took["floor", work]),
    }


def run(scale):
    with services() as (lab, folder):
        cloud, hypervisor = lab.cloud, lab.hypervisor()
        config = write_config(folder / "computevol.conf", cloud, hypervisor)
        ids = (hypervisor.define().id, cloud.create_volume())
        detach = [PROGRAM, "--config-file", config, "volume-detach", *ids]
        subprocess.run(detach, check=True, capture_output=True)  # the store
        return [
            compare(
                "volume-detach, nothing to do",
                detach,
                [
                    sys.executable,
                    ROOT / "benchmarks/bare_detach.py",
                    config,
                    *ids,
                ],
                15 * scale,
            ),
            compare(
                "--help",
                [PROGRAM, "--help"],
                [sys.executable, "-c", "import cliff.app"],
                30 * scale,
            ),
        ]

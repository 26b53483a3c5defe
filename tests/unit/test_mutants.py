"""A few of the mutants, for real. tools/mutants runs them all."""

import pathlib
import subprocess
import sys

from tests.proof.mutants import MUTANTS

ROOT = pathlib.Path(__file__).parents[2]


def test_the_sample_is_caught():
    count = sum(each.sample for each in MUTANTS)

    done = subprocess.run(
        [sys.executable, ROOT / "tools/mutants", "--sample"],
        capture_output=True,
        text=True,
    )

    assert count >= 3
    assert f"{count} of {count} mutants were caught" in done.stdout, done

"""Fail each external call of each operation, in each way, and then another."""

import os

import pytest

from tests.proof.sweep import CASES, Sweep, report

every_case = pytest.mark.parametrize("case", CASES, ids="/".join)


def check(sweep, record_property):
    tally = sweep.run()
    for name in ("singles", "pairs", "excused"):
        record_property(name, getattr(tally, name))
    if tally.failures:
        pytest.fail(report(sweep.case, tally.failures[0]), pytrace=False)
    assert tally.singles > 0


@every_case
def test_every_fault_and_some_pairs(case, record_property):
    seed = os.environ.get("COMPUTEVOL_SEED", "0")
    check(Sweep(case, share=0.003, seed=seed), record_property)


@pytest.mark.slow
@every_case
def test_every_pair_of_faults(case, record_property):
    check(Sweep(case), record_property)

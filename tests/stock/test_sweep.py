"""From every failure, the printed advice alone leads to a usable server."""

import os

import pytest

from tests.stock import figures, sweep
from tests.stock.cases import CASES


@pytest.fixture(scope="module")
def result_of(request, stock):
    """A case is run with the first of its batch, among those selected."""
    waiting = [
        item.callspec.params["case"]
        for item in request.session.items
        if item.module is request.module
    ]
    results = {}

    def result_of(case):
        if case in waiting:
            batch = sweep.batch_of(case, waiting)
            for each in batch:
                waiting.remove(each)
            results.update(zip(batch, sweep.run(stock, batch)))
            if os.environ.get("COMPUTEVOL_STOCK_RECORD"):
                figures.record(results[each] for each in batch)
        return results[case]

    return result_of


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_it_ends_right(result_of, case):
    result = result_of(case)
    if result.failure:
        pytest.fail("\n".join([*result.story, result.failure]), pytrace=False)

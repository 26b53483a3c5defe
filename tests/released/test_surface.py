"""Nothing that was released goes or changes. Anything may be added."""

import pathlib

import pytest

from tests.released import surface

RELEASED = set(
    pathlib.Path(__file__).with_name("surface.txt").read_text().splitlines()
)


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return surface.describe(tmp_path_factory.mktemp("surface"))


def test_every_released_fact_holds(today):
    # An argument may become optional.
    gone = sorted(f for f in RELEASED - today if " requires " not in f)

    assert not gone, "\n".join(["these were released:", *gone])


def test_nothing_released_requires_a_new_argument(today):
    required = [fact for fact in today - RELEASED if " requires " in fact]

    assert [f for f in required if f.split(" requires ")[0] in RELEASED] == []

"""Here the short names are the fakes', and not the lab's."""

import pytest

from tests.unit.two_hosts import Pair


@pytest.fixture
def cloud(fake_cloud):
    return fake_cloud


@pytest.fixture
def manager(fake_manager):
    return fake_manager


@pytest.fixture
def guest(fake_guest):
    return fake_guest


@pytest.fixture
def volume(fake_volume):
    return fake_volume


@pytest.fixture(params=[True, False], ids=["one store", "a store each"])
def p(request):
    return Pair(request.param)

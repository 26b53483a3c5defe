"""Fixtures for the stock cloud. See README.md."""

import os

import pytest

from tests.stock.cloud import Cloud
from tests.stock.resources import Server, Volume

FOLDER = os.environ.get("COMPUTEVOL_STOCK")

# They need a cloud that runs already. tools/stock-tests starts one.
collect_ignore_glob = [] if FOLDER else ["*"]


@pytest.fixture(scope="session")
def stock():
    cloud = Cloud(FOLDER)
    yield cloud
    cloud.close()


@pytest.fixture
def compute(stock):
    return stock.computes["compute1"]


@pytest.fixture
def made(stock):
    """The test's servers and volumes, which go afterwards with its faults."""
    servers, volumes = [], []
    yield servers, volumes
    stock.clear_faults()
    stock.revive()
    for each in [*servers, *volumes]:
        each.remove()
    stock.clear_stores()


@pytest.fixture
def make_server(stock, compute, made):
    def make_server(on=compute):
        server = Server(stock, on)
        made[0].append(server)
        server.wait_for_boot()
        return server

    return make_server


@pytest.fixture
def make_volume(stock, made):
    def make_volume(volume_type="one"):
        volume = Volume.create(stock, volume_type)
        made[1].append(volume)
        volume.wait_for("available")
        return volume

    return make_volume


@pytest.fixture
def server(make_server):
    return make_server()


@pytest.fixture
def volume(make_volume):
    return make_volume()

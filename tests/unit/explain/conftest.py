import contextlib

import pytest

from computevol.testing import FakeCloud
from tests.nova.cell import Cell
from tests.unit.explain.site import Site, Today


@pytest.fixture
def site(tmp_path):
    url = f"sqlite:///{tmp_path}/nova.sqlite"
    cloud = FakeCloud(shared_store=False, clock=Today())
    with cloud, contextlib.closing(Cell(url)) as cell:
        site = Site(cloud, cell, tmp_path)
        with contextlib.closing(site.tables):
            yield site

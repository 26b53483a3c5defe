"""pytest fixtures: ``pytest_plugins = ["computevol.testing.plugin"]``."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from computevol.api import VolumeManager
from computevol.testing import FakeCloud, FakeGuest


@pytest.fixture
def fake_cloud() -> Iterator[FakeCloud]:
    with FakeCloud() as cloud:
        yield cloud


@pytest.fixture
def fake_manager(fake_cloud: FakeCloud) -> VolumeManager:
    return fake_cloud.manager()


@pytest.fixture
def fake_guest(fake_cloud: FakeCloud) -> FakeGuest:
    """A running guest with no disk, on the manager's host."""
    return fake_cloud.boot_guest()


@pytest.fixture
def fake_volume(fake_cloud: FakeCloud) -> str:
    """The id of a new iSCSI volume."""
    return fake_cloud.create_volume()

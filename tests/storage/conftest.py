"""Tests that need the storage VM's kernel. tools/storage-tests runs them."""

import contextlib
import socket

import pytest

from computevol.host import BrickHost
from tests.storage.targets import Array
from tests.unit.host.machine import make_conf

# They log in to targets and mount as root, which is for that VM alone.
collect_ignore_glob = [] if socket.gethostname() == "storage-vm" else ["*"]


@pytest.fixture
def array():
    with contextlib.closing(Array()) as array:
        yield array


@pytest.fixture
def make_host(tmp_path):
    """Takes options of [libvirt]. All of a test's share one state_path."""
    return lambda **libvirt: BrickHost(make_conf(tmp_path, libvirt=libvirt))


@pytest.fixture
def host(make_host):
    return make_host()


@pytest.fixture
def multipath_host(make_host):
    return make_host(volume_use_multipath=True)


def pytest_exception_interact(node, report):
    """The run is long, so a failure is shown as it happens."""
    terminal = node.config.pluginmanager.get_plugin("terminalreporter")
    terminal.write_line("\n" + report.longreprtext)

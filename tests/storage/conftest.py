"""Tests that need the storage VM's kernel. tools/storage-tests runs them."""

import contextlib
import os
import socket
import types

import pytest

from computevol.adapters.host import BrickHost
from tests.lab.cloud import Cloud
from tests.lab.hypervisor import Hypervisor
from tests.storage.guests import define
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


@pytest.fixture(scope="session")
def cloud():
    """The one that tools/storage-tests has started outside the VM."""
    return Cloud(os.environ["OUT"])


@pytest.fixture(scope="session")
def guests(tmp_path_factory):
    hypervisor = Hypervisor(tmp_path_factory.mktemp("hv"))
    hypervisor.start()
    yield [define(hypervisor) for _ in range(2)]
    hypervisor.stop()


@pytest.fixture
def hypervisor(guests, array, cloud):
    yield guests[0].hypervisor
    for guest in guests:
        for disk in guest.live_disks():
            guest.unplug(disk.target)
    array.close()
    cloud.reset()


@pytest.fixture
def targets(proxy):
    """By a volume's id, the target in this VM that serves it.

    The lab's Cinder has no NVMe or NFS backend, so the proxy puts the details
    of a target in this VM into Cinder's answers.
    """
    targets = {}

    def edit(reply):
        one = (reply or {}).get("attachment")
        for each in [one] if one else (reply or {}).get("attachments", []):
            info = each.get("connection_info")
            if info and (target := targets.get(each["volume_id"])):
                del info["device_path"]
                info |= target.data | {
                    "driver_volume_type": target.protocol,
                    "volume_id": each["volume_id"],
                }

    for method in ("GET", "PUT", "POST"):
        proxy.on(method, r"/attachments(?!.*/action)", times=None, edit=edit)
    return targets


@pytest.fixture
def make_volume(cloud, targets, array):
    """Cinder's own iSCSI volume, or one of ours behind a Cinder record."""

    def make_volume(kind, suffix=""):
        if kind == "cinder-iscsi":
            id = cloud.create_volume("iscsi" + suffix)
            return types.SimpleNamespace(id=id, file=cloud.path(id))
        target = getattr(array, kind)()
        target.id = cloud.create_volume("file" + suffix)
        targets[target.id] = target
        return target

    return make_volume


def pytest_exception_interact(node, report):
    """The run is long, so a failure is shown as it happens."""
    terminal = node.config.pluginmanager.get_plugin("terminalreporter")
    terminal.write_line("\n" + report.longreprtext)

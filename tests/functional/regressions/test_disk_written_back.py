"""A disk that is written into a domain again keeps all that it had."""

import pytest

from tests.lab.guest import CONFIG
from tests.lab.tuning import settings, tune

slow = pytest.mark.slow


@pytest.fixture
def tuned(tmp_path, manager, stopped, volume):
    manager.attach(stopped.id, volume, device="/dev/vdb")
    return tune(stopped, "virtio", tmp_path)


def test_a_refresh_changes_only_the_source(
    cloud, proxy, manager, stopped, volume, tuned, tmp_path
):
    moved = tmp_path / "new-place"
    moved.symlink_to(cloud.path(volume))

    def move(reply):
        if details := reply["attachment"]["connection_info"]:
            details["device_path"] = str(moved)

    for method in ("POST", "PUT"):
        proxy.on(method, "^/attachments(/[^/]+)?$", times=None, edit=move)

    assert manager.refresh(stopped.id, volume).outcome == "done"

    _, disk = stopped.saved_disks()
    assert (disk.source, settings(disk)) == (str(moved), settings(tuned))


@slow
def test_a_refresh_that_recover_finishes(
    proxy, make_manager, stopped, volume, tuned, command
):
    proxy.on("PUT", "^/attachments/", status=503, times=None)
    run = command.json("volume-refresh", stopped.id, volume, "--timeout", 2)
    assert run.ended == (3, "pending")
    proxy.clear()

    assert [each.error for each in make_manager().recover()] == [None]

    assert stopped.saved_disks()[1].xml == tuned.xml


@slow
def test_a_reconnect(manager, stopped, tuned):
    assert [each.error for each in manager.reconnect(stopped.id)] == [None]
    assert stopped.saved_disks()[1].xml == tuned.xml


def test_a_repair_of_live_only(manager, stopped, tuned):
    stopped.power_on(wait=False)
    stopped.unplug(tuned.target, live=False)
    assert [each.name for each in manager.audit()] == ["live-only"]

    assert [each.error for each in manager.repair()] == [None]

    _, disk = stopped.saved_disks()
    assert (disk, settings(disk)) == (tuned, settings(tuned))


def test_a_repair_of_saved_only(manager, stopped, tuned):
    stopped.unplug(tuned.target, live=False)
    stopped.power_on(wait=False)
    stopped.domain.attachDeviceFlags(tuned.xml, CONFIG)
    assert [each.name for each in manager.audit()] == ["saved-only"]

    assert [each.error for each in manager.repair()] == [None]

    _, disk = stopped.live_disks()
    assert (disk, settings(disk)) == (tuned, settings(tuned))
    assert stopped.saved_disks()[1].xml == tuned.xml

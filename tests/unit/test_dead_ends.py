"""Requests that cannot be carried out say so, and end."""

import pytest

import computevol
from computevol.testing import Crash, FakeCloud


@pytest.fixture
def cloud():
    return FakeCloud(shared_store=False)


@pytest.fixture
def manager(cloud):
    return cloud.manager()


@pytest.fixture
def guest(cloud):
    return cloud.boot_guest()


@pytest.fixture
def volume(cloud):
    return cloud.create_volume()


def lose_the_store(cloud):
    cloud.host()._store._rows = {}


def move_to_bus(guest, bus):
    for drive in guest._live + guest._saved:
        drive.rewrite(drive.element.replace('"virtio"', f'"{bus}"'))


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("bus", ["sata", "ide"])
def test_a_bus_that_cannot_unplug(
    cloud, manager, guest, volume, bus, recorded
):
    manager.attach(guest.id, volume)
    move_to_bus(guest, bus)
    if not recorded:
        lose_the_store(cloud)
    before = manager.mappings(debts=True), guest.disks(saved=True)

    for dry_run in (True, False):
        with pytest.raises(
            computevol.Conflict, match=f"{bus}.*stop the guest"
        ):
            manager.detach(guest.id, volume, dry_run=dry_run)

    assert (manager.mappings(debts=True), guest.disks(saved=True)) == before
    guest.stop()
    assert manager.detach(guest.id, volume).outcome == "detached"


def test_a_guest_that_starts_before_its_sata_disk_has_gone(
    cloud, manager, guest, volume
):
    manager.attach(guest.id, volume)
    move_to_bus(guest, "sata")
    guest.stop()
    cloud.fail("guest.undefine", "crash")
    with pytest.raises(Crash):
        manager.detach(guest.id, volume)
    guest.start()

    (result,) = manager.recover()

    assert result.outcome == "detach-pending"
    assert "stop the guest" in result.message
    guest.stop()
    assert [each.outcome for each in manager.recover()] == ["detached"]


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("attach", "disconnect"),
        ("attach", "attach"),
        ("reserve", "attach"),
        ("connect", "attach"),
    ],
)
def test_a_volume_that_was_deleted(cloud, manager, guest, volume, first, then):
    getattr(manager, first)(guest.id, volume)
    cloud.cinder.delete_volume(volume)

    with pytest.raises(computevol.NotFound):
        getattr(manager, then)(guest.id, volume)

    assert manager.recover() == []
    assert guest.has_disk(volume) == (first == then)
    assert manager.detach(guest.id, volume).outcome == "detached"
    assert manager.audit() == manager.mappings(debts=True) == []


def test_a_dry_run_plans_no_attach_of_a_deleted_volume(
    cloud, manager, guest, volume
):
    cloud.fail("cinder.create", "crash")
    with pytest.raises(Crash):
        manager.attach(guest.id, volume)
    cloud.cinder.delete_volume(volume)

    (planned,) = manager.repair(dry_run=True)
    (real,) = manager.recover()

    assert planned.outcome == real.outcome == "failed"
    assert str(real.error) in planned.message


def test_a_dry_run_promises_no_delete_that_cinder_refuses(
    cloud, manager, guest, volume
):
    manager.attach(guest.id, volume, delete_on_termination=True)
    guest.stop()
    guest.undefine()
    (planned,) = manager.teardown(guest.id, dry_run=True)
    assert "delete the volume, unless" in planned.message
    cloud.fail("cinder.delete_volume", "crash")
    with pytest.raises(Crash):
        manager.teardown(guest.id)
    cloud.cinder.reset_status(volume, "maintenance")

    (planned,) = manager.teardown(guest.id, dry_run=True)
    (real,) = manager.teardown(guest.id)

    assert planned.error and "maintenance" in planned.message
    assert real.error and "maintenance" in real.message


def test_a_host_that_was_fenced_while_cinder_was_down(
    cloud, manager, guest, volume
):
    mapping = manager.attach(guest.id, volume).mapping
    cloud.manager("new").attach(
        cloud.boot_guest(guest.id, host="new").id, volume, moving_from=mapping
    )
    with cloud.cinder.outage():
        manager.detach(guest.id, volume, fenced="new", timeout=1)

    (result,) = manager.recover()

    assert result.outcome == "failed" and "--fenced new" in result.message
    manager.detach(guest.id, volume, fenced="new")
    assert cloud.cinder.status(volume) == "available"

"""A dry run refuses what the real run refuses, and changes nothing."""

import pytest

from computevol.testing import Crash


def root_disk(cloud, manager, guest, volume):
    manager.attach(guest.id, volume, boot_index=0)


def on_another_host(cloud, manager, guest, volume):
    made = cloud.cinder.create_attachment(volume, guest.id, "compute-2")
    cloud.cinder._complete(made)


def in_the_middle_of_a_swap(cloud, manager, guest, volume):
    manager.attach(guest.id, volume)
    cloud.fail("guest.end_copy", "crash")
    with pytest.raises(Crash):
        manager.swap(guest.id, volume, cloud.create_volume())


def an_export_that_another_guest_reads(cloud, manager, guest, volume):
    manager.attach(guest.id, volume)
    manager.disconnect(guest.id, volume)
    other = cloud.boot_guest()
    cloud.host()._store._rows = {}
    cloud.cinder.reset_status(volume, "available")
    manager.attach(other.id, volume)
    cloud.cinder._complete(
        cloud.cinder.create_attachment(volume, guest.id, "compute-1")
    )


@pytest.mark.parametrize(
    "cause",
    [
        root_disk,
        on_another_host,
        in_the_middle_of_a_swap,
        an_export_that_another_guest_reads,
    ],
)
def test_a_detach(fake_cloud, fake_manager, fake_guest, fake_volume, cause):
    cloud, manager, guest = fake_cloud, fake_manager, fake_guest
    cause(cloud, manager, guest, fake_volume)
    before = manager.mappings(debts=True), guest.disks()

    (planned,) = manager.detach_many(
        guest.id, [fake_volume], dry_run=True, timeout=0
    )
    assert (manager.mappings(debts=True), guest.disks()) == before
    (real,) = manager.detach_many(guest.id, [fake_volume], timeout=0)

    assert planned.error is not None
    assert str(planned.error) in str(real.error)


def test_a_detach_just_after_a_pivot(
    fake_cloud, fake_manager, fake_guest, fake_volume
):
    new = fake_cloud.create_volume()
    fake_manager.attach(fake_guest.id, fake_volume)
    fake_cloud.fail("guest.end_copy", "crash-after")
    with pytest.raises(Crash):
        fake_manager.swap(fake_guest.id, fake_volume, new)

    result = fake_manager.detach(fake_guest.id, new, dry_run=True)

    assert "unplug" in result.message
    assert fake_guest.has_disk(new)

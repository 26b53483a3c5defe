"""Repeated and changed requests, on the fakes."""

import pytest

import computevol
from computevol import NewVolume
from computevol.testing import FakeCloud

DATA = NewVolume(name="data", size=1)


def test_a_detach_never_deletes_a_volume_that_the_guest_has_had(
    fake_cloud, fake_manager, fake_guest
):
    fake_cloud.fail("cinder.complete")
    with pytest.raises(computevol.Pending) as pending:
        fake_manager.attach(fake_guest.id, DATA)
    volume = pending.value.result.volume_id
    fake_guest.destroy()
    fake_manager.detach(fake_guest.id, volume)
    assert fake_cloud.cinder.volumes() == [volume]


def test_a_new_volumes_name_outlives_a_swap_and_a_move(
    fake_cloud, fake_manager, fake_guest
):
    first = fake_manager.attach(fake_guest.id, DATA).volume_id
    second = fake_cloud.create_volume()
    mapping = fake_manager.swap(fake_guest.id, first, second).mapping
    assert fake_manager.attach(fake_guest.id, DATA).volume_id == second

    there = fake_cloud.manager("b")
    with pytest.raises(computevol.InvalidRequest):
        there.connect(fake_guest.id, DATA, moving_from=mapping.host)
    there.connect(fake_guest.id, second, moving_from=mapping)
    assert there.connect(fake_guest.id, DATA).volume_id == second


@pytest.mark.parametrize("shared_store", [True, False])
def test_the_source_dies_in_the_middle_of_a_migration(shared_store):
    cloud = FakeCloud(shared_store=shared_store)
    guest, volume = cloud.boot_guest(host="a"), cloud.create_volume()
    cloud.manager("a").attach(guest.id, volume)
    disk = (
        cloud.manager("b").connect(guest.id, volume, moving_from="a").disk_xml
    )
    guest.stop()
    cloud.define_guest(guest.id, host="b", disks=[disk])
    cloud.manager("b").attach(guest.id, volume, fenced="a")
    assert cloud.cinder.exports(volume) == ["b"]


def test_a_migrations_end_is_not_sent_beside_one_that_timed_out(
    fake_cloud, fake_manager, fake_guest, fake_volume
):
    fake_manager.attach(fake_guest.id, fake_volume)
    ids = (
        fake_guest.id,
        fake_volume,
        fake_cloud.cinder.start_migration(fake_volume),
    )
    fake_cloud.fail("cinder.finish_migration", "late", delay=100)
    for _ in range(2):
        with pytest.raises(computevol.Pending):
            fake_manager.swap(*ids, complete_migration=True, timeout=1)
    assert fake_cloud.calls.count("cinder.finish_migration") == 1
    done = fake_manager.swap(*ids, complete_migration=True)
    assert (done.outcome, done.volume_id) == ("done", fake_volume)


def test_a_read_only_reservation_does_not_become_writable(
    fake_manager, fake_guest, fake_volume
):
    fake_manager.reserve(fake_guest.id, fake_volume, read_only=True)
    with pytest.raises(computevol.Conflict, match="read_only"):
        fake_manager.attach(fake_guest.id, fake_volume, read_only=False)


def test_the_instances_zone_is_remembered(fake_cloud, fake_guest):
    manager = fake_cloud.manager(cross_az_attach=False)
    old, new = (fake_cloud.create_volume(zone="z2") for _ in range(2))
    manager.reserve(fake_guest.id, old, availability_zone="z2")
    manager.attach(fake_guest.id, old)
    assert manager.swap(fake_guest.id, old, new).outcome == "done"


@pytest.mark.parametrize(
    ("hears_from", "asked_at"), [(1, 10), (9, 10), (11, 20), (33, 40)]
)
def test_a_lost_unplug_is_sent_again_but_not_while_it_may_work(
    fake_cloud, fake_manager, fake_guest, fake_volume, hears_from, asked_at
):
    """Each one may cross the disk's removal, which crashes libvirtd 9.0."""
    clock = fake_cloud.clock
    fake_manager.attach(fake_guest.id, fake_volume)
    fake_guest.deaf, started = True, clock.monotonic()
    clock.later(hears_from, lambda: setattr(fake_guest, "deaf", False))

    assert (
        fake_manager.detach(fake_guest.id, fake_volume).outcome == "detached"
    )

    assert clock.monotonic() - started == pytest.approx(asked_at, abs=0.5)

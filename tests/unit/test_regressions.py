"""What the fault sweep and the simulation have found, one story each."""

import pytest

from computevol import Conflict, Pending, Unavailable
from computevol.testing import Crash, FakeCloud, Fault
from computevol.testing._faults import Rule, Trouble


@pytest.fixture
def attached(manager, guest, volume):
    """The mapping of the volume, which the guest has."""
    return manager.attach(guest.id, volume).mapping


def test_a_swap_that_has_pivoted_is_never_reported_as_failed(
    cloud, guest, volume, attached
):
    new = cloud.create_volume()

    def on_event(event):
        if event.step == "settle":
            cloud.fail("store.rows")

    with pytest.raises(Pending):
        cloud.manager(on_event=on_event).swap(guest.id, volume, new)

    assert guest.disks() == {"vdb": new}


def test_a_repeat_that_cannot_start_is_pending_like_the_first(
    cloud, manager, guest, volume
):
    cloud.fail("cinder.complete")
    with pytest.raises(Pending):
        manager.attach(guest.id, volume)

    with cloud.cinder.outage(), pytest.raises(Pending):
        manager.attach(guest.id, volume)


def test_the_spent_id_of_a_migration_has_no_claim_on_the_device(
    cloud, manager, guest, volume, attached
):
    spent = cloud.cinder.start_migration(volume)
    manager.swap(guest.id, volume, spent, complete_migration=True)

    assert manager.detach(guest.id, spent).outcome == "already-detached"
    assert guest.disks() == {"vdb": volume}


def test_a_migration_does_not_strand_the_export_of_another_host(
    cloud, manager, guest, volume, attached
):
    cloud.manager("other").connect(guest.id, volume, moving_from=attached)
    new = cloud.cinder.start_migration(volume)

    with pytest.raises(Conflict, match="another attachment"):
        manager.swap(guest.id, volume, new, complete_migration=True)


def test_a_host_that_was_fenced_cleans_up_before_it_reuses_the_volume(
    cloud, manager, guest, volume, attached
):
    cloud.host().reboot()
    other = cloud.manager("other")
    other.connect(guest.id, volume, fenced=manager.host)
    other.detach(guest.id, volume)

    manager.attach(cloud.boot_guest().id, volume)

    assert not guest.has_disk(volume)
    assert manager.recover() == []


def test_nothing_more_is_sent_for_a_row_whose_removal_was_in_doubt(
    cloud, manager, guest, volume
):
    cloud.cinder.reset_status(volume, "attaching")
    cloud.fail("store.remove", "error-after")

    assert manager.detach(guest.id, volume, force=True).outcome == "detached"
    assert cloud.calls.count("cinder.force_detach") == 1


def test_a_detach_from_the_wrong_guest_has_no_claim_on_the_device(
    cloud, manager, volume, attached
):
    result = manager.detach(cloud.boot_guest().id, volume)

    assert result.outcome == "already-detached"


def test_two_sharers_do_not_leave_the_secret_to_each_other(
    cloud, manager, guest
):
    volume = cloud.create_volume("rbd", multiattach=True, encrypted=True)
    other = cloud.boot_guest()
    manager.attach(guest.id, volume)
    manager.attach(other.id, volume)
    guest.stop()
    # The second detach runs while the first waits to try Cinder again.
    blip = Trouble(Fault.ERROR, patience=1)
    cloud._gate.rules.append(Rule("cinder.attachments", blip, 1))
    cloud.clock.later(0.01, lambda: manager.detach(other.id, volume))

    manager.detach(guest.id, volume, force=True)

    assert cloud.cinder.status(volume) == "available"
    assert cloud.host().secrets() == []


def test_a_stale_path_in_a_save_image_keeps_no_device(
    cloud, manager, guest, attached
):
    guest.save()
    cloud.host().reboot()
    other, shared = cloud.boot_guest(), cloud.create_volume(multiattach=True)
    manager.attach(other.id, shared)

    assert manager.detach(other.id, shared).outcome == "detached"
    assert cloud.host().devices() == {}


def test_a_shared_export_stays_for_a_guest_that_cinder_does_not_know(
    cloud, manager, guest
):
    shared = cloud.create_volume(multiattach=True)
    xml = manager.attach(guest.id, shared).disk_xml
    stranger = cloud.boot_guest(disks=[xml])

    assert manager.detach(guest.id, shared).outcome == "release-pending"
    assert stranger.disks() == {"vdb": shared}


def test_overlapping_deletes_do_not_leave_a_shared_export(
    cloud, manager, guest
):
    shared, other = cloud.create_volume(multiattach=True), cloud.boot_guest()
    manager.attach(guest.id, shared)
    manager.attach(other.id, shared)
    cloud.fail("cinder.delete", "slow", delay=30)
    manager.detach(guest.id, shared)
    manager.detach(other.id, shared)

    cloud.clock.advance(cloud.settle_time)
    manager.recover()

    assert cloud.cinder.exports(shared) == manager.mappings(debts=True) == []


def test_a_device_that_is_left_to_an_evacuated_guest_keeps_its_export():
    cloud = FakeCloud(shared_store=False)
    manager, shared = cloud.manager(), cloud.create_volume(multiattach=True)
    moved, staying = cloud.define_guest(), cloud.define_guest()
    for each in (moved, staying):
        manager.attach(each.id, shared)
    cloud.manager("other").connect(moved.id, shared, fenced=manager.host)

    assert manager.detach(staying.id, shared).outcome == "release-pending"
    assert list(cloud.host().devices().values()) == [shared]

    manager.detach(moved.id, shared)
    manager.recover()
    assert cloud.cinder.exports(shared) == ["other"]


def test_a_debt_is_paid_though_its_lun_has_gone_to_another_volume(
    cloud, manager, guest
):
    old = cloud.create_volume("fibre_channel", multiattach=True)
    new = cloud.create_volume("fibre_channel")
    cloud.fail("host.connect")
    cloud.fail("cinder.delete", "late")
    manager.attach_many(guest.id, [old], timeout=0)
    cloud.clock.advance(5)
    manager.attach(cloud.boot_guest().id, new)

    cloud.clock.advance(cloud.settle_time)
    manager.recover()

    assert manager.mappings(guest.id, debts=True) == []


def test_a_lost_reservation_is_not_mistaken_for_a_later_one():
    cloud = FakeCloud(shared_store=False)
    instance, volume = cloud.new_id(), cloud.create_volume()
    cloud.fail("cinder.create", "crash-after")
    with pytest.raises(Crash):
        cloud.manager("a").reserve(instance, volume)
    theirs = cloud.manager("b").reserve(instance, volume).mapping

    cloud.manager("a").detach(instance, volume)

    (left,) = cloud.cinder.attachments(volume)
    assert left.id == theirs.attachment_id


def test_a_migration_is_not_ended_under_a_guest_that_took_the_old_volume(
    cloud, manager, guest, volume, attached
):
    """A late connect can free it, and Cinder would delete its storage."""
    new = cloud.cinder.start_migration(volume)
    cloud.fail("cinder.finish_migration", Fault.CRASH)
    with pytest.raises(Crash):
        manager.swap(guest.id, volume, new, complete_migration=True)
    cloud.cinder.reset_status(volume, "available")
    other, there = cloud.boot_guest(host="other"), cloud.manager("other")
    there.attach(other.id, volume)
    other.write(volume, "in use")

    with pytest.raises(Pending, match=other.id):
        manager.swap(guest.id, volume, new, complete_migration=True)

    assert other.read(volume) == "in use"
    there.detach(other.id, volume)
    assert [each.volume_id for each in manager.recover()] == [volume]


def test_a_swapped_disk_is_not_taken_for_the_volume_whose_serial_it_bears(
    cloud, manager, guest
):
    """After a reboot, that volume's device gets the disk's stale path."""
    old, new = (cloud.create_volume(protocol="fibre_channel") for _ in "12")
    manager.attach(guest.id, old)
    manager.swap(guest.id, old, new)
    cloud.host().reboot()
    manager.attach(guest.id, cloud.create_volume(protocol="fibre_channel"))

    manager.attach(guest.id, old)

    assert list(guest.disks(saved=True)) == ["vdb", "vdc", "vdd"]
    manager.reconnect(guest.id)
    guest.start()
    assert guest.disks()["vdb"] == new
    assert guest.disks()["vdd"] == old


def test_a_volume_that_was_never_connected_leaves_the_heir_of_its_lun(
    cloud, manager, guest
):
    lost, heir = (cloud.create_volume(protocol="fibre_channel") for _ in "12")
    cloud.fail("host.connect", Fault.CRASH)
    with pytest.raises(Crash):
        manager.attach(guest.id, lost)
    cloud.cinder.delete_attachment(cloud.cinder.attachments(lost)[0].id)
    manager.attach(guest.id, heir)

    assert manager.detach(guest.id, lost).outcome == "detached"

    guest.write(heir, "still here")
    assert guest.disks() == {"vdc": heir}


def test_a_turn_back_whose_write_is_in_doubt_is_reported_as_a_failure(
    cloud, guest, volume
):
    def on_event(event):
        if event.step == "settle" and event.operation == "attach":
            cloud.fail("store.save", Fault.ERROR_AFTER)

    manager = cloud.manager(on_event=on_event)
    manager.connect(guest.id, volume)
    cloud.fail("guest.plug", times=9)

    with pytest.raises(Unavailable, match="plug"):
        manager.attach(guest.id, volume)

    assert [each.state for each in manager.mappings()] == ["connected"]


def test_a_disk_whose_attachment_is_gone_is_not_swapped(cloud, manager, guest):
    """The new volume may get its LUN, and pass for copied already."""
    old, new = (cloud.create_volume(protocol="fibre_channel") for _ in "12")
    made = manager.attach(guest.id, old).mapping
    cloud.cinder.delete_attachment(made.attachment_id)

    with pytest.raises(Conflict, match="run audit"):
        manager.swap(guest.id, old, new)

    assert manager.mappings(debts=True) == [made]


def test_a_scanned_device_that_only_a_neighbour_knows_goes_before_its_export(
    cloud, manager, guest
):
    volume = cloud.create_volume(protocol="fibre_channel", multiattach=True)
    other = cloud.boot_guest()
    manager.attach(guest.id, volume)
    cloud.fail("cinder.delete")
    manager.detach(guest.id, volume)
    (left,) = cloud.cinder.attachments(volume)
    cloud.cinder.delete_attachment(left.id, keep_export=True)
    cloud.host().scan()

    manager.detach(other.id, volume, force=True)

    assert cloud.cinder.exports(volume) == []
    assert cloud.host().devices() == {}


@pytest.mark.parametrize("way_out", ["recover", "fence"])
def test_another_hosts_forced_detach_ends_before_an_attach(
    cloud, manager, way_out
):
    """It drops the whole target, and a reservation keeps only others off."""
    volume, guest = cloud.create_volume("iscsi"), cloud.boot_guest(host="new")
    there = cloud.manager("new")
    cloud.fail("cinder.force_detach")
    owed = manager.detach(guest.id, volume, force=True, timeout=0)
    assert owed.outcome == "release-pending"

    with pytest.raises(Unavailable, match=f"forced detach.* {manager.host}"):
        there.attach(guest.id, volume)

    assert there.mappings(debts=True) == []
    if way_out == "recover":
        manager.recover()
    else:
        there.detach(guest.id, volume, fenced=manager.host)
    assert there.attach(guest.id, volume).outcome == "attached"
    manager.recover()
    guest.write(volume, "not cut off")
    assert cloud.cinder.exports(volume) == ["new"]


def test_a_forced_detach_looks_again_once_it_has_reserved(cloud, guest):
    """Until then another host may take a multiattach volume."""
    volume = cloud.create_volume("iscsi", multiattach=True)
    other, there = cloud.boot_guest(host="other"), cloud.manager("other")

    def on_event(event):
        if event.step == "look_at_cinder" and not other.disks():
            there.attach(other.id, volume)

    cloud.manager(on_event=on_event).detach(guest.id, volume, force=True)

    assert cloud.cinder.exports(volume) == ["other"]
    assert len(cloud.cinder.attachments(volume)) == 1
    other.write(volume, "not cut off")


@pytest.mark.parametrize("fenced", [False, True])
def test_a_failed_connects_attachment_is_left_to_its_host(
    cloud, manager, guest, volume, fenced
):
    """It is that host's only sign that the array may have exported."""
    cloud.fail("cinder.create", "driver-error")
    cloud.fail("cinder.attachments")
    manager.attach_many(guest.id, [volume], timeout=0)
    assert cloud.cinder.exports(volume) == [manager.host]
    guest.destroy()
    cloud.define_guest(guest.id, host="new")
    there = cloud.manager("new")

    with pytest.raises(Conflict, match=f"--fenced {manager.host}"):
        there.detach(guest.id, volume)
    if fenced:
        there.detach(guest.id, volume, fenced=manager.host)
    manager.recover()

    assert cloud.cinder.exports(volume) == manager.mappings(debts=True) == []
    assert cloud.cinder.status(volume) == "available"

"""Records that are older than the world, and requests that meet others'."""

import contextlib

import pytest

from computevol import (
    Conflict,
    NewVolume,
    Pending,
    Unavailable,
    VolumeAttachmentNotFound,
)
from computevol.testing import Crash, FakeCloud


def back_up(cloud):
    """Returns the function that restores the store."""
    store = cloud.host()._store
    rows = store._rows
    return lambda: setattr(store, "_rows", rows)


@pytest.fixture(params=["detaching", "releasing"])
def restored(request, cloud, manager, guest, volume):
    """The store has a pending detach, and the volume is attached anew."""
    manager.attach(guest.id, volume)
    if request.param == "detaching":
        guest.deaf = True
    else:
        cloud.fail("cinder.delete")
    manager.detach_many(guest.id, [volume], timeout=1)
    restore, guest.deaf = back_up(cloud), False
    manager.detach(guest.id, volume)
    manager.attach(guest.id, volume)
    restore()


@pytest.mark.parametrize("verb", ["recover", "repair"])
def test_a_restored_detach_spares_the_newer_attachment(
    restored, cloud, manager, guest, volume, verb
):
    (result,) = getattr(manager, verb)()

    assert result.outcome == "failed"
    assert "attached anew" in result.message
    guest.write(volume, "still here")
    assert [each.outcome for each in manager.repair()] == ["done"]
    assert manager.audit() == []
    assert guest.disks() == guest.disks(saved=True) == {"vdb": volume}


def test_a_dry_run_plans_to_drop_a_restored_detach(restored, manager):
    """The command runs for real only what its dry run has planned."""
    (result,) = manager.repair(dry_run=True)

    assert result.outcome == "planned"
    assert "attached anew" in result.message


def test_a_restored_detach_waits_while_cinder_cannot_tell(
    restored, cloud, manager, guest, volume
):
    with cloud.cinder.outage():
        (result,) = manager.recover(timeout=1)

    assert isinstance(result.error, Pending)
    guest.write(volume, "still here")


def test_a_new_detach_beside_a_restored_one_means_the_newer_attachment(
    restored, cloud, manager, guest, volume
):
    assert manager.detach(guest.id, volume).outcome == "detached"

    assert not guest.has_disk(volume)
    assert cloud.cinder.status(volume) == "available"


@pytest.mark.parametrize("late", [False, True])
def test_a_restored_mapping_that_names_an_older_attachment(
    cloud, manager, guest, volume, late
):
    old = manager.attach(guest.id, volume).mapping.attachment_id
    restore = back_up(cloud)
    manager.detach(guest.id, volume)
    manager.attach(guest.id, volume)
    restore()

    result = manager.detach(
        guest.id, volume, attachment_id=old if late else None
    )

    assert result.outcome == ("already-detached" if late else "detached")
    assert guest.has_disk(volume) == late
    assert cloud.cinder.status(volume) == ("in-use" if late else "available")


@pytest.mark.parametrize("verb", ["reserve", "connect", "attach", "extend"])
def test_a_restored_disconnect_takes_no_disk(
    cloud, manager, guest, volume, verb
):
    manager.attach(guest.id, volume)
    guest.deaf = True
    with pytest.raises(Pending):
        manager.disconnect(guest.id, volume, timeout=1)
    restore, guest.deaf = back_up(cloud), False
    manager.disconnect(guest.id, volume)
    manager.attach(guest.id, volume)
    restore()
    before = len(cloud.calls)

    with contextlib.suppress(Conflict):
        getattr(manager, verb)(guest.id, volume)

    assert "guest.unplug" not in cloud.calls[before:]
    guest.write(volume, "not cut off")


@pytest.mark.parametrize("verb", ["teardown", "disconnect", "refresh"])
def test_a_restored_mapping_gives_no_false_success(
    cloud, manager, guest, volume, verb
):
    manager.attach(guest.id, volume)
    restore = back_up(cloud)
    manager.detach(guest.id, volume)
    newer = manager.attach(guest.id, volume).mapping.attachment_id
    restore()

    with pytest.raises(Conflict, match="attached anew"):
        if verb == "teardown":
            guest.destroy()
            raise manager.teardown(guest.id)[0].error
        guest.stop()
        getattr(manager, verb)(guest.id, volume)

    assert [each.id for each in cloud.cinder.attachments(volume)] == [newer]


def test_a_restored_detach_that_never_saw_cinder(cloud, manager, guest):
    volume, lose = cloud.create_volume("rbd"), back_up(cloud)
    manager.attach(guest.id, volume)
    lose()
    guest.deaf = True
    with cloud.cinder.outage(), pytest.raises(Pending):
        manager.detach(guest.id, volume, timeout=1)
    restore, guest.deaf = back_up(cloud), False
    manager.detach(guest.id, volume)
    manager.attach(guest.id, volume)
    restore()

    manager.recover()

    guest.write(volume, "not cut off")


def test_a_disk_that_is_still_leaving_gets_no_other_bus(
    cloud, manager, guest, volume
):
    manager.attach(guest.id, volume)
    cloud.fail("guest.undefine")
    with pytest.raises(Pending):
        manager.disconnect(guest.id, volume)

    with pytest.raises(Conflict, match="disk_bus='virtio'"):
        manager.attach(guest.id, volume, bus="scsi")

    manager.recover()
    manager.attach(guest.id, volume, bus="scsi")
    assert guest.disks() == {"sda": volume}


def test_a_swapped_disks_first_serial_keeps_no_key(cloud, manager, guest):
    old, new = (cloud.create_volume(encrypted=True) for _ in range(2))
    manager.attach(guest.id, old)
    manager.swap(guest.id, old, new)
    other = cloud.boot_guest()
    manager.attach(other.id, old)

    manager.detach(other.id, old)

    assert set(cloud.host().secrets()) == {new}


@pytest.mark.parametrize("call", ["store.add", "cinder.create"])
def test_a_restored_attach_that_has_ended_since_is_detached(
    cloud, manager, guest, volume, call
):
    cloud.fail(call, "crash-after")
    with pytest.raises(Crash):
        manager.attach(guest.id, volume)
    restore = back_up(cloud)
    manager.recover()
    restore()

    assert manager.detach(guest.id, volume).outcome == "detached"

    assert not guest.has_disk(volume)
    assert cloud.cinder.status(volume) == "available"


@pytest.mark.parametrize("started", [False, True])
@pytest.mark.parametrize("moved", [False, True])
def test_a_restored_refresh_that_has_ended_since(
    cloud, manager, guest, volume, moved, started
):
    manager.attach(guest.id, volume)
    guest.stop()
    cloud.fail("cinder.delete", "crash-after")
    with pytest.raises(Crash):
        manager.refresh(guest.id, volume)
    restore = back_up(cloud)
    if moved:  # another volume takes its LUN
        manager.attach(cloud.boot_guest().id, cloud.create_volume())
    manager.recover()
    if started:
        guest.start()
    restore()

    (result,) = manager.recover()

    assert "attached anew" in result.message
    manager.repair()
    assert manager.audit() == []
    if not started:
        guest.start()
    guest.write(volume, "not cut off")


@pytest.mark.parametrize("then", ["attach", "reconnect", "reconnect all"])
@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("protocol", ["iscsi", "fibre_channel"])
@pytest.mark.parametrize("admin", [True, False])
def test_a_lost_attachments_address_is_not_connected_again(
    cloud, guest, admin, protocol, saved, then
):
    manager = cloud.manager(admin=admin)
    volume, theirs = (cloud.create_volume(protocol) for _ in range(2))
    lost = manager.attach(guest.id, volume).mapping.attachment_id
    if saved:
        guest.save()
    cloud.cinder.delete_attachment(lost)
    other = cloud.boot_guest()
    # It gets the same LUN, but the first guest may still have that device.
    manager.attach_many(other.id, [theirs], timeout=1)
    manager.attach_many(guest.id, [volume], timeout=1)
    guest.stop()
    if not other.has_disk(theirs):
        manager.attach(other.id, theirs)

    if then == "attach":
        manager.attach(guest.id, volume)
    else:
        results = manager.reconnect(guest.id if then == "reconnect" else None)
        assert not any(each.error for each in results)

    guest.start()
    assert guest.disks() == {"vdb": volume}
    guest.write(volume, "its own")
    other.write(theirs, "its own")


def test_a_restored_detach_of_a_stopped_guest_with_no_admin(
    cloud, guest, volume
):
    manager = cloud.manager(admin=False)
    manager.attach(guest.id, volume)
    guest.deaf = True
    manager.detach_many(guest.id, [volume], timeout=1)
    restore, guest.deaf = back_up(cloud), False
    manager.detach(guest.id, volume)
    manager.attach(guest.id, volume)
    guest.stop()
    restore()

    manager.recover()

    assert volume in guest.disks(saved=True).values()


def test_a_restored_rollback_deletes_no_volume_that_was_used(
    cloud, manager, guest
):
    new = NewVolume(name="data", size=1)
    cloud.fail("guest.plug", "crash")
    with pytest.raises(Crash):
        manager.attach(guest.id, new)
    restore = back_up(cloud)
    volume = manager.attach(guest.id, new).volume_id
    guest.destroy()
    manager.teardown(guest.id)
    restore()

    manager.recover()

    assert cloud.cinder.status(volume) == "available"


def test_a_restored_mapping_at_the_address_of_a_swapped_disk(
    cloud, manager, guest, volume
):
    second, third = cloud.create_volume(), cloud.create_volume()
    manager.attach(guest.id, volume)
    restore = back_up(cloud)
    manager.swap(guest.id, volume, second)
    manager.swap(guest.id, second, third)
    restore()

    manager.repair()

    guest.write(third, "not cut off")


def test_a_restored_swap_overwrites_no_volume(cloud, manager, guest, volume):
    new, guest.copy_time = cloud.create_volume(), 100
    manager.attach(guest.id, volume)
    guest.write(volume, "the old disk")
    with pytest.raises(Pending):
        manager.swap(guest.id, volume, new, timeout=1)
    restore = back_up(cloud)
    manager.detach(guest.id, new)
    other = cloud.boot_guest()
    manager.attach(other.id, new)
    other.write(new, "somebody's data")
    manager.detach(other.id, new)
    restore()

    manager.recover(timeout=1000)

    assert guest.disks() == {"vdb": volume}
    manager.attach(other.id, new)
    assert other.read(new) == "somebody's data"


@pytest.mark.parametrize("shared_store", [True, False])
@pytest.mark.parametrize("protocol", ["iscsi", "rbd"])
def test_the_old_host_of_an_evacuated_instance_is_told_each_time(
    shared_store, protocol
):
    cloud = FakeCloud(shared_store=shared_store)
    old, new = cloud.manager(), cloud.manager("new")
    guest, volume = cloud.boot_guest(), cloud.create_volume(protocol)
    old.attach(guest.id, volume)
    cloud.host().reboot()
    new.connect(guest.id, volume, fenced=old.host)

    for _ in range(2):
        (result,) = old.reconnect(guest.id)
        assert result.outcome == "failed"
        assert isinstance(result.error, VolumeAttachmentNotFound)
        assert old.recover() == []

    new.detach(guest.id, volume)
    assert old.recover() == []
    assert cloud.cinder.status(volume) == "available"


def test_force_removes_a_device_that_came_back_during_the_delete(
    cloud, guest, volume
):
    cloud.manager().attach(guest.id, volume)
    # While there is another attachment, a plain delete is tried first.
    spare, left = [cloud.cinder.create_attachment(volume, guest.id)], []
    cloud.fail("cinder.delete")

    def on_event(event):
        if event.step == "look_at_cinder" and spare:
            cloud.cinder.delete_attachment(spare.pop())
            cloud.host().scan()
        if event.step == "force_detach":
            left.append(cloud.host().devices())

    cloud.manager(on_event=on_event).detach(guest.id, volume, force=True)

    assert left == [{}]


@pytest.mark.parametrize("by", ["instance", "volume"])
def test_repair_keeps_to_its_scope(cloud, manager, by):
    pairs = [(cloud.define_guest(), cloud.create_volume()) for _ in "12"]
    for guest, volume in pairs:
        manager.attach(guest.id, volume)
        guest.destroy()
    (guest, volume), (_, other) = pairs
    scope = {"instance_id": guest.id, "volume_id": volume}

    results = manager.repair(
        **{f"{by}_id": scope[f"{by}_id"]}, findings=manager.audit()
    )

    assert [each.volume_id for each in results] == [volume]
    assert cloud.cinder.status(other) == "in-use"


@pytest.mark.parametrize("verb", ["repair", "reconnect", "extend"])
def test_only_an_attach_calls_off_an_attach(
    cloud, manager, guest, volume, verb
):
    cloud.fail("host.connect", "crash")
    with pytest.raises(Crash):
        manager.attach(guest.id, volume)
    cloud.fail("host.connect")

    if verb == "extend":
        with pytest.raises(Pending):
            manager.extend(guest.id, volume)
    else:
        (result,) = getattr(manager, verb)(guest.id)
        assert isinstance(result.error, Pending)

    assert [each.outcome for each in manager.recover()] == ["attached"]


def test_a_failed_connects_reservation_is_told_from_one_of_the_same_second(
    cloud, manager, guest, volume
):
    """Cinder dates a volume to the second, so its record looks unchanged."""
    earlier = cloud.cinder.create_attachment(volume, cloud.new_id())

    gate, by_rule = cloud._gate, cloud._gate.choose

    def release_it_meanwhile(request, arguments):
        if request.name == "store.add":
            cloud.cinder.delete_attachment(earlier)
        return by_rule(request, arguments)

    gate.choose = release_it_meanwhile
    cloud.fail("cinder.create", "driver-error")
    with pytest.raises(Unavailable):
        manager.attach(guest.id, volume)

    assert cloud.cinder.attachments(volume) == []
    assert cloud.cinder.exports(volume) == []


def test_a_restored_mapping_leaves_a_swapped_disk(cloud, manager, guest):
    old, new = cloud.create_volume("rbd"), cloud.create_volume("rbd")
    manager.attach(guest.id, old)
    restore = back_up(cloud)
    manager.swap(guest.id, old, new)
    restore()

    manager.detach_many(guest.id, [old], timeout=1)

    guest.write(new, "not unplugged")


def test_a_lost_create_takes_no_older_reservation(
    cloud, manager, guest, volume
):
    older = cloud.cinder.create_attachment(volume, guest.id)
    cloud.cinder.reset_status(volume, "in-use")
    cloud.fail("cinder.create", times=None)

    manager.attach_many(guest.id, [volume], timeout=0)
    manager.recover()

    listed = cloud.cinder.attachments(volume)
    assert [(each.id, each.status) for each in listed] == [(older, "reserved")]


def restore_a_refresh(cloud, manager, guest, volume, last_call):
    """The store is from before its reservation, and it got that far."""
    guest.stop()
    cloud.fail("cinder.create", "crash")
    with pytest.raises(Crash):
        manager.refresh(guest.id, volume)
    restore = back_up(cloud)
    cloud.fail(last_call, "crash-after")
    with pytest.raises(Crash):
        manager.recover()
    restore()


def test_a_restored_refresh_whose_reservation_was_connected(
    cloud, manager, guest, volume
):
    manager.attach(guest.id, volume)
    guest.write(volume, "kept")
    restore_a_refresh(cloud, manager, guest, volume, "cinder.update")

    assert [each.outcome for each in manager.recover()] == ["attached"]

    guest.start()
    assert guest.read(volume) == "kept" and manager.audit() == []


def test_a_restored_refresh_whose_disk_is_back(cloud, manager, guest, volume):
    manager.attach(guest.id, volume)
    restore_a_refresh(cloud, manager, guest, volume, "guest.define")

    assert "attached anew" in manager.recover()[0].message

    assert [each.outcome for each in manager.repair()] == ["done"]
    assert manager.audit() == [] and guest.disks(saved=True) == {"vdb": volume}

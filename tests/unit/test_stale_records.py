"""Records that are older than the world, and requests that meet others'."""

import pytest

from computevol import (
    Conflict,
    Pending,
    Unavailable,
    VolumeAttachmentNotFound,
)
from computevol.testing import Crash, FakeCloud


@pytest.fixture
def cloud(fake_cloud):
    return fake_cloud


@pytest.fixture
def manager(fake_manager):
    return fake_manager


@pytest.fixture
def guest(fake_guest):
    return fake_guest


@pytest.fixture
def volume(fake_volume):
    return fake_volume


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


@pytest.mark.parametrize("why", ["name", "saved image", "status"])
def test_a_refused_request_fences_nobody(cloud, manager, guest, volume, why):
    mapping = manager.attach(guest.id, volume).mapping
    there, arrived = (
        cloud.manager("new"),
        cloud.boot_guest(guest.id, host="new"),
    )
    if why == "name":
        there.attach(guest.id, cloud.create_volume(), device="/dev/vdb")
    elif why == "saved image":
        arrived.save()
    else:
        cloud.cinder.reset_status(volume, "maintenance")

    with pytest.raises(Conflict):
        there.attach(guest.id, volume, fenced=manager.host)

    there.recover()
    assert manager.mappings() == [mapping]
    assert there.mappings(volume_id=volume, debts=True) == []
    assert len(cloud.cinder.attachments(volume)) == 1
    guest.write(volume, "not cut off")


def test_a_fenced_detach_frees_the_guest_while_cinder_is_down(
    cloud, manager, guest, volume
):
    mapping = manager.attach(guest.id, volume).mapping
    cloud.manager("new").connect(guest.id, volume, moving_from=mapping)

    with cloud.cinder.outage():
        result = manager.detach(guest.id, volume, fenced="new", timeout=1)

    assert result.outcome == "release-pending"
    assert not guest.has_disk(volume)
    manager.recover()
    assert cloud.cinder.status(volume) == "available"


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

"""Short stories of the safety rules, and of Nova's traps, on the fakes."""

import pytest

import computevol
from computevol.testing import FakeCloud
from tests.proof.rules import Rules


@pytest.fixture
def attached(fake_manager, fake_guest, fake_volume):
    """The manager, the guest and the volume."""
    fake_manager.attach(fake_guest.id, fake_volume)
    return fake_manager, fake_guest, fake_volume


def test_a_disk_that_has_only_left_the_xml_keeps_the_device(cloud, attached):
    manager, guest, volume = attached
    guest.pause()
    with pytest.raises(computevol.Pending):
        manager.detach(guest.id, volume, timeout=1)
    guest.resume()
    cloud.clock.advance(guest.unplug_time)
    assert guest.disks() == {} and guest._closing
    rules = Rules(cloud)
    cloud._gate.changed = rules.check
    assert manager.detach(guest.id, volume).outcome == "detached"


def test_a_saved_image_keeps_the_device(cloud, attached):
    manager, guest, volume = attached
    guest.save()
    with pytest.raises(computevol.Pending, match="saved image"):
        manager.detach(guest.id, volume, force=True)
    assert list(cloud.host().devices().values()) == [volume]
    guest.start()
    assert manager.detach(guest.id, volume).outcome == "detached"


def test_a_device_that_a_scan_brings_back_goes_before_the_debt(
    cloud, attached
):
    """LP 2004555: the leftover device came to be another tenant's volume."""
    manager, guest, volume = attached
    cloud.fail("cinder.delete")
    assert manager.detach(guest.id, volume).outcome == "release-pending"
    cloud.host().scan()
    assert cloud.host().devices()
    manager.recover()
    assert cloud.host().devices() == {}
    assert cloud.cinder.attachments(volume) == []


def test_a_failed_flush_keeps_the_attachment(cloud, attached):
    manager, guest, volume = attached
    cloud.host().cut_paths()
    with pytest.raises(computevol.Pending):
        manager.detach(guest.id, volume)
    assert len(cloud.cinder.attachments(volume)) == 1
    assert manager.detach(guest.id, volume, force=True).outcome == "detached"


def test_a_swapped_disk_is_not_the_old_volumes(cloud, attached):
    manager, guest, old = attached
    new = cloud.create_volume()
    manager.swap(guest.id, old, new)
    assert guest.has_disk(new)
    manager.attach(guest.id, old)
    manager.detach(guest.id, old)
    assert guest.has_disk(new) and not guest.has_disk(old)


def test_the_last_guest_takes_the_device_with_it(cloud, fake_manager):
    """LP 1752115 and 2048837."""
    volume = cloud.create_volume(multiattach=True)
    first, second = cloud.boot_guest(), cloud.boot_guest()
    for each in (first, second):
        fake_manager.attach(each.id, volume)
    fake_manager.detach(first.id, volume)
    assert list(cloud.host().devices().values()) == [volume]
    fake_manager.detach(second.id, volume)
    assert cloud.host().devices() == {}


def test_a_stopped_guest_keeps_the_share_mounted(cloud, fake_manager):
    """LP 1421550."""
    guests = cloud.define_guest(), cloud.boot_guest()
    volumes = [cloud.create_volume(protocol="nfs") for _ in guests]
    for guest, volume in zip(guests, volumes):
        fake_manager.attach(guest.id, volume)
    cloud.manager().detach(guests[1].id, volumes[1])
    assert cloud.host().mounted
    cloud.manager().detach(guests[0].id, volumes[0])
    assert not cloud.host().mounted


def test_a_late_detach_spares_the_newer_attachment(attached):
    manager, guest, volume = attached
    (old,) = manager.mappings()
    manager.detach(guest.id, volume)
    manager.attach(guest.id, volume)
    late = manager.detach(guest.id, volume, attachment_id=old.attachment_id)
    assert late.outcome == "already-detached"
    assert guest.has_disk(volume)


def test_a_lost_request_does_not_adopt_another_hosts_reservation():
    cloud = FakeCloud(shared_store=False)
    guest, volume = cloud.boot_guest(), cloud.create_volume()
    theirs = cloud.manager("b").reserve(guest.id, volume).mapping.attachment_id
    cloud.fail("cinder.create")
    with pytest.raises(computevol.Unavailable):
        cloud.manager().attach(guest.id, volume)
    assert [each.id for each in cloud.cinder.attachments(volume)] == [theirs]


def test_cinder_decides_on_the_status(cloud, fake_manager, fake_guest):
    volume = cloud.create_volume()
    cloud.cinder.reset_status(volume, "downloading")
    assert fake_manager.attach(fake_guest.id, volume).outcome == "attached"


def test_a_reset_state_gives_no_second_guest_the_volume(cloud, attached):
    manager, _, volume = attached
    cloud.cinder.reset_status(volume, "available")
    with pytest.raises(computevol.Conflict, match="is not multiattach"):
        manager.attach(cloud.boot_guest().id, volume)


def test_one_instance_has_a_volume_on_one_host():
    cloud = FakeCloud(shared_store=False)
    guest, volume = cloud.boot_guest(), cloud.create_volume()
    cloud.manager().attach(guest.id, volume)
    with pytest.raises(computevol.Conflict, match="moving_from"):
        cloud.manager("b").connect(guest.id, volume)


def test_cinders_own_404_is_a_finished_detach(cloud, attached):
    manager, guest, volume = attached
    cloud.cinder.delete_attachment(manager.mappings()[0].attachment_id)
    assert manager.detach(guest.id, volume).outcome == "detached"


def test_no_trouble_of_the_clouds_keeps_the_disk(cloud, attached):
    manager, guest, volume = attached
    cloud.fail("cinder.*", times=None)
    assert manager.detach(guest.id, volume).outcome == "release-pending"
    assert not guest.has_disk(volume)


def test_force_spares_a_neighbour(cloud, fake_manager):
    volume = cloud.create_volume(multiattach=True)
    first, second = cloud.boot_guest(), cloud.boot_guest()
    for each in (first, second):
        fake_manager.attach(each.id, volume)
    cloud.fail("cinder.delete")
    for outcome in ("release-pending", "detached"):
        result = fake_manager.detach(first.id, volume, force=True)
        assert result.outcome == outcome
        assert cloud.cinder.exports(volume) == [fake_manager.host]


def test_force_spares_another_host(cloud):
    volume = cloud.create_volume(multiattach=True)
    here, there = cloud.boot_guest(), cloud.boot_guest(host="b")
    cloud.manager().attach(here.id, volume)
    cloud.manager("b").attach(there.id, volume)
    cloud.fail("cinder.delete")
    cloud.manager().detach(here.id, volume, force=True)
    assert "b" in cloud.cinder.exports(volume)
    assert "cinder.force_detach" not in cloud.calls


def test_a_plug_that_fails_undoes_the_connect(cloud, fake_manager, fake_guest):
    """LP 1825882 and 1826523."""
    volume = cloud.create_volume()
    cloud.fail("guest.plug")
    with pytest.raises(computevol.Unavailable):
        fake_manager.attach(fake_guest.id, volume)
    assert cloud.host().devices() == {}
    assert cloud.cinder.status(volume) == "available"


def test_the_details_are_stored_before_the_volume_is_in_use(
    cloud, fake_manager, fake_guest, fake_volume
):
    """LP 1327218 and 1321785: stored, and never shown."""
    cloud.fail("cinder.complete")
    with pytest.raises(computevol.Pending) as pending:
        fake_manager.attach(fake_guest.id, fake_volume)
    (row,) = fake_manager._parts.store.rows()
    assert row.on_host.connection.data
    assert "data=" not in repr(row) + repr(pending.value.result)


def test_a_backend_with_shared_targets_is_locked(cloud, fake_guest):
    """LP 2035375: from the host's step until Cinder's call has ended."""
    volume, held = cloud.create_volume(protocol="nvmeof"), {}

    def note(event):
        for row in manager._parts.store.rows():
            name = f"os-brick-{row.volume.shared_targets_lock}"
            held[event.step] = bool(manager._parts.locks.held([name]))

    manager = cloud.manager(on_event=note)
    manager.attach(fake_guest.id, volume)
    manager.detach(fake_guest.id, volume)
    for step in ("create", "connect", "disconnect", "delete"):
        assert held[step]
    assert not held["unplug"]


def test_a_stale_path_never_stays_in_the_definition(cloud, attached):
    manager, guest, volume = attached
    cloud.host().reboot()
    with cloud.cinder.outage():
        (result,) = manager.reconnect(guest.id)
    assert result.outcome == "pending"
    assert guest.disks(saved=True) == {}
    assert [each.outcome for each in manager.reconnect(guest.id)] == ["done"]
    guest.start()
    assert guest.has_disk(volume)


def test_a_boot_volume_from_an_image(cloud, fake_manager):
    instance = cloud.new_id()
    root = computevol.NewVolume(name="root", size=2, image_id=cloud.new_id())
    made = fake_manager.connect(instance, root, boot_index=0)
    assert (made.mapping.source_type, made.mapping.device_name) == (
        "image",
        "/dev/vda",
    )
    guest = cloud.boot_guest(instance, disks=[made.disk_xml])
    assert fake_manager.attach(instance, root).outcome == "attached"
    assert cloud.cinder.volumes() == [made.volume_id]
    assert guest.has_disk(made.volume_id)


def test_forget_keeps_the_record_of_a_device_that_is_back(cloud, attached):
    manager, guest, volume = attached
    cloud.fail("cinder.delete")
    manager.detach(guest.id, volume)
    cloud.host().scan()
    cloud.fail("host.disconnect")
    result = manager.detach(guest.id, volume, forget=True)
    assert result.outcome == "release-pending"
    assert manager.mappings(debts=True)


def test_a_debt_does_not_speak_for_a_disk_in_use(cloud, attached):
    manager, guest, volume = attached
    stray = cloud.cinder.create_attachment(volume, guest.id)
    cloud.fail("cinder.delete", times=None)
    manager.detach(guest.id, volume, attachment_id=stray)
    cloud.fail("guest.look", times=None)
    with pytest.raises(computevol.Unavailable):
        manager.detach(guest.id, volume)


def test_cinder_hears_that_its_migration_is_refused(cloud, attached):
    manager, guest, volume = attached
    new = cloud.cinder.start_migration(volume)
    guest.stop()
    with pytest.raises(computevol.Conflict):
        manager.swap(guest.id, volume, new, complete_migration=True)
    assert cloud.cinder.volumes() == [volume]

"""Other services' things, and addresses that have gone to another volume."""

import shlex

import pytest

from computevol import Conflict
from computevol.testing import FakeCloud

NOBODY = "00000000-0000-0000-0000-000000000000"
HERE = "compute-1"


def connect_for(cloud, owner, volume):
    """As another service on the host does. Returns the attachment's id."""
    made = cloud.cinder.create_attachment(volume, owner, HERE)
    cloud.cinder._complete(made)
    cloud.host()._kernel.connect(cloud.cinder._attachment(made).connection)
    return made


def stale_attachment(cloud, instance):
    """A volume whose attachment is there, and whose LUN is free again."""
    volume = cloud.create_volume("fibre_channel")
    cloud.cinder._complete(
        cloud.cinder.create_attachment(volume, instance, HERE)
    )
    cloud.cinder._array.unexport(cloud.cinder._volume(volume).storage, HERE)
    return volume


def lose_store(cloud):
    cloud.host()._store._rows = {}


def devices(cloud):
    return list(cloud.host().devices().values())


@pytest.mark.parametrize("route", ["detach", "force", "repair"])
@pytest.mark.parametrize("recorded", [True, False])
def test_a_stale_attachment_whose_lun_is_another_disks(
    cloud, manager, guest, route, recorded
):
    stale = stale_attachment(cloud, guest.id)
    heir = cloud.create_volume("fibre_channel")
    manager.attach(guest.id, heir)
    if not recorded:
        lose_store(cloud)

    if route == "repair":
        (result,) = manager.repair(volume_id=stale)
    else:
        result = manager.detach(guest.id, stale, force=route == "force")

    assert result.error is None
    assert cloud.cinder.attachments(stale) == []
    assert guest.disks() == guest.disks(saved=True) == {"vdb": heir}
    guest.write(heir, "still here")


def test_a_stale_attachment_whose_lun_is_another_services(
    cloud, manager, guest
):
    stale = stale_attachment(cloud, guest.id)
    theirs = cloud.create_volume("fibre_channel")
    connect_for(cloud, cloud.new_id(), theirs)

    assert manager.detach(guest.id, stale).outcome == "detached"

    assert devices(cloud) == [theirs]


def test_a_swapped_disk_with_no_record_is_neither_taken_nor_cut_off(
    cloud, manager, guest
):
    old, new = (cloud.create_volume("fibre_channel") for _ in "12")
    manager.attach(guest.id, old)
    manager.swap(guest.id, old, new)
    lose_store(cloud)

    with pytest.raises(Conflict, match="cannot be tied"):
        manager.detach(guest.id, new)

    (finding,) = manager.audit()
    assert finding.name == "unmapped-disk"
    assert finding.next_command.startswith("echo virsh detach-disk")
    guest.write(new, "still here")


def test_the_device_of_a_backup_goes_only_by_name(cloud, manager, guest):
    volume = cloud.create_volume()
    made = connect_for(cloud, cloud.new_id(), volume)
    cloud.cinder.delete_attachment(made, keep_export=True)

    assert [each.outcome for each in manager.repair()] == ["failed"]
    assert manager.detach(guest.id, volume).outcome == "already-detached"
    assert devices(cloud) == [volume]

    (finding,) = manager.audit()
    words = shlex.split(finding.next_command)
    assert words[1:] == ["volume-detach", NOBODY, volume, "--dry-run"]
    manager.detach(NOBODY, volume)
    assert devices(cloud) == []


def test_the_attachment_of_an_image_service_is_no_finding(cloud, manager):
    volume = cloud.create_volume()
    connect_for(cloud, None, volume)

    assert manager.audit() == []
    manager.detach(NOBODY, volume, force=True)
    assert devices(cloud) == [volume]


def test_a_containers_attachment_is_left_to_a_person(cloud, manager):
    volume, container = cloud.create_volume(), cloud.new_id()
    made = connect_for(cloud, container, volume)

    assert [each.outcome for each in manager.repair()] == ["failed"]

    assert devices(cloud) == [volume]
    (finding,) = manager.audit()
    assert finding.next_command.endswith(f"--attachment {made} --dry-run")
    manager.detach(container, volume, attachment_id=made)
    assert devices(cloud) == cloud.cinder.attachments(volume) == []


@pytest.mark.parametrize("outage", [False, True])
def test_a_device_that_a_container_shares_stays(cloud, manager, guest, outage):
    volume = cloud.create_volume(multiattach=True)
    connect_for(cloud, cloud.new_id(), volume)
    manager.attach(guest.id, volume)
    if outage:
        with cloud.cinder.outage():
            manager.detach(guest.id, volume, timeout=1)
        assert not guest.has_disk(volume)

    assert manager.detach(guest.id, volume).outcome == "detached"

    assert devices(cloud) == [volume]


def test_the_key_stays_for_a_guest_that_we_have_no_record_of(cloud, manager):
    volume = cloud.create_volume("rbd", multiattach=True, encrypted=True)
    theirs, ours = cloud.boot_guest(), cloud.boot_guest()
    manager.attach(theirs.id, volume)
    lose_store(cloud)
    manager.attach(ours.id, volume)

    manager.detach(ours.id, volume)

    theirs.stop()
    theirs.start()
    assert cloud.host().secrets() == [volume]


@pytest.mark.parametrize("status", ["detaching", "attaching", "reserved"])
def test_a_reset_status_costs_no_guest_its_disk(cloud, manager, guest, status):
    volume = cloud.create_volume()
    manager.attach(guest.id, volume)
    cloud.cinder.reset_status(volume, status)

    (finding,) = manager.audit()
    assert shlex.split(finding.next_command)[1] == "repair"
    manager.repair()

    assert guest.has_disk(volume)
    assert cloud.cinder.status(volume) == "in-use"


def test_another_holders_failed_detach_is_no_finding_here():
    cloud = FakeCloud(shared_store=False)
    volume = cloud.create_volume(multiattach=True)
    for host in (HERE, "other"):
        cloud.manager(host).attach(cloud.boot_guest(host=host).id, volume)
    cloud.cinder.reset_status(volume, "detaching")

    assert cloud.manager().audit() == []


def test_a_restored_mapping_leaves_the_image_services_device(
    cloud, manager, guest
):
    volume = cloud.create_volume("iscsi")
    manager.attach(guest.id, volume)
    backup = cloud.host()._store._rows
    manager.detach(guest.id, volume)
    connect_for(cloud, None, volume)
    cloud.host()._store._rows = backup

    manager.repair()
    manager.detach(guest.id, volume)

    assert devices(cloud) == [volume]
    assert len(cloud.cinder.attachments(volume)) == 1
    assert manager.mappings(debts=True) == []


def test_the_last_copy_of_a_deleted_volume_is_left_to_a_person(
    cloud, manager, guest
):
    volume = cloud.create_volume("nfs")
    made = manager.attach(guest.id, volume).mapping.attachment_id
    cloud.cinder.delete_attachment(made)
    cloud.cinder.delete_volume(volume)

    (finding,) = manager.audit()
    manager.repair()

    assert finding.name == "volume-gone"
    assert finding.next_command.endswith(f"{volume} --dry-run")
    assert guest.has_disk(volume)

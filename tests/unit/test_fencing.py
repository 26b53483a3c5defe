"""A caller's word that a host is down holds for that moment, and no later."""

import pytest

from computevol import Conflict
from computevol.testing import Crash, FakeCloud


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


@pytest.mark.parametrize("shared_store", [True, False])
@pytest.mark.parametrize("verb", ["connect", "detach"])
def test_a_host_that_came_back_keeps_its_new_attachment(shared_store, verb):
    cloud = FakeCloud(shared_store=shared_store)
    here, there = cloud.manager(), cloud.manager("there")
    guest, volume = cloud.boot_guest(host="there"), cloud.create_volume()
    there.attach(guest.id, volume)
    cloud.host("there").reboot()
    cloud.fail("store.add", "crash-after", host=here.host)
    with pytest.raises(Crash):
        getattr(here, verb)(guest.id, volume, fenced="there")
    there.detach(guest.id, volume)
    guest.start()
    there.attach(guest.id, volume, moving_from=here.host)

    here.recover()
    there.recover()

    guest.write(volume, "not cut off")


def test_a_detach_that_could_not_read_cinder_at_first():
    cloud = FakeCloud(shared_store=False)
    manager, guest = cloud.manager(), cloud.boot_guest()
    volume = cloud.create_volume()
    mapping = manager.attach(guest.id, volume).mapping
    cloud.manager("new").connect(guest.id, volume, moving_from=mapping)
    cloud.fail("cinder.attachments")

    manager.detach(guest.id, volume, fenced="new")

    assert cloud.cinder.status(volume) == "available"


def test_a_refresh_that_is_called_off_fences_nobody(
    cloud, manager, guest, volume
):
    mapping = manager.attach(guest.id, volume).mapping
    cloud.manager("new").connect(guest.id, volume, moving_from=mapping)
    guest.stop()
    cloud.fail("guest.undefine", "crash")
    with pytest.raises(Crash):
        manager.refresh(guest.id, volume, fenced="new")
    guest.start()

    assert [each.outcome for each in manager.recover()] == ["failed"]
    assert len(cloud.cinder.attachments(volume)) == 2


def test_a_repeated_request_is_already_done(manager, guest, volume):
    manager.connect(guest.id, volume, fenced="old")

    result = manager.connect(guest.id, volume, fenced="old")

    assert result.outcome == "already-done"

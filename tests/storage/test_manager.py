"""The whole product: real Cinder, libvirt and QEMU on real transports."""

import concurrent.futures

import pytest

from computevol import Pending
from tests.lab.util import eventually
from tests.storage.guests import SCSI, assert_gone, on_host, write
from tests.storage.targets import (
    await_offline,
    block_devices,
    read,
)

GIB = 1 << 30


@pytest.mark.parametrize(
    ("kind", "multipath"),
    [
        ("cinder-iscsi", False),
        ("cinder-iscsi", True),
        ("nvme", False),
        ("nfs", False),
    ],
)
def test_attach_extend_detach(
    make_manager, cloud, guests, make_volume, kind, multipath
):
    manager = make_manager(libvirt={"volume_use_multipath": multipath})
    guest, volume = guests[0], make_volume(kind)
    assert manager.attach(guest.id, volume.id, **SCSI).outcome == "attached"
    again = manager.attach(guest.id, volume.id, **SCSI)
    assert again.outcome == "already-attached"
    assert ("dm-uuid-mpath" in guest.live_disks()[0].source) == multipath
    write(guest, "a")
    assert read(volume.file, 3) == b"aaa"

    cloud.action(volume.id, "os-extend", {"new_size": 2})
    eventually(lambda: cloud.volume(volume.id)["size"] == 2)
    if kind != "cinder-iscsi":
        volume.grow(2 * GIB)
    manager.extend(guest.id, volume.id, timeout=300)
    assert guest.domain.blockInfo("sda")[0] == 2 * GIB

    assert manager.audit(timeout=300) == []
    assert (
        manager.detach(guest.id, volume.id, timeout=300).outcome == "detached"
    )
    assert_gone(manager, cloud, volume)


@pytest.mark.parametrize("kind", ["cinder-iscsi", "nvme", "nfs"])
def test_two_guests_share_a_volume(manager, cloud, guests, make_volume, kind):
    volume = make_volume(kind, "-multiattach")
    for guest in guests:
        manager.attach(guest.id, volume.id, **SCSI)
    manager.detach(guests[0].id, volume.id, timeout=300)
    write(guests[1], "b")
    assert read(volume.file, 3) == b"bbb"

    manager.attach(guests[0].id, volume.id, **SCSI)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        results = pool.map(
            lambda guest: manager.detach(guest.id, volume.id, timeout=300),
            guests,
        )
        assert [result.outcome for result in results] == ["detached"] * 2
    assert_gone(manager, cloud, volume)


def test_the_last_volume_unmounts(make_manager, cloud, guests, make_volume):
    first, second = make_volume("nfs"), make_volume("nfs")
    make_manager().attach(guests[0].id, first.id, **SCSI)
    make_manager().attach(guests[1].id, second.id, **SCSI)
    make_manager().detach(guests[0].id, first.id, timeout=300)
    assert len(on_host()) == 1
    write(guests[1], "c")
    assert read(second.file, 3) == b"ccc"
    make_manager().detach(guests[1].id, second.id, timeout=300)
    assert_gone(make_manager(), cloud, first, second)


@pytest.mark.parametrize("ending", ["mend", "force"])
def test_a_failed_flush_keeps_the_attachment(
    manager, cloud, guests, make_volume, ending
):
    guest, volume = guests[0], make_volume("iscsi")
    manager.attach(guest.id, volume.id, **SCSI)
    volume.cables[0].cut()
    await_offline()
    with pytest.raises(Pending, match="flush") as caught:
        manager.detach(guest.id, volume.id, timeout=30)
    assert caught.value.result.outcome == "detach-pending"
    assert guest.live_disks() == []
    assert len(cloud.attachments(volume.id)) == len(block_devices()) == 1

    if ending == "mend":
        volume.cables[0].mend()
        await_offline(0)
        [result] = manager.recover(timeout=300)
    else:
        result = manager.detach(guest.id, volume.id, force=True, timeout=300)
    assert result.outcome == "detached"
    assert_gone(manager, cloud, volume)


@pytest.mark.parametrize("kind", ["cinder-iscsi", "nvme", "nfs"])
def test_encryption(manager, cloud, guests, hypervisor, make_volume, kind):
    guest, volume = guests[0], make_volume(kind, "-encrypted")
    if kind == "nfs":  # a file comes with its header, and a LUN may be blank
        with open(volume.file, "r+b") as file:
            file.write(read(cloud.path(volume.id), 4 << 20))
    before = read(volume.file, 4 << 20)

    manager.attach(guest.id, volume.id, **SCSI)
    write(guest, "d")
    after = read(volume.file, 4 << 20)
    assert after != before
    assert after.startswith(b"LUKS")
    assert b"d" * 16 not in after
    manager.detach(guest.id, volume.id, timeout=300)
    assert hypervisor.connection.listAllSecrets() == []
    assert_gone(manager, cloud, volume)


@pytest.mark.parametrize("kinds", ["iscsi-nvme", "nvme-nfs", "nfs-iscsi"])
def test_swap(manager, cloud, guests, make_volume, kinds):
    guest = guests[0]
    old, new = map(make_volume, kinds.split("-"))
    for volume in (old, new):
        volume.grow(4 << 20)  # Small, as copying is slow here.
    manager.attach(guest.id, old.id, **SCSI)
    write(guest, "e")
    manager.swap(guest.id, old.id, new.id, timeout=60)
    assert read(new.file, 3) == b"eee"
    assert cloud.attachments(old.id) == []
    manager.detach(guest.id, new.id, timeout=300)
    assert_gone(manager, cloud, old, new)


def test_the_attachment_was_deleted_first(manager, cloud, guests, make_volume):
    guest, volume = guests[0], make_volume("cinder-iscsi")
    result = manager.attach(guest.id, volume.id, **SCSI)
    cloud.delete_attachment(result.mapping.attachment_id)
    await_offline()
    assert (
        manager.detach(guest.id, volume.id, timeout=300).outcome == "detached"
    )
    assert_gone(manager, cloud, volume)

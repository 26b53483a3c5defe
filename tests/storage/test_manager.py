"""The whole product: real Cinder, libvirt and QEMU on real transports.

The guests stay paused, as nested emulation is too slow to boot one. A SCSI
disk needs no answer from its guest, and QEMU itself does the reads and writes.
"""

import concurrent.futures
import os
import pathlib
import types
import uuid

import libvirt
import libvirt_qemu
import pytest

from computevol import Pending
from tests.lab.cloud import Cloud
from tests.lab.guest import Guest
from tests.lab.hypervisor import Hypervisor
from tests.lab.util import eventually
from tests.storage.targets import (
    await_offline,
    block_devices,
    read,
    sessions,
)

GIB = 1 << 30
SCSI = {"bus": "scsi", "timeout": 300}
DOMAIN = """
<domain type='qemu'>
  <name>{id}</name><uuid>{id}</uuid><memory unit='MiB'>32</memory>
  <os><type arch='x86_64' machine='pc'>hvm</type></os>
  <devices>
    <controller type='usb' model='none'/><memballoon model='none'/>
    <controller type='scsi' model='virtio-scsi'/>
  </devices>
</domain>
"""


@pytest.fixture(scope="module")
def cloud():
    """The one that tools/storage-tests has started outside the VM."""
    return Cloud(os.environ["OUT"])


@pytest.fixture(scope="module")
def guests(tmp_path_factory):
    hypervisor = Hypervisor(tmp_path_factory.mktemp("hv"))
    hypervisor.start()
    ids = [str(uuid.uuid4()) for _ in range(2)]
    for id in ids:
        domain = hypervisor.connection.defineXML(DOMAIN.format(id=id))
        domain.createWithFlags(libvirt.VIR_DOMAIN_START_PAUSED)
    yield [Guest(hypervisor, id, id) for id in ids]
    hypervisor.stop()


@pytest.fixture
def hypervisor(guests, array, cloud):
    yield guests[0].hypervisor
    for guest in guests:
        for disk in guest.live_disks():
            guest.unplug(disk.target)
    array.close()
    cloud.reset()


@pytest.fixture
def make_volume(cloud, proxy, array):
    """Cinder's own iSCSI volume, or one of ours behind a Cinder record.

    The lab's Cinder has no NVMe or NFS backend, so the proxy puts the details
    of a target in this VM into Cinder's answers.
    """
    targets = {}

    def edit(reply):
        one = (reply or {}).get("attachment")
        for each in [one] if one else (reply or {}).get("attachments", []):
            info = each.get("connection_info")
            if info and (target := targets.get(each["volume_id"])):
                del info["device_path"]
                info |= target.data | {
                    "driver_volume_type": target.protocol,
                    "volume_id": each["volume_id"],
                }

    for method in ("GET", "PUT", "POST"):
        proxy.on(method, r"/attachments(?!.*/action)", times=None, edit=edit)

    def make_volume(kind, suffix=""):
        if kind == "cinder-iscsi":
            id = cloud.create_volume("iscsi" + suffix)
            return types.SimpleNamespace(id=id, file=cloud.path(id))
        target = getattr(array, kind)()
        target.id = cloud.create_volume("file" + suffix)
        targets[target.id] = target
        return target

    return make_volume


def qemu_io(guest, command):
    [disk] = guest.live_disks()
    said = libvirt_qemu.qemuMonitorCommand(
        guest.domain,
        f'qemu-io -d {disk.alias} "{command}"',
        libvirt_qemu.VIR_DOMAIN_QEMU_MONITOR_COMMAND_HMP,
    )
    assert "rror" not in said


def write(guest, letter):
    qemu_io(guest, f"write -P {ord(letter)} 0 4k")
    qemu_io(guest, "flush")


def on_host():
    mounts = pathlib.Path("/proc/mounts").read_text().splitlines()
    return block_devices() + sessions() + [m for m in mounts if " nfs4 " in m]


def assert_gone(manager, cloud, *volumes):
    assert on_host() == manager.mappings(debts=True) == []
    for volume in volumes:
        assert cloud.attachments(volume.id) == cloud.exports(volume.id) == []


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


@pytest.mark.parametrize("kind", ["iscsi", "nvme", "nfs"])
def test_repair_removes_a_leftover(manager, make_host, array, tmp_path, kind):
    host = make_host(nfs_mount_point_base=str(tmp_path / "state/mnt"))
    host.connect(getattr(array, kind)().connection)
    [finding] = manager.audit(timeout=300)
    assert on_host()
    [result] = manager.repair(findings=[finding], timeout=300)
    assert result.error is None
    assert on_host() == manager.audit(timeout=300) == []

"""What belongs to another volume, guest or service is left as it is."""

import contextlib
import hashlib
import os
import pathlib
import subprocess
import types

import pytest

from computevol import Conflict
from tests.lab.command import HOST
from tests.lab.guest import CONFIG, LIVE
from tests.lab.util import eventually
from tests.storage.guests import SCSI, assert_gone, define, on_host, write
from tests.storage.targets import block_devices, read, run, sessions, wwids

NOBODY = "00000000-0000-0000-0000-000000000000"


@pytest.fixture
def host(make_host, tmp_path):
    """Another program on the manager's host."""
    return make_host(nfs_mount_point_base=str(tmp_path / "state/mnt"))


@pytest.fixture
def make_forgetful(make_manager, tmp_path):
    """A manager with an empty store."""
    return lambda: make_manager(DEFAULT={"state_path": tmp_path / "empty"})


@pytest.fixture
def no_multipath():
    """multipathd leaves every disk alone, as if it did not run."""
    file = pathlib.Path("/etc/multipath.conf")
    before = file.read_text()
    file.write_text(before + 'blacklist {\n devnode ".*"\n}\n')
    run("multipathd", "reconfigure")
    yield
    file.write_text(before)
    run("multipathd", "reconfigure")


@pytest.fixture
def make_alike(cloud, targets, array):
    """Two volumes with one WWID, each on a target that is named after it."""

    def make_alike(paths=1):
        for id in (cloud.create_volume(), cloud.create_volume()):
            targets[id] = array.iscsi(paths, name=f"volume-{id}")
            targets[id].id = id
        first, second = targets.values()
        second.take_wwid_of(first)
        return first, second

    return make_alike


def serials(guest):
    live = [disk.serial for disk in guest.live_disks()]
    assert live == [disk.serial for disk in guest.saved_disks()]
    return live


def names(manager):
    return [finding.name for finding in manager.audit(timeout=300)]


@pytest.mark.parametrize("recorded", [True, False])
def test_a_stale_attachments_lun_is_another_volumes(
    manager, make_forgetful, cloud, guests, targets, array, recorded
):
    guest, target = guests[0], array.iscsi(name=f"array-{recorded}".lower())
    stale, live = cloud.create_volume(), cloud.create_volume()
    targets[stale] = target
    cloud.create_attachment(stale, guest.id, host=HOST, complete=True)
    target.remove_lun(1)
    data = target.add_lun(1).data
    targets[live] = types.SimpleNamespace(protocol="iscsi", data=data)
    manager.attach(guest.id, live, **SCSI)
    before = on_host()

    detaching = manager if recorded else make_forgetful()
    assert detaching.detach(guest.id, stale, timeout=300).outcome == "detached"

    assert (serials(guest), on_host()) == ([live], before)
    assert cloud.attachments(stale) == []
    write(guest, "w")
    assert read(guest.live_disks()[0].source, 3) == b"www"
    manager.detach(guest.id, live, timeout=300)
    assert on_host() == []


@pytest.mark.parametrize("multipathd", ["idle", "joins-them"])
def test_two_volumes_have_one_wwid(
    request, manager, cloud, guests, make_alike, multipathd
):
    if multipathd == "idle":
        request.getfixturevalue("no_multipath")
    guest, (kept, leaving) = guests[0], make_alike()
    for volume in (kept, leaving):
        manager.attach(guest.id, volume.id, **SCSI)
    assert wwids() == wwids()[:1] * 2
    if multipathd == "joins-them":
        eventually(lambda: "dm-0" in block_devices())
    write(guest, "v", kept.id)
    write(guest, "w", leaving.id)
    assert (read(kept.file, 3), read(leaving.file, 3)) == (b"vvv", b"www")
    for disk in guest.live_disks():
        assert disk.serial in disk.source
    assert names(manager) == []

    manager.detach(guest.id, leaving.id, timeout=300)

    assert (serials(guest), len(sessions())) == ([kept.id], 1)
    write(guest, "x")
    assert (read(kept.file, 3), read(leaving.file, 3)) == (b"xxx", b"www")
    manager.detach(guest.id, kept.id, timeout=300)
    assert_gone(manager, cloud, kept, leaving)


@pytest.mark.usefixtures("no_multipath")
@pytest.mark.parametrize("recorded", [True, False])
def test_two_disks_name_one_wwn_link(
    manager, host, cloud, guests, make_alike, recorded
):
    guest, (kept, leaving) = guests[0], make_alike()
    for volume, target in ((kept, "sda"), (leaving, "sdb")):
        cloud.create_attachment(volume.id, guest.id, host=HOST, complete=True)
        path = host.connect(volume.connection).info["path"]
        link = "/dev/disk/by-id/wwn-0x" + wwids()[0].removeprefix("naa.")
        run("udevadm", "trigger", "--settle", path)
        assert os.path.realpath(link) == path
        guest.domain.attachDeviceFlags(
            f"<disk type='block'><driver type='raw'/><source dev='{link}'/>"
            f"<target dev='{target}' bus='scsi'/><serial>{volume.id}</serial>"
            f"<alias name='ua-{volume.id}'/></disk>",
            LIVE | CONFIG,
        )
        if recorded:
            manager.attach(guest.id, volume.id, **SCSI)
    write(guest, "w", leaving.id)

    manager.detach(guest.id, leaving.id, timeout=300)

    assert (serials(guest), len(sessions())) == ([kept.id], 1)
    write(guest, "v")
    assert (read(kept.file, 3), read(leaving.file, 3)) == (b"vvv", b"www")
    manager.detach(guest.id, kept.id, timeout=300)
    assert_gone(manager, cloud, kept, leaving)


def test_two_volumes_never_share_a_map(
    make_manager, cloud, guests, make_alike
):
    manager = make_manager(libvirt={"volume_use_multipath": True})
    kept, refused = make_alike(paths=2)
    manager.attach(guests[0].id, kept.id, **SCSI)
    before = on_host()

    with pytest.raises(Conflict, match="same WWID"):
        manager.attach(guests[1].id, refused.id, **SCSI)

    assert (on_host(), serials(guests[1])) == (before, [])
    assert cloud.attachments(refused.id) == []
    write(guests[0], "v")
    assert (read(kept.file, 3), read(refused.file, 3)) == (b"vvv", bytes(3))
    manager.detach(guests[0].id, kept.id, timeout=300)
    assert_gone(manager, cloud, kept)


@pytest.mark.parametrize("kind", ["iscsi", "nvme"])
def test_only_a_command_that_names_it_removes_a_leftover(
    manager, host, array, kind
):
    """It may be cinder-backup's, which has no attachment in Cinder."""
    device = host.connect(getattr(array, kind)().connection)
    before = on_host()
    with open(device.source.name, "rb") as backup:
        [finding] = manager.audit(timeout=300)
        [result] = manager.repair(timeout=300)
        assert (result.outcome, on_host()) == ("failed", before)
        assert backup.read(3) == bytes(3)

    assert finding.name == "orphan-device"
    assert finding.next_command.endswith(
        f"volume-detach {NOBODY} {finding.volume_id} --dry-run"
    )
    manager.detach(NOBODY, finding.volume_id, dry_run=True, timeout=300)
    assert on_host() == before
    manager.detach(NOBODY, finding.volume_id, timeout=300)
    assert on_host() == names(manager) == []


def test_repair_leaves_a_mount(manager, host, array):
    device = host.connect(array.nfs().connection)
    before = on_host()
    [finding] = manager.audit(timeout=300)
    [result] = manager.repair(timeout=300)
    assert (result.outcome, on_host()) == ("failed", before)
    assert finding.name == "orphan-device"
    mount = os.path.dirname(device.source.name)
    assert f"host-disconnect {mount} --dry-run" in finding.next_command


def test_glances_lun_is_no_finding(manager, host, cloud, targets, array):
    image = cloud.create_volume()
    targets[image] = array.iscsi(name=f"volume-{image}")
    body = {"volume_uuid": image, "connector": {"host": HOST}}
    made = cloud.call("POST", "/attachments", {"attachment": body})
    path = f"/attachments/{made['attachment']['id']}/action"
    cloud.call("POST", path, {"os-complete": None})
    host.connect(targets[image].connection)
    before = on_host()

    assert manager.repair(timeout=300) == names(manager) == []
    assert (on_host(), len(cloud.attachments(image))) == (before, 1)


@pytest.fixture
def make_guest(hypervisor):
    with contextlib.ExitStack() as guests:
        yield lambda *devices, **options: guests.callback(
            define(hypervisor, *devices, **options).remove
        )


def filesystem(folder):
    return (
        f"<filesystem type='mount'><source dir='{folder}'/>"
        "<target dir='share'/></filesystem>"
    )


def test_a_manila_share_is_no_finding(manager, array, make_guest, tmp_path):
    share = array.nfs().file.with_name("share-1")
    share.mkdir()
    (share / "volume-notes.txt").touch()
    export = "127.0.0.1:/share-1"
    point = tmp_path / "state/mnt" / hashlib.md5(export.encode()).hexdigest()
    point.mkdir(parents=True)
    run("mount", "-t", "nfs", "-o", "vers=4.2", export, point)

    assert manager.repair(timeout=300) == names(manager) == []
    # Its tenant may give a file any name.
    (point / f"volume-{NOBODY}").touch()
    make_guest(filesystem(point))
    assert manager.repair(timeout=300) == names(manager) == []
    assert os.path.ismount(point)


@pytest.fixture
def libvirt_sees_sessions():
    """In the lab's user namespace, libvirtd may not read iSCSI sessions.

    So its iscsiadm runs outside. Only libvirt spells out ``--mode``.
    """
    tool, address = pathlib.Path("/usr/bin/iscsiadm"), "/run/iscsiadm.sock"
    real = tool.resolve()
    listen = f"UNIX-LISTEN:{address},fork"
    relay = subprocess.Popen(["socat", "-t300", listen, f"EXEC:xargs {real}"])
    eventually(lambda: os.path.exists(address))
    original = tool.rename(tool.with_suffix(".original"))
    tool.write_text(
        f'#!/bin/sh\n[ "$1" = --mode ] || exec {real} "$@"\n'
        f'echo "$@" | socat -t300 - UNIX-CONNECT:{address}\n'
    )
    tool.chmod(0o755)
    yield
    original.replace(tool)
    relay.terminate()
    relay.wait()


@pytest.mark.usefixtures("libvirt_sees_sessions")
@pytest.mark.parametrize("how", ["host", "direct", "inactive"])
def test_a_pools_lun_is_no_finding(
    request, manager, host, hypervisor, array, make_guest, how
):
    volume = array.discoverable_iscsi()
    host.connect(volume.connection)
    assert names(manager) == ["orphan-device"]
    pool = hypervisor.connection.storagePoolDefineXML(
        "<pool type='iscsi'><name>luns</name><source><host name='127.0.0.1'/>"
        f"<device path='{volume.data['target_iqn']}'/></source>"
        "<target><path>/dev/disk/by-path</path></target></pool>"
    )
    request.addfinalizer(pool.undefine)
    if how != "inactive":
        pool.create()
        request.addfinalizer(pool.destroy)
    mode = "direct" if how == "direct" else "host"
    make_guest(
        "<disk type='volume'><driver type='raw'/>"
        "<target dev='sda' bus='scsi'/>"
        f"<source pool='luns' volume='unit:0:0:1' mode='{mode}'/></disk>",
        start=how == "host",
    )

    assert manager.repair(timeout=300) == names(manager) == []
    assert len(block_devices()) == 1


def test_a_hostdevs_lun_is_no_finding(manager, host, array, make_guest):
    host.connect(array.iscsi().connection)
    assert names(manager) == ["orphan-device"]
    [address] = os.listdir("/sys/class/scsi_disk")
    adapter, bus, target, unit = address.split(":")
    make_guest(
        "<hostdev mode='subsystem' type='scsi'><source>"
        f"<adapter name='scsi_host{adapter}'/>"
        f"<address bus='{bus}' target='{target}' unit='{unit}'/>"
        "</source></hostdev>"
    )

    assert manager.repair(timeout=300) == names(manager) == []
    assert len(block_devices()) == 1

"""A store that is lost, restored, or has one row that cannot be read."""

import contextlib
import dataclasses
import shlex
import sqlite3

import pytest

from computevol import Conflict, VolumeManager
from computevol.adapters.store import SqlStore
from computevol.cmd.main import Program
from computevol.cmd.mending import Repair
from computevol.testing import Crash


@pytest.fixture
def cloud(fake_cloud):
    return fake_cloud


@pytest.fixture
def guest(fake_guest):
    return fake_guest


@pytest.fixture
def manager(fake_manager, tmp_path):
    store = SqlStore(f"sqlite:///{tmp_path}/db")
    with VolumeManager(
        dataclasses.replace(fake_manager._parts, store=store)
    ) as manager:
        yield manager


@pytest.fixture
def damage(tmp_path):
    def damage(volume, instance="%"):
        with contextlib.closing(sqlite3.connect(tmp_path / "db")) as db, db:
            db.execute(
                "UPDATE computevol_mappings SET details = 'x' "
                "WHERE volume_id = ? AND instance_uuid LIKE ?",
                (volume, instance),
            )

    return damage


def outcomes(results):
    return [each.outcome for each in results]


def follow(manager, finding):
    _, verb, instance, _, volume = shlex.split(finding.next_command)
    assert verb == "repair"
    return outcomes(manager.repair(instance, volume_id=volume))


@pytest.mark.parametrize("protocol", ["iscsi", "nfs", "rbd"])
def test_a_damaged_row_blocks_no_other(
    cloud, manager, guest, damage, protocol
):
    bad, *others = (cloud.create_volume(protocol) for _ in range(4))
    was = manager.attach(guest.id, bad, tag="t", delete_on_termination=True)
    manager.attach_many(guest.id, others[:2])
    damage(bad)

    assert manager.attach(guest.id, others[2]).outcome == "attached"
    refused, done = manager.detach_many(guest.id, [bad, others[0]])
    cloud.cinder.reset_status(others[1], "available")
    found = manager.audit()

    assert (refused.outcome, done.outcome) == ("failed", "detached")
    assert len(manager.mappings()) == 3
    assert [(each.name, each.volume_id) for each in found] == [
        ("unreadable", bad),
        ("wrong-status", others[1]),
    ]
    assert found[0].next_command in refused.message
    assert outcomes(manager.repair(dry_run=True)) == ["planned"] * 2
    assert manager.audit() == found
    assert outcomes(manager.repair()) == ["done"] * 2
    assert manager.audit() == []
    (now,) = manager.mappings(volume_id=bad)
    assert dataclasses.replace(was.mapping, generation=now.generation) == now
    assert manager.detach(guest.id, bad).outcome == "detached"
    assert bad not in cloud.host().devices().values()


@pytest.mark.parametrize(
    "verb", ["attach", "detach", "disconnect", "extend", "refresh", "reserve"]
)
def test_nothing_is_done_with_it(cloud, manager, guest, damage, verb):
    volume = cloud.create_volume()
    manager.attach(guest.id, volume)
    damage(volume)

    with pytest.raises(Conflict, match="is damaged"):
        getattr(manager, verb)(guest.id, volume)

    guest.write(volume, "not cut off")


def test_the_list_warns_of_it(cloud, manager, guest, damage, caplog):
    volume = manager.attach(guest.id, cloud.create_volume()).volume_id
    damage(volume)
    assert [each.volume_id for each in manager.mappings()] == [volume]
    assert f"--volume {volume}" in caplog.text


@pytest.mark.parametrize("call", ["guest.unplug", "cinder.delete"])
def test_a_damaged_detach_is_not_forgotten(
    cloud, manager, guest, damage, call
):
    volumes = [cloud.create_volume() for _ in range(2)]
    manager.attach_many(guest.id, volumes)
    for volume in volumes:
        cloud.fail(call, "crash")
        with pytest.raises(Crash):
            manager.detach(guest.id, volume)
    damage(volumes[0])

    assert outcomes(manager.recover()) == ["failed", "detached"]
    (finding,) = manager.audit()
    assert follow(manager, finding) == ["detached"]

    assert manager.audit() == manager.mappings(debts=True) == []
    assert cloud.cinder.status(volumes[0]) == "available"
    assert not guest.has_disk(volumes[0])


@pytest.mark.parametrize("verb", ["reserve", "connect"])
def test_a_row_with_no_disk_is_rebuilt(cloud, manager, damage, verb):
    instance, volume = cloud.new_id(), cloud.create_volume()
    was = getattr(manager, verb)(instance, volume, boot_index=0).mapping
    damage(volume)

    (finding,) = manager.audit()
    assert follow(manager, finding) == ["done"]

    (now,) = manager.mappings()
    assert (now.state, now.attachment_id) == (was.state, was.attachment_id)
    disk = manager.connect(instance, volume).disk_xml
    cloud.boot_guest(instance, disks=[disk]).write(volume, "it boots")


def test_a_swapped_disk_is_rebuilt(cloud, manager, guest, damage):
    old, new = cloud.create_volume(), cloud.create_volume()
    manager.attach(guest.id, old)
    manager.swap(guest.id, old, new)
    damage(new)

    assert outcomes(manager.repair()) == ["done"]

    assert manager.audit() == []
    assert manager.detach(guest.id, new).outcome == "detached"


def test_the_old_volume_of_a_damaged_swap_stays(cloud, manager, guest, damage):
    old, new = cloud.create_volume(), cloud.create_volume()
    manager.attach(guest.id, old)
    cloud.fail("guest.end_copy", "crash-after")
    with pytest.raises(Crash):
        manager.swap(guest.id, old, new)
    damage(new)

    with pytest.raises(Conflict, match=f"{new} is damaged"):
        manager.detach(guest.id, old)


@pytest.mark.parametrize("protocol", ["nfs", "iscsi"])
def test_it_is_unknown_and_not_absent(cloud, manager, guest, damage, protocol):
    """A guest that is yet to start needs the mount, or the same LUN."""
    volume = cloud.create_volume(protocol, multiattach=True)
    theirs = cloud.create_volume("nfs") if protocol == "nfs" else volume
    manager.attach(guest.id, volume)
    other = cloud.new_id()
    disk = manager.connect(other, theirs).disk_xml
    damage(theirs, other)

    assert manager.detach(guest.id, volume).outcome == "detached"

    cloud.boot_guest(other, disks=[disk]).write(theirs, "still connected")


@pytest.mark.parametrize("protocol", ["iscsi", "nfs", "rbd"])
@pytest.mark.parametrize("first", ["repair", "detach"])
def test_a_stale_row_goes_and_the_new_guest_stays(
    cloud, fake_manager, guest, protocol, first
):
    manager, store = fake_manager, cloud.host()._store
    volume, other = cloud.create_volume(protocol), cloud.boot_guest()
    manager.attach(guest.id, volume)
    backup = store._rows
    manager.detach(guest.id, volume)
    manager.attach(other.id, volume)
    store._rows = backup

    assert not any("detach" in f.next_command for f in manager.audit())
    if first == "detach":
        assert manager.detach(guest.id, volume).outcome == "detached"
    assert set(outcomes(manager.repair())) == {"done"}

    assert manager.audit() == []
    assert [m.instance_id for m in manager.mappings(debts=True)] == [other.id]
    other.write(volume, "not cut off")


@pytest.mark.parametrize("protocol", ["iscsi", "fibre_channel", "nfs"])
def test_a_lost_store_and_a_reboot(cloud, fake_manager, guest, protocol):
    volumes = [cloud.create_volume(protocol) for _ in range(3)]
    fake_manager.attach_many(guest.id, volumes)
    cloud.host()._store._rows = {}
    cloud.host().reboot()

    for finding in fake_manager.audit()[::-1]:
        assert set(follow(fake_manager, finding)) <= {"done", "already-done"}

    assert fake_manager.audit() == []
    guest.start()
    for volume in volumes:
        guest.write(volume, "its own")


def test_a_pivoted_disk_is_not_given_its_old_volume(
    cloud, fake_manager, guest
):
    old, new = cloud.create_volume(), cloud.create_volume()
    fake_manager.attach(guest.id, old)
    cloud.fail("guest.end_copy", "crash-after")
    with pytest.raises(Crash):
        fake_manager.swap(guest.id, old, new)
    cloud.host()._store._rows = {}
    cloud.host().reboot()

    for _ in range(2):
        fake_manager.repair()

    assert fake_manager.mappings() == []
    assert cloud.cinder.attachments(new)


def test_a_rebuild_that_cannot_be_checked(cloud, fake_manager, guest):
    fake_manager.attach(guest.id, cloud.create_volume())
    cloud.host()._store._rows = {}
    findings = fake_manager.audit()
    cloud.fail("host.inventory", skip=1, times=None)

    (result,) = fake_manager.repair(findings=findings, timeout=0)

    assert result.outcome == "failed" and "is unknown" in result.message
    assert len(fake_manager.mappings()) == 1


def test_one_failed_read_hides_no_finding(cloud, fake_manager, guest):
    volume = cloud.create_volume()
    made = fake_manager.attach(guest.id, volume).mapping.attachment_id
    guest.stop()
    cloud.cinder.delete_attachment(made)
    cloud.cinder.delete_volume(volume)
    cloud.calls.clear()
    assert [each.name for each in fake_manager.audit()] == ["volume-gone"]

    for skip in range(len(cloud.calls)):
        cloud.fail("*", skip=skip)
        assert fake_manager.audit(timeout=0), skip
        cloud.heal()


def calls_to_rebuild(cloud, host, guests):
    manager = cloud.manager(host)
    for _ in range(guests):
        volumes = [cloud.create_volume() for _ in range(5)]
        manager.attach_many(cloud.boot_guest(host=host).id, volumes)
    before = {(m.volume_id, m.device_name) for m in manager.mappings()}
    cloud.host(host)._store._rows = {}
    cloud.calls.clear()

    assert outcomes(manager.repair()) == ["done"] * len(before)

    calls = list(cloud.calls)
    assert {(m.volume_id, m.device_name) for m in manager.mappings()} == before
    assert manager.audit() == []
    return len(calls), sum(each.startswith("cinder.") for each in calls)


def test_one_repair_rebuilds_past_the_cap_in_linear_calls(cloud):
    (few, to_cinder), (some, _), (many, more_to_cinder) = (
        calls_to_rebuild(cloud, f"host-{n}", n) for n in (3, 6, 9)
    )
    assert many - some == some - few
    # Each of four looks asks Cinder once for a guest, whatever its volumes.
    assert more_to_cinder - to_cinder == 4 * (9 - 3)


def test_the_command_is_brief_about_many(cloud, fake_manager, guest, caplog):
    volumes = [cloud.create_volume() for _ in range(11)]
    fake_manager.attach_many(guest.id, volumes)
    cloud.host()._store._rows = {}
    caplog.set_level("INFO", "computevol")

    class OnTheFakes(Repair):
        def open(self):
            return cloud.manager()

    command = OnTheFakes(Program(), None, cmd_name="repair")
    assert command.run(command.get_parser("").parse_args(["--yes"])) == 0

    said = "unmapped-disk: rebuild the mapping from the guest and Cinder"
    assert caplog.messages == [
        f"mend 11 volumes: {said}",
        f"11 volumes: {said}",
        "Of 11 findings: 11 done.",
    ]

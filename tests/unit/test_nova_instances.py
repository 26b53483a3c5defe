"""Nova's instances on the fake cloud, which has block devices and crashes."""

import contextlib

import pytest

from computevol import (
    ConfigurationError,
    Conflict,
    Pending,
    Unavailable,
)
from computevol.model import NOBODY
from computevol.testing import Crash
from tests.nova.fakes import HERE, THERE, new_world


@pytest.fixture
def world(tmp_path):
    with new_world(tmp_path / "nova.sqlite") as world:
        yield world


@pytest.mark.parametrize(
    "protocol", ["iscsi", "fibre_channel", "nvmeof", "nfs", "rbd"]
)
@pytest.mark.parametrize("stopped", [False, True])
def test_each_protocol(world, protocol, stopped):
    kept, volume = (
        world.attach(world.cloud.create_volume(protocol)) for _ in range(2)
    )
    if stopped:
        world.guest.stop()
    assert world.findings() == world.findings(all_hosts=True) == []
    assert world.manager.detach(world.guest.id, volume).outcome == "detached"
    world.assert_gone(volume)
    assert world.guest.has_disk(kept)


@pytest.mark.parametrize("how", ["crash", "crash-after"])
@pytest.mark.parametrize("verb", ["detach", "refresh"])
def test_a_crash_at_every_call(tmp_path, verb, how):
    for skip in range(1000):
        with new_world(tmp_path / f"{skip}.sqlite") as world:
            volume, guest = world.attach(), world.guest
            if verb == "refresh":
                guest.stop()
            request = getattr(world.manager, verb)
            world.cloud.fail("*", how, skip=skip)
            with contextlib.suppress(Crash):
                request(guest.id, volume)
                break
            request(guest.id, volume)
            if verb == "detach":
                world.assert_gone(volume)
                continue
            (row,) = world.cell.live()
            (attachment,) = world.cinder.attachments(volume)
            assert row["attachment_id"] == attachment.id
            assert world.findings() == []
            assert guest.has_disk(volume)
    assert 20 < skip < 999


@pytest.mark.parametrize("verb", ["detach", "refresh"])
@pytest.mark.parametrize("victim_runs", [False, True])
def test_another_hosts_details_disconnect_nothing(world, verb, victim_runs):
    """LP 2012365: there it is LUN 1, which here is another volume."""
    victim = world.boot()
    theirs = world.attach(guest=victim)
    volume = world.cloud.create_volume("fibre_channel")
    old = world.cinder.create_attachment(volume, world.guest.id, THERE)
    world.record(world.guest, volume, old)
    world.guest.stop()
    if not victim_runs:
        victim.stop()
    world.cloud.calls.clear()
    request = getattr(world.manager, verb)
    with pytest.raises(Conflict, match="--fenced"):
        request(world.guest.id, volume)
    assert world.cinder.exports(volume) == [THERE]
    request(world.guest.id, volume, fenced=THERE)
    assert "host.disconnect" not in world.cloud.calls
    assert theirs in world.devices()
    assert world.cinder.exports(volume) == [HERE] * (verb == "refresh")
    assert world.findings() == []


def test_audit_names_details_of_another_host(world):
    volume = world.cloud.create_volume("fibre_channel")
    old = world.cinder.create_attachment(volume, world.guest.id, THERE)
    world.cinder.attachments(volume)[0].status = "attached"
    world.record(world.guest, volume, old)
    world.guest.stop()
    (finding,) = world.manager.audit()
    assert (finding.name, finding.host) == ("leftover", THERE)
    assert "may be running" in finding.message


@pytest.mark.parametrize("stopped", [False, True])
def test_a_stale_row_whose_lun_and_name_were_reused(world, stopped):
    stale = world.attach()
    world.compute.detach(world.guest.id, stale)
    newer = world.attach()
    if stopped:
        world.guest.stop()
    assert world.findings() == ["disk-gone"]
    world.manager.detach(world.guest.id, stale)
    world.assert_gone(stale)
    assert world.guest.has_disk(newer)
    assert world.devices() == [newer]


def test_a_disk_that_nova_gave_back_during_a_debt(world):
    volume = world.attach()
    with world.cinder.outage():
        result = world.manager.detach(world.guest.id, volume, timeout=1)
    assert result.outcome == "release-pending"
    assert len(world.cell.live()) == 1
    world.compute.reconnect(world.guest.id)  # as a hard reboot does
    assert world.guest.has_disk(volume)
    assert [each.outcome for each in world.manager.recover()] == ["detached"]
    world.assert_gone(volume)


@pytest.fixture
def overtaken(world):
    """Our detach is pending, and Nova has detached and attached anew."""
    volume = world.attach()
    world.guest.deaf = True
    with pytest.raises(Pending):
        world.manager.detach(world.guest.id, volume, timeout=1)
    world.guest.deaf = False
    world.compute.detach(world.guest.id, volume)
    world.cell.sql("UPDATE block_device_mapping SET deleted = id")
    return world.attach(volume)


def test_recover_spares_a_newer_attachment(world, overtaken):
    world.manager.recover()
    assert world.guest.has_disk(overtaken)
    assert world.cinder.status(overtaken) == "in-use"
    assert world.findings() == []


def test_a_new_detach_means_the_newer_attachment(world, overtaken):
    world.manager.detach(world.guest.id, overtaken)
    world.assert_gone(overtaken)


def test_a_pending_detach_waits_for_nova_and_for_its_database(world):
    volume = world.attach()
    world.cloud.fail("guest.undefine", "crash")
    with pytest.raises(Crash):
        world.manager.detach(world.guest.id, volume)
    (blind,) = world.cloud.manager().recover()
    assert isinstance(blind.error, ConfigurationError)
    world.cell.sql("UPDATE instances SET task_state = 'migrating'")
    assert "migrating" in world.manager.recover()[0].message
    assert world.guest.disks(saved=True)
    world.cell.sql("UPDATE instances SET task_state = NULL")
    world.manager.recover()
    world.assert_gone(volume)


def test_a_refresh_whose_row_nova_has_dropped(world):
    volume = world.attach()
    world.guest.stop()
    world.cloud.fail("cinder.update", "crash")
    with pytest.raises(Crash):
        world.manager.refresh(world.guest.id, volume)
    world.cell.sql("UPDATE block_device_mapping SET deleted = id")
    with pytest.raises(Conflict, match="called off"):
        world.manager.refresh(world.guest.id, volume)
    world.assert_gone(volume)


def test_a_refresh_does_not_begin_without_the_key(world):
    volume = world.attach(world.cloud.create_volume(encrypted=True))
    world.guest.stop()
    world.cloud.fail("keys.*", times=None)
    with pytest.raises(Unavailable, match="keys"):
        world.manager.refresh(world.guest.id, volume)
    assert world.guest.has_disk(volume)
    assert world.findings() == []


def test_a_shared_device_stays_for_the_other_guest(world):
    other = world.boot()
    volume = world.attach(world.cloud.create_volume(multiattach=True))
    world.attach(volume, other)
    assert world.findings() == world.findings(all_hosts=True) == []
    world.manager.detach(world.guest.id, volume)
    other.write(volume, "still there")
    world.manager.detach(other.id, volume)
    world.assert_gone(volume)


def test_the_root_disk_stays(world):
    volume = world.attach(boot_index=0)
    with pytest.raises(Conflict, match="root disk"):
        world.manager.detach(world.guest.id, volume, force=True)
    assert world.findings() == []


def test_a_stopped_guest_needs_no_disk_in_its_definition(world):
    world.attach()
    world.guest.stop()
    hypervisor = world.manager._parts.guest
    (disk,) = hypervisor.look(world.guest.id).saved
    hypervisor.undefine(world.guest.id, disk)
    world.cloud.host().reboot()
    assert world.findings() == []


def test_a_swap_may_take_longer_than_the_grace_time(world):
    old, new = world.attach(), world.cloud.create_volume()
    world.guest.copy_time = 10**6
    with pytest.raises(Pending):
        world.compute.swap(world.guest.id, old, new, timeout=5)
    assert world.findings() == []
    with pytest.raises(Conflict, match="being copied"):
        world.manager.detach(world.guest.id, new)


def test_a_domain_of_another_cell(world):
    volume = world.attach()
    world.guest.nova_owned = True
    world.cell.sql("DELETE FROM instances")
    assert world.findings() == ["unreadable"]
    with pytest.raises(Conflict, match="not in this database"):
        world.manager.detach(world.guest.id, volume)


def test_the_cell_names_each_repairs_host(world):
    world.attach()
    away, deleted = world.boot(THERE), world.boot("compute-3")
    world.cell.sql(
        "UPDATE instances SET deleted = id WHERE uuid = :id", id=deleted.id
    )
    lost, left, foreign, stuck = (world.cloud.create_volume() for _ in "1234")
    world.cell.mapping(away.id, lost, attachment_id=world.cloud.new_id())
    bare = world.cinder.create_attachment(left, deleted.id)
    world.cinder.create_attachment(foreign, world.cloud.new_id())
    world.cinder.reset_status(stuck, "detaching")
    found = world.manager.audit(all_hosts=True)
    assert [(f.name, f.host, f.next_command.split()[1:]) for f in found] == [
        ("attachment-gone", THERE, ["repair", away.id, "--volume", lost]),
        (
            "volume-stuck",
            None,
            [
                "repair",
                "--volume",
                stuck,
                "--confirm",
                "volume-stuck",
                "--dry-run",
            ],
        ),
        (
            "unmapped-attachment",
            None,
            ["volume-detach", deleted.id, left, "--attachment", bare],
        ),
    ]
    assert world.findings(instance_id=away.id, all_hosts=True) == [
        "attachment-gone"
    ]
    world.manager.detach(deleted.id, left, attachment_id=bare)
    assert world.cinder.status(left) == "available"


@pytest.mark.parametrize("traced", [True, False])
def test_a_stray_export(world, traced):
    volume, instance = world.cloud.create_volume(), world.guest.id
    made = world.cinder.create_attachment(volume, instance, HERE)
    world.cinder.delete_attachment(made, keep_export=True)
    if traced:
        world.cell.failed_attach(instance, volume)
    assert world.findings() == ["stray-export"] * traced
    world.manager.detach(instance if traced else NOBODY, volume, force=True)
    world.assert_gone(volume)


def test_a_failed_attach_of_a_volume_that_is_gone(world):
    world.cell.failed_attach(world.guest.id, world.cloud.new_id())
    assert world.findings() == world.findings(all_hosts=True) == []


def test_a_status_alone_takes_no_disk(world):
    """Nova also sets it at the start of a swap."""
    volume = world.attach()
    world.cell.action(world.guest.id, "detach_volume", 9000, (9000, None))
    world.cinder.reset_status(volume, "detaching")
    assert world.findings() == ["volume-stuck"]
    world.manager.repair()
    assert world.guest.has_disk(volume)
    assert world.cinder.status(volume) == "in-use"
    assert world.findings() == []


@pytest.mark.parametrize("retype", [False, True])
@pytest.mark.parametrize("protocol", ["fibre_channel", "rbd"])
def test_a_swap_that_stopped_after_the_pivot(world, retype, protocol):
    old = world.attach(world.cloud.create_volume(protocol))
    new = world.cloud.create_volume(protocol)
    if retype:
        new = world.cinder.start_migration(old)
    world.cloud.fail("cinder.delete", "crash")
    with pytest.raises(Crash):
        world.compute.swap(world.guest.id, old, new)
    if not retype:
        world.cinder.reset_status(old, "detaching")

    found = world.manager.audit()
    name = "unfinished-retype" if retype else "unfinished-swap"
    assert {f.name for f in found} == {name}
    assert f"reads volume {new}" in found[0].message
    for volume in (old, new):
        with pytest.raises(Conflict):
            world.manager.detach(world.guest.id, volume, force=True)
    world.guest.write(new, "still here")

    assert [r.error for r in world.manager.repair()] == [None, None]
    kept, other = (old, new) if retype else (new, old)
    (row,), (attachment,) = world.cell.live(), world.cinder.attachments(kept)
    assert (row["volume_id"], row["attachment_id"]) == (kept, attachment.id)
    assert world.guest.read(kept) == "still here"
    assert world.cinder.status(kept) == "in-use"
    assert world.cinder.status(other) == ("deleted" if retype else "available")
    assert world.findings() == []


def test_a_disk_that_nova_has_swapped_is_known_by_its_row(world):
    old, new = world.attach(), world.cloud.create_volume("fibre_channel")
    mapping = world.compute.swap(world.guest.id, old, new).mapping
    world.cell.sql("UPDATE block_device_mapping SET deleted = id")
    world.record(world.guest, new, mapping.attachment_id)
    assert world.findings() == []
    world.manager.detach(world.guest.id, old)
    assert world.guest.has_disk(new)
    world.manager.detach(world.guest.id, new)
    world.assert_gone(new)


def test_a_guest_that_outlived_its_instance_is_given_nothing(world):
    volume = world.attach(world.cloud.create_volume("rbd"))
    world.cell.sql("UPDATE instances SET deleted = id")
    world.cell.sql("UPDATE block_device_mapping SET deleted = id")
    world.cinder.delete_attachment(world.cinder.attachments(volume)[0].id)
    assert world.findings() == ["guest-outlived-instance"]
    world.manager.repair()
    assert world.cinder.status(volume) == "available"
    assert world.guest.has_disk(volume)


@pytest.mark.parametrize("outage", [False, True])
def test_a_guest_that_may_run_on_another_host(world, outage):
    volume = world.cloud.create_volume()
    there = world.cinder.create_attachment(volume, world.guest.id, THERE)
    world.cinder.attachments(volume)[0].status = "attached"
    world.record(world.guest, volume, there)
    world.guest.destroy()
    (finding,) = world.manager.audit()
    assert "another host" in finding.message
    assert "reboot" not in finding.message
    trouble = world.cinder.outage() if outage else contextlib.nullcontext()
    with trouble, pytest.raises(Unavailable if outage else Conflict):
        world.manager.detach(world.guest.id, volume, timeout=1)
    world.manager.recover()
    assert world.cinder.exports(volume) == [THERE]
    assert len(world.cell.live()) == 1


@pytest.mark.parametrize("verb", ["detach", "refresh"])
def test_novas_row_never_names_a_deleted_attachment(world, verb):
    volume, dangling = world.attach(), []
    world.guest.stop()

    def check(event):
        listed = [each.id for each in world.cinder.attachments(volume)]
        named = [each["attachment_id"] for each in world.cell.live()]
        dangling.extend(each for each in named if each not in listed)

    watched = world.changed(HERE, nova=world.tables, listeners=(check,))
    assert getattr(watched, verb)(world.guest.id, volume).error is None
    assert dangling == []


def test_a_dry_run_checks_that_novas_row_is_writable(world):
    volume = world.attach()
    with open(world.cell.url.removeprefix("sqlite:///"), "r+b") as file:
        file.seek(18)  # A later write version is read-only, even for root.
        file.write(b"\x03")
    world.tables.close()

    with pytest.raises(ConfigurationError, match="read-only"):
        world.manager.detach(world.guest.id, volume, dry_run=True)

"""From what Nova and administrators leave, back to agreement."""

import contextlib
import dataclasses

import pytest

from computevol import Conflict
from computevol.model import GIB, NOBODY
from computevol.testing import Crash
from tests.nova.cell import ago
from tests.nova.fakes import HERE, THERE, new_world
from tests.proof import advice

DAY = 86400


@pytest.fixture
def world(tmp_path):
    with new_world(tmp_path / "nova.sqlite") as world:
        world.cell.service(HERE)
        world.cell.service(THERE)
        yield world


def migration(world, status, seconds, kind="live-migration"):
    row = {"instance_uuid": world.guest.id, "status": status, "deleted": 0}
    row |= {"source_compute": HERE, "dest_compute": THERE, "dest_node": "n2"}
    row |= {"migration_type": kind, "created_at": ago(seconds)}
    world.cell.insert("migrations", row)
    world.cell.sql("UPDATE instances SET updated_at = :t", t=ago(seconds))


def on_the_destination(world, volume):
    made = world.cinder.create_attachment(volume, world.guest.id, THERE)
    world.cinder._complete(made)
    info = world.cinder._attachment(made).connection
    world.cloud.host(THERE)._kernel.connect(info)
    return made


def force_down(world, host):
    world.cell.sql("UPDATE services SET forced_down = (host = :h)", h=host)


def test_a_failed_migrations_attachment_goes_with_its_export(world):
    volume, there = world.attach(), world.changed(THERE, nova=world.tables)
    spare = on_the_destination(world, volume)
    for manager in (world.manager, there, world.controller()):
        (finding,) = manager.audit()
        assert (finding.name, finding.host) == ("leftover", THERE)
    with pytest.raises(Conflict, match=f"--fenced {THERE}"):
        world.manager.detach(world.guest.id, volume, attachment_id=spare)

    result = there.detach(world.guest.id, volume, attachment_id=spare)

    assert result.outcome == "done"
    assert f"on {HERE}, keeps" in result.message
    assert world.cinder.exports(volume) == [HERE]
    assert world.cloud.host(THERE).devices() == {}
    world.guest.write(volume, "still attached")
    assert world.findings() == there.audit() == []


@pytest.mark.parametrize(
    "stride", [7, pytest.param(1, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("state", ["row-there", "only-there", "retype"])
def test_a_crash_after_each_call_of_a_repair(tmp_path, state, stride):
    for skip in range(0, 1000, stride):
        with new_world(tmp_path / f"{skip}.sqlite") as world:
            world.cell.service(HERE)
            world.cell.service(THERE)
            volume = world.attach()
            there = world.changed(THERE, nova=world.tables)
            world.guest.write(volume, "data")
            if state == "retype":
                new = world.cinder.start_migration(volume)
                world.cloud.fail("cinder.delete", "crash")
                with pytest.raises(Crash):
                    world.compute.swap(world.guest.id, volume, new)
                first = world.manager
            else:
                own = world.cinder.attachments(volume)[0].id
                world.cell.sql("DELETE FROM block_device_mapping")
                world.record(
                    world.guest, volume, on_the_destination(world, volume)
                )
                if state == "only-there":
                    world.guest.stop()
                    world.cinder.delete_attachment(own)
                first = there
            findings, crashed = first.audit(), True
            world.cloud.fail("*", "crash-after", skip=skip)
            with contextlib.suppress(Crash):
                first.repair(findings=findings[:1])
                crashed = False
            world.cloud.heal()
            named = [each["attachment_id"] for each in world.cell.live()]
            assert set(named) <= world.cinder._attachments.keys()
            world.cloud.clock.advance(DAY)
            for manager in (first, world.manager):
                manager.repair()
            assert world.findings() == there.audit() == []
            (row,), (attachment,) = (
                world.cell.live(),
                world.cinder.attachments(volume),
            )
            assert (row["volume_id"], row["attachment_id"]) == (
                volume,
                attachment.id,
            )
            assert world.cinder.exports(volume) == [HERE]
            assert world.cinder._volume(volume).storage.data == "data"
            if not crashed:
                break
    assert 20 < skip < 990


def test_a_migration_that_died_a_month_ago(world):
    volume = world.attach()
    migration(world, "preparing", 30 * DAY)
    (finding,) = world.manager.audit()
    assert finding.name == "stale-migration"
    assert "30 days" in finding.message
    (plan,) = world.manager.repair(dry_run=True)
    assert "from preparing to error" in plan.message
    assert world.findings() == ["stale-migration"]
    assert [each.outcome for each in world.manager.repair()] == ["done"]
    assert world.manager.detach(world.guest.id, volume).outcome == "detached"


@pytest.mark.parametrize(
    ("seconds", "stale"), [(3600, False), (6 * DAY, True)]
)
def test_only_an_old_task_is_a_finding(world, seconds, stale):
    volume = world.attach()
    world.cell.sql(
        "UPDATE instances SET task_state = 'rebooting', updated_at = :t",
        t=ago(seconds),
    )
    reset = f"openstack server set --state active {world.guest.id}"
    for manager in (world.manager, world.controller()):
        assert [f.next_command for f in manager.audit()] == [
            f"echo {reset}"
        ] * stale
    with pytest.raises(Conflict, match=reset if stale else "try again"):
        world.manager.detach(world.guest.id, volume)


def test_a_copy_that_nobody_will_end(world):
    old = world.attach()
    new = world.cinder.start_migration(old)
    world.cloud.fail("guest.end_copy", "crash")
    with pytest.raises(Crash):
        world.compute.swap(world.guest.id, old, new)
    world.guest.write(old, "latest")
    world.guest.persistent, world.guest._saved = False, []  # as Nova has it
    world.cloud.clock.advance(DAY)
    assert set(world.findings()) == {"unfinished-retype"}
    assert [each.error for each in world.manager.repair()] == [None, None]
    assert world.guest.read(old) == "latest"
    assert world.guest.disks(saved=True)
    assert [world.cinder.status(v) for v in (old, new)] == [
        "in-use",
        "deleted",
    ]
    assert world.devices() == [old]


@pytest.mark.parametrize("from_afar", [False, True])
@pytest.mark.parametrize("root", [False, True])
@pytest.mark.parametrize("status", ["available", "error", "detaching"])
def test_a_status_is_mended_without_a_reset(world, status, root, from_afar):
    volume = world.attach(boot_index=0 if root else None)
    world.cinder.reset_status(volume, status)
    manager = world.controller() if from_afar else world.manager
    assert [each.outcome for each in manager.repair()] == ["done"]
    assert world.cinder.status(volume) == "in-use"
    assert "cinder.reset_status" not in world.cloud.calls
    assert world.guest.disks(saved=True)
    assert world.findings() == []


@pytest.mark.parametrize("status", ["in-use", "attaching"])
def test_a_volume_that_nobody_has_is_reset_only_if_confirmed(world, status):
    volume, manager = world.cloud.create_volume(), world.controller()
    world.cinder.reset_status(volume, status)
    (finding,) = manager.audit()
    assert finding.next_command.endswith(f"--confirm {finding.name} --dry-run")
    assert [r.outcome for r in manager.repair(volume_id=volume)] == ["failed"]
    assert world.cinder.status(volume) == status
    (result,) = manager.repair(volume_id=volume, confirm=finding.name)
    assert result.outcome == "done"
    assert world.cinder.status(volume) == "available"


def test_a_backup_is_left_to_cinder_until_it_is_old(world):
    volume = world.attach()
    world.cinder.reset_status(volume, "backing-up")
    assert world.findings() == []
    world.cloud.clock.advance(DAY)
    world.manager.repair()
    assert world.cinder.status(volume) == "backing-up"
    world.manager.repair(volume_id=volume, confirm="wrong-status")
    assert world.cinder.status(volume) == "in-use"


def test_an_instance_whose_rows_are_archived(world):
    volume = world.attach()
    world.guest.destroy()
    for table in ("instances", "block_device_mapping"):
        world.cell.sql(f"DELETE FROM {table}")
    (purged,) = world.controller().audit()
    assert purged.next_command.endswith("--dry-run")  # it may be Zun's
    world.cell.insert(
        "shadow_instances", {"uuid": world.guest.id, "host": HERE}
    )
    (finding,) = world.controller().audit()
    assert (finding.name, finding.host) == ("unmapped-attachment", HERE)
    assert [r.outcome for r in world.manager.repair(findings=[finding])] == [
        "done"
    ]
    assert world.cinder.status(volume) == "available"


@pytest.mark.parametrize("protocol", ["fibre_channel", "rbd"])
@pytest.mark.parametrize("machine", ["controller", THERE])
def test_a_dead_hosts_volume_is_detached_from_anywhere(
    world, machine, protocol
):
    volume = world.attach(world.cloud.create_volume(protocol))
    force_down(world, HERE)
    manager = world.changed(THERE, nova=world.tables)
    manager = world.controller() if machine == "controller" else manager
    with pytest.raises(Conflict, match=f"--fenced {HERE}"):
        manager.detach(world.guest.id, volume)
    result = manager.detach(world.guest.id, volume, fenced=HERE)
    assert result.outcome == "detached"
    assert (world.cinder.exports(volume), world.cell.live()) == ([], [])


def test_a_compute_host_whose_libvirt_has_stopped_is_no_controller(world):
    volume = world.attach()
    guest = world.controller()._parts.guest
    manager = world.changed(HERE, nova=world.tables, guest=guest)
    world.cell.sql("DELETE FROM services")
    world.cell.sql("UPDATE instances SET deleted = id")
    assert "unreadable" in [each.name for each in manager.audit()]
    (result,) = manager.detach_many(world.guest.id, [volume], timeout=1)
    assert result.outcome == "failed"
    assert world.cinder.exports(volume) == [HERE]


def test_a_shelve_that_could_not_offload(world):
    volume = world.attach()
    world.guest.destroy()
    world.cell.sql("UPDATE instances SET vm_state = 'shelved'")
    world.cinder.create_attachment(volume, world.guest.id)
    (result,) = world.manager.repair()
    offload = f"openstack server shelve --offload {world.guest.id}"
    assert result.message.endswith(offload)
    assert [each.next_command for each in world.manager.audit()] == [offload]
    assert len(world.cinder.attachments(volume)) == 1


@pytest.mark.parametrize("row_knows", [False, True])
def test_an_extend_that_the_guest_was_never_told_of(world, row_knows):
    volume = world.attach(volume_size=2 if row_knows else 1)
    world.cinder.extend(volume, 2)
    if row_knows:
        world.cell.action(world.guest.id, "extend_volume", 9000, (9000, None))
    assert world.findings() == ["not-extended"]
    world.manager.repair()
    assert world.guest._live[0].capacity == 2 * GIB
    assert [each["volume_size"] for each in world.cell.live()] == [2]
    assert world.findings() == []


@pytest.mark.parametrize("rebooted", [False, True])
def test_a_guest_that_moved_before_the_migration_failed(world, rebooted):
    volume, there = world.attach(), world.changed(THERE, nova=world.tables)
    source = world.changed(THERE, store=world.compute._parts.store)
    made = source.connect(world.guest.id, volume, moving_from=HERE)
    moved = world.guest.migrate(world.cloud.host(THERE), [made.disk_xml])
    world.cell.sql("DELETE FROM block_device_mapping")
    world.record(moved, volume, made.mapping.attachment_id)
    migration(world, "error", 3600)
    if rebooted:
        world.cell.action(moved.id, "reboot", 60, (60, 50))
    assert [each.host for each in world.manager.audit()] == [THERE]
    there.repair(volume_id=volume)
    (instance,) = world.cell.sql("SELECT host, node FROM instances")
    if rebooted:  # a second guest may run on the source
        assert instance["host"] == HERE
        return
    assert tuple(instance.values()) == (THERE, "n2")
    world.manager.repair()
    assert world.cinder.exports(volume) == [THERE]
    moved.write(volume, "still attached")
    assert world.findings() == there.audit() == []


def test_an_unknown_domain_hides_nothing(world):
    other = world.boot()
    lost, volume = world.attach(), world.attach(guest=other)
    other.nova_owned = True
    for table, column in [
        ("instances", "uuid"),
        ("block_device_mapping", "instance_uuid"),
    ]:
        world.cell.sql(f"DELETE FROM {table} WHERE {column} = :i", i=other.id)
    world.cell.sql("DELETE FROM block_device_mapping")
    assert sorted(world.findings()) == ["unknown-domain", "unmapped-disk"]
    assert world.manager.detach(other.id, volume).outcome == "detached"
    assert world.guest.has_disk(lost)


def test_a_protocol_that_we_lack_hides_nothing(world):
    strange, reset = world.attach(), world.attach(device_name="/dev/vdc")
    (attachment,) = world.cinder.attachments(strange)
    attachment.connection = type(attachment.connection)("quobyte", {})
    world.cell.sql(
        "DELETE FROM block_device_mapping WHERE volume_id = :v", v=strange
    )
    world.record(world.guest, strange, attachment.id)
    world.cinder.reset_status(reset, "error")
    found = {each.volume_id: each.name for each in world.manager.audit()}
    assert found == {strange: "unreadable", reset: "wrong-status"}
    world.manager.repair()
    assert world.cinder.status(reset) == "in-use"


def test_a_device_that_names_no_volume_goes_by_its_path(world):
    kept, volume = world.attach(), world.cloud.create_volume("fibre_channel")
    made = world.cinder.create_attachment(volume, NOBODY, HERE)
    world.cloud.host()._kernel.connect(
        world.cinder._attachment(made).connection
    )
    world.cinder.delete_attachment(made)
    (finding,) = world.manager.audit()
    _, verb, path, flag = finding.next_command.split()
    assert (verb, flag) == ("host-disconnect", "--dry-run")
    (used,) = world.cloud.host().devices().keys() - {path}
    with pytest.raises(Conflict, match="accounts for"):
        world.manager.disconnect_orphan(used)
    remove = world.manager.disconnect_orphan
    outcomes = [
        remove(path, dry_run=dry).outcome for dry in (True, False, False)
    ]
    assert outcomes == ["planned", "done", "already-done"]
    assert world.devices() == [kept]


@pytest.fixture
def pivoted(world):
    """A retype has died after the pivot. Gives the old and the new volume."""
    old = world.attach()
    new = world.cinder.start_migration(old)
    world.cloud.fail("cinder.delete", "crash")
    with pytest.raises(Crash):
        world.compute.swap(world.guest.id, old, new)
    return old, new


def test_a_swap_that_nova_may_yet_end_needs_a_person(world, pivoted):
    old, _ = pivoted
    world.cell.action(world.guest.id, "swap_volume", 3600, (3600, None))
    assert world.controller().audit() == []
    (result,) = world.manager.repair(volume_id=old)
    assert "--confirm unfinished-retype --dry-run" in result.message
    (result,) = world.manager.repair(
        volume_id=old, confirm="unfinished-retype"
    )
    assert result.outcome == "done"


def test_the_controllers_advice_agrees_to_no_condition(world, pivoted):
    old, new = pivoted
    world.cinder.attachments(new)[0].status = "attaching"
    world.guest.destroy()
    world.cloud.clock.advance(DAY)
    for finding in world.controller().audit():
        _, ids, options = advice.parse(finding.next_command)
        (result,) = world.manager.repair(*ids, **options)
        assert "only if it was not" in result.message
    assert world.cinder.status(old) == "retyping"


def test_a_repair_that_cannot_look_again_has_not_worked(world, pivoted):
    findings, save = world.manager.audit()[:1], world.tables.save

    class Tables:
        def __getattr__(self, name):
            return getattr(world.tables, name)

        def save(self, row):
            save(row)
            world.cloud.fail("cinder.*", times=None)

    (result,) = world.changed(HERE, nova=Tables()).repair(findings=findings)
    assert result.outcome == "failed"
    assert "What is left is unknown" in result.message


def test_a_detach_of_long_ago_is_not_on_record(world):
    volume = world.attach()
    world.cell.action(world.guest.id, "detach_volume", 99 * DAY)
    world.cell.action(world.guest.id, "attach_volume", DAY, (DAY, DAY))
    world.guest._saved.clear()
    world.cinder.reset_status(volume, "detaching")
    world.manager.repair()
    assert world.guest.disks() and world.guest.disks(saved=True)


def test_a_copy_that_is_not_novas_is_left(world):
    world.attach()
    (drive,) = world.guest._live
    copy = {"mirror": "/backup/copy.img", "mirror_ready": True}
    drive.disk = dataclasses.replace(drive.disk, **copy)
    (result,) = world.manager.repair()
    assert "only if nobody else has started that copy" in result.message


def test_a_host_that_goes_by_another_name_keeps_its_disks(world):
    world.attach()
    world.guest.stop()
    for table in ("instances", "services"):
        world.cell.sql(f"UPDATE {table} SET host = host || '.example.org'")
    (result,) = world.manager.repair()
    assert "[DEFAULT] host" in result.message
    assert world.guest.disks(saved=True)


@pytest.mark.parametrize("case", ["ironic", "cross-cell"])
def test_what_only_looks_stranded(world, case):
    (attachment,) = world.cinder.attachments(world.attach())
    if case == "ironic":
        attachment.host = "the-servers-own-name"
    else:
        migration(world, "post-migrating", DAY, "resize")
        world.cell.sql(
            "UPDATE instances SET hidden = 1, task_state = 'resize'"
        )
    assert world.controller().audit() == []


@pytest.mark.parametrize("left", ["reservation", "attachment", "no domain"])
def test_a_failed_rebuild_detaches_nothing(world, left):
    volume = world.attach()
    world.guest.stop()
    world.guest._saved.clear()
    world.cell.action(world.guest.id, "rebuild", 9000, (9000, None))
    world.cell.sql("UPDATE instances SET vm_state = 'error'")
    if left == "reservation":
        (old,) = world.cinder.attachments(volume)
        world.cinder.create_attachment(volume, world.guest.id)
        world.cinder.delete_attachment(old.id)
    if left == "no domain":
        world.guest.destroy()
    world.manager.repair()
    assert world.cinder.status(volume) == "in-use"
    rebuild = [f"echo openstack server rebuild {world.guest.id}"]
    advised = [each.next_command for each in world.manager.audit()]
    assert advised == (rebuild if left == "no domain" else [])
    assert left == "no domain" or world.guest.disks(saved=True)

"""Boot, reconnect, refresh, shelve, move and delete, on stopped domains.

test_example_agent.py takes a running guest through the same.
"""

import json
import uuid

import pytest

import computevol
from computevol import BlockDeviceMapping, NewVolume
from tests.lab import eventually
from tests.lab.command import HOST
from tests.lab.places import NOWHERE


@pytest.fixture
def instance():
    return str(uuid.uuid4())


def volumes_named(cloud, name):
    found = cloud.call("GET", f"/volumes?all_tenants=1&name={name}")["volumes"]
    return [each["id"] for each in found]


def test_boot_volumes_from_each_source(cloud, manager, instance, volume):
    """LP 1404867, 1806064, 2088066, 1464259: it never reaches a host."""
    cloud.path(volume).write_bytes(b"golden")
    body = {"snapshot": {"volume_id": volume}}
    snapshot = cloud.call("POST", "/snapshots", body, user="demo")["snapshot"]
    path = f"/snapshots/{snapshot['id']}"
    eventually(
        lambda: cloud.call("GET", path)["snapshot"]["status"] == "available"
    )
    wanted = [
        NewVolume(name=f"root-{instance}", snapshot_id=snapshot["id"]),
        NewVolume(name=f"blank-{instance}", size=2),
        volume,
    ]
    owner = cloud.auth("demo")
    made = [
        manager.reserve(instance, each, boot_index=index, auth=owner).mapping
        for index, each in enumerate(wanted)
    ]
    assert [(m.source_type, m.device_name, m.volume_size) for m in made] == [
        ("snapshot", "/dev/vda", 1),
        ("blank", "/dev/vdb", 2),
        ("volume", "/dev/vdc", 1),
    ]
    with open(cloud.path(made[0].volume_id), "rb") as root:
        assert root.read(6) == b"golden"
    again = manager.reserve(instance, wanted[0], boot_index=0, auth=owner)
    assert (again.outcome, again.mapping) == ("already-done", made[0])
    xml = manager.connect(instance, made[1].volume_id).disk_xml
    assert '<boot order="2"' in xml

    results = manager.teardown(instance, failed_build=True)
    assert [each.outcome for each in results] == ["detached"] * 3
    for mapping in made[:2]:
        eventually(lambda m=mapping: cloud.volume(m.volume_id) is None)
    assert cloud.status(volume) == "available"


def test_a_lost_reply_creates_no_second_volume(
    cloud, proxy, manager, instance
):
    proxy.on("POST", "^/volumes$", forward=True, drop=True)
    made = manager.reserve(instance, NewVolume(name=instance, size=1))
    cloud.adopt(made.volume_id)
    assert volumes_named(cloud, instance) == [made.volume_id]


@pytest.mark.parametrize(
    "recipe",
    [
        {"size": 10**8},  # accepted, and then no backend has room
        {"size": 1, "volume_type": "no-such-type"},
        {"snapshot_id": str(uuid.UUID(int=1))},
    ],
)
def test_a_volume_that_cannot_be_made_is_not_leaked(
    cloud, manager, instance, recipe
):
    with pytest.raises(computevol.Conflict):
        manager.reserve(instance, NewVolume(name=instance, **recipe))
    assert manager.mappings(debts=True) == []
    eventually(lambda: volumes_named(cloud, instance) == [])


def test_the_root_disk_goes_only_with_its_domain(
    cloud, manager, command, stopped, volume
):
    manager.attach(
        stopped.id, volume, boot_index=0, delete_on_termination=True
    )
    with pytest.raises(computevol.Conflict, match="root disk"):
        manager.detach(stopped.id, volume)
    assert command("instance-teardown", stopped.id).code == 1

    stopped.remove()
    plan = command.json("instance-teardown", stopped.id, "--dry-run")
    assert plan.ended == (0, "planned")
    assert "delete the volume" in plan.row["message"]
    assert cloud.status(volume) == "in-use"
    assert command.json("instance-teardown", stopped.id).ended == (
        0,
        "detached",
    )
    eventually(lambda: cloud.volume(volume) is None)


def test_teardown_goes_past_a_failure_and_spares_a_shared_volume(
    cloud, manager, hypervisor, stopped, volume
):
    shared = cloud.create_volume("file-multiattach")
    manager.attach(hypervisor.define().id, shared)
    for each in (volume, shared):
        manager.attach(stopped.id, each, delete_on_termination=True)
    stopped.remove()
    with cloud.array_fault(volume, "disconnect", "fail"):
        outcomes = [each.outcome for each in manager.teardown(stopped.id)]
    assert outcomes == ["release-pending", "detached"]
    assert cloud.status(shared) == "in-use"
    manager.recover()
    eventually(lambda: cloud.volume(volume) is None)


def test_a_refresh_takes_new_details_and_never_frees_the_volume(
    cloud, proxy, manager, command, stopped, tmp_path
):
    """LP 1757190: Nova's refresh made a multiattach disk unshareable."""
    volume = cloud.create_volume("file-multiattach")
    before = manager.attach(stopped.id, volume).mapping
    address = stopped.saved_disks()[0].xml.partition("<address")[2]
    moved = tmp_path / f"moved-{volume}"
    moved.write_bytes(bytes(512))
    proxy.on(
        "PUT",
        edit=lambda r: r["attachment"]["connection_info"].update(
            device_path=str(moved)
        ),
    )
    statuses = set()
    proxy.on(times=None, after=lambda _: statuses.add(cloud.status(volume)))

    assert command.json("volume-refresh", stopped.id, volume).ended == (
        0,
        "done",
    )
    (disk,) = stopped.saved_disks()
    assert (disk.source, disk.target) == (str(moved), "vdb")
    assert "<shareable" in disk.xml
    assert disk.xml.endswith(address)
    (attachment,) = cloud.attachments(volume)
    assert attachment["id"] != before.attachment_id
    assert "in-use" in statuses and "available" not in statuses


def test_a_running_guest_is_not_refreshed(manager, guest, volume):
    manager.attach(guest.id, volume)
    with pytest.raises(computevol.Conflict, match="stop it"):
        manager.refresh(guest.id, volume)


def test_a_reconnect_brings_back_a_lost_key(
    cloud, hypervisor, command, stopped
):
    """LP 1905701: after a host reboot, an encrypted guest could not start."""
    volume = cloud.create_volume("file-encrypted")
    command("volume-attach", stopped.id, volume)
    reconnect = ("instance-reconnect", stopped.name)
    assert command.json(*reconnect).ended == (0, "already-done")
    for secret in hypervisor.connection.listAllSecrets():
        if secret.usageID() == volume:
            secret.undefine()
    assert command(*reconnect).code == 0
    stopped.power_on(wait=False)
    assert stopped.has_disk(volume)


def test_a_shelved_instance_attaches_and_detaches(
    cloud, manager, stopped, volume
):
    manager.attach(stopped.id, volume, delete_on_termination=True)
    stopped.remove()
    assert manager.disconnect(stopped.id, volume).mapping.state == "reserved"
    assert manager.disconnect(stopped.id, volume).outcome == "already-done"
    assert (cloud.status(volume), cloud.exports(volume)) == ("reserved", [])
    other = cloud.create_volume()
    assert manager.reserve(stopped.id, other).mapping.device_name == "/dev/vdc"
    assert manager.audit() == []
    manager.detach(stopped.id, volume)
    assert cloud.status(volume) == "available"  # Nova would delete it


def test_a_failed_unshelve_keeps_the_reservation(
    cloud, make_manager, instance, volume
):
    """LP 1784353 and 1899649."""
    manager = make_manager(cinder={"cross_az_attach": False})
    manager.reserve(instance, volume)
    with pytest.raises(computevol.Conflict, match="zone"):
        manager.connect(instance, volume, availability_zone="zone2")
    # The host's step fails after Cinder has exported.
    cloud.path(volume).unlink()
    with pytest.raises(computevol.ComputeVolError):
        manager.connect(instance, volume, timeout=0)
    assert [m.state for m in manager.mappings()] == ["reserved"]
    assert [a["status"] for a in cloud.attachments(volume)] == ["reserved"]
    assert cloud.exports(volume) == []


def test_an_aborted_migration_cleans_only_its_own(
    cloud, hosts, stopped, volume
):
    """LP 1889108, 1899835, 1939545 and 2012365."""
    source, target = hosts
    mapping = source.attach(stopped.id, volume, bus="scsi", tag="t").mapping
    with pytest.raises(computevol.Conflict, match="on a"):
        target.connect(stopped.id, volume)
    carried = BlockDeviceMapping.from_dict(
        json.loads(json.dumps(mapping.to_dict()))
    )
    made = target.connect(stopped.id, volume, moving_from=carried).mapping
    assert (made.device_name, made.tag) == ("/dev/sda", "t")
    assert cloud.exports(volume) == ["a", "b"]
    assert source.audit() == []

    for outcome in ("detached", "already-detached"):
        undone = target.detach(
            stopped.id, volume, attachment_id=made.attachment_id
        )
        assert undone.outcome == outcome
    with pytest.raises(computevol.Conflict, match="--fenced a"):
        target.detach(stopped.id, volume, force=True)
    assert source.mappings() == [mapping]
    assert cloud.exports(volume) == ["a"]


def test_an_evacuated_host_returns_and_harms_nothing(
    cloud, hosts, stopped, volume
):
    source, target = hosts
    source.attach(stopped.id, volume, delete_on_termination=True)
    new = target.connect(stopped.id, volume, fenced="a").mapping
    assert cloud.exports(volume) == ["b"]

    # It must not start its stale guest, nor delete the volume with it.
    assert all(r.outcome != "done" for r in source.reconnect(stopped.id))
    assert stopped.saved_disks() == []
    stopped.remove()
    source.teardown(stopped.id)
    assert source.mappings(debts=True) == []
    assert [a["id"] for a in cloud.attachments(volume)] == [new.attachment_id]
    assert cloud.exports(volume) == ["b"]


def test_a_reset_state_gives_no_second_guest_the_volume(
    cloud, manager, places, hypervisor, stopped, volume
):
    """LP 1908075."""
    manager.attach(stopped.id, volume)
    cloud.action(volume, "os-reset_status", {"status": "available"})
    second = hypervisor.define()
    with pytest.raises(computevol.Conflict, match=stopped.id):
        manager.attach(second.id, volume)
    assert places(second, volume) == NOWHERE.but(exports=(HOST,))


def test_a_refused_delete_stays_owed(cloud, manager, instance, volume):
    body = {"snapshot": {"volume_id": volume}}
    snapshot = cloud.call("POST", "/snapshots", body, user="demo")["snapshot"]
    manager.reserve(instance, volume, delete_on_termination=True)
    (result,) = manager.teardown(instance)
    assert result.outcome == "release-pending"
    assert "--forget" in result.message

    path = f"/snapshots/{snapshot['id']}"
    eventually(lambda: cloud.request("DELETE", path).status_code == 404)
    assert [each.outcome for each in manager.teardown(instance)] == [
        "detached"
    ]
    eventually(lambda: cloud.volume(volume) is None)

"""A detach with no mapping, --force, --fenced and --forget."""

import uuid

import libvirt
import pytest

import computevol
from tests.lab import Command, eventually
from tests.lab.command import HOST
from tests.lab.places import ATTACHED, NOWHERE, OWED


def export_file(cloud, volume):
    return cloud.folder / "exports" / f"{volume}.{HOST}"


def lose_the_attachment(cloud, volume):
    """As a reset of attach_status does: the array is not told."""
    status = cloud.status(volume)
    cloud.action(volume, "os-reset_status", {"attach_status": "detached"})
    cloud.set_status(volume, status)


@pytest.mark.parametrize("record", ["attachment", "no attachment"])
@pytest.mark.parametrize(
    ("status", "connected", "mapped"),
    [
        ("attaching", False, False),
        ("attaching", True, True),
        ("detaching", False, False),
        ("detaching", True, True),
        ("available", True, False),
    ],
)
def test_the_five_stuck_states(
    cloud, proxy, manager, command, places, guest, other_guest, volume,
    status, connected, mapped, record,
):  # fmt: skip
    with open(cloud.path(volume), "r+b") as file:
        file.write(b"precious\n")
    if status == "available":
        with (
            cloud.array_fault(volume, "connect", "fail-after"),
            pytest.raises(AssertionError),
        ):
            cloud.create_attachment(volume, guest.id, host=HOST)
        cloud.set_status(volume, status)
    elif mapped and status == "attaching":
        proxy.on(action="os-complete", status=500)
        with pytest.raises(computevol.Pending):
            manager.attach(guest.id, volume)
    elif mapped:
        manager.attach(guest.id, volume)
    else:
        complete = status == "detaching"
        cloud.create_attachment(volume, guest.id, host=HOST, complete=complete)
    if status == "detaching":
        cloud.action(volume, "os-begin_detaching")
    if not connected:
        export_file(cloud, volume).unlink()
    if record == "no attachment":
        lose_the_attachment(cloud, volume)
    assert cloud.status(volume) == status
    assert bool(cloud.exports(volume)) == connected

    forced = ("volume-detach", guest.id, volume, "--force")
    assert command.json(*forced).ended == (0, "detached")
    assert places(guest, volume) == NOWHERE
    assert cloud.status(volume) == "available"
    assert manager.detach(guest.id, volume, force=True).error is None
    assert cloud.status(volume) == "available"
    manager.attach(other_guest.id, volume)
    assert other_guest.read(volume) == "precious"
    for call in proxy.calls:
        assert call.action != "os-reset_status"
        if call.action == "os-force_detach":
            assert call.body[call.action]["connector"]["host"] == HOST


@pytest.mark.parametrize("attachment", ["kept", "deleted"])
def test_a_plain_detach_needs_no_mapping(
    cloud, make_manager, manager, places, guest, volume, tmp_path, attachment
):
    elsewhere = make_manager(DEFAULT={"state_path": tmp_path / "lost"})
    made = elsewhere.attach(guest.id, volume).mapping
    cloud.create_attachment(volume, guest.id)  # and a stray reservation
    if attachment == "deleted":
        cloud.delete_attachment(made.attachment_id)
    assert manager.detach(guest.id, volume).outcome == "detached"
    assert places(guest, volume) == NOWHERE


def test_with_no_mapping_and_no_cinder_the_disk_still_leaves(
    proxy, make_manager, manager, places, guest, volume, tmp_path
):
    make_manager(DEFAULT={"state_path": tmp_path / "lost"}).attach(
        guest.id, volume
    )
    with proxy.outage():
        assert manager.detach(guest.id, volume).outcome == "release-pending"
    assert places(guest, volume) == OWED
    manager.recover()
    assert places(guest, volume) == NOWHERE


def test_force_is_used_only_when_a_plain_delete_fails(
    proxy, make_manager, places, guest, volume
):
    events = []
    manager = make_manager(on_event=events.append)
    for failures, forced in ((0, False), (1, True)):
        manager.attach(guest.id, volume)
        proxy.on("DELETE", status=500, times=failures)
        events.clear()
        manager.detach(guest.id, volume, force=True, request_id="req-1")
        actions = [call.action for call in proxy.calls]
        assert ("os-force_detach" in actions) == forced
        assert places(guest, volume) == NOWHERE
    ends = [e for e in events if e.phase in ("start", "end")]
    assert [(e.phase, e.force_detach, e.request_id) for e in ends] == [
        ("start", True, "req-1"),
        ("end", True, "req-1"),
    ]


def test_force_spares_other_attachments(cloud, proxy, manager, guest):
    volume = cloud.create_volume("file-multiattach")
    other = str(uuid.uuid4())
    cloud.create_attachment(volume, other, host="b", complete=True)
    manager.attach(guest.id, volume)
    proxy.on("DELETE", status=500)
    for outcome in ("release-pending", "detached", "detached"):
        assert manager.detach(guest.id, volume, force=True).outcome == outcome
    assert "os-force_detach" not in [call.action for call in proxy.calls]
    assert [a["instance"] for a in cloud.attachments(volume)] == [other]
    assert (cloud.exports(volume), cloud.status(volume)) == (["b"], "in-use")


@pytest.mark.parametrize("complete", [True, False])
def test_on_the_wrong_host_only_a_fence_cuts_the_volume(
    cloud, proxy, command, volume, complete
):
    instance = str(uuid.uuid4())
    cloud.create_attachment(volume, instance, host="b", complete=complete)
    detach = ("volume-detach", instance, volume)
    for flags in ((), ("--force",), ("--fenced", "c")):
        run = command.json(*detach, *flags)
        assert run.ended == (1, "failed")
        assert ("on b" if complete else "another host") in run.stderr
        assert cloud.exports(volume) == ["b"]
    assert command.json(*detach, "--fenced", "b").ended == (0, "detached")
    assert (cloud.exports(volume), cloud.status(volume)) == ([], "available")
    assert {call.method for call in proxy.calls} == {"GET", "DELETE"}


def test_a_debt_stays_until_it_is_forgotten(
    cloud, manager, command, places, guest, volume
):
    made = manager.attach(guest.id, volume).mapping
    detach = ("volume-detach", guest.id, volume, "--force")
    with cloud.array_fault(volume, "disconnect", "fail"):
        assert command.json(*detach).ended == (3, "release-pending")
        assert places(guest, volume) == OWED
        run = command.json(*detach, "--forget")
    assert run.ended == (0, "detached")
    assert made.attachment_id in run.stderr
    assert places(guest, volume) == OWED.but(store=())


def test_forget_drops_nothing_that_a_guest_holds(
    manager, places, guest, volume
):
    manager.attach(guest.id, volume)
    guest.pause()
    with pytest.raises(computevol.Pending):
        manager.detach(guest.id, volume, force=True, forget=True, timeout=0)
    assert places(guest, volume) == ATTACHED.but(
        store=("detaching",), saved=()
    )
    guest.resume()
    eventually(lambda: not guest.live_disks())


def test_force_needs_an_admin_before_anything_is_touched(
    cloud, manager, places, guest, volume
):
    manager.attach(guest.id, volume)
    with pytest.raises(computevol.ConfigurationError, match="admin"):
        manager.detach(guest.id, volume, force=True, auth=cloud.auth("demo"))
    assert places(guest, volume) == ATTACHED


def test_events_become_notifications(configure, guest, volume, caplog):
    config = configure(
        DEFAULT={"transport_url": "fake:/"},
        notifications={"send_computevol_events": True},
        oslo_messaging_notifications={"driver": "log"},
    )
    caplog.set_level("INFO", "oslo.messaging")
    with computevol.VolumeManager.from_config([config]) as manager:
        manager.attach(guest.id, volume)
        with pytest.raises(computevol.NotFound):
            manager.attach(guest.id, str(uuid.uuid4()))
        manager.detach(guest.id, volume, force=True)
    sent = [r.name.partition("computevol.")[2] for r in caplog.records]
    assert [name for name in sent if name] == [
        "attach.start",
        "attach.end",
        "attach.start",
        "attach.error",
        "detach.start",
        "detach.end",
    ]
    assert '"force_detach": true' in caplog.text
    assert "password" not in caplog.text
    assert Command(config)("volume-attachments").code == 0


def test_a_volume_under_an_external_snapshot_stays(
    cloud, manager, guest, volume, tmp_path
):
    manager.attach(guest.id, volume)
    guest.domain.snapshotCreateXML(
        "<domainsnapshot><disks><disk name='vdb' snapshot='external'>"
        f"<source file='{tmp_path}/overlay'/></disk></disks></domainsnapshot>",
        libvirt.VIR_DOMAIN_SNAPSHOT_CREATE_DISK_ONLY
        | libvirt.VIR_DOMAIN_SNAPSHOT_CREATE_NO_METADATA,
    )
    with pytest.raises(computevol.Pending, match="blockcommit"):
        manager.detach(guest.id, volume, force=True)
    assert cloud.exports(volume) == [HOST]
    guest.unplug("vdb")
    assert manager.detach(guest.id, volume).outcome == "detached"

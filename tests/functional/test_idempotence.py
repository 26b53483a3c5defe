"""Asking twice is as good as asking once."""

import pytest

import computevol
from tests.lab.places import ATTACHED, NOWHERE, Places


def test_attach_twice_and_detach_twice(command, places, guest, volume):
    attach = ("volume-attach", guest.id, volume)
    detach = ("volume-detach", guest.id, volume)

    first, second = command.json(*attach), command.json(*attach)
    assert first.ended == (0, "attached")
    assert second.ended == (0, "already-attached")
    assert first.row["attachment_id"] == second.row["attachment_id"]
    assert places(guest, volume) == ATTACHED

    assert command.json(*detach).ended == (0, "detached")
    assert command.json(*detach).ended == (0, "already-detached")
    assert places(guest, volume) == NOWHERE


def test_a_repeat_with_other_options_is_a_conflict(
    manager, places, guest, volume
):
    first = manager.attach(guest.id, volume, tag="data").mapping

    for other in (
        {"tag": "logs"},
        {"device": "/dev/vdc"},
        {"bus": "scsi"},
        {"read_only": True},
        {"delete_on_termination": True},
    ):
        with pytest.raises(computevol.Conflict):
            manager.attach(guest.id, volume, **other)

    assert manager.mappings() == [first]
    assert places(guest, volume) == ATTACHED
    same = manager.attach(guest.id, volume, tag="data", device="/dev/vdb")
    assert same.outcome == "already-attached"


def test_a_paused_guest_leaves_the_detach_pending(
    cloud, proxy, manager, command, places, guest, volume
):
    manager.attach(guest.id, volume)
    guest.write(volume, "kept")
    guest.pause()
    proxy.clear()

    run = command.json("volume-detach", guest.id, volume, "--timeout", 4)

    assert run.ended == (3, "detach-pending")
    assert "waiting for the guest" in run.stderr
    assert places(guest, volume) == ATTACHED.but(
        store=("detaching",), saved=()
    )
    assert proxy.calls == []
    assert str(cloud.path(volume)) in guest.open_files()

    guest.resume()
    run = command.json("volume-detach", guest.id, volume)

    assert run.ended == (0, "detached")
    assert places(guest, volume) == NOWHERE


def test_a_disk_that_has_taken_the_name_is_left_alone(
    manager, places, tmp_path, guest, volume
):
    manager.attach(guest.id, volume)
    guest.unplug("vdb")
    guest.plug(tmp_path / "theirs", "vdb", serial="theirs")
    guest.write("theirs", "not ours")

    assert manager.detach(guest.id, volume).outcome == "detached"
    assert manager.detach(guest.id, volume).outcome == "already-detached"

    assert places(guest, volume) == NOWHERE
    assert [disk.serial for disk in guest.saved_disks()] == ["theirs"]
    assert guest.read("theirs") == "not ours"


def test_a_late_detach_spares_a_newer_attachment(
    manager, command, places, guest, volume
):
    old = manager.attach(guest.id, volume).mapping.attachment_id
    manager.detach(guest.id, volume)
    new = manager.attach(guest.id, volume).mapping.attachment_id
    detach = ("volume-detach", guest.id, volume, "--attachment")

    assert command.json(*detach, old).ended == (0, "already-detached")
    assert places(guest, volume) == ATTACHED

    assert command.json(*detach, new).ended == (0, "detached")
    assert places(guest, volume) == NOWHERE


def test_an_attach_uses_the_reservation(manager, places, guest, volume):
    reserved = manager.reserve(guest.id, volume).mapping
    assert manager.reserve(guest.id, volume).outcome == "already-done"
    assert places(guest, volume) == Places(("reserved",), cinder=("reserved",))

    attached = manager.attach(guest.id, volume).mapping

    assert attached.attachment_id == reserved.attachment_id
    assert places(guest, volume) == ATTACHED


def test_a_detach_gives_a_reservation_back(
    cloud, manager, places, guest, volume
):
    manager.reserve(guest.id, volume)

    assert manager.detach(guest.id, volume).outcome == "detached"
    assert places(guest, volume) == NOWHERE
    assert cloud.status(volume) == "available"


def test_a_dry_run_changes_nothing(manager, command, places, guest, volume):
    before = manager.attach(guest.id, volume).mapping

    run = command.json("volume-detach", guest.id, volume, "--dry-run")

    assert run.ended == (0, "planned")
    assert "unplug" in run.row["message"]
    assert manager.mappings() == [before]
    assert places(guest, volume) == ATTACHED

"""Repeats through the command, and beside a guest that changes under us. The
cases that suit any cloud are in computevol.conformance."""

from tests.lab.places import ATTACHED, NOWHERE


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


def test_a_paused_guest_leaves_the_detach_pending(
    cloud, proxy, manager, command, places, guest, volume
):
    manager.attach(guest.id, volume)
    guest.write(volume, "kept")
    guest.pause()
    proxy.clear()

    run = command.json("volume-detach", guest.id, volume, "--timeout", 6)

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

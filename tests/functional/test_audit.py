"""audit names each disagreement, and the command that it gives mends it."""

import shlex
import subprocess
import uuid

import pytest

from tests.lab import Command
from tests.lab.command import HOST, PROGRAM
from tests.lab.places import ATTACHED, NOWHERE


@pytest.fixture
def mend(manager, command):
    """Expect one finding, run what it says, and expect no more.

    With no proof it says a dry run, which a person then runs in earnest.
    """

    def mend(name, *scope, proven=True):
        run = command.json("audit", *scope)
        assert (run.code, [row["finding"] for row in run.rows]) == (4, [name])
        assert set(run.row["places"]) in (
            {"store", "guest", "host", "cinder"},
            set(),
        )
        words = shlex.split(run.row["next_command"])
        if not proven:
            words.remove("--dry-run")
        asks = ["--yes"] * ("repair" in words)
        done = Command(None)(*words[1:], *asks)
        assert done.code == 0, done.stderr
        assert manager.audit(volume_id=run.row["volume_id"]) == []
        return done

    return mend


def test_a_clean_host(proxy, manager, command, guest, volume):
    manager.attach(guest.id, volume)
    proxy.calls.clear()
    run = command.json("audit")
    assert (run.code, run.rows) == (0, [])
    assert {call.method for call in proxy.calls} == {"GET"}


def test_an_interrupted_detach(proxy, manager, mend, places, guest, volume):
    manager.attach(guest.id, volume)
    proxy.on("DELETE", status=500)
    manager.detach(guest.id, volume)
    done = mend("interrupted")
    assert "before: {'store': 'releasing" in done.stderr
    assert "after: agreement" in done.stderr
    assert places(guest, volume) == NOWHERE


def test_a_deleted_attachment_is_made_again_under_the_guest(
    cloud, manager, mend, places, guest, volume
):
    made = manager.attach(guest.id, volume).mapping
    guest.write(volume, "still here")
    cloud.delete_attachment(made.attachment_id)
    mend("attachment-gone", guest.name)
    assert places(guest, volume) == ATTACHED
    assert guest.read(volume) == "still here"


def test_repair_leaves_a_deleted_volumes_disk_in_a_running_guest(
    cloud, manager, mend, places, guest, volume
):
    cloud.delete_attachment(
        manager.attach(guest.id, volume).mapping.attachment_id
    )
    cloud.delete_volume(volume)
    (result,) = manager.repair()
    assert result.outcome == "failed"
    assert "person must choose" in result.message
    assert guest.has_disk(volume)
    mend("volume-gone", proven=False)
    assert places(guest, volume) == NOWHERE


@pytest.mark.parametrize(
    ("live", "saved", "name", "after"),
    [
        (True, True, "disk-gone", NOWHERE),
        (False, True, "live-only", ATTACHED),
        (True, False, "saved-only", ATTACHED),
    ],
)
def test_a_disk_removed_by_hand(
    manager, mend, places, guest, volume, live, saved, name, after
):
    manager.attach(guest.id, volume)
    guest.unplug("vdb", live=live, saved=saved)
    mend(name)
    assert places(guest, volume) == after


def test_a_domain_that_is_gone(cloud, hypervisor, manager, mend, volume):
    guest = hypervisor.define()
    manager.attach(guest.id, volume, delete_on_termination=True)
    guest.remove()
    mend("domain-gone")
    assert cloud.status(volume) == "available"


def test_a_lost_store_is_rebuilt(cloud, lost, manager, guest, volume):
    first, swapped, unknown = (cloud.create_volume() for _ in range(3))
    lost.attach(guest.id, volume, bus="scsi", read_only=True)
    lost.attach(guest.id, first)
    lost.swap(guest.id, first, swapped)
    made = lost.attach(guest.id, unknown).mapping
    cloud.delete_attachment(made.attachment_id)
    before = guest.live_disks()

    assert [f.name for f in manager.audit()] == ["unmapped-disk"] * 3
    plan = manager.repair(dry_run=True)
    assert [each.outcome for each in plan] == ["planned"] * 3
    assert all("rebuild the mapping" in each.message for each in plan)
    assert manager.mappings() == []
    assert [r.outcome for r in manager.repair()] == ["done"] * 3

    def facts(of):
        return {
            (m.volume_id, m.device_name, m.serial, m.alias, m.read_only)
            for m in of.mappings()
        }

    assert facts(manager) == facts(lost)
    assert guest.live_disks() == before
    assert manager.audit() == []
    manager.detach_many(guest.id, [volume, swapped, unknown])
    assert guest.live_disks() == []


def test_an_attach_adopts_a_disk_that_is_there(
    lost, manager, places, guest, volume
):
    made = lost.attach(guest.id, volume).mapping
    again = manager.attach(guest.id, volume).mapping
    assert again.attachment_id == made.attachment_id
    assert places(guest, volume) == ATTACHED


def test_attached_to_a_server_that_no_longer_exists(cloud, mend, volume):
    cloud.create_attachment(
        volume, str(uuid.uuid4()), host=HOST, complete=True
    )
    mend("unmapped-attachment", proven=False)
    assert (cloud.status(volume), cloud.exports(volume)) == ("available", [])


def test_a_bare_reservation_goes_only_by_name(cloud, manager, mend, volume):
    cloud.create_attachment(volume, str(uuid.uuid4()))
    assert manager.audit() == []  # nothing ties it to this host
    assert [r.outcome for r in manager.repair(volume_id=volume)] == ["failed"]
    mend("unmapped-attachment", "--volume", volume, proven=False)
    assert cloud.status(volume) == "available"


def test_a_duplicate(cloud, manager, mend, places, guest, volume):
    manager.attach(guest.id, volume)
    cloud.create_attachment(volume, guest.id)
    mend("duplicate-attachment")
    assert places(guest, volume) == ATTACHED


@pytest.mark.parametrize("status", ["attaching", "detaching", "reserved"])
def test_stuck_with_no_attachment(cloud, mend, volume, status):
    cloud.set_status(volume, status)
    mend("volume-stuck", "--volume", volume)
    assert cloud.status(volume) == "available"


def test_stuck_in_attaching_under_a_guest(cloud, manager, mend, guest, volume):
    made = manager.attach(guest.id, volume).mapping
    body = {"attachment": {"connector": {"host": HOST}}}
    cloud.call("PUT", f"/attachments/{made.attachment_id}", body)
    mend("volume-stuck")
    assert cloud.status(volume) == "in-use"


def test_details_that_differ(
    proxy, hypervisor, manager, mend, volume, tmp_path
):
    guest, old = hypervisor.define(), tmp_path / "old-place"
    old.write_bytes(bytes(512))
    proxy.on(
        "POST",
        "^/attachments$",
        edit=lambda r: r["attachment"]["connection_info"].update(
            device_path=str(old)
        ),
    )
    manager.attach(guest.id, volume)
    mend("connection-mismatch")
    assert guest.has_disk(volume)


def test_one_volume_in_two_guests(
    cloud, hypervisor, lost, manager, guest, volume
):
    second = hypervisor.define()
    manager.attach(guest.id, volume)
    cloud.action(volume, "os-reset_status", {"status": "available"})
    lost.attach(second.id, volume)
    findings = manager.audit()
    assert [(f.name, f.risk) for f in findings] == [("two-guests", "data")] * 2
    assert [r.outcome for r in manager.repair()] == ["failed"] * 2

    # Deleting either attachment would drop the export that both use.
    assert manager.detach(second.id, volume).outcome == "release-pending"
    assert (second.saved_disks(), cloud.exports(volume)) == ([], [HOST])


def test_an_operation_in_progress_is_no_finding(proxy, manager, guest, volume):
    seen = []
    proxy.on(
        action="os-complete", before=lambda _: seen.append(manager.audit())
    )
    manager.attach(guest.id, volume)
    assert seen == [[]]


def test_an_unreadable_place_is_never_empty(
    proxy, hypervisor, manager, command, places, guest, volume
):
    manager.attach(guest.id, volume)
    for outage in (proxy.outage, hypervisor.outage):
        with outage():
            run = command.json("audit", "--timeout", 0)
            assert (run.code, run.row["finding"]) == (1, "unreadable")
            assert command("repair", "--yes", "--timeout", 0).code == 1
    assert places(guest, volume) == ATTACHED


def test_calls_grow_with_pages_and_not_with_volumes(
    cloud, proxy, hypervisor, manager
):
    guest, counts = hypervisor.define(), []
    for _ in range(2):
        manager.attach_many(
            guest.id, [cloud.create_volume() for _ in range(3)]
        )
        proxy.calls.clear()
        assert manager.audit() == []
        counts.append(len(proxy.calls))
    assert counts[0] == counts[1]

    def two_a_page(reply):
        del reply["attachments"][2:]

    proxy.on("GET", "^/attachments", times=None, edit=two_a_page)
    assert manager.audit() == []


def test_repair_asks_looks_again_and_stops_at_its_cap(
    cloud, configure, make_manager, guest
):
    volumes = [cloud.create_volume() for _ in range(3)]
    made = [
        cloud.create_attachment(each, guest.id, host=HOST) for each in volumes
    ]
    config = configure(repair={"max_repairs": 1})

    def answer(text):
        return subprocess.run(
            [PROGRAM, "--config-file", config, "repair"],
            input=text,
            text=True,
            capture_output=True,
        )

    def left():
        return sum(len(cloud.attachments(each)) for each in volumes)

    refused = answer("n\n")
    assert "delete the attachment" in refused.stderr
    assert (refused.returncode, left()) == (1, 3)
    capped = answer("y\n")
    assert "max_repairs" in capped.stderr
    assert (capped.returncode, left()) == (1, 2)

    manager = make_manager()
    findings = manager.audit()
    for each in made:
        cloud.request("DELETE", f"/attachments/{each['id']}")
    results = manager.repair(findings=findings)
    assert [each.outcome for each in results] == ["already-done"] * 2

"""What a change leaves behind, on the machine and in Nova's database."""

import json
import os
import types

import pytest

from computevol import Conflict, Pending
from computevol.adapters import trail
from tests.unit.explain.site import HERE, only

REQUEST = "req-11111111-1111-4111-8111-111111111111"


def lines(site):
    path = site.folder / HERE / "trail.jsonl"
    text = path.read_text() if path.exists() else ""
    return [json.loads(each) for each in text.splitlines()]


def test_a_detach_is_found_from_the_host_and_from_a_controller(site):
    guest = site.boot()
    volume = site.attach(guest, details={"auth_password": "open sesame"})
    (attachment,) = site.cinder.attachments(volume)

    site.here.detach(guest.id, volume, request_id=REQUEST)

    for manager in (site.here, site.controller):
        for subject in (volume, guest.id):
            (change,) = only(manager.explain(subject)).history
            assert (change.action, change.outcome) == ("detach", "detached")
            assert (change.host, change.request_id) == (HERE, REQUEST)
            assert change.who and attachment.id in change.before["cinder"]
    assert "sesame" not in json.dumps(lines(site))


def test_novas_rows_are_those_of_a_finished_action(site):
    guest = site.boot()
    volumes = [site.attach(guest) for _ in range(3)]

    site.here.detach_many(guest.id, volumes[:2])

    (action,) = site.cell.sql("SELECT * FROM instance_actions")
    events = site.cell.sql("SELECT * FROM instance_actions_events")
    assert (action["action"], action["deleted"]) == ("computevol_detach", 0)
    assert [(e["action_id"], e["result"]) for e in events] == [
        (action["id"], "Success")
    ] * 2
    assert site.tables.instance(guest.id).actions == ()
    assert only(site.here.explain(volumes[2])).verdict == "healthy"


def test_a_repair_records_what_each_place_said(site):
    volume = site.attach(site.boot())
    site.cinder.reset_status(volume, "available")
    site.later()
    (finding,) = site.here.audit()

    site.here.repair()

    (line,) = lines(site)
    assert (line["action"], line["outcome"]) == ("repair", "done")
    assert line["before"] == finding.places


def test_only_a_change_leaves_a_line(site):
    guest, volume = site.cloud.boot_guest(), site.cloud.create_volume()
    user = types.SimpleNamespace(auth_ref=types.SimpleNamespace(user_id="u1"))
    user.get_headers = lambda session: {}
    manager = site.here

    manager.attach(guest.id, volume, auth=user)
    manager.attach(guest.id, volume)
    manager.reconnect(guest.id)
    manager.detach(guest.id, volume, dry_run=True)
    with pytest.raises(Conflict):
        manager.attach(site.boot().id, volume)
    with site.cinder.outage():
        manager.detach(guest.id, volume, timeout=30)
        for _ in range(3):
            (result,) = manager.recover(timeout=0)
            assert isinstance(result.error, Pending)
    manager.recover()
    manager.detach(guest.id, volume)

    assert [(each["action"], each["outcome"]) for each in lines(site)] == [
        ("attach", "attached"),
        ("detach", "release-pending"),
        ("recover", "detached"),
    ]
    assert lines(site)[0]["who"].endswith(" for user u1")
    assert site.cell.sql("SELECT * FROM instance_actions") == []


@pytest.mark.parametrize("obstacle", ["folder", "link", "pipe", "table"])
def test_its_failure_fails_no_change(site, caplog, obstacle):
    guest = site.boot()
    volume = site.attach(guest)
    path, precious = site.folder / HERE / "trail.jsonl", site.folder / "keep"
    path.parent.mkdir()
    precious.touch()
    if obstacle == "table":
        site.cell.sql(
            "CREATE TRIGGER no BEFORE INSERT ON instance_actions_events "
            "BEGIN SELECT RAISE(ABORT, 'denied'); END"
        )
    else:
        make = {"folder": os.mkdir, "pipe": os.mkfifo}.get(obstacle)
        make(path) if make else path.symlink_to(precious)

    assert site.here.detach(guest.id, volume).outcome == "detached"

    assert "the detach is not in" in caplog.text
    assert precious.read_text() == ""
    actions = site.cell.sql("SELECT * FROM instance_actions")
    assert len(actions) == (obstacle != "table")
    assert len(only(site.here.explain(guest.id)).history) == 1


def test_a_damaged_or_rotated_file_is_still_read(site, monkeypatch):
    guest, volume = site.cloud.boot_guest(), site.cloud.create_volume()
    path = site.folder / HERE / "trail.jsonl"
    site.here.attach(guest.id, volume)
    path.rename(f"{path}.1")
    path.write_bytes(b"\0\xff\n" * 900 + f'{{"volume_id": "{volume}'.encode())
    site.here.detach(guest.id, volume)
    monkeypatch.setattr(trail, "TAIL", 1000)

    history = only(site.here.explain(volume)).history

    assert [each.action for each in history] == ["attach", "detach"]


def metadata(*serials):
    disks = [
        {"nova_object.name": "DiskMetadata", "nova_object.data": {"serial": s}}
        for s in serials
    ]
    port = {"nova_object.data": {"mac": "fa:16:3e:00:00:01"}}
    return json.dumps({"nova_object.data": {"devices": [port, *disks]}})


@pytest.mark.parametrize("other", [False, None, "null", "{cut", "no table"])
def test_a_detached_volumes_tag_goes(site, other):
    guest = site.boot()
    volume, kept = (site.attach(guest, tag=tag) for tag in "ab")
    before = metadata(volume, kept) if other is False else other
    row = {"instance_uuid": guest.id, "device_metadata": before}
    site.cell.insert("instance_extra", row)
    if other == "no table":
        site.cell.sql("ALTER TABLE instance_extra RENAME TO hidden")

    assert site.here.detach(guest.id, volume).outcome == "detached"

    if other != "no table":
        (row,) = site.cell.sql("SELECT * FROM instance_extra")
        after = metadata(kept) if other is False else other
        assert row["device_metadata"] == after

"""What was not read, or was read long ago, is never called healthy."""

import dataclasses
import json
import shutil

import pytest

from computevol import VolumeManager
from tests.states import space
from tests.states.world import CONTROLLER, World
from tests.unit.explain.site import HERE, Hung, command, only

MONTH = 30 * 86400


def rows(*words):
    return json.loads(command("explain", *words, "-f", "json").stdout)


def test_a_volume_whose_other_guest_hangs(site):
    hung, guest = site.boot("hung"), site.boot()
    volume = site.cloud.create_volume(multiattach=True)
    for each in (hung, guest):
        site.attach(each, volume=volume)
    manager = site.manager(HERE, guest=Hung(site.here._parts.guest, hung.id))

    entry = only(manager.explain(guest.id))

    assert entry.verdict == "partly-seen" and hung.id in entry.message
    assert [each.name for each in manager.audit(guest.id)] == ["unreadable"]
    assert [each.outcome for each in manager.repair(guest.id)] == ["failed"]


def test_a_controller_says_that_it_has_seen_no_guest(site):
    guest = site.boot()
    volume = site.attach(guest)
    site.attach(guest)
    events = []
    parts = site.controller._parts
    manager = VolumeManager(
        dataclasses.replace(parts, listeners=(events.append,))
    )

    assert manager.audit(volume_id=volume) == []

    assert any(HERE in each.message for each in events)
    told = site.text(site.controller, "web-1").stdout
    assert "Nothing to mend in what was seen." in told


def test_a_controller_that_lacks_cinder_does_not_miss_libvirt(site):
    site.attach(site.boot())
    with site.cinder.outage():
        (finding,) = site.controller.audit(timeout=0)
    assert "the cinder is unknown" in finding.message


def test_a_controller_leaves_the_status_that_shows_a_swap():
    state = space.State.named("status=detaching,target=attached,home=none")
    world = World(state)
    world.managers[CONTROLLER].repair(volume_id=world.old.id)
    assert world.cinder.status(world.old.id) == "detaching"


@pytest.mark.parametrize(
    ("status", "mended"),
    [("retyping", "available"), ("extending", "error"), ("deleting", "error")],
)
def test_an_old_job_on_a_volume_that_nobody_has(site, status, mended):
    volume = site.cloud.create_volume()
    site.cinder.reset_status(volume, status)
    assert only(site.controller.explain(volume)).verdict == "busy"
    site.cloud.clock.advance(MONTH)

    finding = only(site.controller.explain(volume)).finding

    assert "30 days" in finding.message and "--dry-run" in finding.next_command
    site.controller.repair(volume_id=volume, confirm=finding.name)
    assert site.cinder.status(volume) == mended


def test_a_volume_may_await_its_transfer_for_ever(site):
    volume = site.cloud.create_volume()
    site.cinder.reset_status(volume, "awaiting-transfer")
    site.cloud.clock.advance(MONTH)
    assert site.controller.audit(volume_id=volume) == []


def test_an_old_file_overrules_no_newer_one(site):
    volume = site.attach(site.boot())
    healthy = shutil.copy(site.save(site.here), site.folder / "healthy")
    site.cloud.clock.advance(MONTH)
    (attachment,) = site.cinder.attachments(volume)
    site.cinder.delete_attachment(attachment.id, keep_export=True)
    site.later()

    (row,) = rows("--load", healthy, site.save(site.controller))
    assert row["finding"] == "attachment-gone"

    broken = shutil.copy(site.save(site.here), site.folder / "broken")
    site.here.repair()
    site.later()
    (row,) = rows("--load", site.save(site.here, "web-1"), broken)
    assert row["verdict"] == "healthy"


def test_a_file_of_one_volume_does_not_speak_for_its_server(site):
    volume = site.attach(site.boot())
    path = site.save(site.here, volume)
    assert rows("web-1", "--load", path)[0]["verdict"] == "partly-seen"
    assert rows(volume, "--load", path)[0]["verdict"] == "healthy"


def test_a_name_that_looks_like_a_secret_is_kept(site):
    site.attach(site.boot("api key=blue"), "backup:db@prod")
    (row,) = rows("backup:db@prod", "--load", site.save(site.here))
    assert row["instance_name"] == "api key=blue"


@pytest.mark.parametrize(
    "text",
    [
        "bad connection info {'keyring': 'HUNTER2', 'name': 'x'}",
        "nvme connect -t tcp --dhchap-secret DHHC-1:00:HUNTER2: exited 1",
        "rbd map x --id cinder --key HUNTER2",
    ],
)
def test_a_secret_in_novas_events_is_not_saved(site, text):
    guest = site.boot()
    volume = site.attach(guest)
    site.cell.action(
        guest.id, "attach_volume", 9000, (9000, 8999),
        result="Error", details=text, event="compute_attach_volume",
    )  # fmt: skip

    saved = site.save(site.here, volume).read_text()

    assert text[:12] in saved and "HUNTER2" not in saved


def test_a_command_repeats_the_times_that_were_overridden(site, monkeypatch):
    site.cinder.reset_status(site.attach(site.boot()), "error")
    path = site.save(site.here)
    monkeypatch.setenv("OS_NOVA__GRACE_TIME", "0")
    (row,) = rows("--load", path)
    assert row["next_command"].startswith("OS_NOVA__GRACE_TIME=0 computevol")

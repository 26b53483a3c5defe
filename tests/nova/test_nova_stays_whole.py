"""Whenever we stop, Nova can start the guest with all that it had."""

import pytest

from tests.lab.tuning import tune


@pytest.fixture
def watched(cloud, proxy, stopped, volume, operator):
    """A manager, and whether Nova's row was sound at each moment."""
    stopped.attach(volume)
    sound = []

    def look(moment):
        named = {
            r["attachment_id"] for r in stopped.rows() if not r["deleted"]
        }
        there = {each["id"] for each in cloud.attachments(volume)}
        sound.append((moment, named <= there))

    proxy.on("DELETE", times=None, after=lambda call: look("DELETE"))
    with operator.manager(on_event=lambda event: look(event.step)) as manager:
        yield manager, sound


@pytest.mark.parametrize(
    ("verb", "options", "spare"),
    [
        ("detach", {}, False),
        ("refresh", {}, False),
    ],
)
def test_its_row_never_names_a_deleted_attachment(
    cloud, stopped, volume, watched, verb, options, spare
):
    manager, sound = watched
    if spare:
        cloud.create_attachment(volume, stopped.id)

    assert getattr(manager, verb)(stopped.id, volume, **options).error is None

    assert [moment for moment, whole in sound if not whole] == []
    assert ("DELETE", True) in sound


@pytest.fixture
def tuned(request, tmp_path, stopped, volume):
    stopped.attach(volume)
    disk = tune(stopped.guest, request.param, tmp_path)
    stopped.set_rows(
        device_name=f"/dev/{disk.target}",
        disk_bus=disk.bus,
        device_type="cdrom" if "cdrom" in request.param else "disk",
    )
    return disk


@pytest.mark.parametrize("tuned", ["sata-cdrom"], indirect=True)
def test_a_refresh_keeps_all_of_the_disk(stopped, volume, operator, tuned):
    (old,) = stopped.rows()

    run = operator("volume-refresh", stopped.id, volume, "--timeout", 20)

    assert [disk.xml for disk in stopped.guest.saved_disks()[1:]] == [
        tuned.xml
    ]
    assert run.ended == (0, "done")
    (new,) = stopped.rows()
    changed = {name for name in old if old[name] != new[name]}
    assert changed <= {"attachment_id", "connection_info", "updated_at"}
    assert operator.findings() == []

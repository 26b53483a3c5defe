"""Whenever we stop, Nova can start the guest with all that it had."""

import pytest

from computevol import Pending
from tests.lab.advice import follow_all
from tests.lab.guest import CONFIG
from tests.lab.tuning import settings, tune

slow = pytest.mark.slow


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
        pytest.param("detach", {"force": True}, False, marks=slow),
        pytest.param("detach", {}, True, marks=slow),
        pytest.param("refresh", {}, True, marks=slow),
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


@slow
@pytest.mark.parametrize("verb", ["detach", "refresh"])
def test_nor_while_another_host_is_fenced(
    cloud, stopped, volume, watched, verb
):
    manager, sound = watched
    theirs = cloud.create_attachment(
        volume, stopped.id, host="b", complete=True
    )
    stopped.set_rows(attachment_id=theirs["id"])

    assert getattr(manager, verb)(stopped.id, volume, fenced="b").error is None

    assert [moment for moment, whole in sound if not whole] == []
    assert "b" not in cloud.exports(volume)


@slow
def test_a_reboot_after_a_refresh_that_the_array_cut_short(
    cloud, stopped, volume, watched
):
    manager, sound = watched
    with cloud.array_fault(volume, "connect", "fail"), pytest.raises(Pending):
        manager.refresh(stopped.id, volume, timeout=5)

    assert [moment for moment, whole in sound if not whole] == []
    assert [each.error for each in manager.recover()] == [None]
    stopped.hard_reboot()
    assert [disk.serial for disk in stopped.guest.live_disks()] == [volume]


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


def disks(*kinds, quick=None):
    marked = [pytest.param(k, marks=[slow] * (k != quick)) for k in kinds]
    return pytest.mark.parametrize("tuned", marked, indirect=True)


@disks("sata-cdrom", "scsi-cdrom", "virtio", quick="sata-cdrom")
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


@disks("sata-cdrom", "scsi-cdrom", "virtio")
def test_a_repair_of_live_only(stopped, operator, tuned):
    guest = stopped.guest
    guest.power_on(wait=False)
    stopped.set(vm_state="active", power_state=1)
    guest.unplug(tuned.target, live=False)

    with operator.manager() as manager:
        assert [f.name for f in follow_all(manager, operator)] == ["live-only"]

    assert list(map(settings, guest.saved_disks()[1:])) == [settings(tuned)]
    assert operator.findings() == []


@disks("scsi-cdrom", "virtio")
def test_a_repair_of_saved_only(stopped, operator, tuned):
    guest = stopped.guest
    guest.unplug(tuned.target, live=False)
    guest.power_on(wait=False)
    stopped.set(vm_state="active", power_state=1)
    guest.domain.attachDeviceFlags(tuned.xml, CONFIG)

    with operator.manager() as manager:
        assert [f.name for f in follow_all(manager, operator)] == [
            "saved-only"
        ]

    assert list(map(settings, guest.live_disks()[1:])) == [settings(tuned)]
    assert operator.findings() == []

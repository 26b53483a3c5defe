"""A live migration failed, and left an attachment on the other host."""

import pytest

from tests.lab.advice import follow_all
from tests.lab.command import HOST
from tests.lab.places import everything

slow = pytest.mark.slow
THERE = "compute-2"


@pytest.fixture
def theirs(cloud, stopped, volume):
    """The id of the destination's attachment."""
    stopped.attach(volume)
    stopped.migrate("error")
    made = cloud.create_attachment(
        volume, stopped.id, host=THERE, complete=True
    )
    return made["id"]


@pytest.fixture(params=["released", pytest.param("attached", marks=slow)])
def moved(request, cloud, stopped, volume, theirs):
    """The guest runs there, and Nova still names this host.

    The parameter is how far the clean-up of the source got.
    """
    (row,) = stopped.rows()
    if request.param == "released":
        cloud.delete_attachment(row["attachment_id"])
    stopped.set_rows(attachment_id=theirs)
    stopped.set(vm_state="error")
    stopped.guest.remove()


@pytest.mark.parametrize("flags", [[], pytest.param(["--force"], marks=slow)])
def test_the_export_stays_until_that_host_is_fenced(
    cloud, stopped, volume, operator, moved, flags
):
    before = everything(cloud, [], [volume]), stopped.rows()

    run = operator("volume-detach", stopped.id, volume, *flags)

    assert (everything(cloud, [], [volume]), stopped.rows()) == before
    assert run.ended == (1, "failed")
    assert f"--fenced {THERE}" in run.stderr

    run = operator("volume-detach", stopped.id, volume, "--fenced", THERE)
    assert run.ended == (0, "detached")
    assert cloud.attachments(volume) == cloud.exports(volume) == []
    assert [row for row in stopped.rows() if not row["deleted"]] == []


def test_audit_says_that_the_guest_may_be_there(
    cloud, stopped, volume, operator, moved
):
    before = everything(cloud, [], [volume]), stopped.rows()

    with operator.manager() as manager:
        (finding,) = follow_all(manager, operator)

    assert finding.name == "domain-gone"
    assert "reboot" not in finding.message
    assert "may be running" in finding.message
    assert (everything(cloud, [], [volume]), stopped.rows()) == before


@slow
@pytest.mark.parametrize("verb", ["volume-refresh", "volume-detach"])
def test_naming_the_attachment_or_refreshing_is_no_fence(
    cloud, stopped, volume, operator, theirs, moved, verb
):
    flags = ["--attachment", theirs] * (verb == "volume-detach")
    before = everything(cloud, [], [volume]), stopped.rows()

    run = operator(verb, stopped.id, volume, *flags)

    assert (everything(cloud, [], [volume]), stopped.rows()) == before
    assert run.ended == (1, "failed")


@pytest.mark.parametrize("boot_index", [0, pytest.param(None, marks=slow)])
def test_a_refresh_is_refused_whole_or_done_whole(
    cloud, stopped, volume, operator, theirs, boot_index
):
    stopped.set_rows(boot_index=boot_index)

    def look():
        return everything(cloud, [stopped.guest], [volume]), stopped.rows()

    before = look()

    run = operator("volume-refresh", stopped.id, volume, "--timeout", 10)

    assert look() == before
    assert run.ended == (1, "failed")
    assert f"--fenced {THERE}" in run.stderr

    run = operator("volume-refresh", stopped.id, volume, "--fenced", THERE)
    assert run.ended == (0, "done")
    (row,), (attachment,) = stopped.rows(), cloud.attachments(volume)
    assert row["attachment_id"] == attachment["id"]
    assert (cloud.status(volume), cloud.exports(volume)) == ("in-use", [HOST])
    assert stopped.guest.has_disk(volume)


@slow
def test_a_reboot_keeps_the_disk_after_a_refused_refresh(
    stopped, volume, operator, theirs
):
    operator("volume-refresh", stopped.id, volume, "--timeout", 10)
    stopped.hard_reboot()
    assert [disk.serial for disk in stopped.guest.live_disks()] == [volume]


@slow
def test_a_detach_here_leaves_the_other_hosts_attachment(
    cloud, stopped, volume, operator, theirs
):
    stopped.set_rows(attachment_id=theirs)

    operator("volume-detach", stopped.id, volume)

    assert theirs in [each["id"] for each in cloud.attachments(volume)]
    assert THERE in cloud.exports(volume)

"""Volumes that Nova has attached, now or in an older release."""

import json
import re
import subprocess
import sys

import pytest

from computevol import Conflict
from tests.lab.command import HOST
from tests.lab.guest import CONFIG, LIVE

slow = pytest.mark.slow
BDM = "block_device_mapping"

# The library in a process that dies, with no clean-up, after a step.
_DIES = """
import os, sys, computevol
verb, step, instance, volume, *files = sys.argv[1:]
die = lambda event: event.step == step and os._exit(137)
manager = computevol.VolumeManager.from_config(files, on_event=die)
getattr(manager, verb)(instance, volume)
"""


def test_list_and_detach(server, cloud, volume, make_operator, state):
    operator, kept = make_operator(grace_time=None), cloud.create_volume()
    server.attach(kept)
    server.attach(volume)
    assert operator.findings() == operator.findings(all_hosts=True) == []
    listed = operator("volume-attachments", server.guest.name).rows
    assert [(r["volume_id"], r["device_name"]) for r in listed] == [
        (kept, "/dev/vdb"),
        (volume, "/dev/vdc"),
    ]
    with operator.manager() as manager:
        plan = manager.detach(server.id, volume, dry_run=True)
        assert plan.message.endswith("update Nova's record")
        assert state(volume) == "attached"
        run = operator("volume-detach", server.id, volume)
        assert run.ended == (0, "detached")
        assert manager.detach(server.id, volume).outcome == "already-detached"
    assert (state(volume), state(kept)) == ("detached", "attached")
    schema = server.peer.sql("SELECT name FROM sqlite_master")
    assert "computevol" not in str(schema)


@slow
@pytest.mark.parametrize("kind", ["file-encrypted", "rbd", "file-multiattach"])
def test_kinds_of_volume(server, cloud, hypervisor, operator, state, kind):
    volume = cloud.create_volume(kind)
    server.attach(volume)
    assert operator.findings() == []
    assert operator("volume-detach", server.id, volume).code == 0
    assert state(volume) == "detached"
    secrets = hypervisor.connection.listAllSecrets()
    assert volume not in [each.usageID() for each in secrets]
    server.attach(volume)
    server.detach(volume)


@slow
@pytest.mark.parametrize("kind", ["file-encrypted", "rbd", "file-multiattach"])
def test_refresh_and_hard_reboot(server, cloud, operator, state, kind):
    volume = cloud.create_volume(kind)
    server.attach(volume)
    server.guest.write(volume, "before")
    (old,), (disk,) = server.rows(), server.guest.live_disks()
    with operator.manager() as manager, pytest.raises(Conflict, match="off"):
        manager.refresh(server.id, volume)
    server.stop()
    assert operator("volume-refresh", server.id, volume).ended == (0, "done")
    (new,), (attachment,) = server.rows(), cloud.attachments(volume)
    assert old["attachment_id"] != new["attachment_id"] == attachment["id"]
    before, after = (json.loads(r["connection_info"]) for r in (old, new))
    echoed = {"enforce_multipath": None}  # it is the connector's
    assert after["data"] | echoed == before["data"] | echoed
    assert operator.findings() == []
    server.hard_reboot()
    assert state(volume) == "attached"
    assert server.guest.read(volume) == "before"
    shared = "<shareable" in server.guest.live_disks()[0].xml
    assert shared == ("<shareable" in disk.xml)
    server.detach(volume)
    assert state(volume) == "detached"


def test_a_disk_with_no_alias(server, volume, operator, state):
    server.attach(volume)
    guest = server.guest
    (disk,) = guest.live_disks()
    guest.unplug(disk.target)
    old = re.sub(r"<alias [^>]*>", "", disk.xml)
    guest.domain.attachDeviceFlags(old, LIVE | CONFIG)
    assert guest.live_disks()[0].alias.startswith("virtio-disk")
    assert operator.findings() == []
    with operator.manager() as manager:
        manager.detach(server.id, volume)
    assert state(volume) == "detached"


@pytest.fixture
def old_api(server, cloud, volume):
    """Attaches as Nova did before Cinder had attachments with connectors."""

    def attach(*, finish=True):
        server.attach(volume)
        cloud.delete_attachment(cloud.attachments(volume)[0]["id"])
        server.peer.sql(f"UPDATE {BDM} SET attachment_id = NULL")
        cloud.action(volume, "os-reserve")
        connector = {"connector": {"host": HOST}}
        cloud.action(volume, "os-initialize_connection", connector)
        if finish:
            body = {"instance_uuid": server.id, "mountpoint": "/dev/vdb"}
            cloud.action(volume, "os-attach", body)

    return attach


def test_a_row_with_no_attachment_id(server, volume, operator, state, old_api):
    old_api()
    assert state(volume) == "attached"
    assert operator.findings() == operator.findings(all_hosts=True) == []
    with operator.manager() as manager:
        manager.detach(server.id, volume)
    assert state(volume) == "detached"


@slow
def test_refresh_gives_an_old_row_an_attachment(
    server, cloud, volume, operator, state, old_api
):
    old_api()
    server.stop()
    assert operator("volume-refresh", server.id, volume).ended == (0, "done")
    (row,), (attachment,) = server.rows(), cloud.attachments(volume)
    assert row["attachment_id"] == attachment["id"]
    server.hard_reboot()
    assert state(volume) == "attached"


@slow
def test_a_status_with_no_attachment(
    server, cloud, volume, operator, state, old_api
):
    old_api(finish=False)
    assert state(volume)[3:] == ([HOST], [], "attaching")
    audit = operator("audit")
    assert operator.follow(audit.row).code == 0
    assert state(volume) == "detached"
    assert operator.findings() == []


@slow
@pytest.mark.parametrize("verb", ["repair", "detach"])
def test_duplicate_rows(server, cloud, volume, operator, state, verb):
    server.attach(volume)
    spare = cloud.create_attachment(volume, server.id)["id"]
    server.peer.sql(
        f"INSERT INTO {BDM} (instance_uuid, volume_id, attachment_id, "
        "device_name, source_type, destination_type, deleted) "
        "VALUES (?, ?, ?, '/dev/vdc', 'volume', 'volume', 0)",
        *(server.id, volume, spare),
    )
    assert operator.findings() == ["duplicate-mapping"]
    with operator.manager() as manager:
        if verb == "repair":
            assert [each.error for each in manager.repair()] == [None]
            assert state(volume) == "attached"
            server.detach(volume)
        else:
            manager.detach(server.id, volume)
    assert state(volume) == "detached"
    assert operator.findings() == []


@slow
def test_a_stale_row_spares_the_disk_that_has_its_name(
    server, cloud, volume, operator, state
):
    server.attach(volume)
    server.detach(volume)
    newer = cloud.create_volume()
    server.attach(newer)
    server.peer.sql(f"UPDATE {BDM} SET deleted = 0")
    assert {row["device_name"] for row in server.rows()} == {"/dev/vdb"}
    assert operator("volume-detach", server.id, volume).code == 0
    assert (state(volume), state(newer)) == ("detached", "attached")


@slow
def test_a_guest_that_lets_go_later(server, volume, operator, state):
    server.attach(volume)
    server.guest.pause()
    run = operator("volume-detach", server.id, volume, "--timeout", 1)
    assert run.ended == (3, "detach-pending")
    assert server.volumes() == [volume]
    server.guest.resume()
    assert operator("recover").ended == (0, "detached")
    assert state(volume) == "detached"


@pytest.mark.parametrize(
    ("verb", "step"),
    [
        ("detach", "delete"),
        *(
            pytest.param(*each, marks=slow)
            for each in [
                ("detach", "undefine"),
                ("detach", "unplug"),
                ("refresh", "delete"),
                ("refresh", "complete"),
            ]
        ),
    ],
)
def test_killed_and_run_again(server, volume, operator, state, verb, step):
    server.attach(volume)
    if verb == "refresh":
        server.stop()
    arguments = [verb, step, server.id, volume, *operator.files]
    died = subprocess.run([sys.executable, "-c", _DIES, *arguments])
    assert died.returncode == 137
    # Nova's row goes before the attachment that it names.
    released = (verb, step) == ("detach", "delete")
    assert server.volumes() == ([] if released else [volume])
    assert operator.findings() == ["interrupted"]
    assert operator(f"volume-{verb}", server.id, volume).code == 0
    with operator.manager() as manager:
        assert manager.audit() == manager.recover() == []
    if verb == "refresh":
        server.hard_reboot()
        assert state(volume) == "attached"
        server.detach(volume)
    assert state(volume) == "detached"

"""What is another volume's, or another service's, on Nova's host."""

import uuid

import pytest

from tests.lab.advice import follow_all
from tests.lab.command import HOST
from tests.lab.places import everything

pytestmark = pytest.mark.slow


def test_an_address_that_leads_to_one_of_novas_disks(
    cloud, server, volume, operator, state
):
    stale = cloud.create_volume()
    cloud.create_attachment(stale, server.id, host=HOST, complete=True)
    cloud.path(stale).unlink()
    cloud.path(stale).symlink_to(cloud.path(volume))
    server.attach(volume)

    run = operator("volume-detach", server.id, stale)

    assert (state(volume), state(stale)) == ("attached", "detached")
    assert run.ended == (0, "detached")


def test_an_attachment_of_an_instance_that_nova_lacks(cloud, volume, operator):
    container = str(uuid.uuid4())
    cloud.create_attachment(volume, container, host=HOST, complete=True)
    before = everything(cloud, [], [volume])

    with operator.manager() as manager:
        (finding,) = follow_all(manager, operator)

    assert everything(cloud, [], [volume]) == before
    assert finding.name == "unmapped-attachment"


def test_repair_releases_that_of_a_deleted_instance(
    cloud, stopped, volume, operator
):
    cloud.create_attachment(volume, stopped.id, host=HOST, complete=True)
    stopped.guest.remove()
    stopped.set(deleted=1, vm_state="deleted")

    with operator.manager() as manager:
        assert [each.outcome for each in manager.repair()] == ["done"]

    assert (cloud.status(volume), cloud.exports(volume)) == ("available", [])

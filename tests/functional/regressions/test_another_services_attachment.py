"""Zun attaches a volume on this host, for a container that libvirt lacks."""

import uuid

import pytest

from tests.lab.advice import follow_all, paste
from tests.lab.command import HOST
from tests.lab.places import NOWHERE, everything


@pytest.fixture
def container():
    return str(uuid.uuid4())


@pytest.mark.parametrize(
    "complete", [True, pytest.param(False, marks=pytest.mark.slow)]
)
def test_it_goes_only_when_a_person_names_it(
    cloud, manager, command, container, volume, complete
):
    cloud.create_attachment(volume, container, host=HOST, complete=complete)
    before = everything(cloud, [], [volume])

    (result,) = manager.repair()
    assert everything(cloud, [], [volume]) == before
    assert result.outcome == "failed"

    (finding,) = follow_all(manager, command)
    assert finding.name == "unmapped-attachment"
    assert manager.recover() == []
    assert everything(cloud, [], [volume]) == before

    meant = finding.next_command.replace(" --dry-run", "")
    assert paste(command, meant).code == 0
    assert (cloud.status(volume), cloud.exports(volume)) == ("available", [])


@pytest.mark.slow
def test_a_guest_and_a_container_share_a_volume(
    cloud, manager, command, container, stopped
):
    volume = cloud.create_volume("file-multiattach")
    made = cloud.create_attachment(volume, container, host=HOST, complete=True)
    manager.attach(stopped.id, volume)
    before = everything(cloud, [stopped], [volume])

    follow_all(manager, command)
    assert everything(cloud, [stopped], [volume]) == before

    manager.detach(stopped.id, volume)
    assert [each["id"] for each in cloud.attachments(volume)] == [made["id"]]
    assert (stopped.saved_disks(), cloud.exports(volume)) == ([], [HOST])


def test_repair_releases_that_of_a_domain_here_with_no_disk(
    cloud, manager, places, stopped, volume
):
    cloud.create_attachment(volume, stopped.id, host=HOST, complete=True)
    assert [each.outcome for each in manager.repair()] == ["done"]
    assert places(stopped, volume) == NOWHERE

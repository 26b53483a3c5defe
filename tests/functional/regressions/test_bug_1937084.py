"""Launchpad 1937084: the cases that need an outage, a second project or a
second cloud. The races themselves are in computevol.conformance."""

import contextlib

import pytest

from tests.lab import Command, Proxy
from tests.lab.places import ATTACHED, NOWHERE, OWED


def not_found(message):
    return {"itemNotFound": {"code": 404, "message": message}}


@pytest.fixture
def attachment(manager, guest, volume):
    attached = manager.attach(guest.id, volume)
    guest.write(volume, "seen")  # only then does it hear an unplug
    return attached.mapping.attachment_id


def test_an_outage_leaves_only_a_pending_release(
    proxy, make_manager, command, places, guest, volume, attachment
):
    detach = ("volume-detach", guest.id, volume, "--timeout", 8)
    with proxy.outage():
        run = command.json(*detach)

    assert run.ended == (3, "release-pending")
    assert places(guest, volume) == OWED
    assert command.json("volume-attachments", guest.id).rows == []
    assert command.json("volume-attachments", "--all").row["state"] == (
        "releasing"
    )

    proxy.clear()
    events = []
    again = make_manager(on_event=events.append).detach(guest.id, volume)

    assert again.outcome == "detached"
    assert places(guest, volume) == NOWHERE
    steps = {event.step for event in events}
    assert "delete" in steps and not steps & {"unplug", "disconnect"}


def test_a_404_that_only_hides_another_projects_attachment(
    cloud, configure, places, guest, volume, attachment
):
    hidden = cloud.request("GET", f"/attachments/{attachment}", user="other")
    assert hidden.status_code == 404
    stranger = Command(configure(cinder=cloud.credentials("other")))

    run = stranger.json("volume-detach", guest.id, volume)

    assert run.code == 2
    assert places(guest, volume) == ATTACHED


def test_a_404_from_another_cloud(
    cloud, proxy, make_manager, places, guest, volume, attachment
):
    """Another region's Cinder, which has never heard of either id."""
    with contextlib.closing(Proxy(cloud.url)) as elsewhere:
        for path, words in {
            "/attachments/": "Volume attachment could not be found with "
            f"filter: attachment_id = {attachment}.",
            "/volumes/": f"Volume {volume} could not be found.",
        }.items():
            elsewhere.on(
                path=path, status=404, body=not_found(words), times=None
            )
        manager = make_manager(cinder={"endpoint_override": elsewhere.url})

        result = manager.detach(guest.id, volume, timeout=30)

    assert result.outcome == "release-pending"
    assert proxy.url in result.message
    assert places(guest, volume) == OWED

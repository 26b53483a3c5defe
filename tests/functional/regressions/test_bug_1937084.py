"""Launchpad 1937084: a deleted volume stays attached for ever.

A detach deletes Cinder's attachment, and the volume turns available. Its
owner, who was waiting for just that, deletes it at once. Cinder answers the
detach, which is still under way, with a 404. Nova took that for a failure and
kept its mapping, and with no volume left nobody could ask for another detach.
"""

import contextlib

import pytest

from tests.lab import Command, Proxy
from tests.lab.places import ATTACHED, NOWHERE, OWED


def not_found(message):
    return {"itemNotFound": {"code": 404, "message": message}}


@pytest.fixture
def attachment(manager, guest, volume):
    return manager.attach(guest.id, volume).mapping.attachment_id


def test_the_volume_is_deleted_the_moment_that_it_is_free(
    cloud, proxy, command, places, guest, volume, attachment
):
    race = proxy.on(
        "DELETE",
        f"/attachments/{attachment}",
        forward=True,
        after=lambda call: cloud.delete_volume(volume),
        status=404,
        body=not_found(f"Volume {volume} could not be found."),
    )

    run = command.json("volume-detach", guest.id, volume)

    assert race.hits == 1 and cloud.volume(volume) is None
    assert run.ended == (0, "detached")
    assert places(guest, volume) == NOWHERE


def test_the_attachment_goes_just_before_we_delete_it(
    cloud, proxy, manager, places, guest, volume, attachment
):
    def somebody_is_faster(call):
        cloud.delete_attachment(attachment)
        cloud.delete_volume(volume)

    proxy.clear()
    proxy.on("DELETE", before=somebody_is_faster)

    assert manager.detach(guest.id, volume).outcome == "detached"
    assert proxy.calls[0].status == 404
    assert places(guest, volume) == NOWHERE


@pytest.mark.parametrize("volume_too", [False, True])
def test_it_was_gone_before_the_detach_began(
    cloud, manager, places, guest, volume, attachment, volume_too
):
    cloud.delete_attachment(attachment)
    if volume_too:
        cloud.delete_volume(volume)
    assert str(cloud.path(volume)) in guest.open_files()

    assert manager.detach(guest.id, volume).outcome == "detached"

    assert places(guest, volume) == NOWHERE
    assert str(cloud.path(volume)) not in guest.open_files()


@pytest.mark.parametrize("trouble", ["500", "outage"])
def test_cinders_trouble_leaves_only_a_debt(
    proxy, make_manager, command, places, guest, volume, attachment, trouble
):
    detach = ("volume-detach", guest.id, volume, "--timeout", 3)
    if trouble == "500":
        proxy.on("DELETE", status=500, times=None)
        run = command.json(*detach)
    else:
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


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("<html><h1>Not Found</h1></html>", id="a proxy's"),
        pytest.param("", id="empty"),
        pytest.param(
            not_found("The resource could not be found."),
            id="a lost microversion header",
        ),
        pytest.param(
            {
                "message": "The resource could not be found.<br /><br />",
                "code": "404 Not Found",
                "title": "Not Found",
            },
            id="a wrong path",
        ),
    ],
)
def test_a_404_that_proves_nothing_is_no_success(
    proxy, manager, places, guest, volume, attachment, body
):
    proxy.on(path="/attachments|/volumes", status=404, body=body, times=None)

    result = manager.detach(guest.id, volume, timeout=3)

    assert result.outcome == "release-pending"
    assert places(guest, volume) == OWED

    proxy.clear()
    assert manager.detach(guest.id, volume).outcome == "detached"
    assert places(guest, volume) == NOWHERE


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

        result = manager.detach(guest.id, volume, timeout=3)

    assert result.outcome == "release-pending"
    assert proxy.url in result.message
    assert places(guest, volume) == OWED

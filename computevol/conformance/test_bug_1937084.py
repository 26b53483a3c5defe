"""Launchpad 1937084: a deleted volume stays attached for ever.

A detach deletes Cinder's attachment, and the volume turns available. Its
owner, who was waiting for just that, deletes it at once. Cinder answers the
detach, which is still under way, with a 404. Nova took that for a failure and
kept its mapping, and with no volume left nobody could ask for another detach.
"""

from __future__ import annotations

import math

import pytest
import requests

from computevol import VolumeManager
from computevol.conformance._site import Site
from computevol.conformance._states import NOWHERE, OWED, is_attached
from computevol.conformance._wire import Send, reply


def not_found(message: str) -> object:
    return {"itemNotFound": {"code": 404, "message": message}}


def attach(site: Site, instance_id: str, volume_id: str) -> str | None:
    mapping = site.manager.attach(instance_id, volume_id).mapping
    assert mapping and is_attached(site, instance_id, volume_id)
    return mapping.attachment_id


def test_the_volume_is_deleted_the_moment_that_it_is_free(
    site: Site, manager: VolumeManager, guest: str, volume: str
) -> None:
    """LP 1937084: the volume is deleted during the detach."""

    def its_owner_is_waiting(send: Send) -> requests.Response:
        send()
        site.delete_volume(volume)
        return reply(404, not_found(f"Volume {volume} could not be found."))

    attach(site, guest, volume)
    race = site.wire.on("DELETE .*/attachments/", its_owner_is_waiting)

    assert manager.detach(guest, volume).outcome == "detached"

    assert (race.hits, site.status(volume)) == (1, "deleted")
    assert site.places(guest, volume) == NOWHERE


def test_the_attachment_goes_just_before_we_delete_it(
    site: Site, manager: VolumeManager, stopped: str, volume: str
) -> None:
    """LP 1937084: somebody deletes the attachment first."""

    def somebody_is_faster(send: Send) -> requests.Response:
        site.delete_attachment(attachment_id)
        site.delete_volume(volume)
        answers.append(send())
        return answers[0]

    answers: list[requests.Response] = []
    attachment_id = attach(site, stopped, volume)
    site.wire.on("DELETE .*/attachments/", somebody_is_faster)

    assert manager.detach(stopped, volume).outcome == "detached"

    assert answers[0].status_code == 404
    assert site.places(stopped, volume) == NOWHERE


@pytest.mark.parametrize("volume_too", [False, True])
def test_it_was_gone_before_the_detach_began(
    site: Site,
    manager: VolumeManager,
    stopped: str,
    volume: str,
    volume_too: bool,
) -> None:
    """LP 1937084: it was gone before the detach began."""
    site.delete_attachment(attach(site, stopped, volume))
    if volume_too:
        site.delete_volume(volume)

    assert manager.detach(stopped, volume, force=True).outcome == "detached"

    assert site.places(stopped, volume) == NOWHERE


@pytest.mark.parametrize(
    ("status", "body"),
    [
        pytest.param(500, "", id="an error"),
        pytest.param(404, "<html><h1>Not Found</h1></html>", id="a proxy"),
        pytest.param(404, "", id="empty"),
        pytest.param(
            404,
            not_found("The resource could not be found."),
            id="a lost microversion header",
        ),
        pytest.param(
            404,
            {
                "message": "The resource could not be found.",
                "title": "Not Found",
            },
            id="a wrong path",
        ),
    ],
)
def test_an_answer_that_proves_nothing_is_no_success(
    site: Site,
    manager: VolumeManager,
    stopped: str,
    volume: str,
    status: int,
    body: object,
) -> None:
    """A release that fails stays on record, and is finished."""
    attach(site, stopped, volume)
    site.wire.on("DELETE ", lambda send: reply(status, body), math.inf)

    assert manager.detach(stopped, volume).outcome == "release-pending"
    assert site.places(stopped, volume) == OWED

    site.wire.clear()
    assert [each.outcome for each in manager.recover()] == ["detached"]
    assert site.places(stopped, volume) == NOWHERE

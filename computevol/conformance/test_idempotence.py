"""Asking twice is as good as asking once."""

from __future__ import annotations

import dataclasses
from typing import Any

import pytest
import requests

from computevol import Conflict, VolumeManager
from computevol.conformance._site import Site
from computevol.conformance._states import NOWHERE, RESERVED, is_attached
from computevol.conformance._wire import Send


def test_attach_twice_and_detach_twice(
    site: Site, manager: VolumeManager, guest: str, volume: str
) -> None:
    """An attach and a detach can each be repeated."""
    first, second = (
        manager.attach(guest, volume),
        manager.attach(guest, volume),
    )
    assert (first.outcome, second.outcome) == ("attached", "already-attached")
    assert first.mapping and second.mapping
    # The record may be written anew, as when the volume's key is put back.
    assert first.mapping == dataclasses.replace(
        second.mapping,
        generation=first.mapping.generation,
        since=first.mapping.since,
    )
    assert is_attached(site, guest, volume)

    assert manager.detach(guest, volume).outcome == "detached"
    assert manager.detach(guest, volume).outcome == "already-detached"
    assert site.places(guest, volume) == NOWHERE
    assert site.status(volume) == "available"


def test_a_repeat_with_other_options_is_a_conflict(
    site: Site, manager: VolumeManager, stopped: str, volume: str
) -> None:
    """A repeat with other options changes nothing."""
    first = manager.attach(stopped, volume, tag="data").mapping
    others: dict[str, Any] = {
        "tag": "logs",
        "device": "/dev/vdc",
        "bus": "scsi",
        "read_only": True,
        "delete_on_termination": True,
    }
    for name, value in others.items():
        with pytest.raises(Conflict):
            manager.attach(stopped, volume, **{name: value})

    assert manager.mappings() == [first]
    assert is_attached(site, stopped, volume)


@pytest.mark.parametrize(
    "call", ["POST .*/attachments$", "POST .*/action$", "DELETE "]
)
def test_a_reply_is_lost(
    site: Site, manager: VolumeManager, stopped: str, volume: str, call: str
) -> None:
    """A lost reply leaves no second attachment."""

    def lost(send: Send) -> requests.Response:
        send()
        raise requests.ConnectionError

    rule = site.wire.on(call, lost)

    manager.attach(stopped, volume)
    assert is_attached(site, stopped, volume)
    manager.detach(stopped, volume)

    assert rule.hits and site.places(stopped, volume) == NOWHERE


def test_a_late_detach_spares_a_newer_attachment(
    site: Site, manager: VolumeManager, stopped: str, volume: str
) -> None:
    """A late detach spares a newer attachment."""
    old = manager.attach(stopped, volume).mapping
    manager.detach(stopped, volume)
    manager.attach(stopped, volume)
    assert old is not None

    late = manager.detach(stopped, volume, attachment_id=old.attachment_id)

    assert late.outcome == "already-detached"
    assert is_attached(site, stopped, volume)


def test_a_reservation_is_used_or_given_back(
    site: Site, manager: VolumeManager, stopped: str, volume: str
) -> None:
    """A reservation is given back, or becomes the attachment."""
    manager.reserve(stopped, volume)
    assert manager.detach(stopped, volume).outcome == "detached"
    assert site.status(volume) == "available"

    manager.reserve(stopped, volume)
    assert manager.reserve(stopped, volume).outcome == "already-done"
    assert site.places(stopped, volume) == RESERVED
    (reservation,) = site.attachments(volume)

    manager.attach(stopped, volume)
    assert [each.id for each in site.attachments(volume)] == [reservation.id]
    assert is_attached(site, stopped, volume)


def test_a_dry_run_changes_nothing(
    site: Site, manager: VolumeManager, stopped: str, volume: str
) -> None:
    """A dry run changes nothing."""
    before = manager.attach(stopped, volume).mapping

    assert manager.detach(stopped, volume, dry_run=True).outcome == "planned"

    assert manager.mappings() == [before]
    assert is_attached(site, stopped, volume)

"""Other ways in which a volume has been stranded, or a guest has lost one."""

from __future__ import annotations

import uuid

import pytest
import requests

from computevol import Unavailable, VolumeManager
from computevol.conformance._site import Site, eventually
from computevol.conformance._states import NOWHERE, RESERVED, is_attached
from computevol.conformance._wire import Send, reply


def test_a_status_that_an_admin_has_reset(
    site: Site, manager: VolumeManager, guest: str, volume: str
) -> None:
    """A status of detaching is mended, and takes no disk."""
    manager.attach(guest, volume)
    site.act(volume, "os-reset_status", status="detaching")

    (result,) = manager.repair(guest, volume_id=volume)

    assert (result.error, site.status(volume)) == (None, "in-use")
    assert is_attached(site, guest, volume)


def test_a_connect_fails_after_the_array_has_exported(
    site: Site, manager: VolumeManager, stopped: str, volume: str
) -> None:
    """A failed connect is rolled back, and can be made again."""

    def fails_late(send: Send) -> requests.Response:
        send()
        return reply(500, "")

    site.wire.on("POST .*/attachments$", fails_late)

    with pytest.raises(Unavailable):
        manager.attach(stopped, volume)
    assert site.places(stopped, volume) == NOWHERE

    manager.attach(stopped, volume)
    assert is_attached(site, stopped, volume)


def test_another_services_attachment(
    site: Site, manager: VolumeManager, volume: str
) -> None:
    """Repair leaves another service's attachment."""
    wanted = {"volume_uuid": volume, "instance_uuid": str(uuid.uuid4())}
    site.cinder("POST", "/attachments", {"attachment": wanted})

    (result,) = manager.repair(volume_id=volume)

    assert result.error and len(site.attachments(volume)) == 1


def test_a_refresh_and_a_shelve_keep_the_volume(
    site: Site, manager: VolumeManager, stopped: str, volume: str
) -> None:
    """An instance can have two attachments, as a move needs."""
    manager.attach(stopped, volume)
    (first,) = site.attachments(volume)

    manager.refresh(stopped, volume)
    assert is_attached(site, stopped, volume)
    assert site.attachments(volume)[0].id != first.id

    manager.disconnect(stopped, volume)
    assert site.places(stopped, volume) == RESERVED


def test_a_forced_detach_of_a_volume_that_is_stuck(
    site: Site, manager: VolumeManager, stopped: str, volume: str
) -> None:
    """The array accepts a forced detach of what it never exported."""
    site.act(volume, "os-reset_status", status="attaching")

    assert manager.detach(stopped, volume, force=True).outcome == "detached"

    assert site.status(volume) == "available"


def test_two_guests_on_one_host_share_a_volume(
    site: Site, manager: VolumeManager, stopped: str, volume: str
) -> None:
    """One guest's detach spares the other of a multiattach volume."""
    if not site.volume(volume)["multiattach"]:
        pytest.skip("the volume type is not multiattach")
    other = site.define_guest()
    manager.attach(stopped, volume)
    manager.attach(other, volume)

    manager.detach(other, volume)

    assert [each.error for each in manager.reconnect(stopped)] == [None]
    assert is_attached(site, stopped, volume)


def test_a_swapped_disk_can_be_detached(
    site: Site,
    manager: VolumeManager,
    running: str,
    volume: str,
    volume_type: str | None,
) -> None:
    """LP 1713857: a swapped disk can be detached."""
    new = site.create_volume(volume_type)
    manager.attach(running, volume)

    assert manager.swap(running, volume, new).outcome == "done"
    assert (site.status(volume), site.status(new)) == ("available", "in-use")

    assert manager.detach(running, new).outcome == "detached"
    assert site.places(running, volume) == site.places(running, new) == NOWHERE


def test_an_extend_of_a_volume_in_use(
    site: Site, manager: VolumeManager, running: str, volume: str
) -> None:
    """A volume grows while it is in use."""
    manager.attach(running, volume)
    before = site.capacity(running, volume)
    site.act(volume, "os-extend", new_size=site.volume(volume)["size"] + 1)
    eventually(lambda: site.status(volume) != "extending")

    manager.extend(running, volume)

    assert site.capacity(running, volume) > before

"""Launchpad 1581230: the cases that need Cinder's database or a second zone.
The races themselves are in computevol.conformance.

Only the availability zone needs a check of our own, because Cinder is never
told the instance's.
"""

import pytest

import computevol
from tests.lab.places import ATTACHED, NOWHERE


def test_a_status_other_than_available_that_cinder_accepts(
    cloud, manager, places, guest, volume
):
    cloud.set_status(volume, "downloading")

    assert manager.attach(guest.id, volume).outcome == "attached"
    assert places(guest, volume) == ATTACHED


def test_another_zone_is_refused_only_without_cross_az_attach(
    cloud, make_manager, manager, places, guest
):
    volume = cloud.create_volume(availability_zone="zone2")
    strict = make_manager(cinder={"cross_az_attach": False})

    with pytest.raises(computevol.Conflict, match="zone2"):
        strict.attach(guest.id, volume)
    assert places(guest, volume) == NOWHERE
    assert cloud.status(volume) == "available"

    assert manager.attach(guest.id, volume).outcome == "attached"
    manager.detach(guest.id, volume)

    same = strict.attach(guest.id, volume, availability_zone="zone2")
    assert same.outcome == "attached"

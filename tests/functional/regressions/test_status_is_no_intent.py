"""A volume is ``detaching``, and nobody has asked for a detach."""

import pytest

from tests.lab.advice import follow_all
from tests.lab.places import ATTACHED, everything


@pytest.mark.parametrize(
    "recorder", ["manager", pytest.param("lost", marks=pytest.mark.slow)]
)
def test_a_status_that_an_admin_has_reset(
    request, cloud, manager, command, places, guest, volume, recorder
):
    request.getfixturevalue(recorder).attach(guest.id, volume)
    guest.write(volume, "mine")
    before = everything(cloud, [guest], [volume])
    cloud.action(volume, "os-reset_status", {"status": "detaching"})

    assert len(follow_all(manager, command)) == 1

    assert everything(cloud, [guest], [volume]) == before
    assert guest.read(volume) == "mine"
    assert places(guest, volume) == ATTACHED
    assert manager.audit() == []

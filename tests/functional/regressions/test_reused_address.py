"""An old attachment's address leads to another volume, which a guest uses.

Arrays hand out a LUN or a device number again. Here the stale volume's file
becomes a link to the other volume's.
"""

import pytest

import computevol
from tests.lab.command import HOST
from tests.lab.places import NOWHERE, everything


def reuse(cloud, stale, volume):
    cloud.path(stale).unlink()
    cloud.path(stale).symlink_to(cloud.path(volume))


@pytest.fixture
def stale(cloud, guest, volume):
    """Only Cinder has it attached, and its address leads to ``volume``."""
    stale = cloud.create_volume()
    cloud.create_attachment(stale, guest.id, host=HOST, complete=True)
    reuse(cloud, stale, volume)
    return stale


@pytest.mark.parametrize(
    ("recorder", "flags"),
    [
        ("lost", []),
    ],
)
def test_a_detach_releases_only_the_stale_attachment(
    request, cloud, command, places, guest, volume, stale, recorder, flags
):
    request.getfixturevalue(recorder).attach(guest.id, volume)
    guest.write(volume, "mine")
    before = everything(cloud, [guest], [volume])

    run = command.json("volume-detach", guest.id, stale, *flags)

    assert everything(cloud, [guest], [volume]) == before
    assert guest.read(volume) == "mine"
    assert run.ended == (0, "detached")
    assert places(guest, stale) == NOWHERE
    assert cloud.status(stale) == "available"


@pytest.mark.parametrize(
    "force",
    [
        False,
    ],
)
def test_a_disk_that_nothing_explains_stops_the_detach(
    cloud, manager, guest, volume, stale, force
):
    guest.plug(cloud.path(volume), "vdb", serial=volume)
    guest.write(volume, "mine")
    before = everything(cloud, [guest], [volume, stale])

    with pytest.raises(computevol.Conflict):
        manager.detach(guest.id, stale, force=force)

    assert manager.recover() == manager.mappings(debts=True) == []
    assert everything(cloud, [guest], [volume, stale]) == before

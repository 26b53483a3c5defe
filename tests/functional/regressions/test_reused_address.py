"""An old attachment's address leads to another volume, which a guest uses.

Arrays hand out a LUN or a device number again. Here the stale volume's file
becomes a link to the other volume's.
"""

import contextlib

import pytest

import computevol
from tests.lab.advice import follow_all
from tests.lab.command import HOST
from tests.lab.places import ATTACHED, NOWHERE, everything

slow = pytest.mark.slow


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
        pytest.param("manager", ["--force"], marks=slow),
        pytest.param("manager", [], marks=slow),
        pytest.param("lost", ["--force"], marks=slow),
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


@slow
@pytest.mark.parametrize("recorder", ["manager", "lost"])
def test_the_advice_spares_the_disk(
    request, cloud, manager, command, places, guest, volume, stale, recorder
):
    request.getfixturevalue(recorder).attach(guest.id, volume)
    before = everything(cloud, [guest], [volume])

    findings = follow_all(manager, command)

    assert stale in [each.volume_id for each in findings]
    assert everything(cloud, [guest], [volume]) == before
    assert (places(guest, volume), places(guest, stale)) == (ATTACHED, NOWHERE)
    assert manager.audit() == []


@pytest.mark.parametrize("force", [False, pytest.param(True, marks=slow)])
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


@slow
@pytest.mark.parametrize("recorder", ["manager", "lost"])
def test_a_stale_mapping_spares_the_disk(
    request, cloud, manager, places, guest, volume, recorder
):
    stale = cloud.create_volume()
    manager.attach(guest.id, stale)
    request.getfixturevalue(recorder).attach(guest.id, volume)
    guest.write(volume, "mine")
    guest.unplug("vdb")
    reuse(cloud, stale, volume)
    before = everything(cloud, [guest], [volume])

    result = manager.detach(guest.id, stale)

    assert everything(cloud, [guest], [volume]) == before
    assert (result.outcome, places(guest, stale)) == ("detached", NOWHERE)


@slow
def test_a_stopped_guest_keeps_the_disk_in_its_definition(
    cloud, manager, lost, places, stopped, volume
):
    stale = cloud.create_volume()
    cloud.create_attachment(stale, stopped.id, host=HOST, complete=True)
    reuse(cloud, stale, volume)
    lost.attach(stopped.id, volume)
    before = everything(cloud, [stopped], [volume])

    manager.detach(stopped.id, stale)

    assert everything(cloud, [stopped], [volume]) == before
    assert places(stopped, stale) == NOWHERE


@slow
@pytest.mark.parametrize("verb", ["disconnect", "refresh", "attach"])
def test_other_changes_spare_the_disk(
    cloud, manager, lost, stopped, volume, verb
):
    stale = cloud.create_volume()
    manager.attach(stopped.id, stale)
    lost.attach(stopped.id, volume)
    stopped.unplug("vdb", live=False)
    reuse(cloud, stale, volume)
    before = stopped.saved_disks(), everything(cloud, [], [volume])

    with contextlib.suppress(computevol.ComputeVolError):
        getattr(manager, verb)(stopped.id, stale, timeout=5)

    # A second disk on that address would be a second writer.
    assert (stopped.saved_disks(), everything(cloud, [], [volume])) == before

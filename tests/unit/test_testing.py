"""computevol.testing, as an agent's author uses it."""

import pathlib
import textwrap

import pytest

from computevol import Conflict, NewVolume, Pending, Unavailable
from computevol.testing import FakeCloud

PAGE = pathlib.Path(__file__).parents[2] / "doc/source/user/testing.rst"


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("test_a_restart_finishes_an_attach", "fake_cloud"),
        ("test_a_paused_guest_keeps_its_disk", "fake_manager"),
    ],
)
def test_the_documented_examples_pass(
    request, fake_guest, fake_volume, name, first
):
    block = PAGE.read_text().partition(".. code-block:: python\n")[2]
    names = {}
    exec(textwrap.dedent(block.partition("\nWithout pytest")[0]), names)

    names[name](request.getfixturevalue(first), fake_guest, fake_volume)

    assert fake_guest.has_disk(fake_volume)


def test_a_fault_keeps_to_its_host_and_its_turn(fake_cloud, fake_guest):
    fake_cloud.fail("cinder.*", host="other", times=None)
    fake_cloud.fail("cinder.volume", skip=1, times=2)
    volumes = [fake_cloud.create_volume() for _ in range(4)]

    results = fake_cloud.manager().attach_many(fake_guest.id, volumes)

    assert [bool(each.error) for each in results] == [False, True, True, False]
    other = fake_cloud.manager("other")
    with pytest.raises(Unavailable):
        other.reserve(fake_cloud.new_id(), volumes[1])
    fake_cloud.heal()
    assert other.reserve(fake_cloud.new_id(), volumes[1]).outcome == "done"


def test_a_late_call_lands_when_time_has_passed(
    fake_cloud, fake_manager, fake_guest, fake_volume
):
    fake_cloud.fail("cinder.create", "late", delay=100)
    with pytest.raises(Pending):
        fake_manager.attach(fake_guest.id, fake_volume)
    assert fake_cloud.cinder.exports(fake_volume) == []

    fake_cloud.clock.advance(100)

    assert fake_cloud.cinder.exports(fake_volume) == [fake_guest.host]


def test_threads_can_share_a_cloud():
    with FakeCloud() as cloud:
        manager, guest = cloud.manager(max_threads=8), cloud.boot_guest()
        volumes = [cloud.create_volume("nfs") for _ in range(20)]

        manager.attach_many(guest.id, volumes)
        assert sorted(guest.disks().values()) == volumes

        manager.detach_many(guest.id, volumes)
        assert (guest.disks(), cloud.host().mounted) == ({}, False)


def test_only_force_removes_a_device_whose_paths_are_cut(
    fake_cloud, fake_manager, fake_guest, fake_volume
):
    fake_manager.attach(fake_guest.id, fake_volume)
    fake_cloud.host().cut_paths()

    with pytest.raises(Pending, match="flush"):
        fake_manager.detach(fake_guest.id, fake_volume)
    assert list(fake_cloud.host().devices().values()) == [fake_volume]

    fake_manager.detach(fake_guest.id, fake_volume, force=True)
    assert fake_cloud.host().devices() == {}


def test_volumes_come_from_snapshots_and_images(
    fake_cloud, fake_manager, fake_guest, fake_volume
):
    cinder, image = fake_cloud.cinder, fake_cloud.new_id()
    fake_manager.attach(fake_guest.id, fake_volume)
    fake_guest.write(fake_volume, "hello")
    snapshot = cinder.create_snapshot(fake_volume)

    for recipe, content in (
        (NewVolume(name="a", snapshot_id=snapshot), "hello"),
        (NewVolume(name="b", size=1, image_id=image), image),
    ):
        made = fake_manager.attach(fake_guest.id, recipe).volume_id
        assert fake_guest.read(made) == content

    cinder.broken_sources.add(image)
    with pytest.raises(Conflict):
        fake_manager.attach(
            fake_guest.id, NewVolume(name="c", size=1, image_id=image)
        )
    assert len(cinder.volumes()) == 3

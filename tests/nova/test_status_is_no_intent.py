"""A volume is ``detaching`` under a guest, which does not say who did that."""

import pytest

from tests.lab.advice import follow_all
from tests.lab.places import everything

slow = pytest.mark.slow


def a_swap_dies(cloud, server, volume):
    """These are all that Nova's API does before it calls the host."""
    cloud.action(volume, "os-begin_detaching")
    cloud.create_attachment(cloud.create_volume(), server.id)


def an_admin_resets_it(cloud, server, volume):
    cloud.action(volume, "os-reset_status", {"status": "detaching"})


def a_root_volume_is_reset(cloud, server, volume):
    server.set_rows(boot_index=0)
    an_admin_resets_it(cloud, server, volume)


def a_swap_dies_after_another_volumes_detach(cloud, server, volume):
    other = cloud.create_volume()
    server.attach(other)
    server.crash("detach", other, "os-begin_detaching")
    cloud.action(other, "os-roll_detaching")
    server.detach(other)
    a_swap_dies(cloud, server, volume)


@pytest.mark.parametrize(
    ("cause", "how"),
    [
        (a_swap_dies, "repair"),
        pytest.param(a_swap_dies, "advice", marks=slow),
        pytest.param(an_admin_resets_it, "repair", marks=slow),
        pytest.param(a_root_volume_is_reset, "advice", marks=slow),
        pytest.param(
            a_swap_dies_after_another_volumes_detach, "repair", marks=slow
        ),
    ],
)
def test_the_guest_keeps_its_disk(
    cloud, server, volume, operator, state, cause, how
):
    server.attach(volume)
    server.guest.write(volume, "mine")
    before = everything(cloud, [server.guest], [volume])
    cause(cloud, server, volume)

    with operator.manager() as manager:
        if how == "repair":
            manager.repair()
        else:
            follow_all(manager, operator)

    assert everything(cloud, [server.guest], [volume]) == before
    assert server.guest.read(volume) == "mine"
    assert state(volume) == "attached"
    assert operator.findings(volume_id=volume) == []


@slow
def test_a_stopped_guest_keeps_its_disk(cloud, stopped, volume, operator):
    stopped.attach(volume)
    before = everything(cloud, [stopped.guest], [volume]), stopped.volumes()
    an_admin_resets_it(cloud, stopped, volume)

    with operator.manager() as manager:
        follow_all(manager, operator)

    after = everything(cloud, [stopped.guest], [volume]), stopped.volumes()
    assert after == before

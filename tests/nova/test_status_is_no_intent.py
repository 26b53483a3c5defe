"""A volume is ``detaching`` under a guest, which does not say who did that."""

import pytest

from tests.lab.advice import follow_all
from tests.lab.places import everything


def a_swap_dies(cloud, server, volume):
    """These are all that Nova's API does before it calls the host."""
    cloud.action(volume, "os-begin_detaching")
    cloud.create_attachment(cloud.create_volume(), server.id)


@pytest.mark.parametrize(
    ("cause", "how"),
    [
        (a_swap_dies, "repair"),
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

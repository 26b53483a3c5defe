"""An array exports the volume, and then fails the connect.

Cinder leaves the attachment ``reserved``, and deleting such an attachment
never reaches the array. So the usual rollback leaves this host able to read a
volume that Cinder calls available.
"""

import pytest

import computevol
from tests.lab.places import ATTACHED, NOWHERE, Places


def test_a_plain_delete_would_leave_the_export(cloud, guest, volume):
    reserved = cloud.create_attachment(volume, guest.id)["id"]
    connect = {"attachment": {"connector": {"host": "somewhere"}}}
    with cloud.array_fault(volume, "connect", "fail-after"):
        cloud.request("PUT", f"/attachments/{reserved}", connect)

    cloud.delete_attachment(reserved)

    assert cloud.exports(volume) == ["somewhere"]


@pytest.mark.parametrize("how", ["fail", "fail-after"])
def test_the_attach_fails_and_no_export_is_left(
    cloud, command, manager, places, guest, volume, how
):
    with cloud.array_fault(volume, "connect", how):
        run = command.json("volume-attach", guest.id, volume)

    assert run.ended == (1, "failed")
    assert places(guest, volume) == NOWHERE
    assert cloud.status(volume) == "available"

    manager.attach(guest.id, volume)
    assert places(guest, volume) == ATTACHED


def test_an_earlier_reservation_stays_but_the_export_goes(
    cloud, manager, places, guest, volume
):
    manager.reserve(guest.id, volume)

    with (
        cloud.array_fault(volume, "connect", "fail-after"),
        pytest.raises(computevol.Unavailable),
    ):
        manager.attach(guest.id, volume)

    assert places(guest, volume) == Places(("reserved",), cinder=("reserved",))
    assert cloud.status(volume) == "reserved"

"""The store is restored from a backup; the volume was attached anew since."""

import contextlib
import sqlite3

import pytest

from tests.lab.advice import follow_all
from tests.lab.places import ATTACHED, NOWHERE, everything

slow = pytest.mark.slow


def copy(source, target):
    with (
        contextlib.closing(sqlite3.connect(source)) as old,
        contextlib.closing(sqlite3.connect(target)) as new,
    ):
        old.backup(new)


@pytest.fixture
def restore(tmp_path, proxy, manager, guest, volume):
    """Takes the outcome of the detach during which the backup is made."""
    store, backup = tmp_path / "state/computevol.sqlite", tmp_path / "backup"

    def restore(outcome):
        manager.attach(guest.id, volume)
        guest.write(volume, "old")
        if outcome == "detach-pending":
            guest.pause()
            (result,) = manager.detach_many(guest.id, [volume], timeout=0)
            guest.resume()
            assert result.outcome == outcome
        elif outcome == "release-pending":
            proxy.on("DELETE", status=500)
            assert manager.detach(guest.id, volume).outcome == outcome
        copy(store, backup)
        assert manager.detach(guest.id, volume).outcome == "detached"
        manager.attach(guest.id, volume)
        guest.write(volume, "new")
        copy(backup, store)

    return restore


@pytest.mark.parametrize(
    ("during", "verb"),
    [
        ("detach-pending", "recover"),
        pytest.param("detach-pending", "repair", marks=slow),
        pytest.param("release-pending", "recover", marks=slow),
        pytest.param("release-pending", "repair", marks=slow),
    ],
)
def test_the_old_detach_spares_the_new_attachment(
    cloud, manager, command, places, guest, volume, restore, during, verb
):
    restore(during)
    before = everything(cloud, [guest], [volume])

    results = getattr(manager, verb)()

    assert everything(cloud, [guest], [volume]) == before
    assert [each.outcome for each in results] == ["failed"]
    assert manager.recover() == []
    follow_all(manager, command)
    assert everything(cloud, [guest], [volume]) == before
    assert guest.read(volume) == "new"
    assert places(guest, volume) == ATTACHED


@slow
@pytest.mark.parametrize("during", ["detach-pending", "release-pending", None])
def test_the_advice_spares_the_new_attachment(
    cloud, manager, command, places, guest, volume, restore, during
):
    restore(during)
    before = everything(cloud, [guest], [volume])

    assert follow_all(manager, command)

    assert everything(cloud, [guest], [volume]) == before
    assert places(guest, volume) == ATTACHED


@slow
def test_the_new_disk_stays_while_cinder_is_down(
    cloud, proxy, manager, guest, volume, restore
):
    restore("detach-pending")
    before = everything(cloud, [guest], [volume])

    with proxy.outage():
        (result,) = manager.recover(timeout=3)

    assert everything(cloud, [guest], [volume]) == before
    assert result.error


@slow
def test_a_reconnect_spares_the_new_attachment(
    cloud, manager, guest, volume, restore
):
    restore("detach-pending")
    before = everything(cloud, [guest], [volume])

    results = manager.reconnect(guest.id)

    assert everything(cloud, [guest], [volume]) == before
    assert "detached" not in [each.outcome for each in results]


@pytest.mark.parametrize(
    "during",
    [
        None,
        pytest.param("detach-pending", marks=slow),
        pytest.param("release-pending", marks=slow),
    ],
)
def test_a_new_detach_means_the_new_attachment(
    cloud, manager, places, guest, volume, restore, during
):
    restore(during)

    assert manager.detach(guest.id, volume).outcome == "detached"

    assert places(guest, volume) == NOWHERE
    assert cloud.status(volume) == "available"

"""The stores that the release wrote are read in full, and finished."""

import contextlib
import datetime
import functools
import json
import pathlib

import pytest
import sqlalchemy as sa

from computevol.testing import FakeCloud
from tests.contract.stores import DATABASES
from tests.nova.cell import Cell
from tests.released import private
from tests.released.stories import STORIES, World

FOLDER = pathlib.Path(__file__).parent
STORES = sorted(path.stem for path in FOLDER.glob("rows/*.sql"))
WORLDS = json.loads((FOLDER / "worlds.json").read_text())


@contextlib.contextmanager
def connected(url):
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        yield connection


@pytest.fixture(params=DATABASES)
def url(request, tmp_path, name):
    """A database that holds the store of this name."""
    kind = request.param
    if kind == "sqlite":
        (tmp_path / "store").touch(0o600)
        url = f"sqlite:///{tmp_path}/store"
    else:
        url = request.getfixturevalue(kind).create_database()
    with connected(url) as connection:
        for path in (f"schemas/{kind}.sql", f"rows/{name}.sql"):
            for statement in (FOLDER / path).read_text().split(";\n")[:-1]:
                connection.exec_driver_sql(statement)
    return url


def stored(url):
    """Each row's columns, read with no code of ours."""
    query = sa.text("SELECT * FROM computevol_mappings ORDER BY id")
    with connected(url) as connection:
        found = connection.execute(query.columns(since=sa.DateTime))
        rows = [dict(each) for each in found.mappings()]
    assert rows
    return [row | {"details": json.loads(row["details"])} for row in rows]


def assert_holds(record, table, data):
    for key, value in data.items():
        found = private.attribute(record, table, key)
        if value is None:
            assert found is None, key
        elif key in private.RECORDS:
            assert_holds(found, private.RECORDS[key], value)
        elif key in private.WORDS:
            assert found is private.WORDS[key](value), key
        elif isinstance(value, list):
            items = (tuple(v) if isinstance(v, list) else v for v in value)
            assert found == tuple(items), key
        else:
            assert found == value, key


def as_far_as(old, new):
    """``new``, without the keys that were added since ``old``."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {k: as_far_as(old[k], new[k]) for k in old if k in new}
    return new


@pytest.mark.parametrize("name", STORES)
def test_every_value_is_found_and_written_back(url):
    before = stored(url)

    with private.open_store(url) as store:
        rows = store.rows()
        store.save(*rows)

    for row, old, new in zip(rows, before, stored(url), strict=True):
        assert as_far_as(old, new) == old | {
            "generation": old["generation"] + 1
        }
        values = old | old["details"]
        values["since"] = old["since"].replace(tzinfo=datetime.UTC)
        del values["id"], values["live"], values["details"]
        assert_holds(row, private.ROW, values)


@pytest.mark.parametrize("name", WORLDS)
def test_recover_finishes_the_work(url, name, tmp_path):
    with (
        FakeCloud() as cloud,
        contextlib.closing(Cell(f"sqlite:///{tmp_path}/nova")) as cell,
        private.open_nova(cell.url) as nova,
        private.open_store(f"sqlite:///{tmp_path}/unused") as unused,
        private.open_store(url) as store,
    ):
        make = functools.partial(private.manager_with, cloud, nova=nova)
        world = World(cloud, cell, functools.partial(make, store=unused))
        ends = STORIES[name](world)
        assert world.describe() == WORLDS[name], "mend the story"
        if name == "new_volume":  # the release marks it with its row's UUID
            private.mark_volume(cloud, *ends, stored(url)[0]["uuid"])
        manager = make("compute-1", store=store)

        results = manager.recover(timeout=1000)
        cloud.clock.advance(1000)  # whatever is late lands

        assert [each.error for each in results if each.error] == []
        for volume, end in ends.items():
            mappings = manager.mappings(volume_id=volume, debts=True)
            states = [each.state for each in mappings]
            assert (*world.place(volume), states) == end
            if states:
                held = cloud.cinder.attachments(volume)[-1]
                assert mappings[0].attachment_id == held.id
        if name == "extend":
            assert world.guest.size(*ends) == 2 << 30
        for row in cell.live():
            (held,) = cloud.cinder.attachments(row["volume_id"])
            assert row["attachment_id"] == held.id
        assert set(cloud.cinder.volumes()) <= set(WORLDS[name]["cinder"])
        assert manager.recover() == []

"""Every field of a row is stored, and keys may come and go."""

import collections.abc
import contextlib
import dataclasses
import datetime
import enum
import itertools
import json
import typing

import pytest
import sqlalchemy as sa

from computevol import Conflict, State
from computevol.adapters.store import SqlStore
from computevol.model import Mapping
from tests.mappings import edit, new_mapping


@pytest.fixture
def engine(tmp_path):
    return sa.create_engine(f"sqlite:///{tmp_path}/s", poolclass=sa.NullPool)


@pytest.fixture
def store(engine):
    with contextlib.closing(SqlStore(engine=engine)) as store:
        yield store


def filled(hint, numbers, turn, default=None):
    """A value of the type, with no default anywhere in it."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    number = next(numbers)
    if type(None) in args:
        return filled(args[0], numbers, turn)
    if origin in (tuple, frozenset):
        return origin(filled(a, numbers, turn) for a in args if a is not ...)
    if origin in (collections.abc.Mapping, dict):
        return {"key": filled(args[1], numbers, turn)}
    if dataclasses.is_dataclass(hint):
        hints = typing.get_type_hints(hint)
        return hint(
            **{
                each.name: filled(
                    hints[each.name], numbers, turn, each.default
                )
                for each in dataclasses.fields(hint)
            }
        )
    if hint is bool:
        return default is not True
    if hint is datetime.datetime:
        return datetime.datetime.fromtimestamp(number, datetime.timezone.utc)
    if hint is typing.Any:
        return [number]
    if issubclass(hint, enum.Enum):
        return list(hint)[turn % len(hint)]
    return hint(number)


@pytest.mark.parametrize("turn", range(12))  # to reach each enum's members
def test_every_field_is_stored(store, turn):
    """A new field, or a new member of an enum, needs its line in the codec."""
    whole = edit(filled(Mapping, itertools.count(100), turn), damaged=False)
    added = store.add(whole)

    assert dataclasses.asdict(*store.rows()) == dataclasses.asdict(added)


def set_details(engine, details):
    with engine.begin() as connection:
        connection.execute(
            sa.text("UPDATE computevol_mappings SET details = :details"),
            {"details": json.dumps(details)},
        )


def test_a_missing_key_takes_its_default(store, engine):
    added = store.add(new_mapping(state=State.RESERVED))
    set_details(engine, {})

    assert store.rows() == [added]


def test_an_unknown_key_is_ignored(store, engine):
    store.add(new_mapping(state=State.RESERVED))
    set_details(engine, {"link": {"target": "t"}})
    known = store.rows()
    set_details(engine, {"link": {"target": "t", "new": 1}, "host": "new"})

    assert store.rows() == known and not known[0].damaged


@pytest.mark.parametrize(
    "damage",
    [
        {"late": "unknown"},
        {"surplus": None},
        {"link": {}},
        {"device": {"source": None}},
        {"address": [["one"]]},
        {"nova": []},
        {"surplus": "a"},
        {"settle_at": "soon"},
        {"force": "no"},
        {"padding": "x" * 2**20},
    ],
    ids=lambda damage: str(damage)[:30],
)
def test_damaged_details_are_refused_and_not_shown(store, engine, damage):
    store.add(new_mapping())
    connection = {"protocol": "iscsi", "data": {"auth_password": "chap"}}
    set_details(engine, {"connection": connection, "device": None} | damage)

    (found,) = store.rows()
    with pytest.raises(Conflict, match="is damaged") as caught:
        store.save(found)

    assert "chap" not in str(caught.value)
    assert caught.value.__context__ is None

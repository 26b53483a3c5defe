"""The store's statements."""

from __future__ import annotations

import functools
from typing import Any

import sqlalchemy as sa

from computevol.adapters.store.database import Database
from computevol.adapters.store.salvage import ANY_GENERATION
from computevol.adapters.store.table import MAPPINGS, READ, to_columns, to_row
from computevol.model import Mapping, replace
from computevol.model.errors import Stale

_ROW = MAPPINGS.c.uuid == sa.bindparam("read_uuid")
_AS_READ = MAPPINGS.c.generation == sa.bindparam("read_generation")
_INSERT = MAPPINGS.insert().inline()
_UPDATE = MAPPINGS.update().where(_ROW)
_DELETE = MAPPINGS.delete().where(_ROW)


class SqlStore:
    """``ports.Store`` on a URL, or on an engine that stays the caller's.

    Nothing is opened or created before the first call.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        engine: sa.Engine | None = None,
        timeout: float = 10.0,
    ) -> None:
        self._database = Database(url, engine, timeout)

    def rows(
        self,
        *,
        host: str | None = None,
        instance_id: str | None = None,
        volume_id: str | None = None,
        unfinished: bool = False,
    ) -> list[Mapping]:
        wanted = {
            "host": host,
            "instance_uuid": instance_id,
            "volume_id": volume_id,
            "unfinished": unfinished or None,
        }
        given = {k: v for k, v in wanted.items() if v is not None}
        query = _select(*given)
        found = self._database.read(
            lambda connection: (
                connection.execute(query, given).mappings().all()
            )
        )
        # ORDER BY would tempt the database to walk the primary key.
        return [to_row(c) for c in sorted(found, key=lambda c: c["id"])]

    def get(self, uuid: str) -> Mapping | None:
        found = self._database.read(lambda connection: _get(connection, uuid))
        return None if found is None else to_row(found)

    def add(self, row: Mapping) -> Mapping:
        added = replace(row, generation=1)
        columns = to_columns(added)

        def insert(connection: sa.Connection) -> None:
            connection.execute(_INSERT, columns)

        self._database.write(insert, lambda c: _holds(c, columns))
        return added

    def save(self, *rows: Mapping) -> list[Mapping]:
        for row in rows:
            row.check_whole()
        saved = [replace(row, generation=row.generation + 1) for row in rows]
        changes = [to_columns(row) for row in saved]

        def update(connection: sa.Connection) -> None:
            for row, columns in zip(rows, changes):
                _change(connection, _UPDATE, row, columns)

        self._database.write(
            update, lambda c: all(_holds(c, columns) for columns in changes)
        )
        return saved

    def remove(self, row: Mapping) -> None:
        self._database.write(
            lambda connection: _change(connection, _DELETE, row, {}),
            lambda connection: _get(connection, row.uuid) is None,
        )

    def close(self) -> None:
        self._database.close()


@functools.cache
def _select(*columns: str) -> sa.Select[Any]:
    equal = (MAPPINGS.c[name] == sa.bindparam(name) for name in columns)
    return sa.select(*READ).where(*equal)


@functools.cache
def _as_read(statement: sa.Update | sa.Delete) -> sa.Update | sa.Delete:
    return statement.where(_AS_READ)


def _get(connection: sa.Connection, uuid: str) -> sa.RowMapping | None:
    found = connection.execute(_select("uuid"), {"uuid": uuid})
    return found.mappings().first()


def _holds(connection: sa.Connection, columns: dict[str, Any]) -> bool:
    found = _get(connection, columns["uuid"])
    return found is not None and to_columns(to_row(found)) == columns


def _change(
    connection: sa.Connection,
    statement: sa.Update | sa.Delete,
    row: Mapping,
    columns: dict[str, Any],
) -> None:
    as_read: dict[str, Any] = {"read_uuid": row.uuid}
    if row.generation != ANY_GENERATION:
        statement = _as_read(statement)
        as_read["read_generation"] = row.generation
    if connection.execute(statement, columns | as_read).rowcount != 1:
        raise Stale(
            f"another request changed the mapping of volume {row.volume_id} "
            f"on instance {row.instance_id}; try again"
        )

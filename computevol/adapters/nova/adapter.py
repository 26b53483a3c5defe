"""``ports.Nova``. Only rows of block_device_mapping are ever written."""

from __future__ import annotations

import datetime
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from computevol.adapters.nova import mappings, tables
from computevol.adapters.nova.database import Database
from computevol.adapters.nova.reading import Reader
from computevol.model import Mapping, NovaInstance
from computevol.model.errors import Stale

_PAGE = 500
_WRITTEN = (
    "attachment_id",
    "connection_info",
    "volume_size",
    "updated_at",
    "deleted_at",
    "deleted",
)


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.timezone.utc).replace(tzinfo=None)


class NovaTables:
    def __init__(
        self, url: str, *, grace_time: float = 600, timeout: float = 10
    ) -> None:
        self._database = Database(url, timeout)
        self._grace = datetime.timedelta(seconds=min(grace_time, 10**9))

    @functools.cached_property
    def _tables(self) -> tables.Tables:
        return tables.recognise(self._database)

    def close(self) -> None:
        self._database.close()

    def instance(self, instance_id: str) -> NovaInstance | None:
        return next(iter(self._page([instance_id])), None)

    def instances(self, host: str | None) -> Iterator[NovaInstance]:
        column = self._tables.instances.c
        query = sa.select(column.uuid).where(column.deleted == 0)
        if host is not None:
            query = query.where(column.host == host)
        ids = self._database.run(lambda c: c.scalars(query).all())
        for start in range(0, len(ids), _PAGE):
            for each in self._page(ids[start : start + _PAGE]):
                # MariaDB compares names without regard to case.
                if not each.deleted and host in (None, each.host):
                    yield each

    def _page(self, ids: Sequence[str]) -> list[NovaInstance]:
        known, young = self._tables, _now() - self._grace
        return self._database.run(lambda c: Reader(c, known, young).page(ids))

    def check_writable(self) -> None:
        table = self._tables.mappings
        same = {name: table.c[name] for name in _WRITTEN if name in table.c}
        nothing = table.update().where(table.c.id == -1).values(same)
        self._database.run(lambda c: c.execute(nothing))

    def save(self, row: Mapping) -> None:
        table = self._tables.mappings
        (kept, was), *duplicates = _read(row)
        values = {
            "attachment_id": row.cinder.attachment_id,
            "connection_info": mappings.connection_info(row)
            if row.on_host.connection
            else table.c.connection_info,
            "volume_size": row.volume.size or table.c.volume_size,
            "updated_at": _now(),
        }
        update = (
            table.update()
            .where(self._still(kept, was, row.cinder.attachment_id))
            .values({k: v for k, v in values.items() if k in table.c})
        )

        def work(connection: sa.Connection) -> None:
            if not connection.execute(update).rowcount:
                raise _changed(row)
            self._soft_delete(connection, duplicates)

        self._database.run(work)

    def remove(self, row: Mapping) -> None:
        table = self._tables.mappings
        assert row.nova is not None
        ids, failed = row.nova.ids, row.nova.failed_ids

        def work(connection: sa.Connection) -> bool:
            self._soft_delete(connection, _read(row))
            # The export is gone, so its trace goes. Nova never reads it.
            connection.execute(
                table.update()
                .where(
                    table.c.id.in_([*ids, *failed]),
                    table.c.deleted != 0,
                    table.c.connection_info == mappings.FAILED,
                )
                .values(connection_info=None)
            )
            left = sa.select(table.c.deleted).where(table.c.id.in_(ids))
            return all(connection.scalars(left).all())

        if not self._database.run(work):
            raise _changed(row)

    def _soft_delete(
        self, connection: sa.Connection, read: list[tuple[int, str | None]]
    ) -> None:
        table = self._tables.mappings
        for number, attachment_id in read:
            connection.execute(
                table.update()
                .where(self._still(number, attachment_id))
                .values(deleted=number, deleted_at=_now())
            )

    def _still(
        self, number: int, *attachment_ids: str | None
    ) -> sa.ColumnElement[Any]:
        """The row, if it is live and names one of these attachments."""
        column = self._tables.mappings.c
        live = (column.id == number) & (column.deleted == 0)
        if "attachment_id" not in column:
            return live
        return live & sa.or_(
            *(column.attachment_id == each for each in attachment_ids)
        )


def _read(row: Mapping) -> list[tuple[int, str | None]]:
    assert row.nova is not None
    return list(zip(row.nova.ids, row.nova.attachment_ids))


def _changed(row: Mapping) -> Stale:
    return Stale(
        "Nova changed its record of the volume meanwhile, so that is left as "
        f"it is; run audit {row.instance_id}"
    )

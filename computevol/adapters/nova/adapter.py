"""``ports.Nova``. Each write is guarded by the values that were read."""

from __future__ import annotations

import contextlib
import datetime
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from computevol.adapters.nova import device_metadata, mappings, tables
from computevol.adapters.nova.database import Database
from computevol.adapters.nova.history import History
from computevol.adapters.nova.reading import Clock, Reader
from computevol.model import ComputeHosts, Mapping, NovaInstance, NovaMigration
from computevol.model.errors import ConfigurationError, Stale

_PAGE = 500
#: An instance's columns, and the migration's that say where it was going.
_PLACE = {
    "host": "dest_compute",
    "node": "dest_node",
    "compute_id": "dest_compute_id",
}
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
        self,
        url: str,
        *,
        grace_time: float = 600,
        stale_time: float = 21600,
        timeout: float = 10,
    ) -> None:
        self._database = Database(url, timeout)
        self.history = History(self._database)
        self._times = (grace_time, stale_time)

    @functools.cached_property
    def _tables(self) -> tables.Tables:
        return tables.recognise(self._database)

    def close(self) -> None:
        self._database.close()

    def instance(self, instance_id: str) -> NovaInstance | None:
        return next(self.by_id([instance_id]), None)

    def by_id(self, ids: Sequence[str]) -> Iterator[NovaInstance]:
        for start in range(0, len(ids), _PAGE):
            yield from self._page(ids[start : start + _PAGE])

    def instances(self, host: str | None) -> Iterator[NovaInstance]:
        column, row = self._tables.instances.c, self._tables.mappings.c
        has_row = sa.exists().where(
            row.instance_uuid == column.uuid, row.deleted == 0
        )
        query = sa.select(column.uuid).where((column.deleted == 0) | has_row)
        if host is not None:
            query = query.where(column.host == host)
        for each in self.by_id([uuid for (uuid,) in self._all(query)]):
            # MariaDB compares names without regard to case.
            if (each.mappings or not each.deleted) and host in (
                None,
                each.host,
            ):
                yield each

    def holders(self, volume_ids: Sequence[str]) -> list[str]:
        column = self._tables.mappings.c
        query = sa.select(column.instance_uuid).where(
            column.volume_id.in_(volume_ids),
            (column.deleted == 0)
            | (column.connection_info == mappings.FAILED),
        )
        return sorted({uuid for (uuid,) in self._all(query)})

    def archived(self, ids: Sequence[str]) -> Iterator[NovaInstance]:
        table, long_ago = tables.ARCHIVED, Clock(_now(), *self._times).age({})
        for start in range(0, len(ids), _PAGE):
            some = table.c.uuid.in_(ids[start : start + _PAGE])
            for uuid, host in self._if_allowed(table.select().where(some)):
                yield NovaInstance(uuid, host, long_ago, deleted=True)

    def compute_hosts(self, only: str | None = None) -> ComputeHosts:
        service, instance = tables.SERVICES.c, self._tables.instances.c
        query = sa.select(service.host, service.forced_down).where(
            service.binary == "nova-compute", service.deleted == 0
        )
        used = sa.select(instance.host).where(instance.deleted == 0).distinct()
        if only:
            down = service.forced_down == sa.true()
            query = query.where((service.host == only) | down)
            used = used.where(instance.host == only)
        found = self._if_allowed(query)
        return ComputeHosts(
            frozenset(row[0] for row in found or self._all(used) if row[0]),
            frozenset(host for host, forced in found if forced),
            complete=bool(found),
        )

    def _all(self, query: sa.Select[Any]) -> Sequence[Any]:
        return self._database.run(lambda c: c.execute(query).all())

    def _if_allowed(self, query: sa.Select[Any]) -> Sequence[Any]:
        with contextlib.suppress(ConfigurationError):
            return self._all(query)
        return ()

    def _page(self, ids: Sequence[str]) -> list[NovaInstance]:
        known = self._tables

        def read(connection: sa.Connection) -> list[NovaInstance]:
            # If our clock ran fast, work that has just begun would seem dead.
            now = _now()
            if connection.dialect.name in ("mysql", "mariadb"):
                theirs = connection.scalar(sa.text("SELECT UTC_TIMESTAMP(6)"))
                now = min(now, theirs)
            clock = Clock(now, *self._times)
            return Reader(connection, known, clock).page(ids)

        return self._database.run(read)

    def end_migration(self, migration: NovaMigration, status: str) -> None:
        self._database.run(lambda c: self._end(c, migration, status))

    def _end(
        self, connection: sa.Connection, migration: NovaMigration, status: str
    ) -> None:
        table = self._tables.migrations
        connection.execute(
            table.update()
            .where(table.c.id == migration.id)
            .where(table.c.status == migration.status)
            .values(status=status)
        )

    def clear_task(self, instance: NovaInstance) -> None:
        update = self._as_read(instance).values(task_state=None)
        self._database.run(lambda c: c.execute(update))

    def move(
        self, instance: NovaInstance, migration: NovaMigration, status: str
    ) -> None:
        table, moves = self._tables.instances, self._tables.migrations

        def work(connection: sa.Connection) -> None:
            read = moves.select().where(moves.c.id == migration.id)
            row = connection.execute(read).mappings().one()
            place = {k: row.get(v) for k, v in _PLACE.items() if k in table.c}
            update = self._as_read(instance).values(place)
            if connection.execute(update).rowcount:
                self._end(connection, migration, status)

        self._database.run(work)

    def _as_read(self, instance: NovaInstance) -> sa.Update:
        table = self._tables.instances
        return table.update().where(
            table.c.uuid == instance.id,
            table.c.deleted == 0,
            table.c.host == instance.host,
            table.c.task_state == instance.task_state,
        )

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
            # After a swap or a retype.
            **({"volume_id": row.volume_id} if row.volume.former_id else {}),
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
        device_metadata.forget(self._database, row)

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

"""``ports.NovaHistory``: servers' names and pasts, and our mark among them.

Nothing here is needed to judge or to mend. A column that this Nova lacks is
None, and each call fails alone if the account may not use its tables.
"""

from __future__ import annotations

import collections
import contextlib
import datetime
import json
import re
import threading
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa
from oslo_utils import strutils

from computevol.adapters import _plain
from computevol.adapters.nova.database import Database
from computevol.model.explanation import (
    DONE,
    FAILED,
    UNFINISHED,
    Happening,
    Server,
)

Record = collections.defaultdict[str, Any]

_UTC = datetime.timezone.utc
_PAGE = 500
#: How many of an instance's latest actions, and migrations, are read.
_LATEST = 30
#: How many of a volume's latest rows are asked for their instance.
_HOLDERS = 3
_OURS = "computevol_"
_SERVER = "id uuid display_name project_id user_id vm_state deleted"
_ROW = "id instance_uuid volume_id attachment_id"
_ACTION = "id action instance_uuid request_id user_id start_time message"
_EVENT = "id action_id event start_time finish_time result host details"
_MOVE = (
    "id instance_uuid migration_type status source_compute dest_compute "
    "user_id created_at deleted"
)
_MOVE_OUTCOMES = {
    **dict.fromkeys(("error", "failed"), FAILED),
    **dict.fromkeys(("completed", "confirmed", "done", "finished"), DONE),
    "cancelled": "cancelled",
    "reverted": "reverted",
}
#: Nova's default ``instance_name_template``.
_DOMAIN_NAME = re.compile(r"instance-([0-9a-f]{8})")


class History:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._columns: dict[str, set[str]] = {}
        self._writing = threading.Lock()

    def _table(
        self, connection: sa.Connection, name: str, columns: str
    ) -> sa.TableClause:
        """With those of the columns that it has."""
        if name not in self._columns:
            empty = sa.text(f"SELECT * FROM {name} WHERE 1 = 0")
            with contextlib.closing(connection.execute(empty)) as result:
                self._columns[name] = set(result.keys())
        present = (c for c in columns.split() if c in self._columns[name])
        return sa.table(name, *map(_column, present))

    def _where(
        self,
        name: str,
        columns: str,
        key: str,
        values: Sequence[object],
        limit: int | None = None,
    ) -> list[Record]:
        """The newest first."""

        def work(connection: sa.Connection) -> list[Record]:
            table = self._table(connection, name, columns)
            if key not in table.c:
                return []
            query = table.select().where(table.c[key].in_(values))
            query = query.order_by(table.c.id.desc()).limit(limit)
            found = connection.execute(query).mappings()
            return [collections.defaultdict(type(None), r) for r in found]

        return self._database.run(work) if values else []

    def servers(self, instance_ids: Collection[str]) -> list[Server]:
        ids = sorted(instance_ids)
        return [
            _server(each)
            for start in range(0, len(ids), _PAGE)
            for each in self._where(
                "instances", _SERVER, "uuid", ids[start : start + _PAGE]
            )
        ]

    def servers_named(self, name: str) -> list[Server]:
        found = self._where("instances", _SERVER, "display_name", [name])
        # MariaDB compares names without regard to case.
        return [_server(r) for r in found if r["display_name"] == name]

    def servers_of_domain(self, name: str) -> list[Server]:
        match = _DOMAIN_NAME.fullmatch(name)
        numbers = [int(match[1], 16)] if match else []
        found = self._where("instances", _SERVER, "id", numbers)
        return [_server(each) for each in found]

    def rows_naming(self, attachment_id: str) -> list[tuple[str, str]]:
        found = self._where(
            "block_device_mapping", _ROW, "attachment_id", [attachment_id]
        )
        return [(each["instance_uuid"], each["volume_id"]) for each in found]

    def former_holders(self, volume_id: str) -> list[str]:
        table = "block_device_mapping"
        found = self._where(table, _ROW, "volume_id", [volume_id], _HOLDERS)
        return [each["instance_uuid"] for each in found]

    def happenings(self, instance_id: str) -> list[Happening]:
        of_it = ("instance_uuid", [instance_id], _LATEST)
        actions = self._where("instance_actions", _ACTION, *of_it)
        ids = [each["id"] for each in actions]
        events = collections.defaultdict(list)
        table = "instance_actions_events"
        for each in self._where(table, _EVENT, "action_id", ids):
            events[each["action_id"]].append(each)
        found = [
            happening
            for action in actions
            if action["start_time"]
            for happening in _of_action(action, events[action["id"]])
        ]
        return found + [
            _of_migration(each)
            for each in self._where("migrations", _MOVE, *of_it)
            if each["created_at"] and not each["deleted"]
        ]

    def note(self, change: Happening) -> None:
        when = change.at.astimezone(_UTC).replace(tzinfo=None, microsecond=0)
        name, failed = _OURS + change.action, change.outcome == FAILED
        times = ("created_at", "updated_at", "start_time", "finish_time")
        both = {**dict.fromkeys(times, when), "deleted": 0}
        action = {
            "action": name,
            "instance_uuid": change.instance_id,
            "request_id": change.request_id,
            "message": "Error" if failed else None,
        }
        # Nova shows the host and the details to an administrator alone.
        event = {
            "event": name,
            "result": "Error" if failed else "Success",
            "host": change.host,
            "details": json.dumps(_plain.encode(change)),
        }

        def work(connection: sa.Connection) -> None:
            number = self._action(connection, both | action)
            row = both | event | {"action_id": number}
            self._insert(connection, "instance_actions_events", row)

        if self._where("instances", "id uuid", "uuid", [change.instance_id]):
            with self._writing:
                self._database.run(work)

    def _action(self, connection: sa.Connection, row: dict[str, Any]) -> int:
        """Nova finds an action by its request's id, so each has only one."""
        column = self._table(connection, "instance_actions", _ACTION).c
        if "request_id" not in column:
            raise self._database.unrecognised("an action has no request_id")
        query = sa.select(column.id).where(
            column.instance_uuid == row["instance_uuid"],
            column.request_id == row["request_id"],
        )
        if connection.scalar(query) is None:
            self._insert(connection, "instance_actions", row)
        return int(connection.scalar(query) or 0)

    def _insert(
        self, connection: sa.Connection, name: str, row: dict[str, Any]
    ) -> None:
        table = self._table(connection, name, " ".join(row))
        known = {key: row[key] for key in row if key in table.c}
        connection.execute(table.insert().values(known))


def _column(name: str) -> sa.ColumnClause[Any]:
    timed = name.endswith(("_at", "_time"))
    return sa.column(name, sa.DateTime() if timed else None)


def _server(record: Record) -> Server:
    return Server(
        id=record["uuid"],
        name=record["display_name"],
        project_id=record["project_id"],
        user_id=record["user_id"],
        vm_state="deleted" if record["deleted"] else record["vm_state"],
    )


def _of_action(action: Record, events: list[Record]) -> list[Happening]:
    name, ours = action["action"] or "", []
    for each in events:
        if (each["event"] or "").startswith(_OURS):
            with contextlib.suppress(TypeError, ValueError):
                data = json.loads(each["details"])
                ours.append(_plain.decode(Happening, data))
    if ours and name.startswith(_OURS):
        return ours
    events = [e for e in events if not (e["event"] or "").startswith(_OURS)]
    failed = [each for each in events if each["result"] == "Error"]
    begun = [each for each in events if not each["finish_time"]]
    outcome, detail = DONE, None
    if failed or action["message"] == "Error":
        outcome = FAILED
        detail = next(filter(None, (e["details"] for e in failed)), None)
    elif begun:
        outcome = UNFINISHED
    elif not events and name.endswith("_volume"):
        outcome, detail = UNFINISHED, "nova-compute has not taken it up"
    latest = [*failed, *begun, *events]
    novas = Happening(
        at=action["start_time"].replace(tzinfo=_UTC),
        source="nova",
        action=name,
        outcome=outcome,
        instance_id=action["instance_uuid"],
        host=latest[0]["host"] if latest else None,
        who=action["user_id"],
        request_id=action["request_id"],
        detail=detail and strutils.mask_password(detail).strip()[:400],
    )
    return [novas, *ours]


def _of_migration(record: Record) -> Happening:
    ends = {"from": record["source_compute"], "to": record["dest_compute"]}
    words = [f"{word} {host}" for word, host in ends.items() if host]
    return Happening(
        at=record["created_at"].replace(tzinfo=_UTC),
        source="nova",
        action=" ".join([record["migration_type"] or "migration", *words]),
        outcome=_MOVE_OUTCOMES.get(record["status"], UNFINISHED),
        instance_id=record["instance_uuid"],
        who=record["user_id"],
        detail=f"the migration's status is {record['status']}",
    )

"""A page of instances, in a fixed number of indexed queries."""

from __future__ import annotations

import collections
import dataclasses
import datetime
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from computevol.adapters.nova import mappings
from computevol.adapters.nova.mappings import Record
from computevol.adapters.nova.tables import Tables
from computevol.model import Age, NovaInstance, NovaMigration, VolumeAction

_STARTS = ("start", "reboot", "rebuild", "unshelve", "rescue", "resume")
_VOLUME_ACTIONS = (
    "attach_volume",
    "detach_volume",
    "swap_volume",
    "extend_volume",
    "refresh_volume_attachment",
)


def _grouped(records: Iterable[Record], key: str) -> dict[str, list[Record]]:
    groups = collections.defaultdict(list)
    for each in records:
        groups[each[key]].append(each)
    return groups


@dataclasses.dataclass(frozen=True)
class Clock:
    now: datetime.datetime
    grace_time: float
    stale_time: float

    def age(self, record: Record) -> Age:
        when = mappings.last_changed(record)
        seconds = (self.now - when).total_seconds()
        return Age(
            when.replace(tzinfo=datetime.timezone.utc),
            seconds,
            past_grace=seconds >= self.grace_time,
            stale=seconds >= self.stale_time,
        )


@dataclasses.dataclass(frozen=True)
class Reader:
    connection: sa.Connection
    tables: Tables
    clock: Clock

    def page(self, ids: Sequence[str]) -> list[NovaInstance]:
        table, moves = self.tables.instances, self.tables.migrations
        # The mappings come first: work that begins later shows in the rest.
        records = _grouped(self._mappings(ids), "instance_uuid")
        instances = self._all(table.select().where(table.c.uuid.in_(ids)))
        migrations = _grouped(
            self._all(moves.select().where(moves.c.instance_uuid.in_(ids))),
            "instance_uuid",
        )
        actions = _grouped(self._failed_actions(ids), "instance_uuid")
        started = self._latest(list(migrations), _STARTS)
        changed = self._latest(list(actions), _STARTS + _VOLUME_ACTIONS)
        return [
            self._instance(
                each,
                records[each["uuid"]],
                [m for m in migrations[each["uuid"]] if not m["deleted"]],
                actions[each["uuid"]],
                started.get(each["uuid"]),
                changed.get(each["uuid"]),
            )
            for each in instances
        ]

    def _all(self, query: sa.Select[Any]) -> Sequence[Record]:
        return self.connection.execute(query).mappings().all()

    def _mappings(self, ids: Sequence[str]) -> list[Record]:
        column = self.tables.mappings.c
        found = self._all(
            self.tables.mappings.select().where(
                column.instance_uuid.in_(ids),
                (column.deleted == 0)
                | (column.connection_info == mappings.FAILED),
            )
        )
        return [
            each
            for each in sorted(found, key=lambda each: each["id"])
            if each["volume_id"] and each["destination_type"] != "local"
        ]

    def _failed_actions(self, ids: Sequence[str]) -> Sequence[Record]:
        """The volume actions and rebuilds that have not ended, or have ended
        badly. An action has no event until nova-compute takes it up."""
        actions, events = self.tables.actions, self.tables.events
        began = sa.func.coalesce(events.c.start_time, actions.c.start_time)
        failed = events.c.get("result", sa.null()) == "Error"
        return self._all(
            sa.select(actions.c.instance_uuid, actions.c.action)
            .add_columns(actions.c.start_time, events.c.finish_time)
            .add_columns(began.label("created_at"))
            .outerjoin_from(
                actions, events, events.c.action_id == actions.c.id
            )
            .where(
                actions.c.instance_uuid.in_(ids),
                actions.c.action.in_((*_VOLUME_ACTIONS, "rebuild")),
                events.c.finish_time.is_(None) | failed,
            )
            .order_by(began)
        )

    def _latest(
        self, ids: Sequence[str], names: Sequence[str]
    ) -> dict[str, datetime.datetime]:
        """When each instance's last action of these names began."""
        column = self.tables.actions.c
        query = (
            sa.select(column.instance_uuid, sa.func.max(column.start_time))
            .where(column.instance_uuid.in_(ids), column.action.in_(names))
            .group_by(column.instance_uuid)
        )
        found = self.connection.execute(query) if ids else ()
        return {each[0]: each[1] for each in found}

    def _instance(
        self,
        instance: Record,
        records: list[Record],
        migrations: list[Record],
        actions: list[Record],
        started: datetime.datetime | None,
        changed: datetime.datetime | None,
    ) -> NovaInstance:
        # An offload clears the host last, and an unshelve finds a new one.
        offloaded = instance["vm_state"] == "shelved_offloaded"
        host = (
            None
            if offloaded and not instance["task_state"]
            else instance["host"]
        )
        live = [each for each in records if not each["deleted"]]
        failed = [
            each
            for each in records
            if each["deleted"] and self._stands(each, instance, migrations)
        ]
        # An attach writes its row before its action.
        unfinished = [
            VolumeAction("attach_volume", self.clock.age(each))
            for each in live
            if each["connection_info"] in (None, mappings.FAILED)
        ] + [
            VolumeAction(
                each["action"],
                self.clock.age(each),
                each["start_time"] == changed,
            )
            for each in actions
            if not each["finish_time"] and each["action"] != "rebuild"
        ]
        return NovaInstance(
            id=instance["uuid"],
            host=host or None,
            age=self.clock.age(instance),
            deleted=bool(instance["deleted"]),
            hidden=bool(instance.get("hidden")),
            vm_state=instance["vm_state"],
            task_state=instance["task_state"],
            launched=bool(instance["launched_at"]),
            migrations=tuple(
                self._migration(each, started)
                for each in sorted(migrations, key=lambda each: each["id"])
            ),
            actions=tuple(unfinished),
            failed_actions=tuple(sorted({a["action"] for a in actions})),
            mappings=tuple(
                mappings.to_mapping(some, host or "")
                for some in _grouped(live, "volume_id").values()
            ),
            failed_attaches=tuple(
                mappings.to_failed_attach(some, host or "")
                for some in _grouped(failed, "volume_id").values()
            ),
        )

    def _migration(
        self, record: Record, started: datetime.datetime | None
    ) -> NovaMigration:
        began = record["created_at"]
        return NovaMigration(
            record["id"],
            record["status"],
            self.clock.age(record),
            type=record.get("migration_type"),
            source=record.get("source_compute"),
            destination=record.get("dest_compute"),
            restarted=bool(started and began and started > began),
        )

    def _stands(
        self, failed: Record, instance: Record, migrations: list[Record]
    ) -> bool:
        """Whether a failed attach may have left an export to the instance's
        present host, which no later attach there has taken over."""
        moved = [instance["launched_at"]]
        moved += [each["created_at"] for each in migrations]
        when = mappings.last_changed(failed)
        if not instance["host"] or any(at and at > when for at in moved):
            return False
        table, instances = self.tables.mappings, self.tables.instances
        later = self._all(
            sa.select(table.c.id, table.c.connection_info, instances.c.host)
            .join_from(
                table, instances, instances.c.uuid == table.c.instance_uuid
            )
            .where(table.c.volume_id == failed["volume_id"])
        )
        return not any(
            each["id"] > failed["id"]
            and each["host"] == instance["host"]
            and mappings.stored(each)
            for each in later
        )

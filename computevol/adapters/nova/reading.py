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
from computevol.model import NovaInstance

#: A resize that is 'finished' still waits to be confirmed.
_OVER = {"confirmed", "reverted", "error", "failed", "completed"}
_OVER |= {"cancelled", "done"}
#: In these the domain's disks are not those of the mappings.
_UNSETTLED = ("building", "rescued", "resized")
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
class Reader:
    connection: sa.Connection
    tables: Tables
    #: What began after this is still Nova's to finish.
    young: datetime.datetime

    def page(self, ids: Sequence[str]) -> list[NovaInstance]:
        table, moves = self.tables.instances, self.tables.migrations
        # The mappings come first: work that begins later shows in the rest.
        records = _grouped(self._mappings(ids), "instance_uuid")
        instances = self._all(table.select().where(table.c.uuid.in_(ids)))
        migrations = _grouped(
            self._all(moves.select().where(moves.c.instance_uuid.in_(ids))),
            "instance_uuid",
        )
        actions = self._unfinished_actions(ids)
        return [
            self._instance(
                each,
                records[each["uuid"]],
                [m for m in migrations[each["uuid"]] if not m["deleted"]],
                actions.get(each["uuid"]),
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

    def _unfinished_actions(self, ids: Sequence[str]) -> dict[str, Record]:
        """An action has no event until nova-compute has taken it up."""
        actions, events = self.tables.actions, self.tables.events
        began = sa.func.coalesce(events.c.start_time, actions.c.start_time)
        found = self._all(
            sa.select(actions.c.instance_uuid, actions.c.action)
            .add_columns(began.label("began"))
            .outerjoin_from(
                actions, events, events.c.action_id == actions.c.id
            )
            .where(
                actions.c.instance_uuid.in_(ids),
                actions.c.action.in_(_VOLUME_ACTIONS),
                events.c.finish_time.is_(None),
            )
            .order_by("began")
        )
        return {each["instance_uuid"]: each for each in found}

    def _instance(
        self,
        instance: Record,
        records: list[Record],
        migrations: list[Record],
        action: Record | None,
    ) -> NovaInstance:
        host, deleted = instance["host"], bool(instance["deleted"])
        live = [each for each in records if not each["deleted"]]
        failed = [
            each
            for each in records
            if each["deleted"] and self._stands(each, instance, migrations)
        ]
        busy = _task(instance, migrations) or self._young(live, action)
        return NovaInstance(
            id=instance["uuid"],
            host=host or None,
            deleted=deleted,
            busy=None if deleted else busy,
            began_detach=bool(action and action["action"] == "detach_volume"),
            mappings=tuple(
                mappings.to_mapping(some, host or "")
                for some in _grouped(live, "volume_id").values()
            ),
            failed_attaches=tuple(
                mappings.to_failed_attach(some, host)
                for some in _grouped(failed, "volume_id").values()
            ),
        )

    def _young(self, live: list[Record], action: Record | None) -> str | None:
        # An attach writes its row before its action.
        work = [
            (mappings.last_changed(each), "attach_volume")
            for each in live
            if each["connection_info"] in (None, mappings.FAILED)
        ]
        if action and action["began"]:
            work.append((action["began"], action["action"]))
        began, name = max(work, default=(self.young, ""))
        if began <= self.young:
            return None
        left = (began - self.young).total_seconds()
        return (
            f"its {name} of {began:%H:%M:%S} UTC has not ended, and is left "
            f"to Nova for {left:.0f} s more ([nova] grace_time)"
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


def _task(instance: Record, migrations: list[Record]) -> str | None:
    if instance["task_state"]:
        return f"its task_state is {instance['task_state']}"
    for each in migrations:
        if each["status"] == "finished":
            return "its resize or migration is neither confirmed nor reverted"
        if each["status"] not in _OVER:
            return f"it has a migration that is {each['status']}"
    if instance["vm_state"] in _UNSETTLED:
        return f"it is {instance['vm_state']}"
    return None

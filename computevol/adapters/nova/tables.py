"""The columns of Nova's that we use. A live row has ``deleted = 0``."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

import sqlalchemy as sa

from computevol.adapters.nova.database import Database

_NEEDED = {
    "instances": "uuid host vm_state task_state launched_at deleted",
    "block_device_mapping": "id instance_uuid volume_id device_name disk_bus "
    "device_type boot_index source_type destination_type snapshot_id image_id "
    "volume_size delete_on_termination connection_info created_at updated_at "
    "deleted_at deleted",
    "migrations": "id instance_uuid status created_at deleted",
    "instance_actions": "id instance_uuid action start_time",
    "instance_actions_events": "action_id start_time finish_time",
}
#: What an older release lacks, or only a repair needs.
_OPTIONAL = {
    "instances": "created_at updated_at node compute_id hidden",
    "block_device_mapping": "tag attachment_id",
    "migrations": "updated_at migration_type source_compute dest_compute "
    "dest_node dest_compute_id",
    "instance_actions_events": "result",
}

#: An account may have no right to read these, and then loses only a detail.
SERVICES = sa.table(
    "services", *map(sa.column, ("host", "binary", "forced_down", "deleted"))
)
ARCHIVED = sa.table("shadow_instances", sa.column("uuid"), sa.column("host"))


@dataclasses.dataclass(frozen=True)
class Tables:
    instances: sa.TableClause
    mappings: sa.TableClause
    migrations: sa.TableClause
    actions: sa.TableClause
    events: sa.TableClause


def recognise(database: Database) -> Tables:
    """The tables as this release has them. Refuses any other schema."""

    def table(connection: sa.Connection, name: str) -> sa.TableClause:
        empty = sa.text(f"SELECT * FROM {name} WHERE 1 = 0")
        with contextlib.closing(connection.execute(empty)) as result:
            present = set(result.keys())
        names = _NEEDED[name].split()
        if missing := [each for each in names if each not in present]:
            raise database.unrecognised(f"{name} has no {missing[0]}")
        names += [n for n in _OPTIONAL.get(name, "").split() if n in present]
        return sa.table(name, *map(_column, names))

    return database.run(lambda c: Tables(*(table(c, n) for n in _NEEDED)))


def _column(name: str) -> sa.ColumnClause[Any]:
    timed = name.endswith(("_at", "_time"))
    return sa.column(name, sa.DateTime() if timed else None)

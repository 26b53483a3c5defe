"""A database in the shape of a cell's, for tests that need no Nova."""

import datetime
import json
import uuid

import sqlalchemy as sa

from tests.lab.command import HOST

_TABLES = {
    "instances": "uuid VARCHAR(36) UNIQUE, host VARCHAR(255), vm_state TEXT, "
    "task_state TEXT, launched_at DATETIME, deleted INTEGER, node TEXT, "
    "hidden BOOLEAN, "
    "created_at DATETIME, updated_at DATETIME, display_name VARCHAR(255), "
    "project_id TEXT, user_id TEXT",
    "instance_extra": "instance_uuid VARCHAR(36), device_metadata TEXT",
    "shadow_instances": "uuid VARCHAR(36), host VARCHAR(255)",
    "services": "host VARCHAR(255), `binary` TEXT, forced_down BOOLEAN, "
    "deleted INTEGER",
    "block_device_mapping": "instance_uuid VARCHAR(36), volume_id "
    "VARCHAR(36), device_name TEXT, disk_bus TEXT, device_type TEXT, "
    "boot_index INTEGER, source_type TEXT, destination_type TEXT, snapshot_id "
    "TEXT, image_id TEXT, volume_size INTEGER, delete_on_termination BOOLEAN, "
    "connection_info TEXT, created_at DATETIME, updated_at DATETIME, "
    "deleted_at DATETIME, deleted INTEGER, tag TEXT, attachment_id "
    "VARCHAR(36)",
    "migrations": "instance_uuid VARCHAR(36), status TEXT, created_at "
    "DATETIME, deleted INTEGER, updated_at DATETIME, migration_type TEXT, "
    "source_compute TEXT, dest_compute TEXT, dest_node TEXT",
    "instance_actions": "instance_uuid VARCHAR(36), action TEXT, start_time "
    "DATETIME, request_id VARCHAR(255), message TEXT, deleted INTEGER",
    "instance_actions_events": "action_id INTEGER, start_time DATETIME, "
    "finish_time DATETIME, result TEXT, event TEXT, host TEXT, details TEXT",
}
_INDEXES = [
    ("block_device_mapping", "instance_uuid"),
    ("block_device_mapping", "volume_id"),
    ("migrations", "instance_uuid"),
    ("instance_actions", "instance_uuid"),
    ("instance_actions_events", "action_id"),
]
DETAILS = {"driver_volume_type": "iscsi", "data": {"auth_password": "chap"}}


def ago(seconds):
    when = datetime.datetime.now(datetime.timezone.utc)
    return f"{when - datetime.timedelta(seconds=seconds):%Y-%m-%d %H:%M:%S}"


class Cell:
    def __init__(self, url):
        self.url = url
        self.engine = sa.create_engine(url)
        if url.startswith("sqlite"):
            self.sql("PRAGMA synchronous = OFF")
        self._last = 0
        key = "id INTEGER PRIMARY KEY"
        key += " AUTO_INCREMENT" * (self.engine.dialect.name != "sqlite")
        for name, columns in _TABLES.items():
            self.sql(f"CREATE TABLE {name} ({key}, {columns})")
        for table, column in _INDEXES:
            self.sql(f"CREATE INDEX {table}_{column} ON {table} ({column})")

    def close(self):
        self.engine.dispose()

    def sql(self, statement, **values):
        with self.engine.begin() as connection:
            result = connection.execute(sa.text(statement), values)
            return result.mappings().all() if result.returns_rows else None

    def insert(self, table, *rows):
        """Returns the last one's id."""
        # computevol's trail adds rows too.
        taken = self.sql(f"SELECT MAX(id) AS id FROM {table}")[0]["id"] or 0
        first = max(self._last, taken) + 1
        rows = [{"id": n, **each} for n, each in enumerate(rows, first)]
        self._last = first + len(rows) - 1
        columns = map(sa.column, rows[0])
        with self.engine.begin() as connection:
            connection.execute(sa.table(table, *columns).insert(), rows)
        return rows[-1]["id"]

    def instance(self, id=None, **columns):
        id = id or str(uuid.uuid4())
        usual = {"host": HOST, "vm_state": "active", "deleted": 0}
        usual |= {"launched_at": ago(10**6), "updated_at": ago(0)}
        self.insert("instances", {"uuid": id, **usual, **columns})
        return id

    def service(self, host, *, forced_down=False):
        row = {"host": host, "binary": "nova-compute", "deleted": 0}
        self.insert("services", row | {"forced_down": forced_down})

    def mapping(self, instance, volume, **columns):
        return self.insert(
            "block_device_mapping", mapping(instance, volume, **columns)
        )

    def failed_attach(self, instance, volume):
        return self.mapping(instance, volume, connection_info="{}", deleted=9)

    def action(self, instance, name, began, *events, **columns):
        """Each event is when it began and ended, in seconds ago. The columns
        are the events'."""
        action = {"instance_uuid": instance, "action": name}
        number = self.insert(
            "instance_actions", action | {"start_time": ago(began)}
        )
        for start, finish in events:
            times = {"start_time": ago(start), **columns}
            times["finish_time"] = finish and ago(finish)
            self.insert(
                "instance_actions_events", {"action_id": number, **times}
            )

    def rows(self):
        return self.sql("SELECT * FROM block_device_mapping ORDER BY id")

    def live(self):
        return [each for each in self.rows() if not each["deleted"]]


def mapping(instance, volume, **columns):
    return {
        "instance_uuid": instance,
        "volume_id": volume,
        "device_name": "/dev/vdb",
        "source_type": "volume",
        "destination_type": "volume",
        "connection_info": json.dumps(DETAILS),
        "created_at": ago(3600),
        "deleted": 0,
    } | columns

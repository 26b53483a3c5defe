"""One host on the real Cinder, among rows of others that are written
straight into Cinder's database and Nova's."""

import collections
import contextlib
import dataclasses
import json
import sqlite3
import uuid

import sqlalchemy as sa

from computevol import VolumeManager
from tests.lab import Proxy, write_config
from tests.lab.command import HOST
from tests.nova import cell

_MARK = "crowd"
#: Each volume's status and its attachment's. The last three are findings.
_STATUSES = [
    ("in-use", "attached"),
    ("detaching", "attached"),
    ("attaching", "attaching"),
    ("reserved", "reserved"),
]


def _id(kind, number):
    return str(uuid.UUID(int=kind << 120 | number))


class Crowd:
    """The host has an instance of Nova's, with a volume that gets stuck."""

    def __init__(self, lab, folder):
        self.cloud, self._stack = lab.cloud, contextlib.ExitStack()
        self.guest = lab.hypervisor().define()
        self.volume = self.cloud.create_volume()
        self.proxy = Proxy(self.cloud.url)
        self.cell = cell.Cell(f"sqlite:///{folder}/cell.sqlite")
        self.cell.service(HOST)
        self.cell.instance(updated_at=cell.ago(10**6))
        self.config = write_config(
            folder / "computevol.conf",
            self.cloud,
            lab.hypervisor(),
            cinder_url=self.proxy.url,
            nova={"database_connection": self.cell.url},
        )
        self.manager = VolumeManager.from_config([self.config])
        self._cinder = sqlite3.connect(
            self.cloud.folder / "cloud/db/cinder.db", 60
        )
        self._cinder.row_factory = sqlite3.Row
        self._nova = collections.Counter()
        for each in (self.proxy, self.cell, self.manager, self._cinder):
            self._stack.callback(each.close)
        self._stack.callback(self.leave)
        nova = self.manager._parts.nova._database._engine
        sa.event.listen(nova, "before_cursor_execute", self._query)
        self.manager.attach(self.guest.id, self.volume, timeout=300)

    def close(self):
        self._stack.close()

    def _query(self, connection, cursor, statement, parameters, *_):
        def row(_, values):
            self._nova["bytes"] += len(repr(values))
            return values

        cursor.row_factory = row
        self._nova["calls"] += 1
        self._nova["bytes"] += len(statement) + len(repr(parameters))

    def gather(self, count):
        """Four volumes to an instance, and a hundred to a host."""

        def copies(table, key, changes):
            query = f"SELECT * FROM {table} WHERE {key} = ? AND NOT deleted"
            like = dict(self._cinder.execute(query, [self.volume]).fetchone())
            self._cinder.executemany(
                f"INSERT INTO {table} ({', '.join(like)}) "
                f"VALUES ({', '.join('?' * len(like))})",
                (list((like | changes(n)).values()) for n in range(count)),
            )

        def statuses(n):
            return _STATUSES[n % 4]

        def volume(n):
            mine = {"id": _id(1, n), "display_name": _MARK}
            return mine | {"status": statuses(n)[0]}

        def attachment(n):
            ids = {"id": _id(2, n), "volume_id": _id(1, n)}
            return ids | {
                "instance_uuid": _id(3, n // 4),
                "attached_host": f"{_MARK}-{n // 100}",
                "attach_status": statuses(n)[1],
            }

        with self._cinder:
            copies("volumes", "id", volume)
            copies("volume_attachment", "volume_id", attachment)
        service = {"binary": "nova-compute", "forced_down": 0, "deleted": 0}
        hosts = {f"{_MARK}-{n // 100}" for n in range(count)}
        self.cell.insert("services", *({"host": h, **service} for h in hosts))
        usual = {"vm_state": "active", "deleted": 0}
        self.cell.insert(
            "instances",
            *(
                {"uuid": _id(3, n // 4), "host": f"{_MARK}-{n // 100}"} | usual
                for n in range(0, count, 4)
            ),
        )
        row = cell.mapping(None, None)
        self.cell.insert(
            "block_device_mapping",
            *(
                row
                | {"instance_uuid": _id(3, n // 4), "volume_id": _id(1, n)}
                | {"attachment_id": _id(2, n)}
                for n in range(count)
            ),
        )

    def leave(self):
        with self._cinder:
            self._cinder.execute(
                "DELETE FROM volume_attachment WHERE attached_host LIKE ?",
                [f"{_MARK}-%"],
            )
            self._cinder.execute(
                "DELETE FROM volumes WHERE display_name = ?", [_MARK]
            )

    def cost(self, work):
        self.proxy.clear()
        self._nova.clear()
        work()
        calls = self.proxy.calls
        sizes = (len(c.path) + len(json.dumps(c.reply)) for c in calls)
        return Cost(
            len(calls), sum(sizes), self._nova["calls"], self._nova["bytes"]
        )

    def costs(self):
        """Of each command, while the host's own volume is stuck."""
        manager, wait = self.manager, {"timeout": 300}
        manager.audit(**wait)  # what is read once in a process
        self.cloud.set_status(self.volume, "detaching")

        def finds(findings):
            assert [each.name for each in findings] == ["volume-stuck"]

        def repair():
            (result,) = manager.repair(**wait)
            assert result.outcome == "done", result.message

        commands = {
            "audit": lambda: finds(manager.audit(**wait)),
            "audit INSTANCE": lambda: finds(
                manager.audit(self.guest.id, **wait)
            ),
            "explain": lambda: finds(manager.explain(**wait).findings),
            "explain VOLUME": lambda: finds(
                manager.explain(self.volume, **wait).findings
            ),
            "repair": repair,
        }
        return {name: self.cost(work) for name, work in commands.items()}


@dataclasses.dataclass(frozen=True)
class Cost:
    cinder_calls: int
    cinder_bytes: int
    nova_calls: int
    nova_bytes: int

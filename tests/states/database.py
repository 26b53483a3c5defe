"""Nova's tables in SQLite: written directly, and read by the real adapter."""

import atexit
import contextlib
import functools
import re
import sqlite3
import tempfile
from collections.abc import Iterator

from computevol.adapters.nova import NovaTables
from computevol.testing._faults import Request
from tests.nova.cell import Cell

#: All that Nova did was long before any grace_time or stale_time.
LONG_AGO = "2020-01-01 00:00:00"
LATER = "2020-01-02 00:00:00"
_JUST_NOW = re.compile(r"\d{4}-\d\d-\d\d [\d:]{8}\.\d+")
_READS = ("instance", "instances", "by_id", "archived", "holders")
_READS += ("compute_hosts",)


@functools.cache
def _open():
    """One database serves every state of a process, in turn."""
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    path = f"{stack.enter_context(tempfile.TemporaryDirectory())}/cell.sqlite"
    Cell(f"sqlite:///{path}").close()
    direct = sqlite3.connect(path, isolation_level=None)
    direct.row_factory = sqlite3.Row
    direct.execute("PRAGMA journal_mode = WAL")
    direct.execute("PRAGMA synchronous = OFF")
    adapter = NovaTables(f"sqlite:///{path}")
    stack.callback(direct.close)
    stack.callback(adapter.close)
    names = "SELECT name FROM sqlite_master WHERE type = 'table'"
    return direct, adapter, [name for (name,) in direct.execute(names)]


@functools.lru_cache(maxsize=4096)
def _answers(contents):
    """What the adapter has read from a database with these contents. Reading
    is most of the cost, and many states have the same rows."""
    return {}


class Database:
    """Empty at first."""

    def __init__(self):
        self._direct, self._adapter, self._tables = _open()
        self._known = None
        for name in self._tables:
            self._direct.execute(f"DELETE FROM {name}")

    def insert(self, table, **columns):
        self._known, marks = None, ", ".join("?" * len(columns))
        self._direct.execute(
            f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})",
            list(columns.values()),
        )

    def update(self, table, row, **columns):
        self._known = None
        changes = ", ".join(f"{name} = ?" for name in columns)
        self._direct.execute(
            f"UPDATE {table} SET {changes} WHERE id = ?",
            [*columns.values(), row["id"]],
        )

    def select(self, table, **columns):
        where = " AND ".join(["1", *(f"{name} = ?" for name in columns)])
        return self._direct.execute(
            f"SELECT * FROM {table} WHERE {where} ORDER BY id",
            list(columns.values()),
        ).fetchall()

    def instance(self, instance_id):
        (found,) = self.select("instances", uuid=instance_id)
        return found

    def mappings(self, **columns):
        """The live rows of block_device_mapping."""
        return self.select("block_device_mapping", deleted=0, **columns)

    def ask(self, name, *args, **options):
        """Call a method of the adapter's."""
        method = getattr(self._adapter, name)
        if name not in _READS:
            self._known = None
            return method(*args, **options)
        if self._known is None:
            rows = [list(map(tuple, self.select(t))) for t in self._tables]
            self._known = _answers(_JUST_NOW.sub("now", repr(rows)))
        key = repr((name, args, options))
        if key not in self._known:
            found = method(*args, **options)
            many = isinstance(found, Iterator)
            self._known[key] = tuple(found) if many else found
        return self._known[key]


class Port:
    """``ports.Nova`` for one machine. The gate is told of each change."""

    def __init__(self, database, gate, host):
        self._database, self._gate, self._host = database, gate, host

    def __getattr__(self, name):
        request = Request(self._host, f"nova.{name}", name not in _READS)
        ask = self._database.ask
        return functools.partial(self._gate.call, request, ask, name)

"""One host's work in an empty store, and in that of a large fleet.

Cinder and the guest are the fakes, so that the store's cost is nearly all.
"""

import contextlib
import dataclasses
import functools
import tempfile

import sqlalchemy as sa

from benchmarks.common import interleaved, ms, ratio, timed
from computevol import VolumeManager
from computevol.adapters.store import SqlStore
from computevol.adapters.store.table import MAPPINGS
from computevol.testing import FakeCloud
from tests.lab import databases

HOSTS = 10_000


def fill(url, count):
    """Copy the store's one row, within the database, to other hosts."""
    engine = sa.create_engine(url, enable_from_linting=False)
    digits = sa.union_all(
        *(sa.select(sa.literal_column(str(n)).label("n")) for n in range(10))
    )
    places = [digits.subquery() for _ in range(len(str(count - 1)))]
    number = sum(each.c.n * 10**power for power, each in enumerate(places))

    def named(prefix, value):
        return sa.literal(prefix) + sa.cast(value, sa.String(20))

    changed = {
        "uuid": named("row-", number),
        "instance_uuid": named("instance-", number),
        "volume_id": named("volume-", number),
        "host": named("host-", number % HOSTS),
    }
    columns = [column for column in MAPPINGS.c if column.name != "id"]
    crossed = MAPPINGS
    for each in places:
        crossed = crossed.join(each, sa.true())
    copies = sa.select(*(changed.get(c.name, c) for c in columns))
    copies = copies.select_from(crossed)
    with engine.begin() as connection:
        connection.execute(
            MAPPINGS.insert().from_select(
                columns, copies.where(number < count)
            )
        )
        if engine.dialect.name == "postgresql":
            connection.execute(sa.text("ANALYZE"))  # as autovacuum soon would
    engine.dispose()


def host_on(url, others):
    cloud = FakeCloud()
    parts = dataclasses.replace(cloud.manager()._parts, store=SqlStore(url))
    manager, guest = VolumeManager(parts), cloud.boot_guest()
    manager.attach(guest.id, cloud.create_volume())
    if others:
        fill(url, others)
    volume = cloud.create_volume()
    work = {
        "attach": functools.partial(manager.attach, guest.id, volume),
        "list": manager.mappings,
        "recover": manager.recover,
        "detach": functools.partial(manager.detach, guest.id, volume),
    }
    return lambda: {name: timed(each) for name, each in work.items()}


@contextlib.contextmanager
def two_databases(kind):
    if kind == "SQLite":
        with tempfile.TemporaryDirectory() as folder:
            yield [f"sqlite:///{folder}/{name}.sqlite" for name in "ab"]
    else:
        with getattr(databases, kind)() as server:
            yield [server.create_database() for _ in "ab"]


def run(scale):
    rows, count = [], round(1_000_000 * scale)
    for kind in ("SQLite", "MariaDB", "PostgreSQL"):
        with two_databases(kind) as (empty, full):
            sides = {"empty": host_on(empty, 0), "full": host_on(full, count)}
            took = interleaved(sides, 200, warm_up=20)
        rows += [
            {
                "store": kind,
                "work": work,
                "empty, ms": ms(took["empty", work]),
                f"{count:,} rows, ms": ms(took["full", work]),
                "ratio": ratio(took["full", work], took["empty", work]),
            }
            for work in ("attach", "detach", "list", "recover")
        ]
    return rows

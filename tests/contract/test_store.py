"""What every store promises, the one in memory included."""

import concurrent.futures
import contextlib
import dataclasses
import datetime

import pytest

from computevol.adapters.store import SqlStore
from computevol.model import (
    Connection,
    Device,
    Goal,
    Home,
    Late,
    Link,
    NewVolume,
    Source,
    State,
)
from computevol.model.errors import Stale, Taken
from computevol.testing._store import MemoryStore
from tests.contract.stores import DATABASES, new_row, new_url

DEBT = {"goal": Goal.GONE, "state": State.RELEASING}


@pytest.fixture(params=["memory", *DATABASES])
def store(request):
    if request.param == "memory":
        made = MemoryStore()
    else:
        made = SqlStore(new_url(request, request.param), timeout=60)
    with contextlib.closing(made):
        yield made


def test_a_row_comes_back_exactly(store):
    source = Source(kind="network", name="p/i", hosts=(("a", "1"), ("b", "")))
    row = new_row(
        since=datetime.datetime(2040, 2, 29, 1, 2, 3, 456789, datetime.UTC),
        tag="\N{FLOPPY DISK} \"'<&%s:x\\ ",
        boot_index=0,
        read_only=True,
        fallback=Goal.RESERVED,
        recipe=NewVolume(name="data", size=3),
        home=Home("http://cinder.invalid/v3", None),
        surplus=("a", "b"),
        others=(),
        late=Late.CONNECT,
        settle_at=1234567890.123456,
        connection=Connection("rbd", {"hosts": ["a"], "big": "x" * 70_000}),
        link=Link(target="t", source=source),
        device=Device(source, {"path": None, "nested": {"n": 1}}),
        address=(("type", "pci"),),
    )

    added = store.add(row)

    assert added == row.but(generation=1)
    for found in (store.get(row.uuid), *store.rows()):
        assert repr(dataclasses.asdict(found)) == repr(
            dataclasses.asdict(added)
        )


def test_an_unknown_row_is_none(store):
    assert store.get("unknown") is None


def test_rows_are_filtered_and_come_oldest_first(store):
    a = store.add(new_row(uuid="z", volume_id="v9"))
    b = store.add(new_row(uuid="y", volume_id="v2", **DEBT))
    c = store.add(new_row(uuid="x", volume_id="v9", instance_id="i0"))
    d = store.add(new_row(uuid="w", volume_id="v9", host="g"))
    (a,) = store.save(a.but(growing=True))

    assert store.rows() == [a, b, c, d]
    assert store.rows(host="h") == [a, b, c]
    assert store.rows(instance_id="i") == [a, b, d]
    assert store.rows(volume_id="v9") == [a, c, d]
    assert store.rows(unfinished=True) == [a, b]
    assert store.rows(host="g", instance_id="i", volume_id="v9") == [d]
    assert store.rows(host="") == []


def test_host_names_compare_exactly(store):
    names = ["node", "Node", "node ", "n\N{LATIN SMALL LETTER O WITH ACUTE}de"]
    for name in names:
        store.add(new_row(host=name, volume_id="v"))

    assert [[r.host for r in store.rows(host=n)] for n in names] == [
        [name] for name in names
    ]


@pytest.mark.parametrize("same", [{"volume_id": "v"}, {"device_name": "vdb"}])
def test_only_one_live_row_has_a_volume_or_a_name(store, same):
    first = store.add(new_row(**same))
    other = store.add(new_row())

    with pytest.raises(Taken):
        store.add(new_row(**same))
    with pytest.raises(Taken):
        store.save(other.but(**same))
    assert store.rows() == [first, other]

    store.add(new_row(**same, host="elsewhere"))
    store.add(new_row(**same, instance_id="another"))


def test_a_debt_holds_neither_its_volume_nor_its_name(store):
    same = {"volume_id": "v", "device_name": "/dev/vdb"}
    for _ in range(2):
        store.save(store.add(new_row(**same)).but(**DEBT))
    store.add(new_row(**same))

    assert [row.is_debt for row in store.rows()] == [True, True, False]


def test_a_write_from_an_old_read_is_stale(store):
    old = store.add(new_row())
    (new,) = store.save(old)

    with pytest.raises(Stale):
        store.save(old.but(tag="late"))
    with pytest.raises(Stale):
        store.remove(old)
    assert store.rows() == [new] == [old.but(generation=2)]

    store.remove(new)
    with pytest.raises(Stale):
        store.remove(new)
    with pytest.raises(Stale):
        store.save(new)


def test_several_rows_are_saved_in_order_or_not_at_all(store):
    a = store.add(new_row(device_name="/dev/vdb"))
    b = store.add(new_row())
    gives, takes = a.but(device_name=None), b.but(device_name="/dev/vdb")

    with pytest.raises(Taken):
        store.save(takes, gives)
    with pytest.raises(Stale):
        store.save(gives, takes.but(generation=7))
    assert store.rows() == [a, b]

    assert store.save(gives, takes) == store.rows()
    assert store.get(b.uuid).device_name == "/dev/vdb"


def test_no_write_of_many_threads_is_lost(store):
    uuid = store.add(new_row(volume_size=0)).uuid

    def count(_):
        while True:
            row = store.get(uuid)
            with contextlib.suppress(Stale):
                return store.save(row.but(volume_size=row.volume_size + 1))

    with concurrent.futures.ThreadPoolExecutor(20) as pool:
        list(pool.map(count, range(60)))

    assert store.get(uuid).volume_size == 60


def test_one_of_many_threads_gets_a_name(store):
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        tries = [
            pool.submit(store.add, new_row(device_name="/dev/vdb"))
            for _ in range(8)
        ]

    assert [type(t.exception()) for t in tries].count(Taken) == 7
    assert len(store.rows()) == 1

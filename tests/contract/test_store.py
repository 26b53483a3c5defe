"""What every store promises, the one in memory included."""

import concurrent.futures
import contextlib
import dataclasses
import datetime

import pytest

from computevol.adapters.store import SqlStore
from computevol.model import (
    ConnectionInfo,
    Device,
    Goal,
    Location,
    NewVolume,
    OnHost,
    Project,
    Source,
    State,
    TimedOutCall,
)
from computevol.model.errors import Stale, Taken
from computevol.testing._store import MemoryStore
from tests.contract.stores import DATABASES, new_url
from tests.mappings import edit, new_mapping

RELEASING = {"goal": Goal.GONE, "state": State.RELEASING}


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
    row = new_mapping(
        since=datetime.datetime(
            2040, 2, 29, 1, 2, 3, 456789, datetime.timezone.utc
        ),
        request={"rollback_to": Goal.RESERVED},
        origin={"to_create": NewVolume(name="data", size=3)},
        volume={"project": Project("http://cinder.invalid/v3", None)},
        cinder={
            "extra_attachment_ids": ("a", "b"),
            "attachment_ids_before": (),
            "timed_out_call": TimedOutCall.CONNECT,
            "in_doubt_until": 1234567890.123456,
        },
        on_host=OnHost(
            ConnectionInfo("rbd", {"hosts": ["a"], "big": "x" * 70_000}),
            Location(target="t", source=source),
            Device(source, {"path": None, "nested": {"n": 1}}),
        ),
        disk={
            "tag": "\N{FLOPPY DISK} \"'<&%s:x\\ ",
            "boot_index": 0,
            "read_only": True,
            "address": (("type", "pci"),),
        },
    )

    added = store.add(row)

    assert added == edit(row, generation=1)
    for found in (store.get(row.uuid), *store.rows()):
        assert repr(dataclasses.asdict(found)) == repr(
            dataclasses.asdict(added)
        )


def test_an_unknown_row_is_none(store):
    assert store.get("unknown") is None


def test_rows_are_filtered_and_come_oldest_first(store):
    a = store.add(new_mapping(uuid="z", volume_id="v9"))
    b = store.add(new_mapping(uuid="y", volume_id="v2", **RELEASING))
    c = store.add(new_mapping(uuid="x", volume_id="v9", instance_id="i0"))
    d = store.add(new_mapping(uuid="w", volume_id="v9", host="g"))
    (a,) = store.save(edit(a, request={"extend": True}))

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
        store.add(new_mapping(host=name, volume_id="v"))

    assert [[r.host for r in store.rows(host=n)] for n in names] == [
        [name] for name in names
    ]


@pytest.mark.parametrize(
    "same", [{"volume_id": "v"}, {"disk": {"device_name": "vdb"}}]
)
def test_only_one_live_row_has_a_volume_or_a_name(store, same):
    first = store.add(new_mapping(**same))
    other = store.add(new_mapping())

    with pytest.raises(Taken):
        store.add(new_mapping(**same))
    with pytest.raises(Taken):
        store.save(edit(other, **same))
    assert store.rows() == [first, other]

    store.add(new_mapping(**same, host="elsewhere"))
    store.add(new_mapping(**same, instance_id="another"))


def test_a_pending_release_holds_neither_its_volume_nor_its_name(store):
    same = {"volume_id": "v", "disk": {"device_name": "/dev/vdb"}}
    for _ in range(2):
        store.save(edit(store.add(new_mapping(**same)), **RELEASING))
    store.add(new_mapping(**same))

    assert [row.release_pending for row in store.rows()] == [True, True, False]


def test_a_write_from_an_old_read_is_stale(store):
    old = store.add(new_mapping())
    (new,) = store.save(old)

    with pytest.raises(Stale):
        store.save(edit(old, disk={"tag": "late"}))
    with pytest.raises(Stale):
        store.remove(old)
    assert store.rows() == [new] == [edit(old, generation=2)]

    store.remove(new)
    with pytest.raises(Stale):
        store.remove(new)
    with pytest.raises(Stale):
        store.save(new)


def test_several_rows_are_saved_in_order_or_not_at_all(store):
    a = store.add(new_mapping(disk={"device_name": "/dev/vdb"}))
    b = store.add(new_mapping())
    gives, takes = (
        edit(a, disk={"device_name": None}),
        edit(b, disk={"device_name": "/dev/vdb"}),
    )

    with pytest.raises(Taken):
        store.save(takes, gives)
    with pytest.raises(Stale):
        store.save(gives, edit(takes, generation=7))
    assert store.rows() == [a, b]

    assert store.save(gives, takes) == store.rows()
    assert store.get(b.uuid).disk.device_name == "/dev/vdb"


def test_no_write_of_many_threads_is_lost(store):
    uuid = store.add(new_mapping(volume={"size": 0})).uuid

    def count(_):
        while True:
            row = store.get(uuid)
            with contextlib.suppress(Stale):
                more = {"size": row.volume.size + 1}
                return store.save(edit(row, volume=more))

    with concurrent.futures.ThreadPoolExecutor(20) as pool:
        list(pool.map(count, range(60)))

    assert store.get(uuid).volume.size == 60


def test_one_of_many_threads_gets_a_name(store):
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        tries = [
            pool.submit(
                store.add, new_mapping(disk={"device_name": "/dev/vdb"})
            )
            for _ in range(8)
        ]

    assert [type(t.exception()) for t in tries].count(Taken) == 7
    assert len(store.rows()) == 1

"""The adapter for Nova's tables, on SQLite and on MariaDB."""

import contextlib
import json
import logging
import time
import traceback
import tracemalloc
import uuid

import pytest
import sqlalchemy as sa

from computevol.adapters.nova import NovaTables
from computevol.model import ConnectionInfo, Device, OnHost, Source
from computevol.model.errors import ConfigurationError, Stale, Unavailable
from computevol.policy.instances import at_work
from tests.lab.command import HOST
from tests.mappings import edit
from tests.nova.cell import Cell, ago, mapping

BDM = "block_device_mapping"


@pytest.fixture(params=["sqlite", "mariadb"])
def cell(request, tmp_path):
    url = f"sqlite:///{tmp_path}/a #cell.sqlite"
    if request.param == "mariadb":
        url = request.getfixturevalue("mariadb").create_database()
    with contextlib.closing(Cell(url)) as cell:
        yield cell


@pytest.fixture
def tables(cell):
    with contextlib.closing(NovaTables(cell.url)) as tables:
        yield tables


@pytest.fixture
def instance(cell):
    return cell.instance()


def only_row(tables, instance):
    (row,) = tables.instance(instance).mappings
    return row


def test_only_live_volumes_are_rows(cell, tables, instance):
    cell.mapping(instance, "v", attachment_id="a", device_name="/dev/sdc")
    cell.mapping(instance, "detached", deleted=7)
    cell.mapping(instance, None, destination_type="local")
    cell.mapping(instance, None, source_type="image")  # not created yet
    row = only_row(tables, instance)
    assert (row.volume_id, row.cinder.attachment_id, row.host) == (
        "v",
        "a",
        HOST,
    )
    assert (row.disk.device_name, row.disk.bus) == ("/dev/sdc", "scsi")
    assert row.on_host.connection == ConnectionInfo(
        "iscsi", {"auth_password": "chap"}
    )
    assert "chap" not in repr(row)


@pytest.mark.parametrize(
    "text", [None, "null", "{}", "", "[1]", "{cut", '{"data": 1}']
)
def test_unusable_details_are_none(cell, tables, instance, text):
    cell.mapping(instance, "v", connection_info=text, created_at=None)
    assert only_row(tables, instance).on_host.connection is None


def test_the_oldest_row_comes_first(cell, tables, instance):
    # Nova has this index, and a database that uses it sorts by the volume.
    cell.sql(f"CREATE INDEX by_volume ON {BDM} (instance_uuid, volume_id)")
    table = f" ON {BDM}" if cell.engine.dialect.name != "sqlite" else ""
    cell.sql(f"DROP INDEX {BDM}_instance_uuid{table}")
    for volume in "zam":
        cell.mapping(instance, volume)
    rows = tables.instance(instance).mappings
    assert [row.volume_id for row in rows] == list("zam")


def test_whose_instances(cell, tables, instance):
    others = [cell.instance(host=host) for host in ("b", HOST.upper(), None)]
    deleted = cell.instance(deleted=4, task_state="deleting")
    assert [each.id for each in tables.instances(HOST)] == [instance]
    assert {each.id for each in tables.instances(None)} == {instance, *others}
    found = tables.instance(deleted)
    assert (found.deleted, at_work(found, None)) == (True, None)
    assert tables.instance("unknown") is None


@pytest.mark.parametrize(
    ("status", "busy"),
    [
        *((each, True) for each in ("queued", "running", "finished", "new")),
        *((each, False) for each in ("confirmed", "error", "done")),
    ],
)
def test_migrations(cell, tables, instance, status, busy):
    row = {"instance_uuid": instance, "status": status, "deleted": 0}
    cell.insert("migrations", row, row | {"status": "running", "deleted": 3})
    assert bool(at_work(tables.instance(instance), None)) is busy


@pytest.mark.parametrize(
    ("name", "began", "events", "busy"),
    [
        ("detach_volume", 30, [], True),
        ("detach_volume", 30, [(29, None)], True),
        ("detach_volume", 30, [(29, 28)], False),
        ("attach_volume", 700, [], False),
        ("attach_volume", 700, [(699, None)], False),
        ("attach_volume", 700, [(30, None)], True),
        ("lock", 30, [], False),
    ],
)
def test_only_age_tells_busy_from_stuck(
    cell, tables, instance, name, began, events, busy
):
    cell.action(instance, name, began, *events)
    assert bool(at_work(tables.instance(instance), None)) is busy


def test_a_new_mapping_is_busy_until_it_has_details(cell, tables, instance):
    cell.mapping(instance, "done", created_at=ago(5))
    assert at_work(tables.instance(instance), None) is None
    cell.mapping(instance, "new", created_at=ago(5), connection_info=None)
    assert "grace_time" in at_work(tables.instance(instance), None)


def test_a_move_is_recorded_only_if_nova_has_not_gone_on(
    cell, tables, instance
):
    row = {"instance_uuid": instance, "status": "running", "deleted": 0}
    cell.insert(
        "migrations", row | {"dest_compute": "b", "dest_node": "b.lab"}
    )
    read = tables.instance(instance)
    state = "SELECT host, node, task_state, status FROM instances, migrations"

    cell.sql("UPDATE instances SET task_state = 'rebooting'")
    tables.move(read, read.migrations[0], "completed")
    tables.clear_task(read)
    assert [*cell.sql(state)[0].values()] == [
        HOST,
        None,
        "rebooting",
        "running",
    ]

    tables.clear_task(tables.instance(instance))
    tables.move(read, read.migrations[0], "completed")
    tables.end_migration(read.migrations[0], "error")
    assert [*cell.sql(state)[0].values()] == ["b", "b.lab", None, "completed"]


def test_services_and_archives_are_read_if_they_can_be(cell, tables, instance):
    cell.service("a")
    cell.service("b", forced_down=True)
    cell.insert("shadow_instances", {"uuid": "old", "host": "a"})
    hosts, (old,) = tables.compute_hosts(), tables.archived(["old", instance])
    assert (hosts.names, hosts.forced_down) == ({"a", "b"}, {"b"})
    assert (old.id, old.host, old.deleted) == ("old", "a", True)

    for table in ("services", "shadow_instances"):
        cell.sql(f"DROP TABLE {table}")
    assert tables.compute_hosts().names == {HOST}
    assert list(tables.archived(["old"])) == []


def test_remove_is_novas_soft_delete(cell, tables, instance):
    numbers = [cell.mapping(instance, "v", attachment_id=a) for a in (None, 1)]
    cell.mapping(cell.instance(), "v")
    before = cell.rows()
    row = only_row(tables, instance)
    tables.remove(row)
    after = cell.rows()
    tables.remove(row)
    assert cell.rows() == after
    assert [each["deleted"] for each in after] == [*numbers, 0]
    assert [bool(each["deleted_at"]) for each in after] == [True, True, False]
    assert [{**e, "deleted": 0, "deleted_at": None} for e in after] == before


@pytest.mark.parametrize("write", ["remove", "save"])
@pytest.mark.parametrize("read", ["old", None])
def test_a_row_that_nova_has_changed_is_left(
    cell, tables, instance, write, read
):
    cell.mapping(instance, "v", attachment_id=read)
    row = only_row(tables, instance)
    cell.sql(f"UPDATE {BDM} SET attachment_id = 'newer'")
    before = cell.rows()
    with pytest.raises(Stale):
        getattr(tables, write)(edit(row, cinder={"attachment_id": "ours"}))
    assert cell.rows() == before


def test_save_keeps_one_row_in_novas_form(cell, tables, instance):
    cell.mapping(instance, "v", connection_info=None)
    kept = cell.mapping(instance, "v", attachment_id="old")
    row = edit(
        only_row(tables, instance),
        cinder={"attachment_id": "new"},
        on_host=OnHost(
            ConnectionInfo("iscsi", {"lun": 2, "attachment_id": "new"}),
            device=Device(
                Source(kind="block", name="/dev/dm-1"), {"multipath_id": "36"}
            ),
        ),
        volume={"multiattach": True, "size": 3},
    )
    tables.save(row)
    tables.save(row)
    (now,) = cell.live()
    assert (now["id"], now["attachment_id"]) == (kept, "new")
    assert now["volume_size"] == 3
    assert json.loads(now["connection_info"]) == {
        "driver_volume_type": "iscsi",
        "data": {"lun": 2, "device_path": "/dev/dm-1", "multipath_id": "36"},
        "instance": instance,
        "volume_id": "v",
        "serial": "v",
        "multiattach": True,
    }


def test_a_failed_attach_is_a_stray_until_removed(cell, tables, instance):
    cell.mapping(instance, "v", deleted=1)
    cell.failed_attach(instance, "v")
    cell.failed_attach(instance, "v")
    cell.mapping(cell.instance(host="b"), "v")
    (stray,) = tables.instance(instance).failed_attaches
    tables.remove(stray)
    assert tables.instance(instance).failed_attaches == ()
    assert len(cell.live()) == 1


def test_our_own_delete_leaves_no_stray(cell, tables, instance):
    cell.mapping(instance, "v", connection_info="{}")
    row = only_row(tables, instance)
    assert row.cinder.export_may_remain
    tables.remove(row)
    assert tables.instance(instance).failed_attaches == ()


@pytest.mark.parametrize("since", ["attached", "migrated", "unshelved"])
def test_a_stray_that_is_not_this_hosts(cell, tables, instance, since):
    cell.failed_attach(instance, "v")
    if since == "attached":
        cell.mapping(cell.instance(), "v", deleted=5)
    elif since == "migrated":
        move = {"instance_uuid": instance, "status": "completed"}
        cell.insert("migrations", move | {"created_at": ago(9), "deleted": 0})
    else:
        cell.sql("UPDATE instances SET launched_at = :at", at=ago(9))
    assert tables.instance(instance).failed_attaches == ()


def test_a_release_before_attachments(cell, tables, instance):
    for column in ("tag", "attachment_id"):
        cell.sql(f"ALTER TABLE {BDM} DROP COLUMN {column}")
    cell.mapping(instance, "v")
    row = only_row(tables, instance)
    tables.check_writable()
    tables.save(edit(row, cinder={"attachment_id": "new"}))
    tables.remove(row)
    assert cell.live() == []


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("DROP TABLE migrations", "migrations"),
        (f"ALTER TABLE {BDM} DROP COLUMN deleted", "has no deleted"),
    ],
)
def test_another_schema_is_refused_and_left(cell, tables, change, named):
    cell.sql(change)
    before = sa.inspect(cell.engine).get_table_names()
    with pytest.raises(ConfigurationError, match=named):
        tables.instance("any")
    assert sa.inspect(cell.engine).get_table_names() == before


def test_a_missing_file_is_not_created(tmp_path):
    with pytest.raises(ConfigurationError, match=r"typo\.sqlite"):
        NovaTables(f"sqlite:///{tmp_path}/typo.sqlite").instance("any")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("may_write", [False, True])
def test_the_grants_that_the_runbook_names(mariadb, may_write):
    url = mariadb.create_database()
    name, user = sa.make_url(url).database, f"u{uuid.uuid4().hex[:8]}"
    with contextlib.closing(Cell(url)) as cell:
        instance = cell.instance()
        cell.mapping(instance, "v")
        mariadb.execute(
            f"CREATE USER {user}@localhost IDENTIFIED BY 'p@ss'",
            *(
                f"GRANT SELECT ON {name}.{table} TO {user}@localhost"
                for table in sa.inspect(cell.engine).get_table_names()
            ),
            *[f"GRANT UPDATE ON {name}.{BDM} TO {user}@localhost"] * may_write,
        )
        # As devstack and older installers write it.
        theirs = mariadb.url(name, f"{user}:p%40ss").replace("+pymysql", "")
        theirs += "&charset=utf8&plugin=dbcounter"
        with contextlib.closing(NovaTables(theirs)) as tables:
            row = only_row(tables, instance)
            if may_write:
                tables.check_writable()
                tables.remove(row)
            else:
                with pytest.raises(ConfigurationError, match="UPDATE"):
                    tables.check_writable()
        assert len(cell.live()) == (not may_write)


@pytest.mark.parametrize(
    "url",
    [
        "mysql+pymysql://nova:hunter2@/nova?unix_socket={folder}/s",
        "mysql+pymysql://nova:hunter2@/nova?unix_socket={folder}/none",
        "mysql+pymysql://nova:x@hunter2@/nova?unix_socket={folder}/s",
        "mysql+nothing://nova:hunter2@/nova?unix_socket={folder}/s",
        "nova:hunter2",
    ],
)
def test_no_error_shows_the_password(mariadb, url, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises((ConfigurationError, Unavailable)) as caught:
        NovaTables(url.format(folder=mariadb.folder)).instance("any")
    shown = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert "hunter2" not in shown
    assert "store" not in str(caught.value)


@pytest.mark.slow
def test_time_and_memory_grow_no_faster_than_the_rows(cell, tables):
    def grow(count):
        ids = [str(uuid.uuid4()) for _ in range(count // 2)]
        usual = {"host": HOST, "deleted": 0}
        cell.insert("instances", *({"uuid": i, **usual} for i in ids))
        cell.insert(BDM, *(mapping(i, i[:-1] + n) for i in ids for n in "ab"))
        started = time.process_time()
        found = sum(len(each.mappings) for each in tables.instances(None))
        return found, time.process_time() - started

    (few, short), (many, long) = grow(10_000), grow(90_000)
    assert (few, many) == (10_000, 100_000)
    assert long < 25 * short
    tracemalloc.start()
    try:
        assert next(
            tables.instances(HOST)
        ).mappings  # one page, and all the ids
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()

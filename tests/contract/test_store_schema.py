"""How a database becomes a store, and which ones are refused."""

import contextlib
import json
import os
import stat
import subprocess
import sys

import pytest
import sqlalchemy as sa
from alembic import autogenerate, migration, script

from computevol import State
from computevol.adapters.store import SqlStore, schema
from computevol.adapters.store.table import MAPPINGS, METADATA, to_columns
from computevol.model.errors import ConfigurationError, Stale
from tests.contract.stores import DATABASES, new_url
from tests.lab import ROOT
from tests.mappings import edit, new_mapping

WRITER = """
import sys
from computevol.adapters.store import SqlStore
from tests.mappings import new_mapping
store = SqlStore(sys.argv[1], timeout=60)
print(flush=True)
sys.stdin.read()
for _ in range(20):
    store.save(store.add(new_mapping()))
print("alembic" in sys.modules)
"""


@pytest.fixture(params=DATABASES)
def url(request, tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    return new_url(request, request.param)


@pytest.fixture
def store(url):
    with contextlib.closing(SqlStore(url)) as store:
        yield store


@pytest.fixture
def engine(url):
    engine = sa.create_engine(
        url, isolation_level="AUTOCOMMIT", poolclass=sa.pool.QueuePool
    )
    yield engine
    engine.dispose()


@pytest.fixture
def sql(engine):
    with engine.connect() as connection:
        yield connection


def run_writers(url, count):
    """Start processes together. Returns whether each loaded Alembic."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", WRITER, url]
    with contextlib.ExitStack() as stack:
        writers = [
            stack.enter_context(subprocess.Popen(command, cwd=ROOT, **pipes))
            for _ in range(count)
        ]
        for writer in writers:
            writer.stdout.readline()
        for writer in writers:
            writer.stdin.close()
        return [writer.stdout.read().strip() for writer in writers]


def test_the_list_of_revisions_is_alembics():
    scripts = script.ScriptDirectory(
        ROOT / "computevol/adapters/store/migrations"
    )
    newest_first = [s.revision for s in scripts.walk_revisions()]
    assert newest_first[::-1] == list(schema.REVISIONS)


def test_the_migrations_make_the_table_that_the_code_uses(store, sql):
    store.rows()

    context = migration.MigrationContext.configure(
        sql, opts={"version_table": schema.VERSION_TABLE}
    )
    differences = autogenerate.compare_metadata(context, METADATA)

    # The migration picks each database's own type for these two.
    assert [
        difference
        for difference in differences
        if (difference[0][0], difference[0][3:4])
        not in [("modify_type", ("id",)), ("modify_type", ("details",))]
    ] == []


def test_many_processes_create_the_store_and_write_at_once(url, store):
    assert set(run_writers(url, 4)) <= {b"True", b"False"}
    assert [row.generation for row in store.rows()] == [2] * 80


def test_a_current_store_does_not_load_alembic(url, store):
    store.rows()
    assert run_writers(url, 1) == [b"False"]


def test_a_creation_that_was_cut_short_is_finished(url, store, sql):
    row = store.add(new_mapping())
    sql.exec_driver_sql(f"DELETE FROM {schema.VERSION_TABLE}")
    min(MAPPINGS.indexes, key=lambda index: index.name).drop(sql)

    with contextlib.closing(SqlStore(url)) as again:
        assert again.rows() == [row]
    made = {i["name"] for i in sa.inspect(sql).get_indexes(MAPPINGS.name)}
    assert made >= {index.name for index in MAPPINGS.indexes}


def test_a_store_from_a_newer_release_is_refused(url, store, sql):
    store.rows()
    sql.exec_driver_sql(f"UPDATE {schema.VERSION_TABLE} SET version_num='9'")

    with (
        contextlib.closing(SqlStore(url)) as older,
        pytest.raises(ConfigurationError, match=r"newer release.*upgrade"),
    ):
        older.rows()


def test_novas_database_is_left_alone(store, sql):
    novas = ["block_device_mapping", "instances"]
    for table in novas:
        sql.exec_driver_sql(f"CREATE TABLE {table} (id INTEGER)")

    with pytest.raises(ConfigurationError, match="Nova's"):
        store.add(new_mapping())
    assert sorted(sa.inspect(sql).get_table_names()) == novas


def test_an_agents_engine_and_its_tables_stay_its_own(engine, sql):
    sql.exec_driver_sql("CREATE TABLE alembic_version (version_num TEXT)")
    sql.exec_driver_sql("INSERT INTO alembic_version VALUES ('agents')")
    store = SqlStore(engine=engine)
    a, b = store.add(new_mapping()), store.add(new_mapping())

    # One transaction, though this engine commits each statement.
    with pytest.raises(Stale):
        store.save(a, edit(b, generation=7))
    assert store.rows() == [a, b]

    store.close()
    assert engine.pool.checkedin() and not engine.hide_parameters
    assert sql.scalar(sa.text("SELECT * FROM alembic_version")) == "agents"


def test_private_fields_may_be_missing_or_unknown(store, sql):
    row = store.add(new_mapping(state=State.RESERVED))
    sql.execute(MAPPINGS.update().values(details=json.dumps({"later": 1})))
    assert store.rows() == [row]

    sql.execute(MAPPINGS.update().values(details='{"password": "s3'))
    assert [(m.uuid, m.damaged) for m in store.rows()] == [(row.uuid, True)]


def test_no_query_of_one_host_reads_the_fleets_rows(engine, sql):
    store = SqlStore(engine=engine)
    store.rows()
    fleet = [
        to_columns(new_mapping(host=f"h{n % 300}", instance_id=f"i{n % 900}"))
        for n in range(3000)
    ]
    with engine.connect() as bulk:
        bulk.execution_options(isolation_level="SERIALIZABLE")
        bulk.execute(MAPPINGS.insert(), fleet)
        bulk.commit()
    explain, scan = {
        "sqlite": ("EXPLAIN QUERY PLAN", "SCAN"),
        "mysql": ("EXPLAIN", "'ALL'"),
        "postgresql": ("EXPLAIN", "Seq Scan"),
    }[engine.name]
    if engine.name == "postgresql":
        sql.exec_driver_sql("ANALYZE")
    asked = []

    @sa.event.listens_for(store._database._engine, "before_cursor_execute")
    def note(connection, cursor, statement, parameters, *unused):
        asked.append((statement, parameters))

    store.get("u")
    store.rows(host="h1")
    store.rows(instance_id="i1")
    store.rows(volume_id="v")
    store.rows(unfinished=True)
    store.rows(host="h1", unfinished=True)

    assert len(asked) == 6
    for statement, parameters in asked:
        plan = sql.exec_driver_sql(f"{explain} {statement}", parameters)
        assert scan not in str(plan.all()), statement


def test_sqlite_is_made_on_first_use_private_and_durable(tmp_path):
    folder = tmp_path / "new/folder"
    with contextlib.closing(SqlStore(f"sqlite:///{folder}/db")) as store:
        assert list(tmp_path.iterdir()) == []
        store.add(new_mapping())

        assert {
            file.name: stat.S_IMODE(file.stat().st_mode)
            for file in folder.iterdir()
        } == {"db": 0o600, "db-shm": 0o600, "db-wal": 0o600}
        synchronous = sa.text("PRAGMA synchronous")
        assert store._database.read(lambda c: c.scalar(synchronous)) == 2


def test_an_empty_file_is_made_private(tmp_path):
    (tmp_path / "db").touch(0o644)
    with contextlib.closing(SqlStore(f"sqlite:///{tmp_path}/db")) as store:
        store.add(new_mapping())
    assert stat.S_IMODE((tmp_path / "db").stat().st_mode) == 0o600


def test_sqlites_files_belong_to_the_folders_owner(tmp_path):
    owner = os.geteuid() or 12345
    os.chown(tmp_path, owner, -1)

    with contextlib.closing(SqlStore(f"sqlite:///{tmp_path}/a/db")) as store:
        store.add(new_mapping())
        assert [p.stat().st_uid for p in tmp_path.rglob("*")] == [owner] * 4

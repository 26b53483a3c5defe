"""The store when its database is down, locked, full or not one at all."""

import concurrent.futures
import contextlib
import logging
import shutil
import subprocess
import sys
import traceback

import pytest
import sqlalchemy as sa

from computevol.adapters.store import SqlStore
from computevol.adapters.store.table import MAPPINGS
from computevol.model import ConnectionInfo
from computevol.model.errors import (
    ConfigurationError,
    InvalidRequest,
    Taken,
    Unanswered,
    Unavailable,
)
from tests.contract.stores import DATABASES, SERVERS, new_url
from tests.lab import ROOT, eventually
from tests.mappings import edit, new_mapping

SECRET = "s3cr3t"

FILL_THE_DISK = """
import pathlib, sys
from computevol.model.errors import Unavailable
from computevol.adapters.store import SqlStore
from tests.mappings import new_mapping
ballast = pathlib.Path(sys.argv[1], "ballast")
ballast.write_bytes(bytes(500_000))
store, kept = SqlStore(f"sqlite:///{sys.argv[1]}/db"), []
try:
    for _ in range(1000):
        kept.append(store.add(new_mapping()))
except Unavailable as error:
    print(type(error).__name__, error)
ballast.unlink()
kept.append(store.add(new_mapping()))
assert len(kept) > 1 and store.rows() == kept
"""


@pytest.fixture
def open_store():
    with contextlib.ExitStack() as stack:
        yield lambda *url, **options: stack.enter_context(
            contextlib.closing(SqlStore(*url, **options))
        )


@pytest.fixture(params=DATABASES)
def url(request):
    return new_url(request, request.param)


@pytest.fixture(params=SERVERS)
def server(request):
    return request.getfixturevalue(request.param)


def whole_chain(error):
    """Also the parts that a traceback would hide."""
    if error is None:
        return ""
    text = "".join(traceback.format_exception_only(type(error), error))
    return text + whole_chain(error.__cause__) + whole_chain(error.__context__)


def test_a_restart_is_waited_out_and_loses_nothing(server, open_store):
    store = open_store(server.create_database(), timeout=120)
    row = store.add(new_mapping())

    server.kill()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        saving = pool.submit(store.save, edit(row, disk={"tag": "after"}))
        server.start()

    assert saving.result() == store.rows()
    assert store.get(row.uuid).generation == 2


def test_a_database_that_is_down_is_unavailable(server, open_store):
    store = open_store(server.create_database(), timeout=0.2)
    store.rows()

    server.kill()
    try:
        with pytest.raises(Unavailable, match="cannot be reached") as caught:
            store.add(new_mapping())
    finally:
        server.start()

    assert not isinstance(caught.value, Unanswered)
    assert store.rows() == []


def test_writers_that_deadlock_are_sorted_out(server, open_store):
    url = server.create_database()
    store = open_store(url, timeout=60)
    rows = [store.add(new_mapping()) for _ in range(20)]
    touch = MAPPINGS.update().values(tag="rival")
    rival = sa.create_engine(url, poolclass=sa.NullPool).connect()
    # MariaDB ends the smaller transaction, PostgreSQL the first to wait.
    for row in rows[1:]:
        rival.execute(touch.where(MAPPINGS.c.uuid == row.uuid))
    pool = concurrent.futures.ThreadPoolExecutor()
    holds_first = concurrent.futures.Future()

    @sa.event.listens_for(store._database._engine, "after_execute", once=True)
    def note(*unused):
        holds_first.set_result(True)

    with pool, rival:
        saving = pool.submit(store.save, rows[0], rows[-1])
        holds_first.result(60)
        concurrent.futures.wait([saving], 0.3)
        with contextlib.suppress(sa.exc.OperationalError):
            rival.execute(touch.where(MAPPINGS.c.uuid == rows[0].uuid))
        rival.rollback()

    assert [row.generation for row in saving.result()] == [2, 2]


def test_a_locked_store_is_unavailable(url, open_store):
    store = open_store(url, timeout=0.1)
    row = store.add(new_mapping())

    with sa.create_engine(url, poolclass=sa.NullPool).connect() as rival:
        rival.execute(MAPPINGS.update().values(tag="held"))
        with pytest.raises(Unavailable, match="locked"):
            store.save(row)
        assert store.rows() == [row]

    assert store.save(row) == store.rows()


@contextlib.contextmanager
def commit_unanswered(engine, *, lands, then=lambda: None):
    """The next commit ends in the driver's own error for a lost server."""
    commit = engine.dialect.do_commit

    def once(connection):
        engine.dialect.do_commit = commit
        (connection.commit if lands else connection.rollback)()
        then()
        raise engine.dialect.dbapi.OperationalError(2013, "lost connection")

    engine.dialect.do_commit = once
    yield
    assert engine.dialect.do_commit is commit


@pytest.mark.parametrize("lands", [True, False])
def test_a_commit_in_doubt_happens_once(server, open_store, lands):
    engine = sa.create_engine(server.create_database(), poolclass=sa.NullPool)
    store = open_store(engine=engine)
    store.rows()

    with commit_unanswered(engine, lands=lands):
        row = store.add(new_mapping())
    assert store.rows() == [row]
    with commit_unanswered(engine, lands=lands):
        (row,) = store.save(edit(row, disk={"tag": "x"}))
    assert store.rows() == [row]
    with commit_unanswered(engine, lands=lands):
        store.remove(row)
    assert store.rows() == []


def test_a_doubt_that_cannot_be_resolved_is_unanswered(server, open_store):
    engine = sa.create_engine(server.create_database(), poolclass=sa.NullPool)
    store = open_store(engine=engine, timeout=0.2)
    row = store.add(new_mapping())

    try:
        with (
            commit_unanswered(engine, lands=True, then=server.kill),
            pytest.raises(Unanswered),
        ):
            store.save(row)
    finally:
        server.start()

    assert store.get(row.uuid).generation == 2


def on_a_small_disk(folder, options, code):
    mount = f'mount -t tmpfs -o {options} tmpfs "$3" && exec "$0" "$@"'
    python = [sys.executable, "-c", code, folder]
    return subprocess.run(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, *python],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )


def test_a_full_disk_is_unavailable_and_loses_nothing(tmp_path):
    done = on_a_small_disk(tmp_path, "size=1m", FILL_THE_DISK)

    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Unavailable the store")
    assert "is full" in done.stdout


def test_a_read_only_disk_is_a_configuration_error(tmp_path):
    code = (
        "import sys, computevol.adapters.store as s;"
        "s.SqlStore(f'sqlite:///{sys.argv[1]}/db').rows()"
    )
    last = on_a_small_disk(tmp_path, "ro", code).stderr.splitlines()[-1]

    assert "ConfigurationError" in last and "is read-only" in last


def test_a_read_only_server_is_a_configuration_error(server, open_store):
    url = server.create_database()
    row = open_store(url).add(new_mapping())
    if url.startswith("mysql"):
        url += "&init_command=SET+SESSION+TRANSACTION+READ+ONLY"
    else:
        url += "&options=-c+default_transaction_read_only%3Don"
    store = open_store(url)

    assert store.rows() == [row]
    with pytest.raises(ConfigurationError, match="read-only"):
        store.remove(row)


def test_a_file_that_is_no_database_is_left_alone(tmp_path, open_store):
    text = "some notes\n" * 100
    (tmp_path / "db").write_text(text)

    with pytest.raises(ConfigurationError, match="not a database"):
        open_store(f"sqlite:///{tmp_path}/db").rows()
    with pytest.raises(ConfigurationError, match="cannot be opened"):
        open_store(f"sqlite:///{tmp_path}").rows()
    with pytest.raises(ConfigurationError, match="cannot be opened"):
        open_store(f"sqlite:///{tmp_path}/db/below").rows()
    assert (tmp_path / "db").read_text() == text


@pytest.mark.parametrize(
    "url",
    [
        "",
        SECRET,
        "sqlite://",
        f"oracle://u:{SECRET}@db.invalid/x",
        f"mysql+nothing://u:{SECRET}@db.invalid/x",
        f"mysql+pymysql://u:{SECRET}@db.invalid:port/x",
        f"mysql+pymysql://u:p@{SECRET}@db.invalid/x",
        f"postgresql+pg8000://u:{SECRET}@db.invalid/x",
    ],
)
def test_a_bad_url_is_refused_without_being_shown(url):
    with pytest.raises(ConfigurationError, match="connection") as caught:
        SqlStore(url)
    assert SECRET not in whole_chain(caught.value)


def test_a_wrong_login_or_name_is_a_configuration_error(server, open_store):
    for url in (
        server.url(server.SYSTEM, f"stranger:{SECRET}"),
        server.url("missing") + f"&password={SECRET}",
        server.url(server.SYSTEM) + "&no_such_option=1",
    ):
        with pytest.raises(ConfigurationError) as caught:
            open_store(url).rows()
        assert SECRET not in whole_chain(caught.value)


def test_a_value_that_does_not_fit_is_refused_not_cut(server, open_store):
    store = open_store(server.create_database())
    for fields in ({"host": "h" * 256}, {"disk": {"tag": "\ud800"}}):
        with pytest.raises(InvalidRequest):
            store.add(new_mapping(**fields))
    assert store.rows() == []


def test_details_reach_no_error_and_no_log(url, open_store, caplog):
    caplog.set_level(logging.DEBUG, "sqlalchemy")
    store = open_store(url)
    row = new_mapping(
        on_host={
            "connection": ConnectionInfo("iscsi", {"auth_password": SECRET})
        }
    )
    store.add(row)
    store.rows()

    with pytest.raises(Taken) as caught:
        store.add(row)

    assert SECRET not in whole_chain(caught.value) + caplog.text


def change(url, statement):
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql(statement)


def check_only_that_row_is_damaged(url, store, damage):
    good = store.add(new_mapping())
    bad = store.add(new_mapping(disk={"tag": "bad", "device_name": "vdb"}))
    change(url, f"UPDATE computevol_mappings SET {damage} WHERE tag = 'bad'")

    first, found = store.rows(host="h")

    assert first == good
    assert found.damaged and found.holds_host
    assert (found.volume_id, found.disk.tag) == (bad.volume_id, "bad")
    (mended,) = store.save(edit(bad, generation=found.generation))
    assert store.rows() == [good, mended]


@pytest.mark.parametrize(
    "damage", ["details = 'x'", "details = '{}'", "state = 'x'"]
)
def test_a_damaged_row_hides_no_other(url, open_store, damage):
    check_only_that_row_is_damaged(url, open_store(url), damage)


@pytest.mark.parametrize(
    "damage",
    [
        "details = CAST(x'7bff' AS TEXT)",
        "details = 7",
        "details = replace(hex(zeroblob(50000)), '0', '[')",
        "serial = CAST(x'ff' AS TEXT)",
        "since = 'yesterday'",
        "generation = 'x'",
    ],
)
def test_sqlite_keeps_any_value_in_any_column(tmp_path, open_store, damage):
    url = f"sqlite:///{tmp_path}/db"
    check_only_that_row_is_damaged(url, open_store(url), damage)


@pytest.mark.parametrize("lost", ["db", "db*"])
def test_a_file_that_is_lost_while_open(tmp_path, open_store, caplog, lost):
    url = f"sqlite:///{tmp_path}/db"
    store = open_store(url)
    store.add(new_mapping())
    for each in list(tmp_path.glob(lost)):
        each.unlink()

    row = store.add(new_mapping())

    assert store.rows() == open_store(url).rows() == [row]
    assert "has been lost" in caplog.text
    assert (tmp_path / "db").stat().st_mode & 0o777 == 0o600


@pytest.fixture
def backed_up(tmp_path, open_store):
    """A store that has a row more than its backup, and the backup's rows."""
    store = open_store(f"sqlite:///{tmp_path}/db")
    kept = store.add(new_mapping())
    store.close()
    shutil.copy(tmp_path / "db", tmp_path / "backup")
    store.add(new_mapping())
    return store, [kept]


def test_a_file_that_is_replaced_while_open(tmp_path, backed_up, caplog):
    store, kept = backed_up

    (tmp_path / "backup").replace(tmp_path / "db")

    assert store.rows() == kept
    assert "has been replaced" in caplog.text


def test_a_file_that_is_overwritten_while_idle(tmp_path, backed_up):
    store, kept = backed_up
    eventually(lambda: not (tmp_path / "db-wal").exists())

    shutil.copy(tmp_path / "backup", tmp_path / "db")

    assert store.rows() == kept


def test_tables_that_are_dropped_while_in_use(url, open_store, caplog):
    store = open_store(url)
    store.add(new_mapping())
    for table in ("computevol_mappings", "computevol_version"):
        change(url, f"DROP TABLE {table}")

    assert store.rows() == []
    assert "has been lost" in caplog.text

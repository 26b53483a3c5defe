"""Bring a database to this release's schema, on first use."""

from __future__ import annotations

import pathlib
import threading

import sqlalchemy as sa

from computevol.adapters import bundle
from computevol.adapters.sql import engines
from computevol.model.errors import ConfigurationError

#: Every migration, oldest first. Listed here because Alembic is slow to load.
REVISIONS = ("0001",)
#: Not Alembic's default, which an agent's own database may have in use.
VERSION_TABLE = "computevol_version"

_NOVA_TABLES = {"block_device_mapping", "instances"}
_LOCK_NUMBER = int.from_bytes(b"compvol", "big")
#: Alembic keeps the migration under way in a global.
_ALEMBIC = threading.Lock()


def ensure(connection: sa.Connection, *, own: bool, timeout: float) -> bool:
    """Whether there was anything to do.

    ``own`` is false for an agent's engine, whose settings are its own.
    """
    with connection.begin():
        if _is_current(connection):
            return False
        if own and connection.dialect.name == "sqlite":
            # One sync per commit, and readers never wait. The file keeps it.
            connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
    from alembic import command, config

    scripts = pathlib.Path(__file__).with_name("migrations")
    settings = config.Config(attributes={"connection": connection})
    try:
        with bundle.on_disk(scripts) as folder, _ALEMBIC, connection.begin():
            location = folder.replace("%", "%%")
            settings.set_main_option("script_location", location)
            _lock(connection, timeout)
            if not _is_current(connection):
                command.upgrade(settings, REVISIONS[-1])
    finally:
        if connection.dialect.name in ("mysql", "mariadb"):
            connection.invalidate()  # The lock ends only with the session.
    return True


def _is_current(connection: sa.Connection) -> bool:
    place = engines.describe(connection.engine.url)
    if connection.dialect.name != "sqlite" and not (
        connection.dialect.default_schema_name
    ):
        raise ConfigurationError(
            f"the store at {place} names no database or schema; add one to "
            "[store] connection"
        )
    tables = set(sa.inspect(connection).get_table_names())
    if tables >= _NOVA_TABLES:
        raise ConfigurationError(
            f"the database at {place} is Nova's; set [store] connection to "
            "a database of computevol's own"
        )
    if VERSION_TABLE not in tables:
        return False
    found = connection.scalar(
        sa.text(f"SELECT version_num FROM {VERSION_TABLE}")
    )
    if found is not None and found not in REVISIONS:
        raise ConfigurationError(
            f"the store at {place} is from a newer release (schema {found}, "
            f"where this one has {REVISIONS[-1]}); upgrade computevol"
        )
    return bool(found == REVISIONS[-1])


def _lock(connection: sa.Connection, timeout: float) -> None:
    """Keep other hosts and processes from migrating at the same time."""
    if connection.dialect.name == "sqlite":
        # An agent's engine may have begun by itself.
        if not connection.connection.in_transaction:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
    elif connection.dialect.name == "postgresql":
        connection.execute(sa.func.pg_advisory_xact_lock(_LOCK_NUMBER))
    elif not connection.scalar(sa.func.get_lock(VERSION_TABLE, timeout)):
        raise TimeoutError("another host is upgrading it")

"""From a URL to an engine that is durable, bounded in time and discreet."""

from __future__ import annotations

import logging
import math
import pathlib
from typing import Any

import sqlalchemy as sa

from computevol.model.errors import ConfigurationError

_EXTRAS = {"mysql": "mysql", "mariadb": "mysql", "postgresql": "postgresql"}
_EXAMPLES = (
    "set [store] connection to sqlite:////PATH, "
    "mysql+pymysql://USER:PASSWORD@HOST/NAME or "
    "postgresql+psycopg://USER:PASSWORD@HOST/NAME, with any @ in the "
    "password written as %40"
)


def create(given: str | sa.URL, timeout: float) -> sa.Engine:
    """Opens no connection."""
    url = _parse(given)
    backend = url.get_backend_name()
    try:
        return _create(url, backend, timeout)
    except ImportError:
        problem = (
            f"the store's driver {url.drivername} is not installed; install "
            f"computevol's '{_EXTRAS.get(backend)}' extra, and {_EXAMPLES}"
        )
    except (sa.exc.ArgumentError, TypeError, ValueError):
        problem = f"the store's URL has a wrong driver or option; {_EXAMPLES}"
    raise ConfigurationError(problem)


def discreet(engine: sa.Engine) -> sa.Engine:
    """A view of the engine that logs neither parameters nor results."""
    view = engine.execution_options()
    view.hide_parameters = True
    view.logger = logging.Logger(__name__, logging.WARNING)
    return view


def describe(url: sa.URL) -> str:
    """Where the store is, with no secret."""
    if url.get_backend_name() == "sqlite":
        return url.database or "memory"
    return url.set(query={}).render_as_string(hide_password=True)


def file_of(url: sa.URL) -> pathlib.Path | None:
    if url.get_backend_name() != "sqlite":
        return None
    return pathlib.Path(url.database or "")


def _parse(given: str | sa.URL) -> sa.URL:
    try:
        url = sa.engine.make_url(given)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.engine.URL.create("unknown")
    if url.get_backend_name() == "sqlite":
        # A store in memory would forget every attachment.
        good = url.database not in (None, "", ":memory:") and not url.query
    else:
        # After a bare @, the rest of the password would pass for the host.
        good = (
            url.get_backend_name() in _EXTRAS
            and "@" not in f"{url.host}{url.database}"
        )
    if not good:
        raise ConfigurationError(f"the store's URL is not usable; {_EXAMPLES}")
    return url


def _create(url: sa.URL, backend: str, timeout: float) -> sa.Engine:
    seconds = max(1, math.ceil(timeout))
    arguments: dict[str, Any]
    if backend == "sqlite":
        arguments = {"timeout": timeout, "check_same_thread": False}
        setup = "PRAGMA synchronous = FULL"
    elif backend == "postgresql":
        arguments = {
            "connect_timeout": seconds,
            "keepalives_idle": seconds,
            "tcp_user_timeout": seconds * 1000,
            "client_encoding": "utf8",
        }
        setup = f"SET lock_timeout = {seconds * 1000}"
    else:
        arguments = {
            "connect_timeout": seconds,
            "read_timeout": seconds + 2,
            "write_timeout": seconds + 2,
            "charset": "utf8mb4",
        }
        setup = (
            f"SET innodb_lock_wait_timeout = {seconds}, "
            f"lock_wait_timeout = {seconds}, sql_mode = 'TRADITIONAL'"
        )
    engine = sa.create_engine(
        url,
        connect_args=arguments,
        poolclass=sa.pool.QueuePool,
        pool_timeout=seconds,
    )

    @sa.event.listens_for(engine, "connect")
    def set_up(connection: Any, record: Any) -> None:
        cursor = connection.cursor()
        cursor.execute(setup)
        cursor.close()
        connection.commit()

    return engine

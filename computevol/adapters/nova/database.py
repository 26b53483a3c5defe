"""Reaching a database that is not ours: nothing is ever created in it."""

from __future__ import annotations

import urllib.parse
from collections.abc import Callable
from typing import Any, TypeVar

import sqlalchemy as sa

from computevol.adapters.sql import engines, errors
from computevol.adapters.sql.errors import Trouble
from computevol.model.errors import (
    ComputeVolError,
    ConfigurationError,
    Unavailable,
)

T = TypeVar("T")

_NOT_NOVAS = (
    "is not one that computevol knows ({why}); [nova] database_connection "
    "must name the database of a cell, which is neither nova_api nor cell0"
)
_MISCONFIGURED = {
    Trouble.READ_ONLY: "is read-only ({why}); name its primary server, or "
    "run as the file's owner",
    Trouble.DENIED: "refuses this account ({why}); check [nova] "
    "database_connection, and that it may SELECT and, for a change, UPDATE "
    "the table",
    Trouble.DAMAGED: _NOT_NOVAS,
}


class Database:
    def __init__(self, url: str, timeout: float) -> None:
        self._engine = engines.discreet(_engine(url, timeout))

    def run(self, work: Callable[[sa.Connection], T]) -> T:
        """One transaction. ``work`` must be safe to repeat."""
        try:
            with self._engine.begin() as connection:
                return work(connection)
        except errors.CAUGHT as error:
            failure = self._explain(error)
        # Raised out here, with no context: that holds the parameters.
        raise failure

    def unrecognised(self, why: str) -> ConfigurationError:
        return ConfigurationError(self._say(_NOT_NOVAS, why))

    def close(self) -> None:
        self._engine.pool.dispose()

    def _explain(self, error: Exception) -> ComputeVolError:
        why = errors.reason(error, self._engine.url)
        if text := _MISCONFIGURED.get(errors.classify(error)):
            return ConfigurationError(self._say(text, why))
        text = "cannot be used now ({why}); check it, and try again"
        return Unavailable(self._say(text, why), patience=2)

    def _say(self, text: str, why: str) -> str:
        where = engines.describe(self._engine.url)
        return f"Nova's database at {where} {text.format(why=why)}"


def _engine(text: str, timeout: float) -> sa.Engine:
    try:
        engine = engines.create(_usable(text), timeout)
    except (ConfigurationError, sa.exc.ArgumentError, ValueError):
        raise ConfigurationError(
            "[nova] database_connection is not usable; install computevol's "
            "'nova' extra, and set it to mysql+pymysql://USER:PASSWORD@HOST/"
            "NAME, with any @ in the password written as %40, or to "
            "sqlite:////PATH"
        ) from None
    if path := engines.file_of(engine.url):
        existing = f"file:{urllib.parse.quote(str(path.absolute()))}?mode=rw"

        @sa.event.listens_for(engine, "do_connect")
        def never_create(
            dialect: Any, record: Any, names: Any, options: Any
        ) -> None:
            names[0], options["uri"] = existing, True

    return engine


def _usable(text: str) -> sa.URL:
    """The URL, less what only Nova's own installation has."""
    url = sa.engine.make_url(text).difference_update_query(["plugin"])
    if url.drivername in ("mysql", "mariadb"):
        return url.set(drivername="mysql+pymysql")
    return url

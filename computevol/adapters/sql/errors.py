"""What each database's errors mean, in words that hold no secret."""

from __future__ import annotations

import enum
import errno
import re
import sqlite3

import sqlalchemy as sa

from computevol.adapters.sql import engines
from computevol.model.errors import (
    ComputeVolError,
    ConfigurationError,
    InvalidRequest,
    Taken,
    Unavailable,
)


class Trouble(enum.Enum):
    """The error to raise, and what it says of the store."""

    LOCKED = (
        Unavailable,
        "is locked by another program{why}; try again when that has finished",
    )
    LOST = (
        Unavailable,
        "cannot be reached{why}; check the database, and try again",
    )
    FULL = (Unavailable, "is full{why}; free some space, and try again")
    READ_ONLY = (
        ConfigurationError,
        "is read-only{why}; make it writable, or run as its owner",
    )
    DENIED = (
        ConfigurationError,
        "cannot be opened{why}; check [store] connection and this user's "
        "rights to it",
    )
    DAMAGED = (
        ConfigurationError,
        "is not a database of computevol's, or is damaged{why}; check "
        "[store] connection, or restore it from a backup",
    )
    # The database's own text would quote the values.
    DUPLICATE = (
        Taken,
        "already has that volume or that device name for the instance; see "
        "'computevol volume-attachments'",
    )
    UNFIT = (
        InvalidRequest,
        "cannot hold a value that is too long or is not text; change it",
    )


#: By SQLite's own words: its codes reach Python only from 3.11 on.
_SQLITE = {
    "is locked|locking protocol": Trouble.LOCKED,
    "disk is full|SQLITE_IOERR_(WRITE|SHMSIZE)": Trouble.FULL,
    "readonly database": Trouble.READ_ONLY,
    "unable to open|permission denied": Trouble.DENIED,
    "malformed|not a database|file format|no such|no column": Trouble.DAMAGED,
}
_MARIADB = {
    **dict.fromkeys((1020, 1205, 1213), Trouble.LOCKED),
    **dict.fromkeys((1021, 1114), Trouble.FULL),
    **dict.fromkeys((1036, 1290, 1792, 1836), Trouble.READ_ONLY),
    **dict.fromkeys((1044, 1045, 1046, 1049), Trouble.DENIED),
    **dict.fromkeys((1130, 1142, 1143, 1698), Trouble.DENIED),
    **dict.fromkeys((1054, 1146), Trouble.DAMAGED),
}
#: By SQLSTATE, or by its class.
_POSTGRESQL = {
    **dict.fromkeys(("40001", "40P01", "55P03"), Trouble.LOCKED),
    "53100": Trouble.FULL,
    "25006": Trouble.READ_ONLY,
    **dict.fromkeys(("28", "3D", "3F", "42501"), Trouble.DENIED),
    "42": Trouble.DAMAGED,
}
#: PostgreSQL's client gives no SQLSTATE for a refused login.
_REFUSED_LOGIN = re.compile(
    "does not exist|authentication failed|pg_hba|no password|permission denied"
    "|invalid connection option"
)
_SYSTEM = {
    errno.ENOSPC: Trouble.FULL,
    errno.EDQUOT: Trouble.FULL,
    errno.EROFS: Trouble.READ_ONLY,
}

#: All that a call on the database can raise. A driver raises TypeError for
#: an option in the URL that it does not know.
CAUGHT = (
    sa.exc.SQLAlchemyError,
    OSError,
    OverflowError,
    TypeError,
    UnicodeError,
)


def classify(error: Exception) -> Trouble:
    if isinstance(error, sa.exc.IntegrityError):
        return Trouble.DUPLICATE
    if isinstance(error, (sa.exc.DataError, OverflowError, UnicodeError)):
        return Trouble.UNFIT
    if isinstance(error, (sa.exc.TimeoutError, TimeoutError)):
        return Trouble.LOCKED
    if isinstance(error, OSError):
        return _SYSTEM.get(error.errno or 0, Trouble.DENIED)
    if not isinstance(error, sa.exc.DBAPIError) or error.orig is None:
        return Trouble.DENIED
    return _from_driver(error.orig) or Trouble.LOST


def _from_driver(error: BaseException) -> Trouble | None:
    if isinstance(error, sqlite3.Error):
        said = f"{error} {getattr(error, 'sqlite_errorname', '')}"
        return next(
            (v for k, v in _SQLITE.items() if re.search(k, said)), None
        )
    # PyMySQL has SQLSTATEs too, but its numbers say more.
    if error.args and isinstance(error.args[0], int):
        return _MARIADB.get(error.args[0])
    if state := getattr(error, "sqlstate", getattr(error, "pgcode", None)):
        return _POSTGRESQL.get(state) or _POSTGRESQL.get(state[:2])
    return Trouble.DENIED if _REFUSED_LOGIN.search(str(error)) else None


def reason(error: Exception, url: sa.URL) -> str:
    """The database's own words, with no secret."""
    cause = getattr(error, "orig", None) or error
    # Only the first line: PostgreSQL goes on to quote the row.
    why = str(cause.args[-1] if cause.args else cause).partition("\n")[0]
    for password in filter(None, (url.password, url.query.get("password"))):
        why = why.replace(str(password), "***")
    return why


def explain(
    trouble: Trouble, error: Exception, url: sa.URL
) -> ComputeVolError:
    why = reason(error, url)
    kind, text = trouble.value
    error_class: type[ComputeVolError] = kind
    return error_class(
        f"the store at {engines.describe(url)} " + text.format(why=f" ({why})")
    )

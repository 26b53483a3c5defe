"""The mappings, in SQLite, MariaDB or PostgreSQL."""

from computevol.store.sql import SqlStore

__all__ = ["SqlStore"]

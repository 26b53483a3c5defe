"""The mappings, in SQLite, MariaDB or PostgreSQL."""

from computevol.adapters.store.sql import SqlStore

__all__ = ["SqlStore"]

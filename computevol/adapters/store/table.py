"""The one table, and how a ``Mapping`` lies in it."""

from __future__ import annotations

from collections import abc
from typing import Any

import sqlalchemy as sa

from computevol.adapters.store import codec
from computevol.adapters.store.salvage import salvage
from computevol.model import Mapping, limits

METADATA = sa.MetaData()

MAPPINGS = sa.Table(
    "computevol_mappings",
    METADATA,
    sa.Column("id", sa.BigInteger, primary_key=True),
    sa.Column("uuid", sa.String(64), nullable=False),
    sa.Column("instance_uuid", sa.String(64), nullable=False),
    sa.Column("volume_id", sa.String(64), nullable=False),
    sa.Column("host", sa.String(255), nullable=False),
    sa.Column("goal", sa.String(32), nullable=False),
    sa.Column("state", sa.String(32), nullable=False),
    sa.Column("since", sa.DateTime, nullable=False),
    sa.Column("generation", sa.BigInteger, nullable=False),
    sa.Column("attachment_id", sa.String(64)),
    sa.Column("device_name", sa.String(255)),
    sa.Column("disk_bus", sa.String(32), nullable=False),
    sa.Column("device_type", sa.String(32), nullable=False),
    sa.Column("serial", sa.Text),
    sa.Column("alias", sa.Text),
    sa.Column("boot_index", sa.Integer),
    sa.Column("tag", sa.Text),
    sa.Column("read_only", sa.Boolean, nullable=False),
    sa.Column("multiattach", sa.Boolean, nullable=False),
    sa.Column("delete_on_termination", sa.Boolean, nullable=False),
    sa.Column("source_type", sa.String(32), nullable=False),
    sa.Column("destination_type", sa.String(32), nullable=False),
    sa.Column("snapshot_id", sa.String(64)),
    sa.Column("image_id", sa.String(64)),
    sa.Column("volume_name", sa.Text),
    sa.Column("volume_size", sa.Integer),
    sa.Column("volume_type", sa.Text),
    # NULL for a pending release, which takes it out of both rules below:
    # MariaDB has no partial indexes, but no database finds two NULLs equal.
    sa.Column("live", sa.Boolean),
    sa.Column("unfinished", sa.Boolean, nullable=False),
    # The private fields, as JSON. They hold passwords.
    sa.Column("details", sa.Text, nullable=False),
    sa.UniqueConstraint("uuid", name="computevol_uuid"),
    sa.UniqueConstraint(
        "instance_uuid", "volume_id", "host", "live", name="computevol_once"
    ),
    sa.UniqueConstraint(
        "instance_uuid", "host", "device_name", "live", name="computevol_name"
    ),
    sa.Index("computevol_by_host", "host", "unfinished"),
    sa.Index("computevol_by_volume", "volume_id", "host"),
    sa.Index("computevol_unfinished", "unfinished"),
)

#: Every column, read such that one row's damage fails no query.
READ = [
    *(each for each in MAPPINGS.c if each.name not in ("since", "details")),
    sa.type_coerce(MAPPINGS.c.since, sa.types.NullType).label("since"),
    sa.func.substr(MAPPINGS.c.details, 1, limits.ROW + 1).label("details"),
]


def to_columns(row: Mapping) -> dict[str, Any]:
    return codec.encode(row) | {
        "live": None if row.release_pending else True,
        "unfinished": row.unfinished,
    }


def to_row(columns: abc.Mapping[Any, Any]) -> Mapping:
    try:
        return codec.decode(columns)
    except codec.DAMAGE:
        pass  # The error holds the details, so it must not be a context.
    return salvage(columns)

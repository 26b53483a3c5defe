"""Create the table of mappings.

MariaDB commits each statement by itself, so each can be repeated.
"""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0001"
down_revision = None

TABLE = "computevol_mappings"
INDEXES = {
    "computevol_by_host": ["host", "unfinished"],
    "computevol_by_volume": ["volume_id", "host"],
    "computevol_unfinished": ["unfinished"],
}


def upgrade() -> None:
    connection = op.get_bind()
    if TABLE not in sa.inspect(connection).get_table_names():
        _create_table(connection.dialect)
    made = {i["name"] for i in sa.inspect(connection).get_indexes(TABLE)}
    for name, columns in INDEXES.items():
        if name not in made:
            op.create_index(name, TABLE, columns)


def _create_table(dialect: sa.engine.Dialect) -> None:
    on_mysql = dialect.name in ("mysql", "mariadb")
    key = sa.Integer if dialect.name == "sqlite" else sa.BigInteger
    moment = mysql.DATETIME(fsp=6) if on_mysql else sa.DateTime()
    long_text = mysql.MEDIUMTEXT if on_mysql else sa.Text
    # The default collations ignore case and trailing spaces.
    mariadb = getattr(dialect, "is_mariadb", False)
    exact = "utf8mb4_nopad_bin" if mariadb else "utf8mb4_0900_bin"
    op.create_table(
        TABLE,
        sa.Column("id", key, primary_key=True),
        sa.Column("uuid", sa.String(64), nullable=False),
        sa.Column("instance_uuid", sa.String(64), nullable=False),
        sa.Column("volume_id", sa.String(64), nullable=False),
        sa.Column("host", sa.String(255), nullable=False),
        sa.Column("goal", sa.String(32), nullable=False),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("since", moment, nullable=False),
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
        sa.Column("live", sa.Boolean),
        sa.Column("unfinished", sa.Boolean, nullable=False),
        sa.Column("details", long_text, nullable=False),
        sa.UniqueConstraint("uuid", name="computevol_uuid"),
        sa.UniqueConstraint(
            "instance_uuid",
            "volume_id",
            "host",
            "live",
            name="computevol_once",
        ),
        sa.UniqueConstraint(
            "instance_uuid",
            "host",
            "device_name",
            "live",
            name="computevol_name",
        ),
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate=exact,
        mariadb_engine="InnoDB",
        mariadb_charset="utf8mb4",
        mariadb_collate=exact,
    )

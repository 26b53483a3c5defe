"""Alembic runs this, on the connection that ``schema.ensure`` has locked."""

from alembic import context

from computevol.adapters.store.schema import VERSION_TABLE

context.configure(
    connection=context.config.attributes["connection"],
    version_table=VERSION_TABLE,
)
context.run_migrations()

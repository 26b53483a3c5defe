"""Alembic's scripts. List each new revision in ``schema.REVISIONS``."""

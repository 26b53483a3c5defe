"""Nova's own table of mappings, in the database of one cell."""

from computevol.adapters.nova.adapter import NovaTables

__all__ = ["NovaTables"]

"""The base class of a storage protocol that another package provides."""

from computevol.adapters.host.plugin import Protocol

__all__ = ["Protocol"]

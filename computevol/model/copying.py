"""Changing frozen data, which the loop does at every step."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    # So mypy checks each field's name and type.
    from dataclasses import replace as replace
else:

    def replace(old, **changes):
        """``dataclasses.replace``, without its cost for each other field."""
        new = object.__new__(type(old))
        object.__setattr__(new, "__dict__", vars(old) | changes)
        return new

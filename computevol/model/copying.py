"""Changing frozen data, which the loop does at every step."""

from __future__ import annotations

from typing import Any, TypeVar

T = TypeVar("T")


def changed(old: T, changes: dict[str, Any]) -> T:
    """``dataclasses.replace``, without its cost for each unchanged field."""
    fields = vars(old) | changes
    if len(fields) != len(vars(old)):
        raise TypeError(f"no such field: {changes.keys() - vars(old).keys()}")
    new = object.__new__(type(old))
    object.__setattr__(new, "__dict__", fields)
    return new

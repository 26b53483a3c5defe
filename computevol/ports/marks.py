"""Which of a port's methods have an effect."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

Method = TypeVar("Method", bound=Callable[..., object])

#: Such as ``cinder.delete``: the port's name in lower case, and the method's.
CHANGES: set[str] = set()


def change(method: Method) -> Method:
    """The engine never goes on without such a call's answer."""
    CHANGES.add(method.__qualname__.lower())
    return method

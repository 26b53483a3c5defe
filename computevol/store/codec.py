"""Dataclasses to JSON and back, guided by their type hints.

A missing key takes the field's default and an unknown one is dropped, so a
private field comes and goes without a migration. What is typed ``Any`` must
be plain JSON data.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import json
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

Reader = Callable[[Any], Any]


def dumps(value: Any) -> str:
    return json.dumps(value, default=_plain, separators=(",", ":"))


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return {field.name: getattr(value, field.name) for field in fields}
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, frozenset):
        return sorted(value)
    raise TypeError(f"cannot store a {type(value).__name__}")


@functools.cache
def reader(hint: Any) -> Reader:
    """The function that turns JSON data into a value of this type."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        (kind,) = (arg for arg in args if arg is not types.NoneType)
        if (some := reader(kind)) is _as_it_is:
            return some
        return lambda data: None if data is None else some(data)
    if origin is frozenset or (origin is tuple and args[-1] is ...):
        item = reader(args[0])
        return lambda data: origin(map(item, data))
    if origin is tuple:
        items = [reader(arg) for arg in args]
        return lambda data: tuple(
            read(part) for read, part in zip(items, data, strict=True)
        )
    if origin in (Mapping, dict):
        value = reader(args[1])
        return lambda data: {key: value(data[key]) for key in data}
    if isinstance(hint, enum.EnumType):
        return hint
    if dataclasses.is_dataclass(hint):
        return _dataclass_reader(hint)
    return _as_it_is


def _as_it_is(data: Any) -> Any:
    return data


def _dataclass_reader(cls: Any) -> Reader:
    hints = typing.get_type_hints(cls)
    fields = {f.name: reader(hints[f.name]) for f in dataclasses.fields(cls)}
    nested = {n: read for n, read in fields.items() if read is not _as_it_is}
    return lambda data: cls(
        **{n: data[n] for n in fields if n in data}
        | {n: read(data[n]) for n, read in nested.items() if n in data}
    )

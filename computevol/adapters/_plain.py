"""Between the model's frozen data and what JSON can carry, by type hints.

A field that has its default is left out. A key that no field has is ignored.
"""

from __future__ import annotations

import ast
import dataclasses
import datetime
import enum
import functools
import sys
from collections import abc
from typing import Any, Callable, TypeVar, cast

T = TypeVar("T")
Decoder = Callable[[Any], Any]


class Misfit(ValueError):
    """A value is not what its field takes. Its text quotes no value."""

    #: The fields that lead to it, from the outermost.
    where: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{'.'.join(self.where) or 'it'} {self.args[0]}"


def encode(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.name.lower()
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, datetime.datetime):
        return value.isoformat()
    kind: type = type(value)
    if dataclasses.is_dataclass(value):
        return {
            name: encode(getattr(value, name))
            for name, default in _defaults(kind).items()
            if getattr(value, name) != default
        }
    if isinstance(value, abc.Mapping):
        return {key: encode(each) for key, each in value.items()}
    ordered = sorted(value) if isinstance(value, abc.Set) else value
    return [encode(each) for each in ordered]


def decode(kind: type[T], data: Any) -> T:
    """Raises ``Misfit``."""
    given, values = _exactly(dict, "an object", data), {}
    for name, (decoder, required) in _decoders(cast(type, kind)).items():
        try:
            if name in given:
                values[name] = decoder(given[name])
            elif required:
                raise Misfit("is missing")
        except Misfit as misfit:
            misfit.where = (name, *misfit.where)
            raise
    return kind(**values)


@functools.cache
def _defaults(kind: Any) -> dict[str, Any]:
    return {
        field.name: field.default
        if field.default_factory is dataclasses.MISSING
        else field.default_factory()
        for field in dataclasses.fields(kind)
    }


@functools.cache
def _decoders(kind: Any) -> dict[str, tuple[Decoder, bool]]:
    """Python 3.9 cannot evaluate ``X | None``, so each hint is parsed."""
    names = vars(sys.modules[kind.__module__])
    return {
        field.name: (
            _of_hint(ast.parse(str(field.type), mode="eval").body, names),
            _defaults(kind)[field.name] is dataclasses.MISSING,
        )
        for field in dataclasses.fields(kind)
    }


def _of_hint(hint: ast.expr, names: dict[str, Any]) -> Decoder:
    if isinstance(hint, ast.BinOp):
        sides = _of_hint(hint.left, names), _of_hint(hint.right, names)
        return functools.partial(_either, *sides)
    if not isinstance(hint, ast.Subscript):
        return _of_class(eval(ast.unparse(hint), names))
    outer = eval(ast.unparse(hint.value), names)
    inner = getattr(hint.slice, "elts", [hint.slice])
    parts = [_of_hint(e, names) for e in inner if ast.unparse(e) != "..."]
    if issubclass(outer, abc.Mapping):
        return lambda data: {
            key: parts[1](each)
            for key, each in _exactly(dict, "an object", data).items()
        }
    if outer is tuple and len(parts) == len(inner):
        return functools.partial(_fixed, parts)
    make = frozenset if issubclass(outer, abc.Set) else tuple
    return lambda data: make(map(parts[0], _exactly(list, "a list", data)))


def _of_class(kind: Any) -> Decoder:
    if kind is Any:
        return lambda data: data
    if dataclasses.is_dataclass(kind):
        return functools.partial(decode, kind)  # type: ignore[arg-type]
    if kind is datetime.datetime:
        return _time
    if kind is float:
        return _number
    if isinstance(kind, enum.EnumMeta):
        return functools.partial(_member, kind)
    return functools.partial(_exactly, *_SIMPLE[kind])


_SIMPLE: dict[object, tuple[type, str]] = {
    None: (type(None), "null"),
    str: (str, "text"),
    int: (int, "a whole number"),
    bool: (bool, "true or false"),
}


def _exactly(kind: type, words: str, data: Any) -> Any:
    if type(data) is not kind:
        raise Misfit(f"is not {words}")
    return data


def _number(data: Any) -> Any:
    return data if type(data) is int else _exactly(float, "a number", data)


def _either(first: Decoder, second: Decoder, data: Any) -> Any:
    try:
        return first(data)
    except Misfit as misfit:
        try:
            return second(data)
        except Misfit:
            raise misfit from None


def _fixed(parts: list[Decoder], data: Any) -> tuple[Any, ...]:
    if len(_exactly(list, "a list", data)) != len(parts):
        raise Misfit(f"is not a list of {len(parts)}")
    return tuple(decoder(each) for decoder, each in zip(parts, data))


def _time(data: Any) -> datetime.datetime:
    text = _exactly(str, "a time", data).replace("Z", "+00:00")
    try:
        when = datetime.datetime.fromisoformat(text)
        when = when if when.tzinfo else when.replace(tzinfo=_UTC)
        return when.astimezone(_UTC)
    except (OverflowError, ValueError):
        raise Misfit("is not a time") from None


_UTC = datetime.timezone.utc


def _member(kind: Any, data: Any) -> Any:
    try:
        return kind[_exactly(str, "a word", data).upper()]
    except KeyError:
        raise Misfit("is not a word that this release knows") from None

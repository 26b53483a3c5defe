"""How much is taken in. Each limit is well above real use."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterable
from typing import Any, TypeVar

from computevol.model.errors import InvalidRequest

T = TypeVar("T")
KIB, MIB = 1024, 1024**2

#: The characters of a name, a tag or a zone.
TEXT = 255
#: The volumes of one call, and the disks of one ``with_disks``.
VOLUMES = 256
#: In GiB, which Cinder and the store keep in 32 bits.
VOLUME_SIZE = 2**31 - 1
#: The findings given to one repair.
FINDINGS = 100_000
#: A year. A call's timeout that is longer is taken for none.
SECONDS = 365 * 24 * 3600
#: The characters of XML given to ``with_disks``, and how deep it may nest.
XML, XML_DEPTH = 4 * MIB, 100

#: The configuration files, and their bytes in all.
CONFIG_FILES, CONFIG_BYTES = 256, 2 * MIB
#: The characters of one value, and of what its ``$variables`` expand to.
CONFIG_VALUE = 16 * KIB
#: The seconds in which a file that is a pipe must end.
PIPE_SECONDS = 3

#: The characters of connection info as JSON, and the items of a list in it.
CONNECTION_INFO, PATHS = 128 * KIB, 256
#: The characters of one row's details in the store.
ROW = MIB


def listed(values: Iterable[T], limit: int, what: str) -> list[T]:
    """The items of an iterable, which may be one that never ends."""
    if isinstance(values, (str, bytes)) or not isinstance(values, Iterable):
        raise InvalidRequest(f"give the {what} as a list")
    found = list(itertools.islice(values, limit + 1))
    if len(found) > limit:
        raise InvalidRequest(
            f"there are too many {what}; give at most {limit:,} at a time"
        )
    return found


def shown(value: object) -> str:
    """A wrong value for a message, in a few characters whatever its size."""
    if isinstance(value, str):
        return repr(value[:80])
    small = isinstance(value, int) and abs(value) < 10**20
    if small or value is None or isinstance(value, float):
        return repr(value)
    return f"a value of the type {type(value).__name__}"


_PLAIN: dict[str, tuple[type, ...]] = {
    "str": (str,),
    "int": (int,),
    "float": (float, int),
    "bool": (bool,),
    "None": (type(None),),
}


def mistyped(record: Any) -> str | None:
    """The first plain field of a dataclass that has another type's value."""
    values = vars(record)
    for name, types in _plain_fields(record.__class__):
        if type(values[name]) not in types:
            return name
    return None


@functools.cache
def _plain_fields(cls: Any) -> list[tuple[str, tuple[type, ...]]]:
    hints = {f.name: str(f.type).split(" | ") for f in dataclasses.fields(cls)}
    return [
        (name, tuple(kind for word in words for kind in _PLAIN[word]))
        for name, words in hints.items()
        if set(words) <= _PLAIN.keys()
    ]

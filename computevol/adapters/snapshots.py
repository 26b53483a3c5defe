"""The file of ``explain --save`` and ``--load``."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Sequence

from computevol.adapters import _plain, files
from computevol.model.errors import InvalidRequest
from computevol.model.explanation import Reading

#: It rises only when a key changes its meaning. New keys need no new version.
VERSION = 1
MAX_BYTES = 128 * 1024**2
_MARK = "computevol_snapshot"


@dataclasses.dataclass(frozen=True)
class _File:
    computevol_snapshot: int
    readings: tuple[Reading, ...]


def save(name: str | os.PathLike[str], readings: Sequence[Reading]) -> None:
    text = json.dumps(_plain.encode(_File(VERSION, tuple(readings)))) + "\n"
    if len(text) > MAX_BYTES:
        raise InvalidRequest(
            f"the snapshot is larger than {MAX_BYTES >> 20} MiB, which is the "
            "most that --load takes; name a volume or a server"
        )
    path = os.path.realpath(name)
    if os.path.exists(path) and not os.path.isfile(path):
        raise InvalidRequest(f"cannot save to {name}: it is not a plain file")
    try:
        files.replace(path, text)
    except OSError as error:
        why = error.strerror
        raise InvalidRequest(f"cannot save to {name}: {why}") from None


def load(name: str | os.PathLike[str]) -> tuple[Reading, ...]:
    try:
        return _readings(json.loads(_content(name)))
    except OSError as error:
        why = error.strerror or "it cannot be read"
    except RecursionError:
        why = "it is nested far more deeply than any snapshot"
    except json.JSONDecodeError as error:
        why = (
            f"it is cut short, or is not JSON (line {error.lineno}, column "
            f"{error.colno}); copy the whole file that explain --save wrote"
        )
    except UnicodeDecodeError:
        why = "it is not text; unpack it, if it is compressed"
    except _plain.Misfit as misfit:
        why = f"it is damaged: {misfit}"
    except ValueError as error:
        why = str(error)
    raise InvalidRequest(f"cannot load {name}: {why}")


def _content(name: str | os.PathLike[str]) -> bytes:
    # A pipe has no size, so the read is bounded too.
    if os.stat(name).st_size <= MAX_BYTES:
        content = files.read(os.fspath(name), MAX_BYTES)
        if len(content) <= MAX_BYTES:
            return content
    raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")


def _readings(data: object) -> tuple[Reading, ...]:
    version = data.get(_MARK) if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("it is not a file that explain --save wrote")
    if version > VERSION:
        raise ValueError(
            f"its format is version {version}, and this release reads up to "
            f"{VERSION}; upgrade computevol"
        )
    if readings := _plain.decode(_File, data).readings:
        return readings
    raise ValueError("it holds no snapshot")

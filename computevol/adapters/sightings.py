"""What ``repair --unattended`` remembers from one run to the next."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Mapping
from typing import Any, TypeVar

from computevol.adapters import _ownership, _plain, files
from computevol.model.errors import Unavailable

T = TypeVar("T")
_MAX_BYTES = 1024**2


def load(path: str, kind: type[T]) -> dict[str, T]:
    """A file that is lost or damaged only makes the findings wait again."""
    with contextlib.suppress(
        AttributeError, OSError, RecursionError, ValueError
    ):
        data = json.loads(files.read(path, _MAX_BYTES))
        return {key: _plain.decode(kind, each) for key, each in data.items()}
    return {}


def save(path: str, sightings: Mapping[str, Any]) -> None:
    try:
        _ownership.make_folder(os.path.dirname(path))
        files.replace(path, json.dumps(_plain.encode(sightings)))
    except OSError as error:
        raise Unavailable(
            f"cannot write {path}: {error.strerror}; check state_path"
        ) from None

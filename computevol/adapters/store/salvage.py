"""What the columns of a damaged row still say."""

from __future__ import annotations

import contextlib
import datetime
from collections import abc
from typing import Any

from computevol.adapters.store import codec
from computevol.model import Mapping, UnansweredCreate, replace

#: Stands for one that cannot be read, and so matches any.
ANY_GENERATION = -1
_NAMES = ("uuid", "instance_uuid", "volume_id", "host")
#: A row of which nothing is known may hold a disk, and have work to do.
_UNKNOWN = {
    "goal": "attached",
    "state": "attaching",
    "since": datetime.datetime(1970, 1, 1),
    "generation": ANY_GENERATION,
    "details": '{"device":null}',
}


def salvage(columns: abc.Mapping[str, Any]) -> Mapping:
    kept = _UNKNOWN | {name: str(columns[name]) for name in _NAMES}
    for name in columns.keys() - {"details"}:
        with contextlib.suppress(*codec.DAMAGE):
            codec.decode(kept | {name: columns[name]})
            kept[name] = columns[name]
    found = codec.decode(kept)
    # Any attachment of its instance may be its own.
    cinder = replace(found.cinder, unanswered_create=UnansweredCreate.ANY)
    return replace(found, damaged=True, cinder=cinder)

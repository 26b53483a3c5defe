"""``explain --load``: the same judgement, of readings that were saved."""

from __future__ import annotations

import shlex
from collections import abc
from collections.abc import Sequence

from computevol.model import replace
from computevol.model.errors import ComputeVolError, InvalidRequest, NotFound
from computevol.model.explanation import (
    HEALTHY,
    PARTLY_SEEN,
    Entry,
    Explanation,
    Reading,
)
from computevol.policy.explanation import entries, subjects

#: What a snapshot raises that names a thing which it does not hold.
_BROKEN = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    ComputeVolError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


def explain(
    files: abc.Mapping[str, Sequence[Reading]], given: str | None
) -> Explanation:
    readings = tuple(each for some in files.values() for each in some)
    found = _entries(readings)
    if found is None:
        alone = [name for name in files if _entries(files[name]) is None]
        raise InvalidRequest(
            f"cannot load {', '.join(alone or files)}: its parts contradict "
            "each other, or an id is not one; save it again, unedited"
        )
    if given is not None:
        subject = subjects.in_readings(given, readings)
        found = entries.about(subject, found) if subject else ()
        if all(each.is_of_a_place for each in found):
            raise NotFound(
                f"the snapshots say nothing of {given!r}; leave it out to see "
                "what they hold"
            )
        if subject and not _has_all_of(subject, readings):
            found = tuple(map(_in_part, found))
    return Explanation(found, readings)


def _has_all_of(
    subject: subjects.Subject, readings: Sequence[Reading]
) -> bool:
    return subject.volume_id is not None or any(
        each.snapshot.volume_id is None for each in readings
    )


def _in_part(entry: Entry) -> Entry:
    if entry.verdict != HEALTHY:
        return entry
    said = (
        "the files were saved for one volume, and the server may have others"
    )
    return replace(
        entry, verdict=PARTLY_SEEN, message=f"{entry.message}, but {said}"
    )


def _entries(readings: Sequence[Reading]) -> tuple[Entry, ...] | None:
    try:
        found = entries.entries(readings)
        return found if all(map(_is_fit_to_paste, found)) else None
    except _BROKEN:
        return None


def _is_fit_to_paste(entry: Entry) -> bool:
    """Its command is made of what the file says, whoever wrote that."""
    ids = filter(None, (entry.instance_id, entry.volume_id))
    command = (entry.finding.next_command if entry.finding else None) or ""
    return shlex.join(shlex.split(command)) == command and all(
        shlex.quote(each) == each and not each.startswith("-") for each in ids
    )

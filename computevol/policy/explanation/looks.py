"""What ``explain`` makes of its first looks, and what it reads next."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from computevol.model import Snapshot
from computevol.model.explanation import BUSY, HEALTHY, WRONG, Entry
from computevol.policy.diagnosis.diagnose import Case
from computevol.policy.explanation.views import Ids

#: For how many entries the past is read, at one call to Cinder for each.
TRACED = 32


def is_blinder(second: Iterable[Snapshot], first: Iterable[Snapshot]) -> bool:
    """A place that has failed since must not hide what the first look saw."""
    later, earlier = (
        sum(len(s.unread) for s in one) for one in (second, first)
    )
    return later > earlier


def passing(cases: Iterable[Case], sure: Iterable[Case]) -> tuple[Ids, ...]:
    keys = {each.key for each in sure}
    return tuple(
        (each.finding.instance_id, each.finding.volume_id)
        for each in cases
        if each.key not in keys
    )


def show_nothing(found: Iterable[Entry]) -> bool:
    """Whether every place was read, and none has a trace of the id."""
    return all(e.verdict == HEALTHY and not e.instance_id for e in found)


def to_trace(
    found: Sequence[Entry], *, named: bool
) -> tuple[set[str], set[str], set[str]]:
    """The instances to name, and the instances and volumes to trace."""
    some = [e for e in found if named or e.verdict in (WRONG, BUSY)][:TRACED]
    return (
        {each.instance_id for each in found if each.instance_id},
        {each.instance_id for each in some if each.instance_id},
        {each.volume_id for each in some if each.volume_id},
    )

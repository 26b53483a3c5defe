"""What repair may mend when nobody is there to agree."""

from __future__ import annotations

import hashlib
from collections import abc
from collections.abc import Sequence
from dataclasses import dataclass, field

from computevol.model import Goal, Remedy
from computevol.model.errors import InvalidRequest
from computevol.policy.diagnosis.diagnose import Case
from computevol.policy.diagnosis.findings import KINDS

#: None of these decides which volume has a guest's latest data, or on which
#: host an instance is, or that a guest will not come back.
USUAL = (
    "attachment-gone",
    "disk-gone",
    "duplicate-mapping",
    "interrupted",
    "live-only",
    "not-extended",
    "stale-migration",
    "unmapped-attachment",
    "volume-stuck",
    "wrong-status",
)


@dataclass(frozen=True)
class Rules:
    kinds: abc.Collection[str] = USUAL
    #: Whether a detach that is on record may take its disk from the guest.
    may_unplug: bool = False
    #: A finding must be unchanged in so many audits, over so many seconds.
    sightings: int = 3
    seconds: float = 300.0

    def __post_init__(self) -> None:
        known = {kind.name for kind in KINDS if kind.risk != "unknown"}
        for name in sorted(set(self.kinds) - known):
            raise InvalidRequest(
                f"there is no finding {name!r} to allow; use some of "
                + ", ".join(sorted(known))
            )
        if self.sightings < 2:
            raise InvalidRequest("a finding must be seen at least 2 times")


@dataclass(frozen=True)
class Sighting:
    #: In seconds since the epoch.
    first: float
    count: int


@dataclass(frozen=True)
class Round:
    """What is done about the findings of one audit."""

    #: Why nothing at all is mended, if there are more findings than the cap.
    alarm: str | None = None
    due: list[Case] = field(default_factory=list)
    #: Each with the reason.
    waiting: list[tuple[Case, str]] = field(default_factory=list)
    left: list[tuple[Case, str]] = field(default_factory=list)
    #: For the next round, by fingerprint. What is due is not among them, so
    #: a repair that fails waits as long again.
    sightings: dict[str, Sighting] = field(default_factory=dict)


def fingerprint(case: Case) -> str:
    """Equal in two processes only if no place has moved in between."""
    pair, places = case.pair, sorted(case.finding.places.items())
    revision = pair and pair.volume and pair.volume.revision
    moved = pair and pair.instance and pair.instance.age.since
    text = repr((case.key, places, revision, moved))
    return hashlib.sha256(text.encode()).hexdigest()


def objection(rules: Rules, case: Case) -> str | None:
    """Why it is for a person, however often it is seen."""
    finding = case.finding
    if case.problem.only_if:
        return f"it is safe only if {case.problem.only_if}"
    if finding.remedy in (None, Remedy.UNKNOWN):
        return "repair on this machine does not mend it"
    if case.pair and case.pair.from_afar:
        return "this machine cannot see the guest and the host"
    if finding.name not in rules.kinds:
        return "it is not among the findings of --allow"
    if _takes_a_disk(case) and not rules.may_unplug:
        return "the guest would lose the disk, which needs --may-unplug"
    return None


def _takes_a_disk(case: Case) -> bool:
    pair, remedy = case.pair, case.problem.remedy
    if pair is None or case.problem.volume_id not in (None, pair.volume_id):
        return False  # nobody has it, or the guest reads the swap's other
    lets_go = remedy in (Remedy.RELEASE, Remedy.CLEAR) or (
        remedy is Remedy.FINISH
        and any(each.goal is not Goal.ATTACHED for each in pair.mappings)
    )
    return lets_go and bool(pair.guest.has_disk or pair.disks)


def decide(
    rules: Rules,
    cases: Sequence[Case],
    earlier: abc.Mapping[str, Sighting],
    now: float,
    cap: int,
) -> Round:
    unknown = (c.finding for c in cases if c.finding.risk == "unknown")
    if any(each.instance_id is None for each in unknown):
        return Round(left=[(c, "a place cannot be read") for c in cases])
    if len(cases) > cap:
        return Round(
            f"there are {len(cases)} findings, more than [repair] max_repairs "
            f"({cap}), so something else is wrong; nothing is mended. Run "
            "audit",
            left=[(each, "there are too many findings") for each in cases],
        )
    found = Round()
    for case in cases:
        if why := objection(rules, case):
            found.left.append((case, why))
            continue
        key = fingerprint(case)
        seen = earlier.get(key)
        if seen is None or not seen.first <= now:  # the clock was set back
            seen = Sighting(now, 0)
        count, seconds = seen.count + 1, now - seen.first
        if count >= rules.sightings and seconds >= rules.seconds:
            found.due.append(case)
            continue
        found.sightings[key] = Sighting(seen.first, count)
        why = (
            f"it is mended once {rules.sightings} audits have seen it "
            f"unchanged, over {rules.seconds:g} seconds"
        )
        found.waiting.append((case, why))
    return found


def may_mend(
    rules: Rules, due: Case, case: Case, done: Sequence[Case]
) -> bool:
    """Under the lock: the finding that was watched, and then what its repair
    has brought to light."""
    same = bool(done) or fingerprint(case) == fingerprint(due)
    return same and objection(rules, case) is None

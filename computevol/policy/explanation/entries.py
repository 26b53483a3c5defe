"""One entry for each finding, and for each volume that has none."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence

from computevol.model import Finding, Snapshot, replace
from computevol.model.explanation import (
    VERDICTS,
    WRONG,
    Entry,
    Reading,
    Server,
)
from computevol.policy.diagnosis import diagnose
from computevol.policy.diagnosis.diagnose import Case
from computevol.policy.diagnosis.pair import Pair
from computevol.policy.diagnosis.pairs import Pairs
from computevol.policy.explanation import cause, sides
from computevol.policy.explanation.subjects import Subject
from computevol.policy.explanation.views import View


def entries(readings: Sequence[Reading]) -> tuple[Entry, ...]:
    """The worst first."""
    readings = _newest(readings)
    found = list(_with_findings(readings))
    judged = {view.ids for view, _ in found}
    wider = {v.ids: f.name for v, f in found if not all(v.ids) and any(v.ids)}
    quiet = [view for view in _best_views(readings) if view.ids not in judged]
    everything = [*judged, *(view.ids for view in quiet)]
    paired = [(i, v) for i, v in everything if i and v]
    covered = {part for i, v in paired for part in ((i, None), (None, v))}
    past = _Past(readings)
    made = [past.entry(view, finding, None) for view, finding in found]
    for view in sorted(quiet, key=lambda v: [i or "" for i in v.ids]):
        if view.ids not in covered:
            i, v = view.ids
            shared = wider.get((i, None)) or wider.get((None, v))
            made.append(past.entry(view, None, shared))
    return tuple(sorted(made, key=lambda each: VERDICTS.index(each.verdict)))


def about(subject: Subject, found: Iterable[Entry]) -> tuple[Entry, ...]:
    """With those that concern all of its instance, or a whole place."""

    def agrees(entry: Entry) -> bool:
        ids = (entry.instance_id, entry.volume_id)
        both = zip(ids, (subject.instance_id, subject.volume_id))
        same = [its == asked for its, asked in both if its and asked]
        return all(same) and (bool(same) or entry.is_of_a_place)

    return tuple(filter(agrees, found))


def _newest(readings: Iterable[Reading]) -> list[Reading]:
    """One of each machine's for each scope: the hosts', then the cells'."""
    latest = {
        (r.machine, s.host_name, s.instance_id, s.volume_id): r
        for r in sorted(readings, key=lambda each: each.at)
        for s in [r.snapshot]
    }
    return sorted(
        latest.values(), key=lambda r: (not r.snapshot.host_name, r.machine)
    )


def _with_findings(
    readings: Sequence[Reading],
) -> Iterator[tuple[View, Finding]]:
    cases = diagnose.merged([each.snapshot for each in readings]).cases
    by_finding = {id(each.finding): each for each in cases}
    told = set()
    for finding in diagnose.worst_first(cases):
        case = by_finding[id(finding)]
        reading = _source(case, readings)
        ids = (finding.instance_id, finding.volume_id)
        key = (ids, finding.message, finding.host)
        sure = ids not in reading.changing or diagnose.is_unreadable(case)
        if (
            sure
            and key not in told
            and not _is_old(finding, reading, readings)
        ):
            told.add(key)
            yield View(reading, ids, case.pair), finding


def _is_old(
    finding: Finding, source: Reading, readings: Sequence[Reading]
) -> bool:
    """Whether the same machine has read the same things again since."""
    origin = source.machine, source.snapshot.host_name
    return any(
        (each.machine, each.snapshot.host_name) == origin
        and each.at > source.at
        and diagnose.speaks_for(each.snapshot, finding)
        for each in readings
    )


def _source(case: Case, readings: Sequence[Reading]) -> Reading:
    """The merge judges copies of the snapshots."""

    def origin(snapshot: Snapshot) -> object:
        return snapshot.host_name, snapshot.taken_at, snapshot.instance_id

    for each in readings:
        if (
            origin(each.snapshot) == origin(case.pair.snapshot)
            if case.pair
            else each.snapshot.host_name == case.finding.host
        ):
            return each
    return readings[-1]


def _best_views(readings: Sequence[Reading]) -> Iterable[View]:
    """Of what the snapshots hold anything of, and of what was asked about."""
    views = []
    for reading in readings:
        snapshot = reading.snapshot
        views += [
            View(reading, (pair.instance_id, pair.volume_id), pair)
            for pair in Pairs(snapshot).in_scope()
            if _is_held(pair)
        ]
        if any(asked := (snapshot.instance_id, snapshot.volume_id)):
            views.append(View(reading, asked))
    return {v.ids: v for v in sorted(views, key=View.worth)}.values()


def _is_held(pair: Pair) -> bool:
    return bool(pair.mappings or pair.attachments or pair.disks)


class _Past:
    """The names and the history that any of the readings has."""

    def __init__(self, readings: Sequence[Reading]) -> None:
        self._servers = {k: v for r in readings for k, v in r.servers.items()}
        self._traced = {each for r in readings for each in r.traced}
        self._happenings = collections.defaultdict(list)
        for each in (h for r in readings for h in r.happenings):
            for key in filter(None, (each.instance_id, each.volume_id)):
                self._happenings[key].append(each)

    def entry(
        self, view: View, finding: Finding | None, shared: str | None
    ) -> Entry:
        """``shared`` is a finding of its whole instance, or whole volume."""
        reading, volume, instance = view.reading, view.volume, view.instance
        (instance_id, volume_id), domain = view.ids, view.domain
        server = self._servers.get(instance_id or "", Server(""))
        verdict, message = view.verdict(finding, shared)
        shown = view.sides()
        entry = Entry(
            *view.ids,
            verdict=verdict,
            message=message,
            seen_from=reading.machine,
            seen_at=reading.at,
            finding=finding,
            places={place: side.says for place, side in shown.items()},
            has_it={place: side.has_it for place, side in shown.items()},
            disagree=sides.at_odds(shown, finding.name) if finding else (),
            unseen=view.unseen(),
            instance_name=server.name or (domain.name if domain else None),
            instance_state=view.state(),
            instance_host=instance.host if instance else view.home,
            volume_name=volume.name if volume else None,
            project_id=server.project_id
            or (volume.project.project_id if volume else None),
            user_id=server.user_id or (volume.user_id if volume else None),
        )
        if not self._traced.intersection(view.ids):
            return entry
        own = [h for i in view.ids for h in self._happenings.get(i or "", ())]
        history = cause.concerning(own, instance_id, volume_id)
        traced = self._traced.issuperset(filter(None, view.ids))
        complete = traced and not (reading.unread or view.snapshot.unread)
        likely = cause.likely(
            history, view.pair, reading.at, complete=complete
        )
        return replace(
            entry,
            unseen={**entry.unseen, **reading.unread},
            history=history,
            cause=likely if verdict == WRONG else None,
        )

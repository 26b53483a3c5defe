"""Running the table of findings over snapshots."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from computevol.model import NOBODY, Finding, Mapping, Snapshot, replace
from computevol.policy import instances, statuses
from computevol.policy.diagnosis import records, scope, wording
from computevol.policy.diagnosis.findings import KINDS
from computevol.policy.diagnosis.pair import Pair
from computevol.policy.diagnosis.pairs import Pairs
from computevol.policy.diagnosis.problem import RISKS, Kind, Problem

_SWAP_IS_DEAD = "Nova is no longer at work on its swap"
_RANKS = {
    kind.name: (list(RISKS).index(kind.risk), place)
    for place, kind in enumerate(KINDS)
}


@dataclass(frozen=True)
class Case:
    """A finding, with what repair needs to know of it."""

    finding: Finding
    problem: Problem
    pair: Pair | None

    @property
    def stored(self) -> Mapping | None:
        """The mapping, if it is in our own store."""
        pair = self.pair
        return pair.recorded if pair and not pair.from_nova else None

    @property
    def key(self) -> object:
        """Equal in two snapshots only if nothing has moved in between."""
        finding, pair = self.finding, self.pair
        ours = pair.mappings if pair and not pair.from_nova else ()
        versions = tuple((each.uuid, each.generation) for each in ours)
        ids = (finding.instance_id, finding.volume_id)
        return finding.name, ids, self.problem.detail, versions


@dataclass(frozen=True)
class Diagnosis:
    cases: list[Case]
    #: For each instance or volume that is left to Nova or Cinder, why.
    notes: list[str]


def diagnose(snapshot: Snapshot) -> Diagnosis:
    pairs, afar = Pairs(snapshot), snapshot.host_name is None
    blind = bool(scope.domain_of_another_cell(snapshot))
    unknown = scope.unknown_domains(snapshot)
    cases = list(_of_no_instance(pairs, blind or bool(unknown)))
    if "store" in snapshot.unread or (afar and snapshot.unread):
        return Diagnosis(cases, [])
    notes = []
    kinds = [k for k in KINDS if k.of_pair and (k.from_afar or not afar)]
    for pair in pairs.in_scope():
        if pair.instance_id in unknown:
            continue
        instance, volume = pair.instance, pair.volume
        if _is_left_to_a_move(pair):
            notes.append(
                f"instance {pair.instance_id} is not judged: it moves"
            )
        elif instance and (
            work := instances.at_work(instance, pair.domain, from_afar=afar)
        ):
            notes.append(f"instance {instance.id} is not judged: {work}")
        elif (pair.mappings or not blind) and (case := _first(kinds, pair)):
            cases.append(_in_turn(kinds, case))
        elif volume and statuses.has_job(volume):
            notes.append(f"volume {volume.id} is {volume.status} in Cinder")
    return Diagnosis(cases, notes)


def _is_left_to_a_move(pair: Pair) -> bool:
    """Only the move itself is judged, once it has had its time."""
    snapshot = pair.snapshot
    for record in pair.beside(NOBODY).mappings:
        if record.move:
            age = snapshot.taken_at - record.since.timestamp()
            return pair.volume_id != NOBODY or age < snapshot.grace_time
    return False


def _in_turn(kinds: list[Kind], case: Case) -> Case:
    """Nova is asked to go on only once all of its volumes are whole."""
    pair = case.pair
    if pair is None or not case.problem.comes_last:
        return case
    for other in filter(None, (_first(kinds, p) for p in pair.siblings)):
        if not other.problem.comes_last:
            first = other.finding
            said = f"its volume {first.volume_id} comes first: {first.message}"
            waiting = replace(
                case.finding,
                message=said,
                host=first.host,
                next_command=first.next_command,
            )
            return Case(waiting, case.problem, pair)
    return case


def merged(snapshots: Sequence[Snapshot]) -> Diagnosis:
    """Of several hosts and the cell. Each host speaks for itself."""
    running: dict[str, list[str]] = collections.defaultdict(list)
    of_host = collections.defaultdict(list)
    for each in snapshots:
        of_host[each.host_name].append(each)
        for domain in each.domains.values():
            running[domain.id] += [each.host_name or ""] * domain.running
    unknown = {i for each in snapshots for i in scope.unknown_domains(each)}
    cases: dict[object, Case] = {}
    notes: list[str] = []
    for each in sorted(snapshots, key=lambda s: s.host_name is None):
        elsewhere = {
            instance_id: tuple(h for h in hosts if h != each.host_name)
            for instance_id in each.instances
            if (hosts := running.get(instance_id))
        }
        found = diagnose(replace(each, guests_elsewhere=elsewhere))
        notes += found.notes
        for case in found.cases:
            if case.pair and case.finding.risk != "unknown":
                if case.pair.may_be_with(unknown):
                    continue
            meant = host_of(case)
            others = (
                of_host[meant] if meant and meant != each.host_name else []
            )
            since = each.taken_at - each.grace_time
            others = [other for other in others if other.taken_at >= since]
            if not any(speaks_for(other, case.finding) for other in others):
                one = case.finding
                ids = (one.name, one.instance_id, one.volume_id)
                what = one.next_command if case.pair else one.message
                cases.setdefault(
                    (ids, what, each.host_name and one.host), case
                )
    return Diagnosis(list(cases.values()), list(dict.fromkeys(notes)))


def host_of(case: Case) -> str | None:
    """Where its command is to run or, failing that, where the instance is."""
    instance = case.pair.instance if case.pair else None
    return case.finding.host or (instance.host if instance else None)


def speaks_for(other: Snapshot, finding: Finding) -> bool:
    """Whether its diagnosis covers all that the finding is about."""
    return (
        not other.unread
        and other.instance_id in (None, finding.instance_id)
        and other.volume_id in (None, finding.volume_id)
    )


def unseen_hosts(snapshots: Sequence[Snapshot]) -> list[str]:
    """A note, if guests matter that only Nova's database has shown."""
    read = {each.host_name for each in snapshots}
    for cell in (each for each in snapshots if each.host_name is None):
        if not scope.is_narrow(cell):
            return ["no guest and no host is seen; audit each host for those"]
        homes = {i.host for i in cell.instances.values() if not i.deleted}
        if hosts := ", ".join(sorted(filter(None, homes - read))):
            return [f"the guest and the host are not seen; audit {hosts} too"]
    return []


def _of_no_instance(pairs: Pairs, blind: bool) -> Iterator[Case]:
    """While a place is unknown, anything may be explained there."""
    sure = not (blind or pairs.snapshot.unread)
    for kind in KINDS:
        if kind.of_all and (sure or kind.risk == "unknown"):
            for problem in kind.of_all(pairs):
                yield _case(pairs.snapshot, kind, problem, None)


def _first(kinds: Iterable[Kind], pair: Pair) -> Case | None:
    in_doubt = records.damaged(pair) or pair.unknown_guests
    for kind in kinds:
        if kind.risk != "unknown" and in_doubt:
            continue  # whatever else seems wrong may be only that
        if kind.of_pair and (problem := kind.of_pair(pair)):
            if pair.instance and instances.may_be_swapping(pair.instance):
                both = filter(None, (_SWAP_IS_DEAD, problem.only_if))
                problem = replace(problem, only_if=", and ".join(both))
            problem = _unless_running(pair, problem)
            return _case(pair.snapshot, kind, problem, pair)
    return None


def _unless_running(pair: Pair, problem: Problem) -> Problem:
    """The command would cut a guest off that another host's snapshot shows,
    or have Nova start a second one on the same volumes."""
    home = pair.instance and pair.instance.host
    running = pair.snapshot.guests_elsewhere.get(pair.instance_id, ())
    if problem.fences in running:
        return replace(
            problem,
            detail=f"{problem.detail}, but its guest runs there",
            only_if=f"{problem.fences} does not run the guest",
        )
    hosts = ", ".join(each for each in running if each != home)
    if hosts and problem.comes_last:
        return replace(
            problem,
            detail=f"{problem.detail}; its guest runs on {hosts}",
            only_if="no other host runs the guest",
        )
    return problem


def confirmed(first: Sequence[Case], second: Sequence[Case]) -> list[Case]:
    """The places are not read at one instant, so an operation in progress
    looks like a disagreement. A real one is still there on a second look."""
    earlier, later = ({each.key for each in one} for one in (first, second))
    kept = [c for c in second if c.key in earlier or is_unreadable(c)]
    # What one look could not read, the other has the only word on.
    kept += [c for c in _unseen(first, second) if c.key not in earlier]
    return kept + [c for c in _unseen(second, first) if c.key not in later]


def _unseen(look: Sequence[Case], cases: Sequence[Case]) -> list[Case]:
    """Those that lie in what that look could not read."""
    blind = {c.problem.instance_id for c in look if is_unreadable(c)}
    return [
        each
        for each in cases
        if not is_unreadable(each) and blind & {None, each.finding.instance_id}
    ]


def is_unreadable(case: Case) -> bool:
    """Whether a whole place is, or a whole domain."""
    return case.finding.name == "unreadable" and case.pair is None


def worst_first(cases: Iterable[Case]) -> list[Finding]:
    return sorted(
        (each.finding for each in cases),
        key=lambda f: (_RANKS[f.name], f.instance_id or "", f.volume_id or ""),
    )


def _case(
    snapshot: Snapshot, kind: Kind, problem: Problem, pair: Pair | None
) -> Case:
    finding = wording.finding(snapshot, kind, problem, pair)
    if problem.instance_id:
        finding = replace(finding, instance_id=problem.instance_id)
    return Case(finding, problem, pair)

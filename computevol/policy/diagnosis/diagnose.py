"""Running the table of findings over a snapshot, and putting them in words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from computevol.model import Finding, Mapping, Remedy, Snapshot
from computevol.policy.admission import nova
from computevol.policy.diagnosis import scope
from computevol.policy.diagnosis.findings import KINDS
from computevol.policy.diagnosis.pairs import Pair, Pairs
from computevol.policy.diagnosis.problem import RISKS, Kind, Problem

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
    #: For each instance that is left to Nova, why.
    notes: list[str]


def diagnose(snapshot: Snapshot) -> Diagnosis:
    pairs, afar = Pairs(snapshot), snapshot.host_name is None
    blind = bool(scope.domain_of_another_cell(snapshot))
    cases = list(_of_no_instance(pairs, blind))
    if "store" in snapshot.unread or (afar and snapshot.unread):
        return Diagnosis(cases, [])
    notes = []
    kinds = [k for k in KINDS if k.of_pair and (k.from_afar or not afar)]
    for pair in pairs.in_scope():
        instance = pair.instance
        domain = snapshot.domains.get(pair.instance_id)
        if instance and (work := nova.at_work(instance, domain)):
            notes.append(f"instance {instance.id} is not judged: {work}")
        elif (pair.mappings or not blind) and (case := _first(kinds, pair)):
            cases.append(case)
    return Diagnosis(cases, notes)


def _of_no_instance(pairs: Pairs, blind: bool) -> Iterator[Case]:
    """While a place is unknown, anything may be explained there."""
    sure = not (blind or pairs.snapshot.unread)
    for kind in KINDS:
        if kind.of_all and (sure or kind.risk == "unknown"):
            for problem in kind.of_all(pairs):
                yield _case(pairs.snapshot, kind, problem, None)


def _first(kinds: Iterable[Kind], pair: Pair) -> Case | None:
    for kind in kinds:
        if kind.of_pair and (problem := kind.of_pair(pair)):
            return _case(pair.snapshot, kind, problem, pair)
    return None


def confirmed(first: Sequence[Case], second: Sequence[Case]) -> list[Case]:
    """The places are not read at one instant, so an operation in progress
    looks like a disagreement. A real one is still there on a second look."""
    earlier, later = ({each.key for each in one} for one in (first, second))
    kept = [c for c in second if c.key in earlier or is_unreadable(c)]
    if any(map(is_unreadable, second)):
        kept += [each for each in first if each.key not in later]
    return kept


def is_unreadable(case: Case) -> bool:
    return case.finding.name == "unreadable"


def worst_first(cases: Iterable[Case]) -> list[Finding]:
    return sorted(
        (each.finding for each in cases),
        key=lambda f: (_RANKS[f.name], f.instance_id or "", f.volume_id or ""),
    )


def _case(
    snapshot: Snapshot, kind: Kind, problem: Problem, pair: Pair | None
) -> Case:
    host, said = snapshot.host_name, [kind.meaning, problem.detail]
    remedy, command = problem.remedy, problem.command
    if pair and pair.instance and pair.from_afar:
        # Only the host can tell what a repair would do.
        host = pair.instance.host
        remedy = None if command else Remedy.UNKNOWN
        if problem.for_a_person:
            remedy = None
        elif host or pair.instance.deleted:
            said.append(f"run the command on {host or 'any compute host'}")
        else:
            said.append("the instance is on no host, so ask Nova")
            remedy = command = None
    if pair and remedy:
        command = f"repair {pair.instance_id} --volume {pair.volume_id}"
    if kind.risk == "unknown":
        said = [problem.detail]
    elif command is None:
        said.append("a person must choose")
    elif problem.only_if:
        command += " --dry-run"
        said.append(f"leave out --dry-run only if {problem.only_if}")
    places = _places(pair) if pair else {}
    finding = Finding(
        name=kind.name,
        instance_id=pair.instance_id if pair else None,
        volume_id=pair.volume_id if pair else problem.volume_id,
        host=host,
        risk=kind.risk,
        message="; ".join(filter(None, said)) + f". Risk: {RISKS[kind.risk]}",
        places=places | dict.fromkeys(snapshot.unread, "unknown"),
        next_command=command and f"computevol {command}",
        remedy=remedy,
    )
    return Case(finding, problem, pair)


def _places(pair: Pair) -> dict[str, str]:
    states = "; ".join(f"{m.state}, goal {m.goal}" for m in pair.mappings)
    listed = ", ".join(f"{a.id} {a.status}" for a in pair.attachments)
    status = f"volume {pair.volume.status}; " if pair.volume else ""
    return {
        "store": "Nova's row" if pair.from_nova else states or "no row",
        **({} if pair.from_afar else _guest_and_host(pair)),
        "cinder": status + (listed or "no attachment"),
    }


def _guest_and_host(pair: Pair) -> dict[str, str]:
    snapshot, guest, mapping = pair.snapshot, pair.guest, pair.recorded
    disks = [f"{each.target} (no mapping)" for each in pair.disks[:1]]
    where = {"live": guest.live, "saved": guest.saved, "image": guest.image}
    disks += [f"{disk.target} {name}" for name, disk in where.items() if disk]
    defined = pair.instance_id in snapshot.domains
    if not (mapping and mapping.on_host.location) or "host" in snapshot.unread:
        on_host = "nothing known"
    elif not mapping.on_host.has_connect:
        on_host = "needs no connection"
    else:
        connected = snapshot.host.of(mapping).connected
        on_host = "connected" if connected else "not connected"
    return {
        "guest": ", ".join(disks) or ("no disk" if defined else "no domain"),
        "host": on_host,
    }

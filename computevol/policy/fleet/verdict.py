"""The findings of all hosts and cells, less what moved during the audit."""

from __future__ import annotations

import collections
import shlex
from collections import abc
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from computevol.model import Finding, Snapshot, replace
from computevol.model.fleet import Answers, Doubts, HostRecord, Records
from computevol.policy import instances, statuses
from computevol.policy.diagnosis import diagnose, scope
from computevol.policy.diagnosis.diagnose import Case
from computevol.policy.fleet import addresses, tally

#: Why a volume is not judged.
REASONS = ("unreadable", "changing", "nova-at-work", "cinder-at-work")
_MENDS = ("repair", "volume-detach", "volume-refresh")


@dataclass(frozen=True)
class Row:
    finding: Finding
    #: The host that it concerns, and the cell whose database mends it.
    about: str | None
    cell: str | None
    #: Its command, if that needs no person's word. It asks nothing.
    argv: list[str] | None


@dataclass(frozen=True)
class Verdict:
    rows: list[Row]
    #: For each host, whether all four of its places were read.
    hosts: dict[str, bool]
    #: How many volumes are not judged, by host and by reason.
    unjudged: collections.Counter[tuple[str, str]]


def unread_cells(records: Records) -> dict[str, abc.Mapping[str, str]]:
    if records.unread:
        return {"": records.unread}
    return {c: {"store": why} for c, why in records.unread_cells.items()}


def cell_doubts(records: Records) -> dict[str, Doubts]:
    """A volume that seems to have no row may have one in an unread cell."""
    unread = unread_cells(records)
    return {
        cell: Doubts(each.instance_ids) if unread else each
        for cell, each in records.cells.items()
        if not (records.unread or cell in unread)
    }


def believed(records: Records, host: str, given: Answers | str) -> Answers:
    """``given`` may be the reason why there is no answer."""
    unread, cell = records.unread, records.hosts[host].cell
    if isinstance(given, str):
        unread = unread or {"host": given}
    elif (given.run, given.snapshot.host_name) != (records.run, host):
        unread = {"host": "its snapshot is of another audit, or another host"}
    elif records.unread_cells and cell in (None, *records.unread_cells):
        unread = {"store": "the host's cell cannot be read"}
    elif not unread:
        return given
    return Answers(records.run, Snapshot(host, unread=unread))


def to_read(record: HostRecord, answers: Answers) -> set[str] | None:
    """The instances of a host that are read again. None: nothing at all is."""
    seen = answers.snapshot
    ids = {*record.doubts.instance_ids, *answers.missing, *seen.domains}
    some = (
        ids or record.doubts.volume_ids or seen.mappings or seen.host.devices
    )
    return ids if some and not seen.unread else None


def in_doubt(found: Snapshot, answers: Answers) -> Snapshot:
    """Less the attachments of the guests that are in order."""
    fine = {each.id for each in answers.in_order}
    rest = (a for a in found.attached_here if a.instance_id not in fine)
    return replace(found, attached_here=tuple(rest))


def whole(found: Snapshot, answers: Answers) -> Snapshot:
    """The host's snapshot, once Nova's and Cinder's parts are in it."""
    domains = {each.id: each for each in answers.in_order}
    return replace(
        found,
        domains={**domains, **found.domains},
        host=addresses.answered(found),
    )


def _with_other_hosts(snapshots: Sequence[Snapshot]) -> list[Snapshot]:
    """The hosts' mappings stand for the store that they may share."""
    stored = collections.defaultdict(list)
    for mapping in (m for each in snapshots for m in each.mappings):
        stored[mapping.volume_id].append(mapping)
    return [
        replace(
            each,
            other_hosts=tuple(
                m for v in sorted(scope.unexplained(each)) for m in stored[v]
            ),
        )
        for each in snapshots
    ]


def judge(
    records: Records,
    answers: abc.Mapping[str, Answers],
    hosts: Sequence[Snapshot],
    cells: abc.Mapping[str, Snapshot],
) -> Verdict:
    """The records were read before the hosts answered, and those in doubt
    again afterwards. A finding holds if they stayed the same in between."""
    snapshots = [*hosts, *cells.values()]
    moved = {i for each in snapshots for i in _moved(records, each)}
    moved.update(i for each in answers.values() for i in each.busy)
    restless = {
        each.host_name
        for each in hosts
        if not moved.isdisjoint([*each.instances, *each.volumes])
    }
    fine = {(h, d.id) for h, each in answers.items() for d in each.in_order}
    cell_of = {i: name for name, s in cells.items() for i in s.instances}
    unjudged, kept = _unjudged(records, hosts), []
    for case in diagnose.merged(_with_other_hosts(snapshots)).cases:
        finding, pair = case.finding, case.pair
        if pair and (pair.snapshot.host_name, pair.instance_id) in fine:
            continue  # it was read only as the holder of another's volume
        if {finding.instance_id, finding.volume_id} & moved or (
            case.problem.device and finding.host in restless
        ):
            unjudged[diagnose.host_of(case) or "", "changing"] += 1
        else:
            kept.append(case)
    by_finding = {id(each.finding): each for each in kept}
    down = {h for each in snapshots for h in each.compute_hosts.forced_down}
    blind = any(each.unread and each.host_name not in down for each in hosts)
    rows = []
    for finding in diagnose.worst_first(kept):
        case = by_finding[id(finding)]
        about = diagnose.host_of(case)
        cell = records.hosts.get(
            finding.host or about or "", HostRecord()
        ).cell
        cell = cell or cell_of.get(finding.instance_id or "")
        cell = cell or next(iter(records.cells), None)
        rows.append(Row(finding, about, cell, _argv(case, blind)))
    read = {each.host_name or "": not each.unread for each in hosts}
    return Verdict(rows, read, unjudged)


def _moved(records: Records, found: Snapshot) -> Iterable[str]:
    """The first reading has no deleted volume, and a deleted instance only
    if it still has rows."""
    now: dict[str, str | None] = dict.fromkeys(scope.volumes(found, ()))
    now |= {i: tally.mark(each) for i, each in found.volumes.items()}
    now |= {
        i: None if each.deleted and not each.mappings else tally.mark(each)
        for i, each in found.instances.items()
    }
    if found.unread:
        return ()
    return (i for i, mark in now.items() if mark != records.marks.get(i))


def _unjudged(
    records: Records, hosts: Sequence[Snapshot]
) -> collections.Counter[tuple[str, str]]:
    counts = collections.Counter[tuple[str, str]]()
    for seen in hosts:
        host = seen.host_name or ""
        if seen.unread:
            counts[host, "unreadable"] = records.hosts[host].volumes
            continue
        for each in scope.instances_here(seen):
            if each.id in seen.unread_domains:
                counts[host, "unreadable"] += len(each.mappings)
            elif instances.at_work(each, seen.domains.get(each.id)):
                counts[host, "nova-at-work"] += len(each.mappings)
            else:
                volumes = (
                    seen.volumes.get(m.volume_id) for m in each.mappings
                )
                counts[host, "cinder-at-work"] += sum(
                    statuses.has_job(v) and not scope.age(seen, v).stale
                    for v in volumes
                    if v
                )
    return counts


def _argv(case: Case, blind: bool) -> list[str] | None:
    """A finding that waits for another has that one's command, and the form
    of that shows whether it has a condition.

    :param blind: a host that is not fenced is unknown, and may run any guest.
    """
    words = shlex.split(case.finding.next_command or "")
    if (
        not words
        or case.problem.only_if
        or {"--dry-run", "--fenced"} & {*words}
    ):
        return None
    if blind and case.problem.comes_last:
        return None
    if words[0] == "computevol" and words[1] in _MENDS:
        return words + ["--yes"] * (words[1] == "repair")
    return words if words[0] == "openstack" else None

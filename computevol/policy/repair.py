"""repair: which findings are mended, and from which mapping each starts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from computevol.model import (
    NOBODY,
    Domain,
    Evidence,
    Finding,
    Goal,
    GuestView,
    Mapping,
    NovaInstance,
    OnHost,
    Outcome,
    Remedy,
    Result,
    Snapshot,
    State,
    Step,
    Swap,
    limits,
    replace,
)
from computevol.model.errors import (
    ComputeVolError,
    Conflict,
    InvalidRequest,
    Unavailable,
)
from computevol.policy import adoption, naming, outcome
from computevol.policy.diagnosis.diagnose import Case, Diagnosis, is_unreadable
from computevol.policy.diagnosis.findings import KINDS
from computevol.policy.diagnosis.pair import Pair
from computevol.policy.outcome import Ending, Report

Ids = tuple[str, str]


def ids(of: Finding | Result) -> Ids:
    return of.instance_id or NOBODY, of.volume_id or NOBODY


def in_scope(
    findings: Iterable[Finding], instance_id: str | None, volume_id: str | None
) -> list[Finding]:
    """A place that cannot be read concerns every scope."""
    given = limits.listed(findings, limits.FINDINGS, "findings")
    if not all(isinstance(each, Finding) for each in given):
        raise InvalidRequest("give findings as audit returns them")
    return [
        each
        for each in given
        if (each.name == "unreadable" and each.instance_id is None)
        or (
            instance_id in (None, each.instance_id)
            and volume_id in (None, each.volume_id)
        )
    ]


def narrowest(pairs: Sequence[Ids]) -> tuple[str | None, str | None]:
    """The scope of a snapshot that has them all."""
    instances, volumes = map(set, zip(*pairs))
    return (
        instances.pop() if len(instances) == 1 else None,
        volumes.pop() if len(volumes) == 1 else None,
    )


def is_as_seen(
    pair: Pair,
    rebuilt: Mapping,
    siblings: Sequence[Mapping],
    domain: Domain | None,
) -> bool:
    """Whether the record and the disk are still as the snapshot has them."""
    rows = tuple(m for m in siblings if m.volume_id == pair.volume_id)
    others = (m for m in siblings if m.volume_id != pair.volume_id)
    return (
        rows == pair.mappings
        and set(pair.disks) <= set(domain.disks if domain else ())
        and rebuilt.disk.device_name not in naming.names_in_use(None, others)
    )


def select(
    findings: Iterable[Finding], cap: int
) -> Iterator[tuple[Finding, ComputeVolError | None]]:
    """Each finding, and why it is left if it is."""
    left = cap
    for finding in findings:
        if (
            finding.name == "unreadable"
            and finding.remedy is not Remedy.REBUILD
        ):
            yield finding, Unavailable(finding.message)
        elif finding.remedy is None:
            yield finding, _for_a_person(finding)
        elif left > 0:
            left -= 1
            yield finding, None
        else:
            capped = Conflict(
                f"{finding.name} is left: one run mends at most {cap} "
                "([repair] max_repairs); run it again"
            )
            yield finding, capped


def _for_a_person(finding: Finding) -> Conflict:
    return Conflict(
        f"{finding.name}: {finding.message}. A person must choose; the next "
        f"command is: {finding.next_command}"
    )


def with_confirmed(
    findings: Iterable[Finding], confirm: str | None, volume_id: str | None
) -> list[Finding]:
    """``confirm`` names the finding whose condition a person has checked."""
    if confirm is not None and volume_id is None:
        raise InvalidRequest("a finding is confirmed for one volume; name it")
    if confirm not in (None, *(kind.name for kind in KINDS)):
        raise InvalidRequest(f"{confirm!r:.80} is not the name of a finding")
    return [
        replace(f, remedy=f.remedy or Remedy.UNKNOWN)
        if f.name == confirm
        else f
        for f in findings
    ]


def as_it_is_now(finding: Finding, now: Diagnosis) -> Case | None:
    """What a new diagnosis says of the finding's instance and volume."""
    found = None
    for case in now.cases:
        matters = case.problem.instance_id in (None, finding.instance_id)
        if is_unreadable(case) and matters:
            raise Unavailable(case.problem.detail)
        same = case.finding.instance_id == finding.instance_id
        if same and (case.pair or case.finding.name == finding.name):
            found = found or case
    for note in now.notes if finding.instance_id and not found else ():
        if note.startswith(f"instance {finding.instance_id}"):
            raise Unavailable(note)
    return found


def _may_mend(case: Case, confirm: str | None) -> bool:
    pair, problem = case.pair, case.problem
    here = not pair or case.finding.host in (None, pair.snapshot.host_name)
    agreed = not problem.only_if or case.finding.name == confirm
    return here and agreed and problem.remedy is not None


def check_unchanged(finding: Finding, case: Case, confirm: str | None) -> None:
    """A finding from afar stands for whatever its host finds."""
    same = finding.name == case.finding.name
    if not (same or finding.remedy is Remedy.UNKNOWN):
        raise Conflict(f"it is {case.finding.name} now; run repair again")
    if not _may_mend(case, confirm):
        raise _for_a_person(case.finding)


def goes_on(done: list[Case], report: Report, left: Case) -> bool:
    """A person has agreed only to what the first finding warned of."""
    agreed = left.problem.only_if == done[0].problem.only_if
    return (
        report.error is None
        and _may_mend(left, left.finding.name if agreed else None)
        and all(_sense(left) != _sense(each) for each in done)
    )


def _sense(case: Case) -> object:
    return case.finding.name, case.finding.volume_id, _words(case)


def _words(case: Case) -> str:
    problem = case.problem
    said = [str(each) for each in problem.corrections]
    if problem.remedy is not Remedy.CORRECT:
        other = f" ({problem.volume_id})" if problem.volume_id else ""
        said.append(f"{problem.remedy}{other}")
    return "; ".join(said)


def planned(case: Case, report: Report) -> Report:
    said = report.text
    if report.outcome is Outcome.PLANNED:
        steps = "" if said in (None, outcome.NOTHING) else f" ({said})"
        said = f"{_words(case)}{steps}"
        if case.problem.only_if:
            said += f". That is safe only if {case.problem.only_if}"
    return replace(report, message=f"{case.finding.name}: {said}")


def ended(
    done: list[Case], report: Report, left: Case | Unavailable | None
) -> Report:
    """It has worked only if nothing is left, here or on another host."""
    if report.error:
        return report
    said = ". ".join(f"{each.finding.name}: {_words(each)}" for each in done)
    if left is None:
        return replace(report, message=said)
    if isinstance(left, Unavailable):
        unknown = f"{said}. What is left is unknown ({left}); run repair again"
        return outcome.failed(Unavailable(unknown), report.mapping)
    where = f" on {left.finding.host}" if left.finding.host else ""
    error = Conflict(
        f"{said}. What is left is {left.finding.name}: {left.finding.message}."
        f" Run{where}: {left.finding.next_command}"
    )
    return outcome.failed(error, report.mapping)


def unchecked(rebuilt: Result, unread: Case) -> Result:
    error = Unavailable(
        f"{rebuilt.message}. What is left is unknown "
        f"({unread.problem.detail}); run repair again"
    )
    return replace(
        rebuilt, outcome=Outcome.FAILED, error=error, message=str(error)
    )


def check_release(case: Case, found: Mapping, guest: GuestView) -> None:
    """Repair takes no disk from a guest unless its detach is on record."""
    # Nova writes a stopped guest's definition anew from its rows.
    has_it = guest.uses or (guest.saved and not found.nova)
    if has_it and not case.problem.detach_on_record:
        raise Conflict(
            f"the guest has {found.disk.device_name}, so a person must "
            "choose; volume-detach takes it away"
        )


def being_detached(damaged: Mapping) -> str | None:
    """The attachment whose detach its columns have on record."""
    gone = damaged.goal is Goal.GONE
    return damaged.cinder.attachment_id if gone else None


def restore(mapping: Mapping) -> Mapping:
    request = replace(
        mapping.request, may_create_attachment=True, rollback_to=None
    )
    return replace(mapping, state=State.ATTACHING, request=request)


def to_rebuild(blank: Mapping, instance: NovaInstance | None) -> Mapping:
    novas = instance.mapping_of(blank.volume_id) if instance else None
    return replace(novas, uuid=blank.uuid) if novas else blank


def rebuild(mapping: Mapping, evidence: Evidence) -> Mapping:
    listed = evidence.attachments or ()
    listed = tuple(a for a in listed if a.instance_id == mapping.instance_id)
    mine = [a for a in listed if a.here or a.id in mapping.attachment_ids]
    if mapping.nova and not any(a.id in mapping.attachment_ids for a in mine):
        # Nova reserves before it deletes, and writes its row after that.
        mine += [each for each in listed if not each.connected]
    if any(each.here is False for each in mine):
        raise Conflict(
            "Nova's record names an attachment on another host, so a person "
            "must choose; see volume-refresh --fenced"
        )
    found = adoption.adopt(mapping, evidence, mine)
    # Nova writes a stopped guest's definition anew from its rows.
    domain = evidence.domain
    any_disk = mapping.nova and not (domain and domain.running)
    exported = any(each.connection for each in mine)
    if not any_disk and (
        found.disk is None or (exported and not found.matched)
    ):
        raise Conflict(
            "the guest's disk does not match Cinder's connection info, so "
            "a person must choose"
        )
    info = found.mapping.on_host.connection
    chosen = [each for each in mine if each.connection == info] or mine
    own = chosen[0].id if chosen else None
    cinder = replace(
        mapping.cinder,
        attachment_id=own,
        extra_attachment_ids=tuple(
            a.id for a in mine if a.id != own and mapping.nova
        ),
    )
    goal = Goal.ATTACHED if found.disk else Goal.CONNECTED
    # The row's volume may be the new one of a retype that has yet to end.
    old_id = (
        evidence.volume.target_of if evidence.volume and mapping.nova else None
    )
    swap = Swap(migrating_volume_id=old_id)
    # The row gets Cinder's size, so the guest must get it too.
    row = evidence.instance and evidence.instance.mapping_of(mapping.volume_id)
    grown = bool(row and row.volume.size != mapping.volume.size)
    request = replace(mapping.request, extend=grown and not any_disk)
    return restore(
        replace(
            found.mapping, goal=goal, cinder=cinder, swap=swap, request=request
        )
    )


def orphan_at(
    path: str, seen: Snapshot, cases: Sequence[Case]
) -> OnHost | None:
    """What a disconnect needs of it. None if the host has nothing there."""
    for case in cases:
        if is_unreadable(case):
            raise Unavailable(f"nothing is done, as {case.problem.detail}")
    for info in seen.host.devices:
        found = seen.host.at(info)
        if path in (found.mount, *found.paths):
            if all(case.problem.device != info for case in cases):
                raise Conflict(
                    f"a guest, a mapping or an attachment accounts for {path};"
                    " detach its volume"
                )
            return OnHost(info, seen.host.location(info))
    return None


def was_futile(end: Ending) -> bool:
    """Whether it was refused with nothing changed, so that nothing should be
    left for recover to insist on."""
    refused = end.error is not None and not end.error.retryable
    idle = set(end.steps) <= {Step.SETTLE}
    idle = idle and not end.mapping.cinder.unanswered_create
    return refused and idle and not end.dry_run

"""repair: which findings are mended, and from which mapping each starts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from computevol.model import (
    Evidence,
    Finding,
    Goal,
    GuestView,
    Mapping,
    NovaInstance,
    Outcome,
    State,
    Step,
    replace,
)
from computevol.model.errors import ComputeVolError, Conflict, Unavailable
from computevol.policy import adoption, outcome
from computevol.policy.diagnosis.diagnose import Case, is_unreadable
from computevol.policy.outcome import Ending, Report


def select(
    findings: Iterable[Finding],
    instance_id: str | None,
    volume_id: str | None,
    cap: int,
) -> Iterator[tuple[Finding, ComputeVolError | None]]:
    """Each finding in the scope, and why it is left if it is."""
    left = cap
    for finding in findings:
        if finding.name == "unreadable":
            yield finding, Unavailable(finding.message)
        elif instance_id not in (
            None,
            finding.instance_id,
        ) or volume_id not in (None, finding.volume_id):
            continue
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
    said, command = f"{finding.name}: {finding.message}", finding.next_command
    if command:
        said += f". A person must choose; the next command is: {command}"
    return Conflict(said)


def as_it_is_now(finding: Finding, cases: Iterable[Case]) -> Case | None:
    """What a new diagnosis says of the finding's instance and volume."""
    found = None
    for case in cases:
        if is_unreadable(case):
            raise Unavailable(f"nothing is done, as {case.problem.detail}")
        same = case.finding.instance_id == finding.instance_id
        if same and (case.pair or case.finding.message == finding.message):
            found = found or case
    return found


def check_unchanged(finding: Finding, case: Case) -> None:
    if case.finding.name != finding.name or case.finding.remedy is None:
        raise Conflict(f"it is {case.finding.name} now; run repair again")


def check_release(case: Case, found: Mapping, guest: GuestView) -> None:
    """Repair takes no disk from a guest unless its detach is on record."""
    # Nova writes a stopped guest's definition anew from its rows.
    has_it = guest.uses or (guest.saved and not found.nova)
    if has_it and not case.problem.detach_on_record:
        raise Conflict(
            f"the guest has {found.disk.device_name}, so a person must "
            "choose; volume-detach takes it away"
        )


def restore(mapping: Mapping) -> Mapping:
    request = replace(
        mapping.request, may_create_attachment=True, rollback_to=None
    )
    return replace(mapping, state=State.ATTACHING, request=request)


def to_rebuild(blank: Mapping, instance: NovaInstance | None) -> Mapping:
    novas = instance.mapping_of(blank.volume_id) if instance else None
    return replace(novas, uuid=blank.uuid) if novas else blank


def rebuild(mapping: Mapping, evidence: Evidence) -> Mapping:
    mine = [
        each
        for each in evidence.attachments or ()
        if each.instance_id == mapping.instance_id
        and (each.here or each.id in mapping.attachment_ids)
    ]
    if any(each.here is False for each in mine):
        raise Conflict(
            "Nova's record names an attachment on another host, so a person "
            "must choose; see volume-refresh --fenced"
        )
    found = adoption.adopt(mapping, evidence, mine)
    if found.disk is None or (mine and not found.matched):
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
            i for i in mapping.attachment_ids if i != own
        ),
    )
    return restore(replace(found.mapping, goal=Goal.ATTACHED, cinder=cinder))


def was_futile(end: Ending) -> bool:
    """Whether it was refused with nothing changed, so that nothing should be
    left for recover to insist on."""
    refused = end.error is not None and not end.error.retryable
    idle = set(end.steps) <= {Step.SETTLE}
    idle = idle and not end.mapping.cinder.unanswered_create
    return refused and idle and not end.dry_run


def described(case: Case, report: Report, *, dry_run: bool) -> Report:
    name, remedy = case.finding.name, case.finding.remedy
    said = report.text
    if report.outcome is Outcome.PLANNED:
        steps = "" if said == outcome.NOTHING else f" ({said})"
        said = f"{remedy}{steps}"
    if dry_run or not said:
        said = f"{name}: {said or remedy}"
    return replace(report, message=said)

"""Clearing a host that Nova's instance is not on. It keeps the volume."""

from __future__ import annotations

from computevol.model import (
    Evidence,
    Goal,
    Mapping,
    NovaInstance,
    Outcome,
    State,
    replace,
)
from computevol.model.errors import Conflict
from computevol.policy import adoption, attachments, outcome
from computevol.policy.admission import nova
from computevol.policy.outcome import Ending, Report


def check(
    blank: Mapping, evidence: Evidence, *, from_running: bool
) -> NovaInstance:
    instance, domain = evidence.instance, evidence.domain
    if instance is None or not nova.is_away(instance, blank.host):
        raise Conflict(
            "--here-only is for an instance that Nova has on another host; "
            "leave it out"
        )
    if domain and (domain.running or domain.suspended) and not from_running:
        raise Conflict(
            f"Nova has the instance on {instance.host or 'no host'}, yet a "
            f"guest runs here; run audit {instance.id}"
        )
    return instance


def to_clear(mapping: Mapping, evidence: Evidence) -> Mapping | None:
    """None if this host has nothing, and Nova's row needs nothing."""
    instance = evidence.instance
    assert instance is not None
    free = attachments.unowned(evidence.attachments or (), evidence.everywhere)
    mine = [each for each in free if each.instance_id == instance.id]
    here = [each for each in mine if each.here]
    found = adoption.adopt(mapping, evidence, here)
    if found.unproven:
        raise Conflict(
            f"the disk {found.unproven.target} of the domain here cannot be "
            "tied to this volume; remove that domain: "
            f"virsh undefine {instance.id}"
        )
    request = replace(mapping.request, moving_from=instance.host)
    mapping = replace(found.mapping, state=State.DETACHING, request=request)
    row = instance.mapping_of(mapping.volume_id)
    named = [a for a in mine if row and a.id in row.attachment_ids]
    if (
        row is None
        or not all(each.here for each in named)
        or (not named and (here or found.disk) and instance.host)
    ):
        return adoption.holding(mapping, here) if here or found.disk else None
    # Nova's row must go on naming an attachment, so it gets a reservation.
    bare = [each for each in mine if not each.connected]
    mapping = adoption.holding(mapping, bare + here)
    return replace(
        mapping.with_export_in_doubt(False),
        goal=Goal.RESERVED,
        request=replace(request, may_create_attachment=True),
        nova=row.nova,
    )


def cleared(end: Ending | None, instance: NovaInstance) -> Report:
    kept = f"the instance, on {instance.host or 'no host'}, keeps what it has"
    if end is None:
        return Report(Outcome.ALREADY_DONE, message=f"nothing is here; {kept}")
    report = outcome.conclude(end, end.mapping.goal, outcome.OTHER)
    if report.outcome is not Outcome.DONE:
        return report
    said = f"this host has no disk, device or attachment of it left; {kept}"
    return replace(report, message=said)

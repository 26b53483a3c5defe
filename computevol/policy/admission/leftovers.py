"""Clearing a host that Nova's instance is not on. It keeps the volume."""

from __future__ import annotations

from collections.abc import Sequence

from computevol.model import (
    Evidence,
    Fence,
    Goal,
    InCinder,
    Mapping,
    NovaInstance,
    OnHost,
    Outcome,
    State,
    replace,
)
from computevol.model.corrections import SaveRow
from computevol.model.errors import Conflict
from computevol.policy import adoption, attachments, instances, outcome
from computevol.policy.admission import nova
from computevol.policy.outcome import Ending, Report


def check(blank: Mapping, instance: NovaInstance | None) -> NovaInstance:
    if instance is None or not nova.is_away(instance, blank.host):
        raise Conflict(
            "--here-only is for an instance that Nova has on another host; "
            "leave it out"
        )
    return instance


def needs_reservation(
    instance: NovaInstance, volume_id: str, named: str, begun: Sequence[str]
) -> bool:
    """Whether that attachment is all that holds a shelved instance's volume.
    ``begun`` are those that an earlier request of ours has taken on."""
    row = instance.mapping_of(volume_id)
    held = (*(row.attachment_ids if row else ()), *begun)
    return instances.is_offloaded(instance) and named in held


def to_clear(
    mapping: Mapping,
    evidence: Evidence,
    *,
    from_running: bool,
    fenced: str | None = None,
) -> tuple[SaveRow | None, Mapping | None]:
    """What comes first, if Nova's row can name its own host's attachment; and
    the mapping that clears this host, unless there is nothing to do."""
    instance, domain = evidence.instance, evidence.domain
    assert instance is not None
    free = attachments.unowned(evidence.attachments or (), evidence.everywhere)
    mine = [each for each in free if each.instance_id == instance.id]
    here = [each for each in mine if each.here]
    found = adoption.adopt(mapping, evidence, here)
    if (
        domain
        and found.disk in domain.live + domain.image
        and not from_running
    ):
        raise Conflict(
            f"Nova has the instance on {instance.host or 'no host'}, yet a "
            f"guest runs here with the volume; run audit {instance.id}"
        )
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
    gone = adoption.holding(mapping, here) if here or found.disk else None
    dead = [each for each in mine if fenced and each.host == fenced]
    if row is None or not all(a.here or a in dead for a in named):
        return None, gone
    if (gone or from_running) and instance.host and not named:
        return None, gone  # its own host makes the attachment again
    # Nova's row must go on naming an attachment.
    for each in mine:
        if each.connection and each.host and each.host == instance.host:
            own = OnHost(each.connection)
            return SaveRow(
                replace(row, cinder=InCinder(each.id), on_host=own)
            ), gone
    bare = [each for each in mine if not each.connected]
    if fenced:
        fence = Fence(fenced, tuple(each.id for each in dead))
        request = replace(request, moving_from=fenced, fence=fence)
    return None, replace(
        adoption.holding(mapping, bare + here).with_export_in_doubt(False),
        goal=Goal.RESERVED,
        request=replace(request, may_create_attachment=True),
        nova=row.nova,
        # The guest's own host goes by that, to see that it must grow the disk.
        volume=replace(mapping.volume, size=row.volume.size),
    )


def cleared(end: Ending | None, instance: NovaInstance) -> Report:
    kept = f"the instance, on {instance.host or 'no host'}, keeps what it has"
    if end is None:
        return Report(Outcome.ALREADY_DONE, message=f"nothing is here; {kept}")
    report = outcome.conclude(end, end.mapping.goal, outcome.OTHER)
    if report.outcome is not Outcome.DONE:
        return report
    said = f"this host has no disk, device or attachment of it left; {kept}"
    guest = end.seen.guest
    if guest and guest.domain and not guest.running:
        said += f". Remove the old domain with: virsh undefine {instance.id}"
    return replace(report, message=said)

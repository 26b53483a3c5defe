"""A detach that finds no mapping of ours: what may it take?"""

from __future__ import annotations

from collections.abc import Iterable

from computevol.model import (
    NOBODY,
    STUCK,
    Attachment,
    Domain,
    Evidence,
    Goal,
    InCinder,
    Mapping,
    NovaInstance,
    State,
    UnansweredCreate,
    VolumeInfo,
    replace,
)
from computevol.model.errors import Conflict, InvalidRequest
from computevol.policy import adoption, attachments, instances, naming
from computevol.policy.admission import common, nova
from computevol.policy.admission.detach import (
    DetachRequest,
    check_can_unplug,
    root_disk,
)

# Cinder names the host of an attachment only once it is completed.
_UNNAMED = "another host"


def check_not_an_attachment(given: str, siblings: Iterable[Mapping]) -> None:
    for each in siblings:
        if given in each.attachment_ids:
            raise common.not_a_volume(given, each.volume_id)


def check_not_a_domain(domain: Domain | None) -> None:
    """``domain`` is what has the id that was given for the volume."""
    if domain:
        raise InvalidRequest(
            f"{domain.id} is a domain, and no volume; give the instance first"
        )


def as_nova_has_it(blank: Mapping, instance: NovaInstance | None) -> Mapping:
    """Nova's row or, failing that, what a failed attach may have left."""
    for each in (
        (*instance.mappings, *instance.failed_attaches) if instance else ()
    ):
        if each.volume_id == blank.volume_id:
            return replace(each, uuid=blank.uuid, host=blank.host)
    return blank


def check_may_be_here(
    asked: DetachRequest, blank: Mapping, instance: NovaInstance | None
) -> None:
    """Nova's own host must do the detach, unless it has no part in it."""
    if instance is None or not nova.is_away(instance, blank.host):
        return
    row = instance.mapping_of(blank.volume_id)
    spare = asked.attachment_id not in (
        None,
        *(row.attachment_ids if row else ()),
    )
    hostless = instance.host is None and instances.never_started(instance)
    fenced = asked.fenced is not None and asked.fenced == instance.host
    if not (spare or hostless or fenced):
        nova.refuse_if_away(blank, instance)


def only_force_clears(mapping: Mapping, evidence: Evidence) -> bool:
    """The old API changed the status alone, so there is nothing to delete."""
    volume = evidence.volume
    half_way = volume is not None and volume.status in STUCK
    return bool(mapping.nova and half_way and evidence.attachments == ())


def means_any_device(
    asked: DetachRequest, mapping: Mapping, evidence: Evidence
) -> bool:
    """Whether the volume's device is meant even if no disk and no attachment
    ties it to the instance: its export is to go, or it is nobody's."""
    return (
        asked.force
        or mapping.cinder.export_may_remain
        or mapping.instance_id == NOBODY
        or any(not each.connected for each in _free(mapping, evidence))
    )


def claim(
    asked: DetachRequest, mapping: Mapping, evidence: Evidence
) -> Mapping | str | None:
    """The mapping with which to clean up, or else perhaps a warning."""
    named, free = asked.attachment_id, _free(mapping, evidence)
    if named and not _is_current(named, mapping, evidence):
        return _spare(named, asked.fenced, mapping, evidence)
    here = _connected_here(asked, mapping, evidence)
    any_device = means_any_device(asked, mapping, evidence)
    found = adoption.adopt(mapping, evidence, here, any_device=any_device)
    _refuse_root_or_guess(found, evidence)
    if evidence.domain and found.disk in evidence.domain.live:
        check_can_unplug(found.disk)
    mapping = found.mapping
    traces = here or found.disk or mapping.nova or mapping.on_host.connection
    hosts = _other_hosts(mapping, evidence, here)
    if away := next((each for each in hosts if each != asked.fenced), None):
        meant_here = traces and named in (None, *(each.id for each in here))
        if not meant_here or _nova_needs_its_row(found, evidence):
            raise Conflict(
                f"the instance has this volume on {away}; run the command "
                f"there, or add --fenced {away.replace(_UNNAMED, 'HOST')} "
                "if that host is down for certain"
            )
        take = here
    else:
        take = here + [each for each in free if not each.connected]
        _refuse_unplaced(asked, mapping, evidence, take)
    to_fence = asked.fenced in hosts or any(
        (m.host, m.instance_id) == (asked.fenced, mapping.instance_id)
        and not m.request.fenced
        for m in evidence.everywhere
    )
    forced = asked.force and evidence.attachments is not None
    if not (traces or take or forced or to_fence):
        return _warning(mapping, evidence)
    return _to_detach(asked, found, evidence, take)


def _free(mapping: Mapping, evidence: Evidence) -> list[Attachment]:
    """The instance's attachments that no mapping of ours holds."""
    free = attachments.unowned(evidence.attachments or (), evidence.everywhere)
    return [each for each in free if each.instance_id == mapping.instance_id]


def _is_current(named: str, mapping: Mapping, evidence: Evidence) -> bool:
    """Whether it is that attachment, and no newer one, that is used."""
    if named in mapping.attachment_ids:
        return True
    newer = mapping.nova or common.current(evidence.everywhere, mapping)
    free = _free(mapping, evidence)
    in_use = [each for each in free if each.connected] or free
    if evidence.domain:  # its disk is not another host's attachment's
        in_use = [each for each in in_use if each.here is not False]
    return not newer and any(each.id == named for each in in_use)


def _spare(
    named: str, fenced: str | None, mapping: Mapping, evidence: Evidence
) -> Mapping | str:
    """The named attachment is not the one that the instance uses here."""
    if evidence.outage:
        raise evidence.outage
    found = next((a for a in _free(mapping, evidence) if a.id == named), None)
    if found is None:
        return (
            f"attachment {named} is gone, or is not this instance's of this "
            "volume on this host; nothing else was touched"
        )
    if found.here is False and (fenced is None or found.host != fenced):
        host = found.host or _UNNAMED
        raise Conflict(
            f"attachment {named} is on {host}; run the command there, or add "
            f"--fenced {found.host or 'HOST'} if that host is down for certain"
        )
    if found.may_be_here:
        raise Conflict(
            f"attachment {named} is connected, and deleting it could cut off "
            "the one in use; stop the guest, and run volume-refresh"
        )
    return Mapping(
        mapping.uuid,
        mapping.instance_id,
        mapping.volume_id,
        mapping.host,
        Goal.GONE,
        State.RELEASING,
        mapping.since,
        volume=VolumeInfo(mapping.volume.project),
        cinder=InCinder(extra_attachment_ids=(named,))
        if found.connected
        else InCinder(named),
    )


def _connected_here(
    asked: DetachRequest, mapping: Mapping, evidence: Evidence
) -> list[Attachment]:
    """Those tied to this host first, then those that may be its own."""
    maybe = [each for each in _free(mapping, evidence) if each.may_be_here]
    tied = [a for a in maybe if a.here or a.id in mapping.attachment_ids]
    if not (evidence.domain or asked.attachment_id or mapping.nova):
        return tied
    return tied + [each for each in maybe if each not in tied]


def _is_alive(instance: NovaInstance | None) -> bool:
    return instance is not None and not instance.deleted


def _refuse_root_or_guess(found: adoption.Adopted, evidence: Evidence) -> None:
    mapping, of_nova = found.mapping, _is_alive(evidence.instance)
    # Nova starts no guest of an instance that it has deleted or never built.
    instance, domain = evidence.instance, evidence.domain
    novas = instance or (domain and domain.nova_owned)
    needed = of_nova and instance and not instances.never_started(instance)
    if mapping.disk.boot_index == 0 and (needed if novas else found.disk):
        raise root_disk(of_nova=of_nova)
    if disk := found.unproven:
        why = f" ({evidence.trouble})" if evidence.trouble else ""
        raise Conflict(
            f"the guest's disk {disk.target} has the serial {disk.serial} "
            f"and the source {disk.source}, and so cannot be tied to this "
            f"volume, nor ruled out{why}; run audit {mapping.instance_id}, "
            "and remove the disk by hand if it is this volume"
        )
    if evidence.outage and not (found.disk or mapping.nova):
        raise evidence.outage


def _other_hosts(
    mapping: Mapping, evidence: Evidence, here: list[Attachment]
) -> list[str]:
    """Those on which the instance may be using the volume."""
    hosts = [
        other.host
        for other in evidence.everywhere
        if other.instance_id == mapping.instance_id
        and other.host != mapping.host
        and not other.request.fenced
        # A pending release may have yet to find the attachment that it made.
        and (
            other.cinder.unanswered_create is UnansweredCreate.CONNECT
            or not other.release_pending
        )
    ]
    return hosts + [
        each.host or _UNNAMED
        for each in _free(mapping, evidence)
        if each.connected and each not in here
    ]


def _nova_needs_its_row(found: adoption.Adopted, evidence: Evidence) -> bool:
    """Whether the guest may be running on the other host, as after a live
    migration that failed late."""
    mapping, domain = found.mapping, evidence.domain
    if not (
        mapping.nova and mapping.nova.ids and _is_alive(evidence.instance)
    ):
        return False
    names_theirs = any(
        each.here is False and each.id in mapping.attachment_ids
        for each in evidence.attachments or ()
    )
    return domain is None or (names_theirs and found.disk not in domain.live)


def _refuse_unplaced(
    asked: DetachRequest,
    mapping: Mapping,
    evidence: Evidence,
    take: list[Attachment],
) -> None:
    """With no domain here, only Cinder can show where the guest is."""
    if evidence.domain or asked.attachment_id or asked.fenced:
        return
    of_nova = _is_alive(evidence.instance)
    deleted = evidence.instance is not None and not of_nova
    if evidence.outage and of_nova:
        raise evidence.outage
    for each in take:
        if each.connected and each.here is None and of_nova:
            raise Conflict(
                "there is no domain here, and Cinder does not say which "
                "host has the volume; if the guest runs nowhere, add "
                f"--attachment {each.id}"
            )
        if not (each.connected or mapping.nova or asked.force or deleted):
            raise Conflict(
                "the volume is reserved for the instance, which has no domain "
                "here and may be shelved or on its way to another host; to "
                f"release it all the same, add --attachment {each.id}"
            )


def _to_detach(
    asked: DetachRequest,
    found: adoption.Adopted,
    evidence: Evidence,
    take: list[Attachment],
) -> Mapping:
    mapping = adoption.holding(found.mapping, take)
    if evidence.trouble and (found.disk or mapping.nova):
        # Cinder's part is found out when it is due.
        cinder = replace(
            mapping.cinder, unanswered_create=UnansweredCreate.ANY
        )
        mapping = replace(mapping, cinder=cinder)
    if mapping.disk.device_name in naming.names_in_use(
        None, evidence.siblings
    ):
        mapping = mapping.named(None)
    request = replace(
        mapping.request,
        force=mapping.request.force or asked.force,
        moving_from=asked.fenced,
        fence=common.fence(mapping, asked.fenced, evidence.everywhere),
    )
    mapping = replace(
        mapping, goal=Goal.GONE, state=State.DETACHING, request=request
    )
    return attachments.fencing(mapping, evidence.attachments or ())


def _warning(mapping: Mapping, evidence: Evidence) -> str | None:
    listed = evidence.attachments
    if listed is None:
        return (
            f"nobody knows volume {mapping.volume_id}: it may have been "
            "deleted, or the id is wrong or another project's"
        )
    if holders := sorted({str(each.instance_id) for each in listed}):
        return f"the volume is attached to {', '.join(holders)}"
    if evidence.domain is None:
        return f"there is no domain {mapping.instance_id} here"
    return None

"""extend, update, refresh and reconnect."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from computevol.model import (
    Attachment,
    Domain,
    Evidence,
    Goal,
    Mapping,
    NovaInstance,
    Outcome,
    Reason,
    State,
    replace,
)
from computevol.model.errors import Conflict, VolumeAttachmentNotFound
from computevol.policy import adoption, attachments, outcome, vetoes
from computevol.policy.admission import common
from computevol.policy.outcome import Ending, Report


def not_connected(mapping: Mapping, then: str) -> Report | None:
    if mapping.goal is not Goal.RESERVED:
        return None
    note = f"the host is not connected; {then} when it is"
    return Report(Outcome.ALREADY_DONE, mapping, message=note)


def extend(mapping: Mapping) -> Mapping:
    return replace(mapping, request=replace(mapping.request, extend=True))


def updated(mapping: Mapping, delete_on_termination: bool) -> Mapping:
    volume = replace(
        mapping.volume, delete_on_termination=delete_on_termination
    )
    return replace(mapping, volume=volume)


def has_left(here: Iterable[Mapping]) -> bool:
    """Whether the instance may have been evacuated from this host."""
    return all(each.goal is Goal.GONE for each in here)


def where_it_went(
    here: Sequence[Mapping], anywhere: Iterable[Mapping]
) -> list[Mapping]:
    """The other hosts' mappings, by which the old host knows."""
    told = {each.volume_id for each in here if each.request.fenced}
    return [
        each
        for each in anywhere
        if each.goal in (Goal.CONNECTED, Goal.ATTACHED)
        and each.volume_id not in told
    ]


def _taken_over(by: str) -> VolumeAttachmentNotFound:
    return VolumeAttachmentNotFound(
        f"the instance has this volume on {by}, as after an evacuation; do "
        "not start the guest here"
    )


def check_still_here(mapping: Mapping, host: str) -> None:
    if mapping.host != host:
        raise _taken_over(mapping.host)
    if mapping.state is State.RESERVED and mapping.cinder.attachment_lost:
        raise vetoes.attachment_lost().error


def reconnected(end: Ending, goal: Goal, was: Mapping) -> Report:
    if was.request.fenced:
        return outcome.failed(_taken_over("another host"), end.stored)
    words = outcome.DETACH if goal is Goal.GONE else outcome.OTHER
    return outcome.conclude(end, goal, words, was=was)


def reconnect(
    mapping: Mapping, domain: Domain | None, siblings: Sequence[Mapping]
) -> Mapping:
    """Attach again from what is really there, which may be nothing."""
    if any(m.swap.old_volume_id == mapping.volume_id for m in siblings):
        common.refuse_mid_swap(mapping.volume_id, siblings)
    if mapping.at_rest and mapping.goal is not Goal.RESERVED:
        mapping = replace(mapping, state=State.ATTACHING)
    if mapping.goal is Goal.ATTACHED and not mapping.request.rollback_to:
        if domain is None:
            return replace(mapping, goal=Goal.CONNECTED)
    return mapping


def already_listed(
    mapping: Mapping, listed: dict[str, Attachment]
) -> tuple[Attachment, ...] | None:
    """If all is in order, the planner needs no attachment but its own."""
    own = listed.get(mapping.cinder.attachment_id or "")
    simple = not (mapping.unfinished or mapping.cinder.extra_attachment_ids)
    if not (own and own.status == "attached" and simple):
        return None
    return (own,) if own.connection == mapping.on_host.connection else None


def novas_to_refresh(
    blank: Mapping, instance: NovaInstance | None, siblings: Iterable[Mapping]
) -> Mapping:
    alive = instance is not None and not instance.deleted
    found = instance and alive and instance.mapping_of(blank.volume_id)
    if not found:
        raise common.no_mapping(blank)
    if any(each.volume_id == blank.volume_id for each in siblings):
        raise Conflict(
            "its detach is not finished; run recover",
            reason=Reason.INSTANCE_BUSY,
        )
    return replace(found, uuid=blank.uuid)


def refresh_overtaken(mapping: Mapping) -> Conflict:
    return Conflict(
        "Nova has dropped its mapping since the refresh began, so that is "
        f"called off; run audit {mapping.instance_id}"
    )


def fencing(
    mapping: Mapping, host: str, everywhere: Iterable[Mapping]
) -> Mapping:
    fence = common.fence(mapping, host, everywhere)
    request = replace(mapping.request, fence=fence, moving_from=host)
    return replace(mapping, request=request)


def check_shut_off(domain: Domain | None) -> None:
    if domain and (domain.running or domain.suspended):
        raise Conflict(
            "the guest is not shut off; stop it first",
            reason=Reason.INSTANCE_STATE,
        )


def adopt_for_refresh(mapping: Mapping, evidence: Evidence) -> Mapping:
    fence = mapping.request.fence
    mine = [
        each
        for each in evidence.attachments or ()
        if each.instance_id == mapping.instance_id
        and (each.here is not False or (fence and each.host == fence.host))
    ]
    found = adoption.adopt(mapping, evidence, mine)
    if found.unproven:
        raise Conflict(
            f"the guest's disk {found.unproven.target} may read another "
            "volume, whose data a refresh would lose; run audit "
            + mapping.instance_id
        )
    return adoption.holding(found.mapping, mine)


def refresh(mapping: Mapping, evidence: Evidence) -> Mapping:
    if other := attachments.on_another_host(
        mapping, evidence.attachments or ()
    ):
        raise Conflict(
            "the instance also has this volume on "
            f"{other.host or 'another host'} (attachment {other.id}), where "
            "its guest may be running; if it is certain not to be, add "
            f"--fenced {other.host or 'HOST'}"
        )
    clean = mapping.state is State.RELEASING
    request = replace(
        mapping.request,
        refresh=mapping.at_rest or mapping.state is State.ATTACHING,
        may_create_attachment=True,
    )
    return replace(
        mapping,
        goal=mapping.goal if evidence.domain else Goal.CONNECTED,
        state=State.RELEASING if clean else State.DETACHING,
        request=request,
    )

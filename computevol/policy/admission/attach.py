"""reserve, connect and attach."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from computevol.model import (
    Domain,
    Evidence,
    Goal,
    Mapping,
    NewVolume,
    Observation,
    Origin,
    Project,
    Reason,
    Request,
    State,
    UnansweredCreate,
    Volume,
    VolumeInfo,
    replace,
)
from computevol.model.errors import (
    Conflict,
    NotFound,
    Unavailable,
)
from computevol.policy import adoption, naming
from computevol.policy.admission import common, nova
from computevol.policy.admission.moving_from import (
    MovingFrom,
    as_it_was_there,
    moving,
)
from computevol.policy.admission.options import (
    Options,
    refuse_other_options,
    with_options,
)
from computevol.policy.identity import Verdict, bears

_LOWEST_FIRST = (Goal.GONE, Goal.RESERVED, Goal.CONNECTED, Goal.ATTACHED)
# In these the volume has attachments that its own record does not list.
_HALF_MADE = ("reserved", "attaching")


@dataclass(frozen=True)
class AttachRequest:
    goal: Goal
    options: Options = Options()  # noqa: RUF009
    availability_zone: str | None = None
    new_volume: NewVolume | None = None
    move: MovingFrom | None = None
    #: In a call for many volumes, the device name that is meant for each.
    planned_names: tuple[tuple[str, str], ...] = ()
    #: It is meant only if the instance still has a mapping of the volume.
    if_mapped: bool = False

    @property
    def moving_from(self) -> str | None:
        return self.move.host if self.move else None

    @property
    def fenced(self) -> str | None:
        return self.move.host if self.move and self.move.fenced else None


def created_before(
    asked: AttachRequest, siblings: Iterable[Mapping]
) -> Mapping | None:
    """The mapping of a volume that an earlier call made under that name."""
    for each in siblings:
        changing = each.origin.to_create or each.swap.old_volume_id
        if asked.new_volume and each.origin.name == asked.new_volume.name:
            if each.goal is not Goal.GONE and not changing:
                return each
    return None


def check_instance(
    asked: AttachRequest, blank: Mapping, evidence: Evidence
) -> None:
    if evidence.domain is None and asked.goal is Goal.ATTACHED:
        raise NotFound(
            f"there is no domain {blank.instance_id} on {blank.host}; "
            "check the id, and the host",
            reason=Reason.INSTANCE_NOT_FOUND,
        )
    nova.refuse_if_novas("attach", blank, evidence.domain, evidence.instance)
    common.refuse_mid_swap(blank.volume_id, evidence.siblings)


def check_zone(volume: Volume, required: str | None) -> None:
    """Cinder is never told the instance's zone."""
    if required is not None and volume.zone != required:
        raise Conflict(
            f"the volume is in availability zone {volume.zone} and the "
            f"instance in {required}; use a volume of the instance's zone, or "
            "set [cinder] cross_az_attach",
            reason=Reason.ZONE_MISMATCH,
        )


def check_holders(
    mapping: Mapping, everywhere: Iterable[Mapping], moving_from: str | None
) -> None:
    """After a status reset, Cinder gives a volume to a second guest."""
    for other in everywhere:
        own = other.instance_id == mapping.instance_id
        if other.request.fenced:
            continue
        if other.release_pending:
            # A forced detach can drop the whole target. Its attachment keeps
            # other instances off until then, but not its own on another host.
            if other.request.force and own and other.host != mapping.host:
                raise Unavailable(
                    f"a forced detach of this volume on {other.host} must end "
                    "first; run recover there or, if that host is down for "
                    f"certain, run volume-detach --fenced {other.host} here"
                )
        elif not own and not mapping.volume.multiattach:
            raise Conflict(
                f"instance {other.instance_id} on {other.host} has this "
                "volume, which is not multiattach; detach it there first",
                reason=Reason.VOLUME_NOT_AVAILABLE,
            )
        elif own and other.host not in (mapping.host, moving_from):
            raise Conflict(
                f"the instance has this volume on {other.host}; detach it "
                "there, or pass moving_from if the instance is moving",
                reason=Reason.VOLUME_NOT_AVAILABLE,
            )


def new_mapping(
    asked: AttachRequest, blank: Mapping, project: Project
) -> Mapping:
    origin, new = Origin(), asked.new_volume
    if new:
        copied = "snapshot" if new.snapshot_id else new.image_id and "image"
        origin = Origin(
            source_type=copied or "blank",
            snapshot_id=new.snapshot_id,
            image_id=new.image_id,
            name=new.name,
            to_create=new,
            unused=True,
        )
    request = Request(
        rollback_to=Goal.GONE,
        may_create_attachment=True,
        availability_zone=asked.availability_zone,
    )
    return replace(
        blank,
        goal=asked.goal,
        request=request,
        origin=origin,
        volume=VolumeInfo(project),
    )


def may_have_it(
    mapping: Mapping, volume: Volume, domain: Domain | None
) -> bool:
    """Whether there is a sign that the instance has the volume already."""
    return any(
        each.instance_id == mapping.instance_id for each in volume.attachments
    ) or any(
        bears(disk, volume.id) or volume.id in disk.source
        for disk in (domain.disks if domain else ())
    )


def first(
    asked: AttachRequest, mapping: Mapping, evidence: Evidence
) -> tuple[Mapping, Observation]:
    """The start of an instance that has no mapping of the volume."""
    seen, volume = Observation(), evidence.volume
    if evidence.attachments is not None:
        mapping = _adopt_or_refuse(mapping, evidence)
        if mapping.adopted:
            refuse_other_options(mapping, asked.options)
    elif volume and asked.goal is not Goal.RESERVED:
        if not (asked.move or volume.status in _HALF_MADE):
            # Enough is known to find a lost reply's attachment afterwards.
            cinder = replace(
                mapping.cinder,
                unanswered_create=UnansweredCreate.CONNECT,
                volume_revision=volume.revision,
            )
            mapping = replace(mapping, cinder=cinder)
            seen = Observation(attachments=volume.attachments)
    if not mapping.adopted:
        alias = naming.free_alias(
            mapping.volume_id, evidence.domain, evidence.siblings
        )
        mapping = replace(mapping, disk=replace(mapping.disk, alias=alias))
        mapping = as_it_was_there(mapping, asked.move, evidence.everywhere)
    mapping = moving(mapping, asked.move, evidence.everywhere)
    return with_options(mapping, asked.options), seen


def _adopt_or_refuse(mapping: Mapping, evidence: Evidence) -> Mapping:
    """Adopt a disk that is there and that Cinder confirms, or refuse it."""
    mine = [
        each
        for each in evidence.attachments or ()
        if each.instance_id == mapping.instance_id and each.here
    ]
    infos = [each.connection for each in mine if each.connection]
    judged = adoption.judge_disks(mapping, evidence, infos)
    for found in judged:
        if found.connection and found.verdict is Verdict.OURS:
            own = next(a for a in mine if a.connection == found.connection)
            mapping = adoption.adopt(mapping, evidence, [own]).mapping
            # A reservation is asked for, and the guest has more than that.
            keep = mapping.goal is Goal.RESERVED
            return replace(
                mapping,
                goal=Goal.ATTACHED if keep else mapping.goal,
                request=replace(mapping.request, rollback_to=None),
                cinder=replace(mapping.cinder, attachment_id=own.id),
            )
    for disk, _, verdict in judged:
        if verdict is not Verdict.ANOTHERS or mapping.volume_id in disk.source:
            raise Conflict(
                f"the guest's disk {disk.target} looks like this volume, but "
                "no attachment here proves it; run audit "
                f"{mapping.instance_id}"
            )
    return mapping


def leaves_reserved(asked: AttachRequest, mapping: Mapping) -> bool:
    """Whether the mapping's options and name are only now decided."""
    return mapping.goal is Goal.RESERVED and asked.goal is not Goal.RESERVED


def asks_for_more(asked: AttachRequest, mapping: Mapping) -> bool:
    rank = _LOWEST_FIRST.index
    higher = rank(asked.goal) > rank(mapping.goal)
    return higher or bool(asked.fenced)


def again(
    asked: AttachRequest, mapping: Mapping, evidence: Evidence
) -> Mapping | None:
    """The start of an instance that has a mapping: go on with it, raise its
    goal, or check it. None if a reservation is all that is asked."""
    options, fenced = asked.options, asked.fenced
    upgrade = leaves_reserved(asked, mapping)
    # Cinder's attachment is read-only too.
    writable = mapping.disk.read_only and options.read_only is False
    # A disk that has yet to leave is put back as it was.
    leaving = mapping.state is State.DETACHING
    if not upgrade or writable or (leaving and _other_bus(asked, mapping)):
        refuse_other_options(mapping, options)
    if asked.goal is Goal.RESERVED and mapping.goal is not Goal.RESERVED:
        if mapping.cinder.attachment_id and not fenced:
            return None
    goal = max(asked.goal, mapping.goal, key=_LOWEST_FIRST.index)
    request = replace(
        mapping.request, may_create_attachment=True, forbidden=False
    )
    if goal is not mapping.goal:
        back = request.rollback_to or mapping.goal
        request = replace(request, rollback_to=back)
    elif mapping.state is State.ATTACHED and evidence.domain is None:
        goal = Goal.CONNECTED  # it is about to be defined anew
    state = State.ATTACHING if mapping.at_rest else mapping.state
    new = replace(mapping, goal=goal, state=state, request=request)
    if upgrade or fenced:
        new = moving(new, asked.move, evidence.everywhere)
    return _upgraded(asked, new, evidence) if upgrade else new


def _other_bus(asked: AttachRequest, mapping: Mapping) -> bool:
    return asked.options.disk_bus not in (None, mapping.disk.bus)


def _upgraded(
    asked: AttachRequest, mapping: Mapping, evidence: Evidence
) -> Mapping:
    request, disk, domain = mapping.request, mapping.disk, evidence.domain
    check_holders(mapping, evidence.everywhere, request.moving_from)
    # The name was a guess, made before the domain or its bus was known.
    clash = domain and any(
        naming.device_name(each.target) == disk.device_name
        and each.serial != disk.serial
        for each in domain.disks
    )
    if clash or _other_bus(asked, mapping):
        disk = replace(disk, device_name=None, address=())
    zone = asked.availability_zone or request.availability_zone
    request = replace(request, availability_zone=zone)
    mapping = replace(mapping, request=request, disk=disk)
    return with_options(mapping, asked.options)

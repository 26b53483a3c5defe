"""Findings in which Cinder does not have what the mapping says."""

from __future__ import annotations

from collections.abc import Iterator

from computevol.model import (
    NOBODY,
    STUCK,
    Age,
    Remedy,
    Snapshot,
    State,
    Volume,
    replace,
)
from computevol.model.corrections import CompleteAgain
from computevol.policy import instances, statuses
from computevol.policy.diagnosis import advice, records, scope
from computevol.policy.diagnosis.pair import Pair
from computevol.policy.diagnosis.pairs import Pairs
from computevol.policy.diagnosis.problem import Problem, Table

KINDS = Table()
_JOB_IS_DEAD = "Cinder is no longer at work on it, and nobody has locked it"


def if_connected(snapshot: Snapshot, volume: Volume) -> str:
    """A forced detach would cut off whoever has the volume's device."""
    at_work = volume.status not in ("available", "in-use", *STUCK)
    named = (each.data.get("volume_id") for each in snapshot.host.devices)
    return advice.NOBODY_USES if at_work or volume.id in named else ""


def _held_by_nobody(pairs: Pairs, *wrong: str) -> Iterator[Problem]:
    snapshot = pairs.snapshot
    afar = snapshot.host_name is None
    for volume in snapshot.volumes.values():
        if not (
            volume.status in wrong
            and scope.judges_loose(snapshot, volume.id)
            and scope.is_nobodys(snapshot, volume.id)
        ) or any(p.disks for p in pairs.of_volume[volume.id]):
            continue
        found = advice.correct(
            f"it is {volume.status}, with no attachment",
            statuses.correction(volume, ()),
        )
        found = replace(found, volume_id=volume.id, anywhere=afar)
        if afar or volume.status not in STUCK:
            yield replace(found, only_if="no guest on any host has it")
        else:  # this host may have an export, too
            ids = f"{snapshot.instance_id or NOBODY} {volume.id}"
            command = f"computevol volume-detach {ids} --force"
            doubt = if_connected(snapshot, volume)
            yield replace(found, command=command, only_if=doubt)


def _wrong_with_nobody(pairs: Pairs) -> Iterator[Problem]:
    yield from _held_by_nobody(pairs, "in-use")
    snapshot = pairs.snapshot
    volume = snapshot.volumes.get(snapshot.volume_id or "")
    if not (volume and scope.is_nobodys(snapshot, volume.id)):
        return
    age = scope.age(snapshot, volume)
    if age.stale and (reset := statuses.after_dead_job(volume)):
        yield replace(
            advice.correct(f"it is {volume.status}", reset),
            only_if=_JOB_IS_DEAD,
            age=age,
            volume_id=volume.id,
            anywhere=True,
        )


@KINDS.row(
    "volume-stuck",
    "stuck",
    "Cinder shows the volume as attaching, detaching or reserved, and "
    "nothing is under way",
    "repair completes a half-made attachment, and returns a volume that "
    "the guest has to in-use. If nobody has it, detach with --force.",
    of_all=lambda pairs: _held_by_nobody(pairs, *STUCK),
    from_afar=True,
)
def volume_stuck(pair: Pair) -> Problem | None:
    mapping, own, instance = pair.mapping, pair.own_attachment, pair.instance
    if mapping is None or own is None:
        return None
    # A shelved instance rightly keeps a reservation.
    reserved = mapping.state is State.RESERVED or not mapping.host
    if own.status == "attached" or reserved:
        return wrong_status(pair) if pair.wrong_status in STUCK else None
    detail = f"its attachment is {own.status}"
    if instance and pair.host_is_down and pair.from_afar:
        if pair.wrong_status or len(pair.attachments) > 1 or not pair.volume:
            return None
        if own.connected:  # Cinder reserves nothing while it is half made
            done = CompleteAgain(pair.volume, "in-use", own.id)
            return replace(advice.correct(detail, done), anywhere=True)
        return advice.evacuate(instance, detail)
    if pair.from_nova and not (pair.from_afar or pair.guest.uses):
        return advice.refresh(pair, detail)
    return advice.restore(pair, detail)


@KINDS.row(
    "wrong-status",
    "stuck",
    "the volume's status is not the one that its attachments give it, as "
    "after a reset, or a job of Cinder's that never ended",
    "repair sets it, by completing an attachment again if there is one.",
    of_all=_wrong_with_nobody,
    from_afar=True,
)
def wrong_status(pair: Pair) -> Problem | None:
    volume, snapshot = pair.volume, pair.snapshot
    if not (volume and pair.mapping and pair.own_attachment):
        return None
    found = advice.correct(
        f"it is {volume.status}",
        statuses.correction(volume, pair.all_attachments),
    )
    found = replace(found, anywhere=pair.from_afar)
    if statuses.has_job(volume):
        age = scope.age(snapshot, volume)
        dead = replace(found, age=age, only_if=_JOB_IS_DEAD)
        return dead if age.stale else None
    if not pair.wrong_status:
        return None
    if volume.status != "detaching":
        return found
    if _is_anothers_detach(pair, scope.age(snapshot, volume)):
        return None
    detail = "it is detaching, and no detach is on record"
    if pair.from_afar and pair.host_is_up and _may_be_evidence(pair):
        return Problem("it is detaching")
    return replace(found, detail=detail)


def _may_be_evidence(pair: Pair) -> bool:
    """Whether the host may need the status to see a dead detach or swap."""
    instance = pair.instance
    assert instance is not None
    return bool(
        {*instance.failed_actions} & {"detach_volume", "swap_volume"}
    ) or any(each.attachments and not each.row for each in pair.siblings)


def _is_anothers_detach(pair: Pair, age: Age) -> bool:
    """Whether another instance's work may account for the status."""
    for other in pair.sharers:
        whole = other.guest.has_disk and other.guest.saved
        if other.instance and instances.at_work(other.instance, other.domain):
            return True
        if not (other.instance or other.domain or age.stale):
            return True
        if other.domain and other.attachments and not whole:
            return True
        if other.detach_failed and not (other.domain or pair.detach_failed):
            return True
    return False


def _unread_places(pairs: Pairs) -> Iterator[Problem]:
    doctor = "computevol doctor"
    for place, why in pairs.snapshot.unread.items():
        yield Problem(f"the {place} is unknown: {why}", command=doctor)
    for guest, why in pairs.snapshot.unread_domains.items():
        if pairs.snapshot.instance_id in (None, guest):
            detail = f"guest {guest} is unknown: {why}"
            yield Problem(detail, command=doctor, instance_id=guest)
    if domain := scope.domain_of_another_cell(pairs.snapshot):
        yield Problem(
            f"the store of Nova's instances, such as {domain.id}, is "
            "unknown; set [nova] database_connection to their cell's",
            command=doctor,
        )


@KINDS.row(
    "unreadable",
    "unknown",
    "one of the four places, or one volume's part of it, could not be read",
    "Mend what the message names, and audit again. repair rebuilds a damaged "
    "row of the store.",
    of_all=_unread_places,
)
def unreadable(pair: Pair) -> Problem | None:
    if records.damaged(pair):
        detail = f"the store's row of {pair.volume_id} is damaged"
        return Problem(f"{detail}, or is a newer release's", Remedy.REBUILD)
    for guest in pair.unknown_guests:
        why = pair.snapshot.unread_domains[guest]
        return Problem(
            f"volume {pair.volume_id} is not judged, as guest {guest} may "
            f"have it too, and is unknown: {why}",
            command="computevol doctor",
        )
    mapping, endpoint = pair.mapping, pair.snapshot.endpoint
    locations = pair.snapshot.host.locations
    for each in pair.attachments if mapping or pair.disks else ():
        usable = each.connection and locations.get(each.connection.key)
        if isinstance(usable, str):
            detail = (
                f"the host's part of {pair.volume_id} is unknown: {usable}"
            )
            return Problem(
                detail, command=f"computevol explain {pair.volume_id}"
            )
    if mapping is None or pair.own_attachment or pair.volume:
        return None
    project = mapping.volume.project
    if endpoint is None or (project and project.endpoint != endpoint):
        detail = f"the mapping is of another Cinder, {project}"
        return Problem(detail, command="computevol doctor")
    return None


@KINDS.row(
    "volume-gone",
    "data",
    "the mapping's volume no longer exists in Cinder",
    "repair cleans up, unless a running guest has the disk; then detach.",
)
def volume_gone(pair: Pair) -> Problem | None:
    if pair.mapping is None or pair.own_attachment or pair.volume:
        return None
    root = pair.mapping.disk.boot_index == 0
    if root and (pair.guest.domain or pair.instance_is_novas):
        how = "openstack server delete" if pair.from_nova else "virsh undefine"
        return Problem(
            "it is the root disk, so the instance is to be deleted",
            command=f"{how} {pair.instance_id}",
            only_if="nothing in the guest is to be saved",
        )
    if pair.guest.uses or pair.disks:
        detail = "the guest may have the last copy of its data"
        return advice.detach(pair, detail)
    return Problem(remedy=Remedy.RELEASE)


@KINDS.row(
    "attachment-gone",
    "data",
    "Cinder no longer has the mapping's attachment, and may give the "
    "volume to another guest",
    "repair makes the attachment again, unless the volume is held "
    "elsewhere; then detach.",
    from_afar=True,
)
def attachment_gone(pair: Pair) -> Problem | None:
    mapping = pair.mapping
    if mapping is None or pair.own_attachment:
        return None
    if pair.from_afar and pair.host_is_up:
        return Problem()
    held = pair.volume is None
    for each in pair.all_attachments:
        own = each.instance_id == pair.instance_id
        away = each.connected and each.here is False
        held |= away if own else not mapping.volume.multiattach
    if pair.from_afar:
        if not held:
            found = advice.restore(pair, "it has no host", Remedy.CLEAR)
            return replace(found, anywhere=True)
        if pair.host_is_down:
            return advice.detach_fenced(pair, mapping.host)
        ids = f"{pair.instance_id} {pair.volume_id}"
        command = f"openstack server remove volume {ids}"
        return Problem("it is gone or held elsewhere", command=command)
    if held:
        return advice.detach(pair, "the volume is held elsewhere now")
    if mapping.cinder.attachment_lost and not pair.guest.uses:
        return advice.detach(pair, "the instance may have been evacuated")
    if pair.from_nova and not pair.guest.running:
        return advice.refresh(pair)
    return advice.restore(pair)


@KINDS.row(
    "duplicate-attachment",
    "leak",
    "the instance has a second attachment of the volume, which will keep "
    "it reserved after a detach",
    "Detach with --attachment. A connected one goes at a refresh.",
    from_afar=True,
)
def duplicate_attachment(pair: Pair) -> Problem | None:
    if pair.mapping is None or len(pair.attachments) < 2:
        return None
    for each in pair.unowned_attachments:
        if each is pair.own_attachment or each.here is False:
            continue
        detail = f"it is {each.id}"
        if not each.connected:
            return advice.detach_one(pair, each, detail)
        if not pair.from_afar:
            return advice.refresh(pair, detail)
        if pair.host_is_up:
            return Problem(detail)
        found = advice.detach_fenced(
            pair, pair.mapping.host, "--attachment", each.id
        )
        then = "evacuate afterwards, as the export goes with it"
        return replace(found, detail=f"{found.detail}; {then}")
    return None

"""Findings in which the guest does not have what the mapping says."""

from __future__ import annotations

from computevol.model import Attachment, Goal, Mapping, Remedy
from computevol.model.errors import Conflict
from computevol.policy import instances
from computevol.policy.diagnosis import advice
from computevol.policy.diagnosis.pair import Pair
from computevol.policy.diagnosis.problem import Problem, Table

KINDS = Table()
#: What says where a volume is, beside the location's target.
WHERE = ("hosts", "ports", "auth_username", "secret_uuid")


@KINDS.row(
    "guest-outlived-instance",
    "data",
    "Nova has deleted the instance, and its domain still has the volume",
    "Start nova-compute, or destroy the domain. repair leaves it.",
)
def guest_outlived_instance(pair: Pair) -> Problem | None:
    has_disk = pair.disks or pair.guest.names_disk
    asked = pair.mappings and all(m.goal is Goal.GONE for m in pair.mappings)
    if pair.instance_deleted and has_disk and not asked:
        detail = "nova-compute destroys such a domain when it runs again"
        return advice.detach(pair, detail)
    return None


@KINDS.row(
    "unknown-domain",
    "data",
    "a domain that Nova made has the volume, and Nova has no such instance",
    "Destroy the domain, or detach the volume.",
)
def unknown_domain(pair: Pair) -> Problem | None:
    novas = pair.domain is not None and pair.domain.nova_owned
    if novas and pair.disks and pair.unmapped and pair.instance is None:
        return advice.detach(pair, "its records may have been purged")
    return None


@KINDS.row(
    "two-guests",
    "data",
    "a single-attach volume is in two guests",
    "A person chooses which guest loses it, and detaches it there.",
)
def two_guests(pair: Pair) -> Problem | None:
    guests = sorted(pair.users)
    known = pair.volume or (pair.recorded and pair.recorded.volume)
    if pair.instance_id not in guests or len(guests) < 2:
        return None
    if not known or known.multiattach:
        return None
    # Advise against a guest that Cinder does not give it to, if there is one.
    here = [p for p in pair.sharers if p.instance_id in guests]
    loser = min([pair, *here], key=lambda p: p.own_attachment is not None)
    return Problem(
        f"they are {', '.join(guests)}",
        command=advice.command("volume-detach", loser),
        only_if=f"{loser.instance_id} is the one to lose it",
    )


@KINDS.row(
    "interrupted",
    "stuck",
    "an operation was cut short, or its release in Cinder is pending",
    "repair, or recover, finishes it.",
    from_afar=True,
)
def interrupted(pair: Pair) -> Problem | None:
    if pair.from_nova:
        return _nova_interrupted(pair, pair.mapping) if pair.mapping else None
    for mapping in pair.mappings:
        if mapping.has_work:
            detail = f"it is {mapping.state}, on its way to {mapping.goal}"
            if not mapping.request.forbidden:
                if mapping.nova and mapping.goal is not Goal.GONE:
                    return advice.restore(pair, detail, Remedy.FINISH)
                return Problem(detail, Remedy.FINISH)
            verb = "detach" if mapping.goal is Goal.GONE else "attach"
            return Problem(
                f"{detail}, and Cinder has refused its caller",
                command=advice.command(f"volume-{verb}", pair),
                only_if="the caller should have been allowed",
            )
    return None


def _nova_interrupted(pair: Pair, mapping: Mapping) -> Problem | None:
    """Nova's row has no state, so the other places tell how far it got."""
    instance, guest, own = pair.instance, pair.guest, pair.own_attachment
    assert instance is not None and mapping.nova is not None
    if instance.deleted or not instance.host:
        return None
    began_detach = instances.began_detach(instance)
    if pair.from_afar:
        detaching = pair.detaching_alone and own and began_detach
        if mapping.nova.finished and not detaching:
            return None
        if pair.host_is_up:
            return Problem()
        root = mapping.disk.boot_index == 0
        return None if root else advice.detach_fenced(pair, instance.host)
    if mapping.disk.boot_index == 0:
        return None
    if pair.detaching_alone and not (
        pair.disks or (own and own.here is False)
    ):
        # The status is also a swap's, or an administrator's. A detach is on
        # record only if Nova has begun one, and this disk shows that.
        on_record = began_detach and guest.definition_lacks_disk
        if on_record or (guest.running and not guest.live):
            detail = "Nova began to detach it"
            return Problem(detail, Remedy.RELEASE, detach_on_record=on_record)
    if pair.lacks_disk and not mapping.nova.finished:
        detail = "Nova began to attach it, and the guest has no disk"
        return Problem(detail, Remedy.RELEASE)
    return None


@KINDS.row(
    "domain-gone",
    "stuck",
    "the mapping's domain no longer exists on this host",
    "repair releases the volume, and never deletes one. For an instance of "
    "Nova's it makes the attachment right, and Nova then goes on.",
    from_afar=True,
)
def domain_gone(pair: Pair) -> Problem | None:
    mapping, instance = pair.mapping, pair.instance
    if mapping and instance and instance.deleted and pair.from_nova:
        if pair.elsewhere and not any(each.here for each in pair.attachments):
            return advice.other_host(pair, pair.elsewhere)
        if pair.host_is_down:
            return advice.detach_fenced(pair, mapping.host)
        detail = "Nova has deleted the instance"
        return Problem(detail, Remedy.RELEASE, anywhere=not instance.host)
    if not pair.expects_disk or pair.guest.domain:
        return None
    if not (mapping and instance and pair.instance_is_novas):
        return Problem(remedy=Remedy.RELEASE)
    if pair.elsewhere:
        return advice.other_host(pair, pair.elsewhere)
    if pair.volume is None:
        return None
    last, doubt = instances.command_to_go_on(instance), ""
    local_root = all(m.disk.boot_index != 0 for m in instance.mappings)
    if local_root and instances.rebuild_failed(instance):
        last = f"openstack server rebuild {instance.id}"
        doubt = "its root disk is to be made anew from the image"
    own, row = pair.own_attachment, mapping.nova
    if not (
        (own and own.status == "attached" and len(pair.attachments) == 1)
        and (row and row.finished and len(row.ids) == 1)
        and not (_differ(pair, own) or pair.wrong_status)
    ):
        detail = f"mend its attachment, and then: {last}"
        return advice.restore(pair, detail, Remedy.REFRESH)
    return Problem(
        f"the instance is {instance.vm_state}, and only Nova can go on",
        command=last,
        only_if=doubt,
        anywhere=True,
        comes_last=True,
    )


@KINDS.row(
    "disk-gone",
    "stuck",
    "the domain no longer has the mapping's disk",
    "repair releases the volume.",
)
def disk_gone(pair: Pair) -> Problem | None:
    instance, guest = pair.instance, pair.guest
    if instance and pair.from_nova and pair.mapping and pair.volume:
        # Nobody has asked for a detach: Nova meant to attach it again.
        reserved = pair.attachments and pair.lacks_disk
        gone = guest.domain and not (
            guest.running or guest.names_disk or pair.disks
        )
        if gone and (reserved or instances.rebuild_failed(instance)):
            return advice.restore(pair, "it is put back", Remedy.REFRESH)
    if not (pair.recorded and pair.lacks_disk):
        return None
    root = pair.recorded.disk.boot_index == 0
    if not pair.from_nova:
        return advice.restore(pair) if root else Problem(remedy=Remedy.RELEASE)
    if root and pair.volume is None:
        return None
    return advice.refresh(pair) if root else Problem(remedy=Remedy.RELEASE)


def _is_otherwise_whole(pair: Pair) -> bool:
    """A lost attachment and a wrong status are worse than half a disk."""
    attached = pair.own_attachment or "cinder" in pair.snapshot.unread
    return pair.expects_disk and bool(attached) and not pair.detaching_alone


@KINDS.row(
    "live-only",
    "stuck",
    "the disk is not in the persistent definition, and goes at the next start",
    "repair adds it there.",
)
def live_only(pair: Pair) -> Problem | None:
    half = pair.guest.uses and pair.guest.definition_lacks_disk
    return advice.restore(pair) if half and _is_otherwise_whole(pair) else None


@KINDS.row(
    "saved-only",
    "stuck",
    "the disk is in the persistent definition, but not in the running guest",
    "repair plugs it in.",
)
def saved_only(pair: Pair) -> Problem | None:
    half = pair.guest.saved and pair.guest.running and not pair.guest.live
    return advice.restore(pair) if half and _is_otherwise_whole(pair) else None


@KINDS.row(
    "connection-mismatch",
    "data",
    "the store, the guest and Cinder do not agree on where the volume is",
    "Stop the guest, and refresh the volume.",
)
def connection_mismatch(pair: Pair) -> Problem | None:
    mapping, own = pair.mapping, pair.own_attachment
    if not (mapping and pair.volume):
        return None
    if pair.from_nova and pair.attachment_in_use not in (None, own):
        detail = "the guest uses another attachment than Nova's row names"
        return advice.restore(pair, detail)
    if pair.disks and pair.expects_disk and not pair.guest.names_disk:
        target = pair.disks[0].target
        return advice.refresh(
            pair, f"the guest's {target} reads another source"
        )
    if own and own.status == "attached" and _differ(pair, own):
        if pair.from_nova and pair.attachment_in_use is own:
            return advice.restore(pair, "Nova's row has old connection info")
        return advice.refresh(pair)
    return None


def _differ(pair: Pair, own: Attachment) -> bool:
    """Nova's row is taken as it is written, as Nova will use it so."""
    mapping, host = (
        pair.row if pair.from_nova else pair.mapping,
        pair.snapshot.host,
    )
    assert mapping is not None
    ours, theirs = mapping.on_host.connection, own.connection
    if own.here is False and mapping.cinder.attachment_id:
        return True  # with no id, it is from before Cinder recorded hosts
    if not (ours and theirs):
        return pair.from_nova and theirs is not None
    try:
        known = mapping.on_host.location or host.location(ours)
        moved = known.target != host.location(theirs).target
    except Conflict:
        moved = ours.protocol != theirs.protocol
    return moved or any(ours.data.get(k) != theirs.data.get(k) for k in WHERE)

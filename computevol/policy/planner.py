"""The next step for one mapping, or the veto that stops it.

An attach goes Cinder, host, guest. A detach goes guest, host, Cinder. In each
function the order of the cases is the safety rule: a later step is reached
only when the earlier facts are known, and a fact that is not known is looked
at first.

A mapping whose state is ``detaching`` or ``releasing`` lets go of all but its
reservation whatever its goal, and only then attaches again. That one rule
gives shelving, refreshing, and an attach that meets a detach.
"""

from __future__ import annotations

from computevol.model import (
    Fact,
    Goal,
    GuestView,
    Mapping,
    Observation,
    State,
    Step,
    TimedOutCall,
    Veto,
)
from computevol.policy import attachments, moves, transitions, vetoes


def next_step(mapping: Mapping, seen: Observation) -> Step | Veto:
    mapping.check_whole()
    if seen.failed:
        return _after_failure(mapping, seen)
    if mapping.move:
        return moves.next_step(mapping, mapping.move, seen)
    if mapping.request.forbidden:
        return vetoes.forbidden()
    if mapping.origin.to_create or mapping.origin.creating:
        return _create_volume(mapping, seen)
    if seen.old_volume is Fact.PRESENT:
        return Step.RELEASE_OLD_VOLUME
    if mapping.swap.old_volume_id and mapping.state is not State.RELEASING:
        # The domain's real source decides which volume is live.
        if seen.guest is None:
            return Step.LOOK_AT_GUEST
        whole = transitions.copy_is_whole(mapping, seen.guest)
        if seen.guest.names_disk or (whole and seen.guest.domain is None):
            return Step.HAND_OVER
        if whole != mapping.swap.copied:
            return Step.RECORD_COPY
    if mapping.state is State.DETACHING:
        return _let_go(mapping, seen)
    if mapping.state is State.RELEASING:
        return _release(mapping, seen)
    if _pivoted_for_cinder(mapping):
        return _finish_migration(mapping, seen)
    if mapping.state is not State.ATTACHING:
        return _at_rest(mapping, seen)
    if mapping.goal is not Goal.RESERVED:
        return _attach(mapping, seen)
    if mapping.on_host.location:
        return Step.START_OVER
    return _keep_reserved(mapping, seen)


def _after_failure(mapping: Mapping, seen: Observation) -> Step | Veto:
    request = mapping.request
    forced = request.force and mapping.release_pending
    if seen.failed is Step.DELETE and forced and not request.forbidden:
        if step := _clean_host(mapping, seen):
            return step
        if seen.attachments is None:
            return Step.LOOK_AT_CINDER
        if mapping.attachment_ids and _may_force(mapping, seen):
            return _force_detach(mapping, seen)
    if request.rollback_to is None:
        return Step.GIVE_UP if _gets_no_attachment(seen) else Step.STOP
    if not seen.failed_for_good:
        return Step.STOP
    if mapping.on_host.device and mapping.state is State.ATTACHING:
        # No rollback takes a disk from a guest that has it.
        if seen.guest is None:
            blind = seen.failed is Step.LOOK_AT_GUEST
            return Step.STOP if blind else Step.LOOK_AT_GUEST
        if seen.guest.has_disk:
            return Step.STOP
    return Step.TURN_BACK


def _gets_no_attachment(seen: Observation) -> bool:
    if seen.failed in (Step.RESERVE, Step.CREATE):
        return seen.volume_deleted
    return seen.failed is Step.REFUSE_LOST


def _create_volume(mapping: Mapping, seen: Observation) -> Step | Veto:
    if mapping.origin.creating:
        return Step.AWAIT_VOLUME
    if seen.new_volume is Fact.UNKNOWN:
        return Step.LOOK_FOR_VOLUME
    return vetoes.call_in_doubt(mapping, seen) or (
        Step.FORGET if mapping.goal is Goal.GONE else Step.CREATE_VOLUME
    )


def _attach(mapping: Mapping, seen: Observation) -> Step | Veto:
    """Up to ``connected`` or ``attached``."""
    guest, swapping = seen.guest, mapping.swap.old_volume_id
    if guest is None:
        return Step.LOOK_AT_GUEST
    if veto := vetoes.guest_cannot_take(mapping, guest):
        return veto
    if mapping.on_host.location and not guest.live:
        if seen.host is Fact.UNKNOWN:
            return Step.LOOK_AT_HOST
        if seen.host is Fact.ABSENT and guest.saved and not guest.image:
            # The path is stale, and may lead to another volume by now.
            return Step.UNDEFINE
    if step := _get_export(mapping, seen, guest):
        return step
    if not guest.live and (step := _get_device(mapping, seen, guest)):
        return step
    if mapping.request.fence:
        # As late as can be, so that a refusal leaves the other host alone.
        return Step.FENCE
    if mapping.goal is Goal.ATTACHED and not swapping:
        if guest.running and not guest.live:
            return Step.PLUG
        if guest.saved and guest.saved.slice and mapping.disk.sliced:
            return Step.UNDEFINE  # at its next start it is to see it all
        if guest.definition_lacks_disk:
            return Step.DEFINE
    if swapping and guest.copying is None:
        # libvirt drops a failed copy quietly: no job does not mean done.
        return vetoes.copy_dropped() if seen.copied else Step.COPY
    if swapping and not mapping.swap.copied:
        return Step.AWAIT_COPY
    # Only now, so that Cinder too shows how far a dead host's swap had come.
    if attachments.to_complete(mapping, seen):
        return Step.COMPLETE
    return Step.PIVOT if swapping else Step.SETTLE


def _get_export(
    mapping: Mapping, seen: Observation, guest: GuestView
) -> Step | Veto | None:
    """Cinder's part of an attach. None once we have the connection info."""
    if seen.attachments is None:
        return Step.LOOK_AT_CINDER
    mine = seen.find(mapping.cinder.attachment_id)
    known = mapping.on_host.location or mapping.on_host.device
    void = mine is None or (mapping.adopted and not mine.connected)
    if known and void and not guest.uses:
        return Step.START_OVER  # its address is not the one that we will get
    if mine is None:
        return _new_attachment(mapping, seen, Step.CREATE)
    if attachments.to_delete(mapping, seen):
        return _delete(mapping, seen)
    if mine.connected and (mapping.on_host.connection or guest.uses):
        return None
    in_doubt = vetoes.call_in_doubt(mapping, seen)
    if in_doubt and mapping.cinder.timed_out_call is TimedOutCall.DELETE:
        return in_doubt
    if veto := vetoes.attached_elsewhere(mapping, seen):
        return veto
    if not mapping.volume.multiattach and any(
        other.connected for other in seen.attachments if other is not mine
    ):
        # Cinder refuses an update beside a connected attachment, but not a
        # create.
        return in_doubt or (Step.START_OVER if mine.connected else Step.RETIRE)
    return _export(mapping, seen, Step.EXPORT)


def _get_device(
    mapping: Mapping, seen: Observation, guest: GuestView
) -> Step | None:
    """The host's part of an attach. None once QEMU could open the volume."""
    if seen.host is not Fact.PRESENT:
        return Step.CONNECT
    if not mapping.on_host.encrypted:
        return None
    if not seen.unlocked:
        return Step.UNLOCK
    # The definition must name the secret that libvirt has now.
    stale = guest.saved and guest.saved.secret != mapping.disk.secret
    return Step.UNDEFINE if stale else None


def _new_attachment(
    mapping: Mapping, seen: Observation, how: Step
) -> Step | Veto:
    """Make an attachment, now that Cinder is known to have none of ours."""
    if veto := vetoes.call_in_doubt(mapping, seen):
        return veto
    if not mapping.request.may_create_attachment:
        return vetoes.attachment_lost()
    replacing = how is Step.RESERVE and mapping.cinder.extra_attachment_ids
    if not replacing and (veto := vetoes.attached_elsewhere(mapping, seen)):
        return veto
    if attachments.to_complete(mapping, seen):
        # Cinder reserves nothing while another attachment is half made.
        return Step.COMPLETE
    return how if how is Step.RESERVE else _export(mapping, seen, how)


def _export(mapping: Mapping, seen: Observation, how: Step) -> Step | Veto:
    if seen.neighbours is None:
        return Step.LOOK_AT_NEIGHBOURS
    call = TimedOutCall.DELETE
    return vetoes.neighbours_call(mapping, seen.neighbours, call) or how


def _let_go(mapping: Mapping, seen: Observation) -> Step | Veto:
    """The guest, and then the host."""
    if not (mapping.on_host.location or mapping.on_host.device):
        return Step.DISCONNECT
    guest = seen.guest
    if guest is None:
        return Step.LOOK_AT_GUEST
    if mapping.request.refresh and guest.uses:
        return Step.CALL_OFF
    if guest.copying:
        return Step.ABORT_COPY
    if guest.saved:
        return Step.UNDEFINE
    if guest.live:
        return vetoes.cannot_unplug(guest.live) or Step.UNPLUG
    if veto := vetoes.guest_still_holds(guest):
        return veto
    if guest.running and not seen.closed:
        return Step.CONFIRM_CLOSED
    return Step.DISCONNECT


def _release(mapping: Mapping, seen: Observation) -> Step | Veto:
    """Cinder, once the host is known to be clean."""
    if step := _clean_host(mapping, seen):
        return step
    if _pivoted_for_cinder(mapping):
        return _finish_migration(mapping, seen)
    if mapping.goal is Goal.GONE:
        return _give_back(mapping, seen)
    return _keep_reserved(mapping, seen)


def _clean_host(mapping: Mapping, seen: Observation) -> Step | None:
    """A scan can bring the device back for as long as it is exported."""
    if not mapping.on_host.has_connect or seen.host is Fact.ABSENT:
        return None
    return Step.DISCONNECT if seen.host is Fact.PRESENT else Step.LOOK_AT_HOST


def _keep_reserved(mapping: Mapping, seen: Observation) -> Step | Veto:
    """End with one bare attachment, and hold one at every moment."""
    if seen.attachments is None:
        return Step.LOOK_AT_CINDER
    mine = seen.find(mapping.cinder.attachment_id)
    if mine is None:
        return _new_attachment(mapping, seen, Step.RESERVE)
    if mine.connected:
        return Step.RETIRE
    if mapping.request.fence and mapping.goal is Goal.RESERVED:
        return Step.FENCE
    if mapping.cinder.export_may_remain and _export_is_unused(seen):
        return _terminate_connection(mapping, seen)
    if attachments.to_delete(mapping, seen):
        return _delete(mapping, seen)
    return vetoes.call_in_doubt(mapping, seen) or Step.SETTLE


def _give_back(mapping: Mapping, seen: Observation) -> Step | Veto:
    request, held = mapping.request, mapping.attachment_ids
    if seen.attachments is None and not _needs_no_list(mapping):
        return Step.LOOK_AT_CINDER
    if request.fence:
        return Step.FENCE
    in_doubt = vetoes.call_in_doubt(mapping, seen)
    may_remain = mapping.cinder.export_may_remain or request.force
    if may_remain and _export_is_unused(seen):
        if not (request.force and _may_force(mapping, seen)):
            return _terminate_connection(mapping, seen)
        if held or seen.reserve_refused:
            return _force_detach(mapping, seen)
        # A forced detach is safe only with an attachment to name.
        return (
            _terminate_connection(mapping, seen) if in_doubt else Step.RESERVE
        )
    if held:
        return _delete(mapping, seen)
    if in_doubt:
        return in_doubt
    if mapping.swap.migrating_volume_id:
        return _finish_migration(mapping, seen)
    if request.delete_volume and not seen.attachments:
        return Step.DELETE_VOLUME
    return Step.HAND_BACK if mapping.nova else Step.FORGET


def _needs_no_list(mapping: Mapping) -> bool:
    """Whether one delete is known to be all that is left to do."""
    request, cinder = mapping.request, mapping.cinder
    if request.force or request.fence or request.delete_volume or mapping.nova:
        return False
    if cinder.unanswered_create or cinder.timed_out_call:
        return False
    # A bare reservation may have been taken over by another host.
    bare = mapping.attachment_ids and not mapping.on_host.connection
    return not (bare or cinder.export_may_remain)


def _delete(mapping: Mapping, seen: Observation) -> Step | Veto:
    exported = attachments.delete_may_unexport(mapping, seen)
    if exported and mapping.state is State.RELEASING:
        if not mapping.volume.multiattach:
            return _cut_off(mapping, seen, Step.DELETE)
        # The array keeps a multiattach volume's export until this host's last
        # attachment goes, but a guest may have its device without one.
        location = mapping.on_host.location
        if seen.left_connected and not (location and location.source):
            if seen.attachments is None:
                return Step.LOOK_AT_CINDER
            if sum(each.may_be_here for each in seen.attachments) < 2:
                return _cut_off(mapping, seen, Step.DELETE)
    return _nova_first(mapping, seen, Step.DELETE)


def _force_detach(mapping: Mapping, seen: Observation) -> Step | Veto:
    return _cut_off(mapping, seen, Step.FORCE_DETACH)


def _terminate_connection(mapping: Mapping, seen: Observation) -> Step | Veto:
    if seen.neighbours is None:
        return Step.LOOK_AT_NEIGHBOURS
    return (
        vetoes.neighbours_call(mapping, seen.neighbours, TimedOutCall.CONNECT)
        or vetoes.export_in_use(mapping, seen, seen.neighbours)
        or Step.UNEXPORT
    )


def _cut_off(mapping: Mapping, seen: Observation, how: Step) -> Step | Veto:
    """A step that takes this host's export away with the attachment."""
    if seen.neighbours is None:
        return Step.LOOK_AT_NEIGHBOURS
    veto = vetoes.export_in_use(mapping, seen, seen.neighbours)
    if veto and seen.attachments is None:
        return Step.LOOK_AT_CINDER  # a stale record has nothing to delete
    return veto or _nova_first(mapping, seen, how)


def _nova_first(mapping: Mapping, seen: Observation, delete: Step) -> Step:
    """Nova's row never names an attachment that we have deleted."""
    going = attachments.to_delete(mapping, seen)
    named = mapping.nova.attachment_ids if mapping.nova else ()
    return Step.UPDATE_NOVA if going and going in named else delete


def _export_is_unused(seen: Observation) -> bool:
    """Whether this host may have an export, which no attachment is using."""
    return not seen.unexported and not any(
        each.may_be_here for each in seen.attachments or ()
    )


def _may_force(mapping: Mapping, seen: Observation) -> bool:
    """A forced detach can drop the whole target, and names only this host."""
    return all(
        each.id in mapping.attachment_ids and (each.here or not each.connected)
        for each in seen.attachments or ()
    )


def _pivoted_for_cinder(mapping: Mapping) -> bool:
    swap = mapping.swap
    return bool(swap.migrating_volume_id and not swap.old_volume_id)


def _finish_migration(mapping: Mapping, seen: Observation) -> Step | Veto:
    pivoted = _pivoted_for_cinder(mapping)
    if pivoted and seen.old_volume is not Fact.ABSENT:
        # Cinder would drop the old attachment and leave its export.
        return Step.RELEASE_OLD_VOLUME
    if not (pivoted or mapping.cinder.timed_out_call):
        return Step.FINISH_MIGRATION
    if seen.migration is None:
        return Step.LOOK_AT_MIGRATION
    veto = vetoes.migration_must_wait(mapping, seen.migration)
    return veto or Step.FINISH_MIGRATION


def _at_rest(mapping: Mapping, seen: Observation) -> Step:
    if mapping.request.extend:
        return Step.GROW
    if mapping.cinder.timed_out_call:
        # A connect that lands late turns the volume back to 'attaching'.
        if seen.attachments is None:
            return Step.LOOK_AT_CINDER
        if attachments.to_complete(mapping, seen):
            return Step.COMPLETE
        in_doubt = attachments.in_doubt(mapping, seen.read_at)
        return Step.DONE if in_doubt else Step.SETTLE
    return Step.HAND_BACK if mapping.nova else Step.DONE

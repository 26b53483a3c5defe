"""Every decision about one mapping. No I/O and no clock.

The way up is Cinder, host, guest. The way down is guest, host, Cinder. In each
function the order of the cases is the safety rule: a later step is reached
only when the earlier facts are known, and a fact that is not known is looked
at first.

A row whose state is ``detaching`` or ``releasing`` goes all the way down to
its reservation whatever its goal, and only then up again. That one rule gives
shelving, refreshing, and an attach that meets a detach.
"""

from __future__ import annotations

from computevol.model import (
    Attachment,
    Fact,
    Goal,
    GuestView,
    Late,
    Observation,
    Row,
    State,
    Step,
)
from computevol.policy.identity import Verdict, verdict


def next_step(row: Row, seen: Observation) -> Step:
    if seen.failed:
        return _after_failure(row, seen)
    if row.forbidden:
        return Step.REFUSE_FORBIDDEN
    if row.recipe or row.unready:
        return _make_volume(row, seen)
    if row.replaces and row.state is not State.RELEASING:
        # The domain's real source decides which volume is live.
        if seen.guest is None:
            return Step.LOOK_AT_GUEST
        if seen.guest.uses or seen.guest.saved:
            return Step.HAND_OVER
    if row.state is State.DETACHING:
        return _let_go(row, seen)
    if row.state is State.RELEASING:
        return _release(row, seen)
    if row.migration and not row.replaces:
        return Step.FINISH_MIGRATION
    if row.state is not State.ATTACHING:
        return _at_rest(row, seen)
    if row.goal is Goal.RESERVED:
        return Step.START_OVER if row.link else _keep_reserved(row, seen)
    return _take(row, seen)


def settling(row: Row, seen: Observation) -> bool:
    """Whether a call that timed out may still land."""
    return row.late is not None and not seen.due


def to_delete(row: Row, seen: Observation) -> str | None:
    """The attachment that DELETE and FORCE_DETACH mean."""
    if row.state is State.RELEASING:
        spare = row.held if row.goal is Goal.GONE else row.surplus
        return spare[0] if spare else None
    # On the way up, a second attachment on this host shares our export.
    for attachment in _listed(row.surplus, seen):
        if not (attachment.connected and attachment.here):
            return attachment.id
    return None


def to_complete(row: Row, seen: Observation) -> str | None:
    """The attachment that COMPLETE means."""
    for attachment in _listed(row.held[::-1], seen) + to_fence(row, seen):
        if attachment.connected and attachment.status != "attached":
            return attachment.id
    if seen.stuck_status in ("attaching", "reserved"):
        return row.attachment_id
    return None


def to_fence(row: Row, seen: Observation) -> list[Attachment]:
    """The attachments that FENCE takes over."""
    return [
        each
        for each in (seen.attachments or () if row.fence else ())
        if each.id not in row.held
        and not each.here
        and verdict(row, each) is Verdict.OURS
    ]


def elsewhere(row: Row, seen: Observation) -> Attachment | None:
    """The instance's attachment on a host that it is not moving from."""
    for other in seen.attachments or ():
        if (
            other.instance_id == row.instance_id
            and other.id not in row.held
            and other.connected
            and not other.here
            and not (row.moving_from and other.host in (None, row.moving_from))
        ):
            return other
    return None


def _listed(ids: tuple[str, ...], seen: Observation) -> list[Attachment]:
    return [found for each in ids if (found := seen.find(each))]


def _once_nova_lets_go(row: Row, seen: Observation, delete: Step) -> Step:
    """Nova's row never names an attachment that we have deleted."""
    named = row.nova["attachments"] if row.nova else ()
    doomed = to_delete(row, seen)
    return Step.UPDATE_NOVA if doomed and doomed in named else delete


def _clean_host(row: Row, seen: Observation) -> Step | None:
    """A scan can bring the device back for as long as it is exported."""
    if not (row.link and row.link.shared) or seen.host is Fact.ABSENT:
        return None
    return Step.DISCONNECT if seen.host is Fact.PRESENT else Step.LOOK_AT_HOST


def _after_failure(row: Row, seen: Observation) -> Step:
    if seen.failed is Step.DELETE and row.force and row.is_debt:
        if step := _clean_host(row, seen):
            return step
        if seen.attachments is None:
            return Step.LOOK_AT_CINDER
        if row.held and _may_force(row, seen) and not row.forbidden:
            return _once_nova_lets_go(row, seen, Step.FORCE_DETACH)
    if seen.failed is Step.REFUSE_LOST and row.fallback is None:
        return Step.GIVE_UP
    if row.fallback is None or not seen.hopeless:
        return Step.STOP
    if row.device is not None and row.state is State.ATTACHING:
        if seen.guest is None:
            blind = seen.failed is Step.LOOK_AT_GUEST
            return Step.STOP if blind else Step.LOOK_AT_GUEST
        if seen.guest.has_disk:
            return Step.STOP
    return Step.TURN_BACK


def _make_volume(row: Row, seen: Observation) -> Step:
    if row.unready:
        return Step.AWAIT_VOLUME
    if seen.volume is Fact.UNKNOWN:
        return Step.LOOK_FOR_VOLUME
    if settling(row, seen):
        return Step.AWAIT_LATE
    return Step.FORGET if row.goal is Goal.GONE else Step.CREATE_VOLUME


def _take(row: Row, seen: Observation) -> Step:
    """Up to ``connected`` or ``attached``."""
    guest = seen.guest
    if guest is None:
        return Step.LOOK_AT_GUEST
    if _unfit(row, guest):
        return Step.REFUSE_GUEST
    if row.link and not guest.live:
        if seen.host is Fact.UNKNOWN:
            return Step.LOOK_AT_HOST
        if seen.host is Fact.ABSENT and guest.saved and not guest.image:
            # The path is stale, and may lead to another volume by now.
            return Step.UNDEFINE
    if step := _get_export(row, seen, guest):
        return step
    if not guest.live:
        if seen.host is not Fact.PRESENT:
            return Step.CONNECT
        if row.connection and row.connection.encrypted and not seen.unlocked:
            return Step.UNLOCK
    if row.fence:
        # As late as can be, so that a refusal leaves the other host alone.
        return Step.FENCE
    if row.goal is Goal.ATTACHED and not row.replaces:
        if guest.running and not guest.live:
            return Step.PLUG
        if guest.domain and guest.domain.persistent and not guest.saved:
            return Step.DEFINE
    if to_complete(row, seen):
        return Step.COMPLETE
    if seen.stuck_status == "detaching":
        return Step.ROLL_DETACHING
    if not row.replaces:
        return Step.SETTLE
    if guest.copying is None:
        # libvirt drops a failed copy quietly: no job does not mean done.
        return Step.REFUSE_GUEST if seen.copied else Step.COPY
    return Step.PIVOT if guest.copying.mirror_ready else Step.AWAIT_COPY


def _unfit(row: Row, guest: GuestView) -> bool:
    if guest.domain is None:
        return row.goal is Goal.ATTACHED
    if guest.intruder in guest.domain.live:
        return True
    if row.replaces:
        return guest.original is None
    # A saved image would come back without the disk.
    frozen = guest.domain.suspended and not guest.image
    return frozen and row.goal is Goal.ATTACHED


def _get_export(row: Row, seen: Observation, guest: GuestView) -> Step | None:
    """Cinder's part of the way up. None once we have the details."""
    if seen.attachments is None:
        return Step.LOOK_AT_CINDER
    mine = seen.find(row.attachment_id)
    if mine is None:
        if row.link and row.renew and not guest.uses:
            return Step.START_OVER  # the details that we have are void
        return _obtain(row, seen, Step.CREATE)
    if to_delete(row, seen):
        return _once_nova_lets_go(row, seen, Step.DELETE)
    if mine.connected and (row.connection or guest.uses):
        return None
    if row.late is Late.DELETE and not seen.due:
        return Step.AWAIT_LATE
    if elsewhere(row, seen):
        return Step.REFUSE_ELSEWHERE
    if not row.multiattach and any(
        other.connected for other in seen.attachments if other is not mine
    ):
        # Cinder refuses an update beside a connected attachment, but not a
        # create.
        if settling(row, seen):
            return Step.AWAIT_LATE
        return Step.START_OVER if mine.connected else Step.RETIRE
    return Step.EXPORT


def _obtain(row: Row, seen: Observation, how: Step) -> Step:
    """Make an attachment, now that Cinder is known to have none of ours."""
    if settling(row, seen):
        return Step.AWAIT_LATE
    if not row.renew:
        return Step.REFUSE_LOST
    replacing = how is Step.RESERVE and row.surplus
    if not replacing and elsewhere(row, seen):
        return Step.REFUSE_ELSEWHERE
    # Cinder reserves nothing while another attachment is half made.
    return Step.COMPLETE if to_complete(row, seen) else how


def _let_go(row: Row, seen: Observation) -> Step:
    """The guest, and then the host."""
    if row.link or row.device:
        guest = seen.guest
        if guest is None:
            return Step.LOOK_AT_GUEST
        if row.refreshing and guest.uses:
            return Step.CALL_OFF
        if guest.copying:
            return Step.ABORT_COPY
        if guest.saved:
            return Step.UNDEFINE
        if guest.live:
            return Step.UNPLUG
        if guest.image or guest.intruder:
            return Step.AWAIT_GUEST
        if guest.running and not seen.closed:
            return Step.CONFIRM_CLOSED
    return Step.DISCONNECT


def _release(row: Row, seen: Observation) -> Step:
    """Cinder, once the host is known to be clean."""
    if step := _clean_host(row, seen):
        return step
    if row.migration and not row.replaces:
        return Step.FINISH_MIGRATION
    if row.goal is Goal.GONE:
        return _give_back(row, seen)
    return _keep_reserved(row, seen)


def _keep_reserved(row: Row, seen: Observation) -> Step:
    """End with one bare attachment, and hold one at every moment."""
    if seen.attachments is None:
        return Step.LOOK_AT_CINDER
    mine = seen.find(row.attachment_id)
    if mine is None:
        return _obtain(row, seen, Step.RESERVE)
    if mine.connected:
        return Step.RETIRE
    if row.fence and row.goal is Goal.RESERVED:
        return Step.FENCE
    if row.stray and _may_unexport(seen):
        return Step.UNEXPORT
    if to_delete(row, seen):
        return _once_nova_lets_go(row, seen, Step.DELETE)
    return Step.AWAIT_LATE if settling(row, seen) else Step.SETTLE


def _give_back(row: Row, seen: Observation) -> Step:
    plain = not (row.asked or row.stray or row.late or row.force or row.doom)
    plain = plain and not (row.fence or row.nova)
    # A bare reservation may have been taken over by another host.
    if seen.attachments is None and not (
        plain and (row.connection or not row.held)
    ):
        return Step.LOOK_AT_CINDER
    if row.fence:
        return Step.FENCE
    if (row.stray or row.force) and _may_unexport(seen):
        if not (row.force and _may_force(row, seen)):
            return Step.UNEXPORT
        if row.held or seen.refused:
            return _once_nova_lets_go(row, seen, Step.FORCE_DETACH)
        return Step.UNEXPORT if settling(row, seen) else Step.RESERVE
    if row.held:
        return _once_nova_lets_go(row, seen, Step.DELETE)
    if settling(row, seen):
        return Step.AWAIT_LATE
    if row.migration:
        return Step.FINISH_MIGRATION
    if row.doom and not seen.attachments:
        return Step.DELETE_VOLUME
    return Step.HAND_BACK if row.nova else Step.FORGET


def _may_unexport(seen: Observation) -> bool:
    """Whether this host may have an export, which no attachment is using."""
    return not seen.unexported and not any(
        each.connected and each.here is not False
        for each in seen.attachments or ()
    )


def _may_force(row: Row, seen: Observation) -> bool:
    """A forced detach can drop the whole target, and names only this host."""
    return all(
        each.id in row.held and (each.here or not each.connected)
        for each in seen.attachments or ()
    )


def _at_rest(row: Row, seen: Observation) -> Step:
    if row.growing:
        return Step.GROW
    if row.late:
        # A connect that lands late turns the volume back to 'attaching'.
        if seen.attachments is None:
            return Step.LOOK_AT_CINDER
        if to_complete(row, seen):
            return Step.COMPLETE
        return Step.SETTLE if seen.due else Step.DONE
    return Step.HAND_BACK if row.nova else Step.DONE

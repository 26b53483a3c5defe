"""Going on with a stored request.

It may be older than the attachment that it would undo, as after the store was
restored from a backup.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from computevol.model import (
    Attachment,
    Goal,
    GuestView,
    Mapping,
    Observation,
    State,
    UnansweredCreate,
    replace,
)
from computevol.model.errors import Conflict
from computevol.policy import attachments
from computevol.policy.identity import marked


def may_be_stale(mapping: Mapping, *, named: bool) -> bool:
    """``named``: the caller means this very attachment, whatever its state."""
    letting_go = mapping.state in (State.DETACHING, State.RELEASING)
    # What it has asked for would look like a newer attachment.
    asked = mapping.cinder.unanswered_create
    in_flux = asked not in (None, UnansweredCreate.RESERVE)
    in_flux |= mapping.request.fenced
    was_held = mapping.attachment_ids or _has_only_its_record(mapping)
    return bool((letting_go or named) and was_held and not in_flux)


def _has_only_its_record(mapping: Mapping) -> bool:
    rows = mapping.nova and mapping.nova.ids
    others = rows or mapping.is_of_a_move or mapping.origin.to_create
    return mapping.release_pending and not others


def only_the_guest_can_tell(mapping: Mapping) -> bool:
    """A detach that never saw Cinder has no attachment's id to compare."""
    unseen = mapping.cinder.unanswered_create is UnansweredCreate.ANY
    return unseen and mapping.state is State.DETACHING and not mapping.nova


def successors(
    mapping: Mapping, listed: Sequence[Attachment]
) -> list[Attachment]:
    """The instance's attachments, if none of the mapping's is left."""
    if any(each.id in mapping.attachment_ids for each in listed):
        return []
    return [each for each in listed if each.instance_id == mapping.instance_id]


def reservation_is_used(
    mapping: Mapping, listed: Sequence[Attachment]
) -> bool:
    """Whether the reservation that a release has made is connected by now."""
    cinder = mapping.cinder
    kept = mapping.state is State.RELEASING and mapping.goal is not Goal.GONE
    made = cinder.extra_attachment_ids or mapping.on_host.connection is None
    return bool(kept and made and not mapping.swap.old_volume_id) and any(
        each.id == cinder.attachment_id and each.may_be_here for each in listed
    )


def is_back_in_guest(mapping: Mapping, guest: GuestView) -> bool:
    """At any address, as the record has only the old one."""
    disks = guest.domain.disks if guest.domain else ()
    return any(marked(mapping, each) for each in disks)


def is_replaced(
    mapping: Mapping,
    newer: Iterable[Attachment],
    stored: Iterable[Mapping],
    guest: GuestView,
) -> bool:
    if mapping.cinder.unanswered_create:
        if not is_back_in_guest(mapping, guest):
            return False  # the newer one is the reservation that it asked for
    # Cinder tells only an admin where an attachment is.
    shows = guest.live or is_defined_anew(mapping, guest)
    return any(
        each.here or (each.may_be_here and shows)
        for each in attachments.unowned(newer, stored)
    )


def is_defined_anew(mapping: Mapping, guest: GuestView) -> bool:
    """Whether the guest itself shows that somebody has attached the volume
    since. Short of that, Cinder's trouble keeps no disk in a guest."""
    return mapping.disk.left_definition and guest.saved is not None


def called_off(
    mapping: Mapping, blank: Mapping
) -> tuple[Mapping, Observation]:
    """A start from which the record is removed, and nothing else touched."""
    empty = replace(
        blank,
        uuid=mapping.uuid,
        volume_id=mapping.volume_id,
        generation=mapping.generation,
        state=State.RELEASING,
    )
    return empty, Observation(problem=attached_anew(mapping))


def attached_anew(mapping: Mapping) -> Conflict:
    return Conflict(
        "the volume has been attached anew since this mapping was recorded, "
        f"so the request is called off; run audit {mapping.instance_id}"
    )

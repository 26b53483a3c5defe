"""detach, disconnect and teardown of a volume that has a mapping."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from computevol.model import (
    DeleteVolume,
    Disk,
    Domain,
    Goal,
    GuestView,
    Mapping,
    Observation,
    Reason,
    State,
    Step,
    replace,
)
from computevol.model.errors import Conflict
from computevol.policy import transitions, vetoes
from computevol.policy.admission import common, resume
from computevol.policy.outcome import Ending


@dataclass(frozen=True)
class DetachRequest:
    #: The one attachment that the caller means.
    attachment_id: str | None = None
    force: bool = False
    fenced: str | None = None
    forget: bool = False
    #: Only what this host has, of an instance that Nova has elsewhere.
    here_only: bool = False


def meant(
    asked: DetachRequest, volume_id: str, siblings: Iterable[Mapping]
) -> list[Mapping]:
    """Pending releases first. Another attachment's id means an older one."""
    found = [
        each
        for each in siblings
        if each.volume_id == volume_id
        if each.goal is Goal.GONE or _is_named(asked, each)
    ]
    return sorted(found, key=lambda each: not each.release_pending)


def _is_named(asked: DetachRequest, mapping: Mapping) -> bool:
    return asked.attachment_id in (None, *mapping.attachment_ids)


def checks_first(asked: DetachRequest, goal: Goal) -> bool:
    """Whether Cinder is asked beforehand if the mapping's attachment is the
    current one. A plain detach means any, and learns that from its delete."""
    return asked.attachment_id is not None or goal is not Goal.GONE


def may_have_missed(asked: DetachRequest, was: Mapping, end: Ending) -> bool:
    """Whether the mapping may be older than Cinder's attachment: it named one
    that has gone, or it is from before a create."""
    gone = end.seen.attachment_was_gone and resume.may_be_stale(
        was, named=True
    )
    begun = was.goal is not Goal.GONE and not was.cinder.attachment_id
    return asked.attachment_id is None and (gone or (begun and not end.stored))


def may_be_more(
    asked: DetachRequest,
    meant: list[Mapping],
    ends: list[Ending],
    replaced: bool,
) -> bool:
    """Whether the volume is to be looked for beyond the store's mappings."""
    known = any(_is_named(asked, each) for each in meant) and not replaced
    # Cinder could not be read when the host was fenced.
    unfenced = asked.fenced is not None and any(
        (each.instance_id, each.host)
        == (end.mapping.instance_id, asked.fenced)
        for end in ends
        for each in end.seen.attachments or ()
    )
    return (unfenced or not known) and not any(end.stored for end in ends)


def may_be_in_nova(asked: DetachRequest, ends: list[Ending]) -> bool:
    """Nova may have attached it anew, beside an earlier request of ours."""
    finished = not any(end.stored or end.seen.problem for end in ends)
    return finished and asked.attachment_id is None


def root_disk(*, of_nova: bool = False) -> Conflict:
    if of_nova:
        return Conflict(
            "this is the instance's root disk, without which Nova cannot "
            "start it; run audit, or delete the instance through Nova",
            reason=Reason.ROOT_DISK,
        )
    return Conflict(
        "this is the instance's root disk; remove the domain first, and then "
        "run instance-teardown",
        reason=Reason.ROOT_DISK,
    )


def check_not_root(
    mapping: Mapping, goal: Goal, guest: GuestView | None
) -> None:
    if mapping.disk.boot_index != 0 or mapping.goal is Goal.GONE:
        return
    if mapping.nova:
        raise root_disk(of_nova=True)
    has_it = guest and (guest.uses or (guest.saved and goal is Goal.GONE))
    if has_it and not mapping.swap.old_volume_id:
        raise root_disk()


def check_can_unplug(live: Disk | None) -> None:
    if live and (veto := vetoes.cannot_unplug(live)):
        raise veto.error


def let_go(
    asked: DetachRequest,
    mapping: Mapping,
    goal: Goal,
    guest: GuestView | None,
    everywhere: Iterable[Mapping],
) -> tuple[Mapping, Observation]:
    if guest and mapping.state is not State.DETACHING:
        check_can_unplug(guest.live)
    fence = common.fence(mapping, asked.fenced, everywhere)
    if guest and guest.has_disk:
        mapping = mapping.in_use()
    if mapping.goal is Goal.GONE:
        fence = fence or mapping.request.fence
    mapping = transitions.letting_go(mapping, goal)
    force = mapping.request.force or asked.force
    request = replace(mapping.request, force=force, fence=fence)
    # A foreign disk is judged anew, by the rules for letting go.
    seen = Observation(guest=None if guest and guest.foreign_disk else guest)
    return replace(mapping, request=request), seen


def had_pivoted(before: Mapping, end: Ending) -> Mapping | None:
    """If a swap turns out to be done, it is the guest's disk that is meant."""
    swapped = before.swap.old_volume_id and end.mapping.goal is Goal.ATTACHED
    now = end.mapping if end.dry_run else end.stored
    return now if swapped else None


def decisive(ends: list[Ending]) -> Ending:
    """Of one detach's runs, the one that speaks for it."""
    return next((end for end in ends[::-1] if end.stored), ends[-1])


def may_forget(asked: DetachRequest, end: Ending) -> bool:
    """Only a release is forgotten, and never a device on the host."""
    on_host = end.seen.failed in (Step.LOOK_AT_HOST, Step.DISCONNECT)
    pending = end.stored is not None and end.stored.release_pending
    return asked.forget and pending and not (on_host or end.dry_run)


def check_undefined(domain: Domain | None) -> None:
    if domain is not None:
        raise Conflict(
            f"domain {domain.id} still exists on this host; destroy and "
            "undefine it first",
            reason=Reason.INSTANCE_STATE,
        )


def tear_down(mapping: Mapping, *, failed_build: bool) -> Mapping:
    gone = transitions.letting_go(mapping, Goal.GONE)
    # Half way through a swap, the old mapping speaks for the disk.
    speaks = mapping.goal is not Goal.GONE and not mapping.swap.old_volume_id
    made_for_it = failed_build and mapping.origin.source_type != "volume"
    goes = mapping.volume.delete_on_termination or made_for_it
    if speaks and goes and not gone.request.delete_volume:
        delete = DeleteVolume.IF_STILL_ATTACHED
        return replace(
            gone, request=replace(gone.request, delete_volume=delete)
        )
    return gone

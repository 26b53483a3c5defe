"""Making a lost or damaged record again, from what a snapshot proves.

That changes no disk and calls no service, so one repair does any number.
"""

from __future__ import annotations

from computevol.model import (
    Attachment,
    Disk,
    Evidence,
    Goal,
    InCinder,
    Mapping,
    OnHost,
    State,
    replace,
)
from computevol.model.errors import Conflict
from computevol.policy import adoption, naming, usage
from computevol.policy.diagnosis.pair import Pair


def damaged(pair: Pair) -> Mapping | None:
    return next((each for each in pair.mappings if each.damaged), None)


def rebuilt(pair: Pair, blank: Mapping) -> Mapping | None:
    """A mapping at rest. A damaged row's columns come back with it."""
    row = damaged(pair)
    if pair.snapshot.unread or pair.instance_is_novas:
        return None
    if row and row.goal is Goal.GONE:
        return None
    mapping = replace(row or blank, damaged=False, adopted=True)
    own = _attachment(pair, mapping)
    mapping = replace(mapping, cinder=InCinder(own.id if own else None))
    if own and own.here and own.connection:
        try:
            location = pair.snapshot.host.location(own.connection)
        except Conflict:
            return None
        on_host = OnHost.before_connect(own.connection, location)
        mapping = replace(mapping, on_host=on_host)
        if disk := _disk(pair, mapping, own):
            found = adoption.with_disk(mapping, disk, pair.snapshot.host)
            return _at_rest(found, Goal.ATTACHED)
    if row is None or pair.disks:
        return None
    if mapping.on_host.location is None:
        return _at_rest(mapping, Goal.RESERVED)
    attached = row.goal is Goal.ATTACHED
    return _at_rest(mapping, Goal.ATTACHED if attached else Goal.CONNECTED)


def is_provable(pair: Pair) -> bool:
    """Whether the guest's disk can be tied to the volume's attachment here."""
    host = pair.snapshot.host
    paths = {host.resolve(disk.source) for disk in pair.disks}
    return _is_stale(pair) or any(
        each.here and paths & host.at(each.connection).paths
        for each in pair.attachments
    )


def _at_rest(mapping: Mapping, goal: Goal) -> Mapping:
    return replace(mapping, goal=goal, state=State(goal.value))


def _attachment(pair: Pair, mapping: Mapping) -> Attachment | None:
    """The one on record, or else the only one that is connected here."""
    for each in pair.attachments:
        if each.id == mapping.cinder.attachment_id:
            return each
    here = [each for each in pair.attachments if each.here]
    return here[0] if len(here) == 1 else None


def _disk(pair: Pair, mapping: Mapping, own: Attachment) -> Disk | None:
    host = pair.snapshot.host
    seen = usage.view(mapping, pair.domain, host)
    if seen.names_disk or not _is_stale(pair):
        return seen.live or seen.saved or seen.image
    evidence = Evidence(pair.domain, host=host, attached_here=(own,))
    return adoption.adopt(mapping, evidence, [own]).disk


def _is_stale(pair: Pair) -> bool:
    """Whether the disk's path is only out of date, as after a host reboot.

    A swapped disk keeps its serial, so no other volume may lack its disk.
    """
    return (
        pair.domain is not None
        and not (pair.domain.running or pair.domain.suspended)
        and len(pair.disks) == 1
        and _may_lead_to(pair.disks[0], pair.volume_id)
        and sum(bool(each.here) for each in pair.attachments) == 1
        and all(
            other.disks or other.guest.names_disk
            for other in pair.siblings
            if any(each.here for each in other.attachments)
        )
    )


def _may_lead_to(disk: Disk, volume_id: str) -> bool:
    named = naming.volume_in(disk.source)
    return named == volume_id or (named is None and disk.kind == "block")


def may_be_swapped_to(pair: Pair) -> str:
    """The doubt, if a disk that nothing accounts for may be this volume."""
    for other in () if pair.instance else pair.siblings:
        if other.disks and other.unmapped and not is_provable(other):
            return f"the guest's {other.disks[0].target} was not swapped to it"
    return ""

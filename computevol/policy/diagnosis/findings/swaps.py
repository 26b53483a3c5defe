"""Swaps and retypes that Nova has left half done.

The disk's real source decides whether one is finished or undone. Each function
gives only the next thing to do, and repair looks again after it.
"""

from __future__ import annotations

from collections.abc import Iterator

from computevol.model import (
    Device,
    Disk,
    InCinder,
    OnHost,
    Remedy,
    Source,
    Volume,
    replace,
)
from computevol.model.corrections import (
    AbortCopy,
    AttachAgain,
    FailRetype,
    SaveRow,
)
from computevol.policy import statuses
from computevol.policy.diagnosis import advice, scope
from computevol.policy.diagnosis.pair import Pair, Pivot
from computevol.policy.diagnosis.pairs import Pairs
from computevol.policy.diagnosis.problem import Problem, Table

KINDS = Table()
_MENDS = (
    "repair finishes it if the guest has been switched to the new volume, "
    "and undoes it if not."
)


def _with_no_instance(pairs: Pairs) -> Iterator[Problem]:
    """Cinder copies a volume that nobody has by itself, which takes long."""
    snapshot = pairs.snapshot
    for new in snapshot.volumes.values():
        old = snapshot.volumes.get(new.target_of or "")
        if not (old and old.migrating and scope.age(snapshot, new).stale):
            continue
        free = [scope.is_nobodys(snapshot, v.id) for v in (old, new)]
        if all(free) and scope.judges_loose(snapshot, old.id):
            yield replace(
                advice.correct("nobody has it", FailRetype(old.id, new.id)),
                only_if="Cinder is no longer at work on it, and "
                f"nothing is needed from {new.id}",
                age=scope.age(snapshot, new),
                volume_id=old.id,
                anywhere=True,
            )


@KINDS.row(
    "unfinished-retype",
    "data",
    "Cinder's retype or migration of the volume has stopped half way",
    _MENDS,
    of_all=_with_no_instance,
    from_afar=True,
)
def unfinished_retype(pair: Pair) -> Problem | None:
    volume, volumes = pair.volume, pair.snapshot.volumes.values()
    if not (volume and pair.instance_is_novas) or pair.snapshot.unread:
        return None
    if pair.instance_is_away or (pair.mappings and not pair.from_nova):
        return None
    old_id = volume.target_of or (volume.id if volume.migrating else None)
    if old_id is None:
        return None
    old = pair.beside(old_id)
    new = next((each for each in volumes if each.target_of == old_id), None)
    if new is None:
        return None  # only the status is left
    if pair.pivot:
        return _point_row(pair, pair.pivot)
    recorded = pair.beside(new.id).from_nova
    if not (
        recorded or (old.from_nova and old.volume and _has_died(old, new))
    ):
        return None
    if pair.from_afar:
        return Problem(
            f"the guest may read volume {new.id} and have its latest data "
            "there; only its host can tell"
        )
    found = _finish(old, new) if recorded else _undo(old, new)
    both = (new.id, old_id) if recorded else (old_id, new.id)
    return replace(found, related=both)


def _has_died(old: Pair, new: Volume) -> bool:
    """Cinder calls Nova as soon as it has made the new volume."""
    assert old.volume is not None
    age = scope.age(old.snapshot, old.volume)
    called = old.beside(new.id).attachments
    pivoted = old.from_afar and any(a.status == "attached" for a in called)
    return pivoted or (
        age.stale if new.status == "creating" else age.past_grace
    )


def _finish(old: Pair, new: Volume) -> Problem:
    detail = f"the guest and Nova have volume {new.id}, and Cinder is not told"
    if old.attachments:
        return Problem(detail, Remedy.RELEASE, volume_id=old.volume_id)
    return Problem(detail, Remedy.RESTORE, volume_id=new.id)


def _undo(old: Pair, new: Volume) -> Problem:
    detail = f"the guest has not been switched to volume {new.id}"
    if found := _abort_copy(old):
        return found
    if held := old.beside(new.id).attachments:
        bare = None if held[0].connected else held[0].id
        found = Problem(
            detail, Remedy.RELEASE, volume_id=new.id, attachment_id=bare
        )
    elif old.volume and not old.volume.migrating:
        return Problem(
            detail,
            command=f"openstack volume delete {new.id}",
            only_if="nothing else uses it",
        )
    else:
        found = advice.correct(detail, FailRetype(old.volume_id, new.id))
    if old.guest.names_disk and not old.definition_leads_elsewhere:
        return found
    return replace(
        found,
        detail="no domain shows which volume the guest wrote to last",
        only_if=f"it was not {new.id}, which Cinder then deletes",
    )


def _copied(pair: Pair) -> Disk | None:
    disks = (pair.guest.live, *pair.disks) if pair.instance else ()
    return next((each for each in disks if each and each.mirror), None)


def _abort_copy(pair: Pair) -> Problem | None:
    if (disk := _copied(pair)) is None or pair.snapshot.unread:
        return None
    found = advice.correct(
        f"the copy of {disk.target} is ready, and Nova has not switched to it",
        AbortCopy(disk),
    )
    rowless = [p for p in pair.siblings if not p.mappings]
    host, listed = (
        pair.snapshot.host,
        (a for p in rowless for a in p.attachments),
    )
    path = host.resolve(disk.mirror or "")
    novas = any(path in host.at(each.connection).paths for each in listed)
    return replace(
        found,
        related=tuple(each.volume_id for each in (pair, *rowless)),
        only_if="" if novas else "nobody else has started that copy",
    )


@KINDS.row(
    "unfinished-swap", "data", "Nova's swap has stopped half way", _MENDS
)
def unfinished_swap(pair: Pair) -> Problem | None:
    if pair.mappings and not pair.from_nova:
        return None
    if pair.pivot and not pair.snapshot.unread:
        return _point_row(pair, pair.pivot)
    if found := _abort_copy(pair):
        return found
    copied = [p for p in pair.siblings if _copied(p)]
    if copied and pair.attachments and not pair.mappings:
        return _abort_copy(copied[0])
    return None


def _point_row(pair: Pair, pivot: Pivot) -> Problem:
    """Nova's row goes first, as a hard reboot would go back to old data."""
    row, new = pair.beside(pivot.old_id).row, pair.beside(pivot.new_id)
    assert row is not None and new.volume is not None
    disk, here = pivot.disk, [each for each in new.attachments if each.here]
    running = pair.domain is not None and pair.domain.running
    detail = (
        f"the guest's {row.disk.device_name} "
        f"{'reads' if running else 'may read'} volume {pivot.new_id} and has "
        f"its latest data there, while Nova names {pivot.old_id}; do not "
        "detach either, nor hard-reboot the instance"
    )
    if here:
        device = Device(Source(disk.kind, disk.source)) if disk else None
        row = replace(
            row,
            volume_id=pivot.new_id,
            volume=replace(
                row.volume, former_id=pivot.old_id, size=new.volume.size
            ),
            cinder=InCinder(here[0].id),
            on_host=OnHost(here[0].connection, device=device),
        )
        found = advice.correct(detail, SaveRow(row))
    elif statuses.is_wrong(new.volume, new.all_attachments):
        reset = statuses.correction(new.volume, new.all_attachments)
        found = advice.correct(detail, reset)
    else:
        found = advice.correct(detail, AttachAgain(pivot.new_id))
    return replace(
        found,
        related=(pivot.old_id, pivot.new_id),
        only_if="" if pivot.proven else "the guest had been switched to it",
        otherwise=_if_not_switched(new, disk),
    )


def _if_not_switched(new: Pair, disk: Disk | None) -> str:
    """The disk's path has gone to that volume by chance. Nova writes a new
    definition when it next starts the guest."""
    if disk is None:
        return advice.command("volume-detach", new)
    if new.domain and new.domain.running:
        return advice.command_to_stop(new)
    return f"virsh undefine {new.instance_id}"

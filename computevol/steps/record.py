"""Steps that change only records."""

from __future__ import annotations

from typing import TYPE_CHECKING

from computevol.model import Asked, Goal, State
from computevol.model.errors import ConfigurationError, Conflict, Stale

if TYPE_CHECKING:
    from computevol.runner import Run


def hand_over(run: Run) -> None:
    """After a pivot, the new row takes the disk's name from the old one."""
    row = run.row
    old = [
        each.lowered(Goal.GONE).but(device_name=None, boot_index=None)
        for each in run.parts.store.rows(
            host=row.host, instance_id=row.instance_id, volume_id=row.replaces
        )
        if each.goal is not Goal.GONE
    ]
    run.row = row.but(
        goal=Goal.GONE if row.fenced else Goal.ATTACHED,
        state=State.DETACHING if row.fenced else State.ATTACHING,
        device_name=f"/dev/{row.swap_target}",
        former_id=row.replaces,
        replaces=None,
        swap_target=None,
        fallback=None,
    )
    try:
        run.write(*old)
    except BaseException:
        # Half of it must never be written.
        run.row = run.stored if run.stored is not None else row
        raise
    for each in old:
        if current := run.parts.store.get(each.uuid):
            run.finish(current)
    run.seen = run.seen.but(guest=None)


def fence(run: Run) -> None:
    """In a shared store the other host's rows are marked, so that it cleans
    up its guest and its devices when it returns."""
    row, store = run.row, run.parts.store
    assert row.fence is not None
    for old in store.rows(
        host=row.fence.host,
        instance_id=row.instance_id,
        volume_id=row.volume_id,
    ):
        if old.fenced:
            continue
        # It will not find the attachment that a failed connect left.
        stray = old.stray or old.asked is Asked.CONNECT
        new = old.lowered(Goal.GONE).but(fenced=True, doom=None, stray=stray)
        try:
            store.save(new)
        except Stale as error:
            raise Stale(
                f"{old.host} is still changing this mapping, so it is not "
                "down; fence it, and try again"
            ) from error


def update_nova(run: Run) -> None:
    nova = run.parts.nova
    if nova is None:
        raise ConfigurationError(
            "Nova's record of this volume is still to be updated; run this "
            "again with [nova] database_connection set"
        )
    (nova.remove if run.row.goal is Goal.GONE else nova.save)(run.row)


def hand_back(run: Run) -> None:
    """Nova's table gets the result, and our own row goes."""
    try:
        update_nova(run)
    except Stale as error:
        run.problem = Conflict(str(error))
    run.remove()


def refuse_forbidden(run: Run) -> None:
    raise Conflict(
        "Cinder refused this request to its caller, so it is not finished "
        "with the service's credentials; make the request again with rights "
        "that suffice, or attach the volume again"
    )


def give_up(run: Run) -> None:
    run.problem = run.error


def call_off(run: Run) -> None:
    run.problem = Conflict(
        "the guest was started during the refresh, and keeps its old "
        "connection; stop it, and refresh again"
    )


def forget(run: Run) -> None:
    run.remove()

"""Steps that change only records."""

from __future__ import annotations

from typing import TYPE_CHECKING

from computevol.exceptions import ConfigurationError, Conflict, Stale
from computevol.model import Goal, State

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


def hand_back(run: Run) -> None:
    """Nova's table gets the result, and our own row goes."""
    nova = run.parts.nova
    if nova is None:
        raise ConfigurationError(
            "Nova's record of this volume is still to be updated; run this "
            "again with [nova] database_connection set"
        )
    try:
        (nova.remove if run.row.goal is Goal.GONE else nova.save)(run.row)
    except Stale as error:
        run.problem = Conflict(str(error))
    run.remove()


def call_off(run: Run) -> None:
    run.problem = Conflict(
        "the guest was started during the refresh, and keeps its old "
        "connection; stop it, and refresh again"
    )


def forget(run: Run) -> None:
    run.remove()

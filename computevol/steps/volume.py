"""Steps that create, grow, rename and delete the volume itself."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from computevol import ownership, rows
from computevol.model import GIB, Fact, Goal, Late
from computevol.model.errors import Conflict, NotFound, Unavailable, Waiting
from computevol.steps.attachment import is_due, may_land

if TYPE_CHECKING:
    from computevol.runner import Run


def _rename(run: Run, volume_id: str) -> None:
    run.job.lock(volume_id)
    run.row = run.row.but(volume_id=volume_id, former_id=run.row.volume_id)


def _made(run: Run, volume_id: str) -> None:
    _rename(run, volume_id)
    run.row = run.row.but(
        recipe=None,
        unready=True,
        late=None,
        settle_at=None,
        serial=volume_id,
        alias=f"ua-{volume_id}",
    )


def look(run: Run) -> None:
    row, due = run.row, is_due(run)
    found = run.parts.cinder.find_volume(run.job.call, row.uuid, row.home)
    if found:
        _made(run, found)
    else:
        run.seen = run.seen.but(volume=Fact.ABSENT, due=due)


def create(run: Run) -> None:
    row = run.row
    assert row.recipe is not None
    zone = None if run.parts.cross_az_attach else row.zone or run.parts.zone
    with may_land(run, Late.CONNECT):
        made = run.parts.cinder.create_volume(
            run.job.call, row.recipe, zone, row.uuid, row.home
        )
    _made(run, made)


def await_ready(run: Run) -> None:
    row = run.row
    try:
        volume = run.parts.cinder.volume(run.job.call, row.volume_id)
    except NotFound:
        if row.goal is Goal.GONE:
            return
        raise
    if volume.status in ("creating", "downloading"):
        raise Waiting(f"waiting for Cinder to create volume {volume.id}")
    if "error" in volume.status and row.goal is not Goal.GONE:
        raise Conflict(
            f"Cinder could not create volume {volume.id}; its log and its "
            "user messages say why"
        )
    run.row = rows.with_volume(run.parts, row, volume)


def roll_detaching(run: Run) -> None:
    run.parts.cinder.roll_detaching(run.job.call, run.row.volume_id)


def delete(run: Run) -> None:
    try:
        run.parts.cinder.delete_volume(run.job.call, run.row.volume_id)
    except Conflict as error:
        raise Conflict(
            f"the volume is released, but not deleted: {error}; remove what "
            "holds it, or keep it with volume-detach --forget"
        ) from error


def finish_migration(run: Run) -> None:
    row, parts = run.row, run.parts
    assert row.migration is not None
    failed = row.replaces is not None
    if not failed:
        # Cinder would drop the old attachment and leave its export.
        for old in parts.store.rows(
            host=row.host,
            instance_id=row.instance_id,
            volume_id=row.migration,
        ):
            if (other := run.finish(old)).stored is not None:
                raise Unavailable(
                    f"the old volume is not released yet: {other.error}"
                )
        _spare_newcomers(run, row.migration)
    if row.late and not is_due(run):
        # Two of these calls at once swap the records twice, and delete the
        # storage that is in use. The new id goes once the first has landed.
        with contextlib.suppress(NotFound):
            parts.cinder.volume(run.job.call, row.volume_id)
            raise Waiting("Cinder may still be ending its migration")
    with may_land(run, Late.CONNECT):
        volume_id = parts.cinder.finish_migration(
            run.job.call, row.migration, row.volume_id, failed=failed
        )
    if volume_id != row.volume_id and not failed:
        _rename(run, volume_id)
    run.forget_shared()


def _spare_newcomers(run: Run, old_id: str) -> None:
    """Cinder deletes the old storage, even if it has let somebody attach."""
    row, cinder, call = run.row, run.parts.cinder, run.job.call
    listed = cinder.attachments(call, old_id, row.home)
    other = next((each for each in listed if each.id not in row.held), None)
    if other is None:
        return
    try:
        cinder.volume(call, row.volume_id)
    except NotFound:
        return  # the new id has gone, so the old one means the new storage
    raise Conflict(
        f"instance {other.instance_id} has attached the old storage of volume "
        f"{old_id}, which the migration would delete; detach it there"
    )


def grow(run: Run) -> None:
    try:
        _grow(run)
    except (Conflict, NotFound) as error:
        run.problem = error


def _grow(run: Run) -> None:
    row, parts = run.row, run.parts
    assert row.connection is not None and row.device is not None
    size = parts.cinder.volume(run.job.call, row.volume_id).size
    on_host = parts.host.extend(row.connection, row.device)
    if on_host is not None and on_host < size * GIB:
        raise Waiting(
            f"waiting for the host to see the volume's {size} GiB; it sees "
            f"{on_host / GIB:.2f}"
        )
    domain = parts.guest.look(row.instance_id)
    if disk := ownership.view(parts.host, row, domain).live:
        old = parts.guest.capacity(row.instance_id, disk)
        new = on_host or size * GIB
        if row.connection.encrypted:
            # The LUKS header takes what it took before, from the same end.
            new = new // GIB * GIB - (-old % GIB)
        if new > old:
            parts.guest.resize(row.instance_id, disk, new)
            run.grown = True
    run.grown |= size != row.volume_size
    run.row = row.but(volume_size=size)

"""Steps that read and change the host's storage connections."""

from __future__ import annotations

from typing import TYPE_CHECKING

from computevol import ownership
from computevol.model import Attachment, Fact, Footprint, Row, State
from computevol.model.errors import ConfigurationError, Conflict, Unavailable
from computevol.policy.identity import FoundDevice, Verdict, verdict
from computevol.steps import guest

if TYPE_CHECKING:
    from computevol.runner import Run


def _ours(run: Run, row: Row, found: Footprint) -> bool:
    others = ownership.rows_at(run.parts, row, found)
    used = any(
        found.mount or other.volume_id == row.volume_id for other in others
    ) or ownership.is_in_a_guest(run.parts, row, found)
    # A volume that one guest had until a moment ago needs no word of Cinder.
    fresh = row.state is State.DETACHING and row.device and not run.resumed
    sure = fresh and not (row.multiattach or others)
    attachments: tuple[Attachment, ...] | None = ()
    if found.connected and not (used or sure or found.mount):
        try:
            attachments = ownership.attachments_at(run.job, row, found)
        except ConfigurationError:
            used = bool(others)  # Cinder tells only an admin
        except Unavailable:
            if row.state is not State.DETACHING:
                raise
            attachments = None
            run.seen = run.seen.but(device_in_doubt=True)
    return verdict(row, FoundDevice(used, attachments)) is Verdict.OURS


def look(run: Run) -> None:
    row, host = run.row, run.parts.host
    found = ownership.footprint(host, row)
    if row.state is State.RELEASING:
        run.left_connected = found.connected and not _ours(run, row, found)
        present = found.connected and not run.left_connected
    else:
        source = row.device.source.name if row.device else None
        sure = found.paths - found.ambiguous
        present = source is not None and host.resolve(source) in sure
    run.seen = run.seen.but(host=Fact.PRESENT if present else Fact.ABSENT)


def connect(run: Run) -> None:
    row, host = run.row, run.parts.host
    assert row.connection is not None
    host.describe(row.connection)
    with run.job.connection(row):
        device = host.connect(row.connection)
    image = run.seen.guest and run.seen.guest.image
    if image and image.source != device.source.name:
        raise Conflict(
            f"the guest's saved image names {image.source}, but the volume "
            f"is now {device.source.name}; do not start it before you have "
            "dropped the image (virsh managedsave-remove) and run this again"
        )
    run.row = row.but(device=device)
    run.seen = run.seen.but(host=Fact.PRESENT)
    guest.review(run)


def clear_for_neighbours(run: Run) -> None:
    """Before an export goes. Only another debt may know where a scan has
    put its device."""
    row, parts = run.row, run.parts
    if row.link:
        return
    for other in ownership.neighbours(parts, row):
        if not (other.connection and other.link and other.link.shared):
            continue
        with run.job.connection(other):
            found = ownership.footprint(parts.host, other)
            if found.mount or not found.connected:
                continue
            if _ours(run, other, found):
                parts.host.disconnect(
                    other.connection, other.device, force=row.force
                )


def disconnect(run: Run) -> None:
    row, parts = run.row, run.parts
    keyed = row.secret or (row.connection and row.connection.encrypted)
    if keyed and not ownership.secret_is_shared(parts, row):
        parts.guest.remove_secret(row.volume_id)
    with run.job.connection(row):
        if row.connection and row.link and row.link.shared:
            found = ownership.footprint(parts.host, row)
            run.left_connected = not _ours(run, row, found)
            if not run.left_connected:
                parts.host.disconnect(
                    row.connection, row.device, force=row.force
                )
        elif not keyed:
            return
        # Under the lock, so that two sharers cannot leave it to each other.
        run.row = row.but(state=State.RELEASING, secret=None)
        run.write()

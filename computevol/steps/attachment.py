"""Steps that read and change Cinder's attachments."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from computevol import effects, ownership
from computevol.model import (
    Asked,
    Attachment,
    Device,
    Doom,
    Fact,
    Goal,
    Late,
    Row,
    State,
)
from computevol.model.errors import (
    Conflict,
    NotFound,
    Refused,
    Unanswered,
    Unavailable,
    Unsent,
    VolumeAttachmentNotFound,
    Waiting,
)
from computevol.policy import planner
from computevol.policy.identity import Verdict, verdict
from computevol.steps import guest, host

if TYPE_CHECKING:
    from computevol.runner import Run

# Cinder refuses to reserve a multiattach volume while another attach runs.
_MULTIATTACH_TRIES = 9


@contextlib.contextmanager
def may_land(run: Run, late: Late | None) -> Iterator[None]:
    """Note a call that times out, which may yet have its effect."""
    try:
        yield
    except Unanswered:
        if late is not None:
            if planner.settling(run.row, run.seen):
                late = Late.DELETE if run.row.late is Late.DELETE else late
            settle_at = run.parts.clock.time() + run.parts.settle_time
            run.row = run.row.but(late=late, settle_at=settle_at)
            run.seen = run.seen.but(due=False)
        raise


def is_due(run: Run) -> bool:
    return run.parts.clock.time() >= (run.row.settle_at or 0)


def look(run: Run) -> None:
    row, due = run.row, is_due(run)
    other_host = row.fence.host if row.fence else row.moving_from
    found = run.parts.cinder.attachments(
        run.job.call, row.volume_id, row.home, other_host=other_host
    )
    before = run.seen
    run.seen = before.but(attachments=found, due=due, unexported=False)
    try:
        _claim(run, found)
        _drop_missing(run)
        for each in map(run.seen.find, run.row.held[::-1]):
            here = each and each.connected and each.here is not False
            if each and here and run.row.connection is None:
                _accept(run, each)
    except BaseException:
        run.row, run.seen = row, before
        raise
    run.listed = True


def _drop_missing(run: Run) -> None:
    row = run.row
    mine = run.seen.find(row.attachment_id)
    kept = row.attachment_id
    if mine and verdict(row, mine) is not Verdict.OURS:
        # Another host has taken it over, which left any export to this one.
        row, kept = row.but(stray=row.stray or bool(row.connection)), None
    elif kept and mine is None:
        run.found_gone = True
        if row.replaces:
            # The record may be stale, and the volume hold other data by now.
            row = row.but(renew=False)
        if row.renew or row.state is not State.ATTACHING:
            kept = None
    run.row = row = row.but(
        attachment_id=kept,
        surplus=tuple(each for each in row.surplus if run.seen.find(each)),
    )
    if row.doom is Doom.IF_HELD:
        run.row = row.but(doom=Doom.YES if row.held else None)


def _claim(run: Run, found: tuple[Attachment, ...]) -> None:
    """Take as ours what we asked for, and what is plainly this host's."""
    row = run.row
    rising = row.state is State.ATTACHING and row.goal is not Goal.RESERVED
    bereft = rising and row.renew and not run.seen.find(row.attachment_id)
    if not (row.asked or bereft):
        return
    owned = set(row.held).union(
        *(r.held for r in run.parts.store.rows(volume_id=row.volume_id))
    )
    free = [
        each
        for each in found
        if each.instance_id == row.instance_id and each.id not in owned
    ]
    mine = []
    if row.asked and free:
        changed = row.others is not None or (
            run.parts.cinder.volume(run.job.call, row.volume_id).revision
            != row.revision
        )
        mine = ownership.unanswered(row, free, changed=changed)
    if bereft and not mine:
        mine = [each for each in free if each.connected and each.here][:1]
    exporting = row.asked is Asked.CONNECT
    if not mine:
        if row.late and exporting:
            row = row.but(stray=True)
        run.row = row if planner.settling(row, run.seen) else _answered(row)
        return
    first = mine[0]
    row = _answered(row).but(
        attachment_id=first.id,
        surplus=row.surplus + tuple(each.id for each in mine[1:]),
        stray=row.stray or (exporting and first.connection is None),
    )
    if row.late is Late.CONNECT and (first.connected or not exporting):
        row = row.but(late=None, settle_at=None)  # it has landed
    run.row = row
    _accept(run, first)


def _answered(row: Row) -> Row:
    return row.but(asked=None, others=None, revision=None)


def _accept(run: Run, attachment: Attachment) -> None:
    """Record the connection details of an attachment of ours."""
    row, host, details = run.row, run.parts.host, attachment.connection
    if details is None:
        return
    if not row.late:
        run.row = row = row.but(stray=False)
    try:
        link = host.describe(details)
    except Conflict:
        if row.adopted:
            raise  # the host may hold a device that we cannot see
        run.row = row.but(connection=details)  # CONNECT will refuse it
        return
    if row.device and run.seen.guest and run.seen.guest.uses:
        source = host.resolve(row.device.source.name)
        if source not in host.look(details, None).paths:
            run.problem = Conflict(
                "Cinder's new connection details do not lead to the disk "
                "that the guest has, so a person must choose: stop the guest "
                "and run volume-refresh, or run volume-detach"
            )
            return
        run.row = row.but(connection=details, link=link)
        return
    device = Device(link.source) if link.source else None
    run.row = row.but(connection=details, link=link, device=device)
    rising = row.state is State.ATTACHING
    run.seen = run.seen.but(host=Fact.ABSENT if rising else Fact.UNKNOWN)
    guest.review(run)


def _connector(run: Run) -> dict[str, Any]:
    row = run.row
    name = f"/dev/{row.swap_target}" if row.replaces else row.device_name
    connector = dict(run.parts.host.connector())
    return connector | ({"mountpoint": name} if name else {})


def _wait_for_neighbours(run: Run, late: Late) -> None:
    """Another instance's late call acts on the export that we would share."""
    for other in ownership.neighbours(run.parts, run.row):
        wait = (other.settle_at or 0) - run.parts.clock.time()
        wanted = late is Late.DELETE or other.goal is not Goal.GONE
        if other.late is late and wanted and wait > 0:
            raise Waiting(
                f"a call for instance {other.instance_id} timed out and may "
                f"still land; waiting up to {wait:.0f} s for it",
                delay=wait,
            )


def _ask(run: Run, asked: Asked) -> None:
    cinder, row = run.parts.cinder, run.row
    connector = None
    if asked is Asked.CONNECT:
        _wait_for_neighbours(run, Late.DELETE)
        connector = _connector(run)
    row = row.but(asked=asked, late=None, settle_at=None)
    if run.listed:
        row = row.but(others=tuple(a.id for a in run.seen.attachments or ()))
    run.row = row
    run.write()
    try:
        with may_land(run, Late.CONNECT):
            made = cinder.create(
                run.job.call,
                row.volume_id,
                row.instance_id,
                connector,
                read_only=row.read_only,
            )
    except (Refused, NotFound, Unsent) as error:
        run.row = _answered(run.row)
        if isinstance(error, Refused) and row.multiattach and not row.force:
            raise Refused(str(error), patience=_MULTIATTACH_TRIES) from error
        raise
    run.row = _answered(run.row).but(attachment_id=made.id)
    run.seen = effects.with_attachment(run.seen, made)
    _accept(run, made)


def create(run: Run) -> None:
    _ask(run, Asked.CONNECT)


def reserve(run: Run) -> None:
    try:
        _ask(run, Asked.RESERVE)
    except (Refused, NotFound):
        if run.row.goal is not Goal.GONE:
            raise
        run.seen = run.seen.but(refused=True)
    if run.row.goal is Goal.GONE:
        # A forced detach needs a list from after others were kept off.
        run.seen = run.seen.but(attachments=None)


@contextlib.contextmanager
def _may_have_gone() -> Iterator[None]:
    """Only a look can tell whether a 404 means what it says."""
    try:
        yield
    except NotFound as error:
        raise Unavailable(str(error), patience=2, delay=0) from error


def export(run: Run) -> None:
    row = run.row
    assert row.attachment_id is not None
    _wait_for_neighbours(run, Late.DELETE)
    connector = _connector(run) | ({"mode": "ro"} if row.read_only else {})
    run.row = row.but(stray=True)
    run.write()
    with _may_have_gone(), may_land(run, Late.CONNECT):
        made = run.parts.cinder.update(
            run.job.call, row.attachment_id, connector
        )
    if made.connection is None:
        raise Unavailable("Cinder gave no connection details; see its log")
    made = dataclasses.replace(made, status="attaching")
    run.seen = effects.with_attachment(run.seen, made)
    _accept(run, made)


def complete(run: Run) -> None:
    attachment_id = planner.to_complete(run.row, run.seen)
    assert attachment_id is not None
    with _may_have_gone():
        run.parts.cinder.complete(run.job.call, attachment_id)


def _spare_other_guests(run: Run) -> None:
    """The array keeps a shared export only for a multiattach volume."""
    row, parts = run.row, run.parts
    users = [
        other.instance_id
        for other in ownership.neighbours(parts, row)
        if other.holds_host
    ]
    if row.adopted or run.left_connected:
        users += ownership.guests_of_volume(parts, row)
    if row.adopted and not (row.multiattach or row.force):
        rows = parts.store.rows(volume_id=row.volume_id)
        held = {each for other in rows for each in other.held}
        users += [
            str(each.instance_id)
            for each in run.seen.attachments or ()
            if each.here and each.id not in held
            if each.instance_id != row.instance_id
        ]
    if users:
        raise Conflict(
            f"instance {users[0]} on this host uses the same export, which "
            "the array would drop; detach the volume from it too"
        )


def _last_beside_a_user(run: Run, attachment_id: str) -> bool:
    """Whether the device stays for a guest that has no attachment here."""
    row, parts = run.row, run.parts
    if not run.left_connected or (row.link and row.link.source):
        return False
    return not any(
        each.id != attachment_id and each.connected and each.here is not False
        for each in parts.cinder.attachments(
            run.job.call, row.volume_id, row.home
        )
    )


def delete(run: Run) -> None:
    row = run.row
    attachment_id = planner.to_delete(row, run.seen)
    assert attachment_id is not None
    was = run.seen.find(attachment_id)
    exported_here = was is None or (was.connected and was.here is not False)
    if exported_here and row.state is State.RELEASING:
        if not row.multiattach or _last_beside_a_user(run, attachment_id):
            _spare_other_guests(run)
    try:
        with may_land(run, Late.DELETE if exported_here else None):
            run.parts.cinder.delete(
                run.job.call, attachment_id, row.volume_id, row.home
            )
    except VolumeAttachmentNotFound:
        run.found_gone = True
    except Unanswered:
        if exported_here and row.multiattach:
            # Two that overlap each keep the export for the other.
            run.row = run.row.but(stray=True)
        raise


def unexport(run: Run) -> None:
    _wait_for_neighbours(run, Late.CONNECT)
    _spare_other_guests(run)
    host.clear_for_neighbours(run)
    connector = _connector(run)
    # The list that led here proved that we would see the volume.
    with contextlib.suppress(NotFound), may_land(run, Late.DELETE):
        run.parts.cinder.unexport(run.job.call, run.row.volume_id, connector)


def force_detach(run: Run) -> None:
    _spare_other_guests(run)
    host.clear_for_neighbours(run)
    connector = _connector(run)
    attachment_id = planner.to_delete(run.row, run.seen)
    with contextlib.suppress(NotFound), may_land(run, Late.DELETE):
        run.parts.cinder.force_detach(
            run.job.call, run.row.volume_id, attachment_id, connector
        )


def await_late(run: Run) -> None:
    row = run.row
    wait = max((row.settle_at or 0) - run.parts.clock.time(), 0)
    when = run.now() + datetime.timedelta(seconds=wait)
    # On the way up, what we asked for is wanted as soon as it shows.
    watching = row.goal is not Goal.GONE and (row.asked or row.recipe)
    raise Waiting(
        "a call to Cinder timed out and may still land on the array; the "
        f"record stays until {when:%H:%M:%S} UTC ([cinder] settle_time)",
        delay=None if watching else wait,
    )


def refuse_elsewhere(run: Run) -> None:
    other = planner.elsewhere(run.row, run.seen)
    assert other is not None
    raise Conflict(
        f"the instance has this volume on {other.host or 'another host'} "
        f"(attachment {other.id}); detach it there, or pass moving_from if "
        "the instance is moving"
    )


def refuse_lost(run: Run) -> None:
    raise VolumeAttachmentNotFound(
        "Cinder no longer has the attachment, as after an evacuation; run "
        "volume-detach to clean up, or volume-attach to make it again"
    )

"""Steps that read and change Cinder's attachments."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from computevol.engine import gather
from computevol.engine.run import Run
from computevol.engine.steps import host
from computevol.engine.steps.action import Action, InMemory
from computevol.model import (
    Attachment,
    ConnectionInfo,
    Fact,
    Goal,
    Location,
    Mapping,
    Observation,
    OnHost,
    Step,
    TimedOutCall,
    UnansweredCreate,
    replace,
)
from computevol.model.errors import (
    NotFound,
    Refused,
    Unavailable,
    Unsent,
    VolumeAttachmentNotFound,
)
from computevol.policy import attachments, disks, retries
from computevol.policy.transitions import Change


class LookAtCinder(Action):
    step = Step.LOOK_AT_CINDER
    locks_export = True

    def take(self, run: Run) -> None:
        mapping, seen, request = run.mapping, run.seen, run.mapping.request
        now = run.job.parts.clock.time()
        listed = run.cinder.attachments(
            run.call,
            mapping.volume_id,
            mapping.volume.project,
            other_host=request.fence.host
            if request.fence
            else request.moving_from,
        )
        seen = replace(seen, attachments=listed, read_at=now, unexported=False)
        if attachments.may_claim(mapping, seen):
            mapping, claimed = self._claim(run, mapping, seen)
            mapping, seen = _accept(run, mapping, seen, claimed)
        mapping, seen = attachments.drop_missing(mapping, seen)
        info = attachments.missing_connection(mapping, seen)
        run.mapping, run.seen = _accept(run, mapping, seen, info)

    def _claim(
        self, run: Run, mapping: Mapping, seen: Observation
    ) -> tuple[Mapping, ConnectionInfo | None]:
        stored = run.store.rows(volume_id=mapping.volume_id)
        free, revision = attachments.candidates(mapping, seen, stored), None
        if attachments.needs_revision(mapping, free):
            revision = run.cinder.volume(run.call, mapping.volume_id).revision
        return attachments.claim(mapping, seen, free, revision)


def _accept(
    run: Run, mapping: Mapping, seen: Observation, info: ConnectionInfo | None
) -> Change:
    if info is None:
        return mapping, seen
    domain = seen.guest.domain if seen.guest else None
    found = gather.host(run.host, [domain], [mapping], [info])
    return attachments.accept(mapping, seen, info, found)


def _connector(run: Run) -> dict[str, Any]:
    name = disks.mountpoint(run.mapping)
    return dict(run.host.connector()) | ({"mountpoint": name} if name else {})


def _made(run: Run, made: Attachment) -> None:
    cinder = replace(run.mapping.cinder.answered(), attachment_id=made.id)
    run.mapping = replace(run.mapping, cinder=cinder)
    run.seen = run.seen.with_attachment(made)
    run.mapping, run.seen = _accept(
        run, run.mapping, run.seen, made.connection
    )


def _expect_attachment(
    mapping: Mapping, seen: Observation, status: str
) -> Change:
    cinder = mapping.cinder.answered().out_of_doubt()
    new = Attachment(
        id=cinder.attachment_id or f"new-{len(cinder.attachment_ids)}",
        volume_id=mapping.volume_id,
        instance_id=mapping.instance_id,
        status=status,
        here=None if status == "reserved" else True,
    )
    mapping = replace(mapping, cinder=replace(cinder, attachment_id=new.id))
    if new.connected and mapping.on_host.connection is None:
        on_host = OnHost(ConnectionInfo("new", {}), Location(target="new"))
        mapping = replace(mapping, on_host=on_host)
        seen = replace(seen, host=Fact.ABSENT)
    return mapping, seen.with_attachment(new)


@contextlib.contextmanager
def _may_be_deleted(run: Run) -> Iterator[None]:
    try:
        yield
    except NotFound:
        # An empty list has proved that we would see the volume.
        wanted = run.mapping.goal is not Goal.GONE
        deleted = wanted and run.seen.attachments == ()
        run.seen = replace(run.seen, volume_deleted=deleted)
        raise


def _rehearse_create(run: Run) -> None:
    if not run.seen.attachments and Step.CREATE_VOLUME not in run.steps:
        with _may_be_deleted(run):
            run.cinder.volume(run.call, run.mapping.volume_id)


def _create(run: Run, connector: dict[str, Any] | None) -> None:
    """A create is not safe to repeat, so it is on record before it is sent."""
    how = UnansweredCreate.CONNECT if connector else UnansweredCreate.RESERVE
    run.mapping = mapping = attachments.asking(run.mapping, run.seen, how)
    run.write()
    try:
        with _may_be_deleted(run), run.may_time_out(TimedOutCall.CONNECT):
            made = run.cinder.create(
                run.call,
                mapping.volume_id,
                mapping.instance_id,
                connector,
                read_only=mapping.disk.read_only,
            )
    except (Refused, NotFound, Unsent) as error:
        run.mapping = replace(
            run.mapping, cinder=run.mapping.cinder.answered()
        )
        if isinstance(error, Refused):
            tries = retries.tries_to_reserve(mapping)
            raise Refused(str(error), patience=tries) from error
        raise
    _made(run, made)


class Reserve(Action):
    step = Step.RESERVE
    locks_export = True

    def take(self, run: Run) -> None:
        if run.mapping.goal is not Goal.GONE:
            return _create(run, None)
        try:
            _create(run, None)
        except (Refused, NotFound):
            run.seen = replace(run.seen, reserve_refused=True)
        # A forced detach needs a list from after others were kept off.
        run.seen = replace(run.seen, attachments=None)

    def rehearse(self, run: Run) -> None:
        if run.mapping.goal is not Goal.GONE:
            _rehearse_create(run)
        super().rehearse(run)

    def expects(self, mapping: Mapping, seen: Observation) -> Change:
        return _expect_attachment(mapping, seen, "reserved")


class Create(Action):
    step = Step.CREATE
    locks_export = True

    def take(self, run: Run) -> None:
        _create(run, _connector(run))

    def rehearse(self, run: Run) -> None:
        _rehearse_create(run)
        super().rehearse(run)

    def expects(self, mapping: Mapping, seen: Observation) -> Change:
        return _expect_attachment(mapping, seen, "attaching")


@contextlib.contextmanager
def _may_have_gone() -> Iterator[None]:
    """Only a look can tell whether a 404 means what it says."""
    try:
        yield
    except NotFound as error:
        raise Unavailable(str(error), patience=2, delay=0) from error


class Export(Create):
    step = Step.EXPORT

    def take(self, run: Run) -> None:
        attachment_id = run.mapping.cinder.attachment_id
        assert attachment_id is not None
        mode = {"mode": "ro"} if run.mapping.disk.read_only else {}
        connector = _connector(run) | mode
        run.mapping = run.mapping.with_export_in_doubt()
        run.write()
        with _may_have_gone(), run.may_time_out(TimedOutCall.CONNECT):
            made = run.cinder.update(run.call, attachment_id, connector)
        if made.connection is None:
            raise Unavailable("Cinder gave no connection info; see its log")
        _made(run, replace(made, status="attaching"))


class Complete(Action):
    step = Step.COMPLETE
    locks_export = True

    def take(self, run: Run) -> None:
        attachment = attachments.to_complete(run.mapping, run.seen)
        assert attachment is not None
        with _may_have_gone():
            run.cinder.complete(run.call, attachment.id)

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        attachment = attachments.to_complete(mapping, seen)
        assert attachment is not None
        seen = seen.with_attachment(replace(attachment, status="attached"))
        return mapping, seen


class Retire(InMemory):
    step = Step.RETIRE

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        cinder = replace(
            mapping.cinder,
            attachment_id=None,
            extra_attachment_ids=mapping.attachment_ids,
        )
        return replace(mapping, cinder=cinder), seen


class Delete(Action):
    step = Step.DELETE
    locks_export = True

    def take(self, run: Run) -> None:
        try:
            if attachments.delete_may_unexport(run.mapping, run.seen):
                self._delete_connected(run)
            else:
                self._delete(run)
        except VolumeAttachmentNotFound:
            run.seen = replace(run.seen, attachment_was_gone=True)

    def _delete(self, run: Run) -> None:
        mapping = run.mapping
        going = attachments.to_delete(mapping, run.seen)
        assert going is not None
        run.cinder.delete(
            run.call, going, mapping.volume_id, mapping.volume.project
        )

    def _delete_connected(self, run: Run) -> None:
        # Two that overlap each keep the export for the other.
        shared = run.mapping.volume.multiattach
        with run.may_time_out(TimedOutCall.DELETE, export_in_doubt=shared):
            self._delete(run)

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        return attachments.deleted(mapping, seen)


class TerminateConnection(Action):
    step = Step.UNEXPORT
    locks_export = True

    def take(self, run: Run) -> None:
        host.disconnect_for_neighbours(run)
        connector = _connector(run)
        # The list that led here proved that we would see the volume.
        with (
            contextlib.suppress(NotFound),
            run.may_time_out(TimedOutCall.DELETE),
        ):
            run.cinder.unexport(run.call, run.mapping.volume_id, connector)

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        return attachments.unexported(mapping, seen)


class ForceDetach(Action):
    step = Step.FORCE_DETACH
    locks_export = True

    def take(self, run: Run) -> None:
        host.disconnect_for_neighbours(run)
        connector, volume_id = _connector(run), run.mapping.volume_id
        going = attachments.to_delete(run.mapping, run.seen)
        with (
            contextlib.suppress(NotFound),
            run.may_time_out(TimedOutCall.DELETE),
        ):
            run.cinder.force_detach(run.call, volume_id, going, connector)

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        mapping, seen = attachments.dropped(mapping, seen)
        return attachments.unexported(mapping, replace(seen, failed=None))

"""Steps that create, grow, migrate and delete the volume itself."""

from __future__ import annotations

from computevol.engine import gather
from computevol.engine.run import Run
from computevol.engine.steps.action import Action
from computevol.model import (
    Disk,
    Fact,
    Goal,
    Mapping,
    Migration,
    Observation,
    Step,
    TimedOutCall,
    replace,
)
from computevol.model.errors import Conflict, NotFound, reworded
from computevol.policy import disks, transitions
from computevol.policy.transitions import Change


def _created(run: Run, volume_id: str) -> None:
    run.job.lock(volume_id)
    run.mapping = transitions.created(run.mapping, volume_id)


class LookForVolume(Action):
    step = Step.LOOK_FOR_VOLUME

    def take(self, run: Run) -> None:
        mapping, now = run.mapping, run.job.parts.clock.time()
        if found := run.cinder.find_volume(
            run.call, mapping.uuid, mapping.volume.project
        ):
            _created(run, found)
        else:
            run.seen = replace(run.seen, new_volume=Fact.ABSENT, read_at=now)


class CreateVolume(Action):
    step = Step.CREATE_VOLUME

    def take(self, run: Run) -> None:
        mapping, wanted = run.mapping, run.mapping.origin.to_create
        assert wanted is not None
        zone = run.job.parts.required_zone(mapping.request.availability_zone)
        with run.may_time_out(TimedOutCall.CONNECT):
            made = run.cinder.create_volume(
                run.call, wanted, zone, mapping.uuid, mapping.volume.project
            )
        _created(run, made)

    def expects(self, mapping: Mapping, seen: Observation) -> Change:
        return transitions.created(mapping, mapping.volume_id), seen


class AwaitVolume(Action):
    step = Step.AWAIT_VOLUME

    def take(self, run: Run) -> None:
        try:
            volume = run.cinder.volume(run.call, run.mapping.volume_id)
        except NotFound:
            if run.mapping.goal is Goal.GONE:
                return
            raise
        transitions.check_created(run.mapping, volume)
        run.mapping = gather.with_volume(run.job, run.mapping, volume)

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        return replace(
            mapping, origin=replace(mapping.origin, creating=False)
        ), seen


class DeleteVolume(Action):
    step = Step.DELETE_VOLUME
    locks_export = True

    def take(self, run: Run) -> None:
        try:
            run.cinder.delete_volume(run.call, run.mapping.volume_id)
        except Conflict as error:
            raise reworded(
                error,
                f"the volume is released, but not deleted: {error}; remove "
                "what holds it, or keep it with volume-detach --forget",
            ) from error

    def rehearse(self, run: Run) -> None:
        if not run.steps:  # An earlier step would have changed the status.
            found = gather.volume_if_any(run.job, run.mapping.volume_id)
            transitions.check_deletable(found)

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        request = replace(mapping.request, delete_volume=None)
        return replace(mapping, request=request), seen


class LookAtMigration(Action):
    step = Step.LOOK_AT_MIGRATION

    def take(self, run: Run) -> None:
        mapping, old_id = run.mapping, run.mapping.swap.migrating_volume_id
        assert old_id is not None
        now = run.job.parts.clock.time()
        listed = run.cinder.attachments(
            run.call, old_id, mapping.volume.project
        )
        exists = gather.volume_if_any(run.job, mapping.volume_id) is not None
        run.seen = replace(run.seen, migration=Migration(listed, exists, now))


class FinishMigration(Action):
    step = Step.FINISH_MIGRATION

    def take(self, run: Run) -> None:
        new_id, swap = run.mapping.volume_id, run.mapping.swap
        assert swap.migrating_volume_id is not None
        failed = swap.old_volume_id is not None
        with run.may_time_out(TimedOutCall.CONNECT):
            volume_id = run.cinder.finish_migration(
                run.call, swap.migrating_volume_id, new_id, failed=failed
            )
        if volume_id != new_id and not failed:
            run.job.lock(volume_id)
            run.mapping = transitions.renamed(run.mapping, volume_id)
        run.seen = run.seen.without_lock()

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        swap = replace(mapping.swap, migrating_volume_id=None)
        return replace(mapping, swap=swap), seen


class Grow(Action):
    step = Step.GROW

    def take(self, run: Run) -> None:
        try:
            self._grow(run)
        except (Conflict, NotFound) as error:
            run.seen = replace(run.seen, problem=error)

    def _grow(self, run: Run) -> None:
        mapping, on_host = run.mapping, run.mapping.on_host
        assert on_host.connection and on_host.device
        gib = run.cinder.volume(run.call, mapping.volume_id).size
        seen_by_host = run.host.extend(on_host.connection, on_host.device)
        size, grown = disks.extended_size(gib, seen_by_host), False
        domain = run.guest.look(mapping.instance_id)
        if disk := gather.view(run.job, mapping, domain).live:
            old = run.guest.capacity(mapping.instance_id, disk)
            if new := disks.new_capacity(mapping, old, size):
                grown = self._resize(run, disk, new)
        run.seen = replace(run.seen, grown=grown or gib != mapping.volume.size)
        run.mapping = replace(
            mapping, volume=replace(mapping.volume, size=gib)
        )

    def _resize(self, run: Run, disk: Disk, size: int) -> bool:
        try:
            run.guest.resize(run.mapping.instance_id, disk, size)
        except Conflict:
            if not (disk.slice and run.mapping.disk.sliced):
                raise
            run.seen = replace(run.seen, still_sliced=True)
        return not run.seen.still_sliced

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        return replace(
            mapping, request=replace(mapping.request, extend=False)
        ), seen

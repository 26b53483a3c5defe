"""swap. The job's volume is the new one."""

from __future__ import annotations

from collections.abc import Sequence

from computevol.engine import gather, loop
from computevol.engine.job import Job
from computevol.engine.operations import change, common, recover
from computevol.engine.run import Run
from computevol.model import Goal, Mapping, replace
from computevol.model.errors import ComputeVolError, Conflict
from computevol.policy import outcome
from computevol.policy.admission import attach, moves
from computevol.policy.admission import common as shared
from computevol.policy.admission import swap as admission
from computevol.policy.outcome import Ending, Report


def swap(old_id: str, migrating: bool, job: Job) -> Report:
    job.patiently(lambda: job.cinder.check(job.call))
    if job.call.auth is not None:
        common.lock_and_authorize(job, old_id)
    everywhere = recover.finish_earlier_detaches(job, old_id)
    siblings, blank = gather.siblings(job), job.blank()
    moves.check_part_of(None, siblings)
    begun = admission.begun(blank, old_id, siblings, migrating=migrating)
    if begun:
        end = loop.go(Run(job, begun, begun.asked_again()))
    else:
        old = shared.wanted(siblings, replace(blank, volume_id=old_id))
        if old is None:
            raise change.missing(job, replace(blank, volume_id=old_id))
        shared.refuse_mid_swap(old_id, siblings)
        try:
            mapping = _new_mapping(job, old, everywhere, migrating)
        except Conflict:
            if migrating:
                decline_migration(job, old_id)
            raise
        end = common.start(Run(job, None, mapping))
    if end.error is None:
        try:
            end = _release_old(job, old_id, end)
        except ComputeVolError as error:
            return outcome.pending(outcome.OTHER, end.stored, error)
    return outcome.of_swap(end, begun)


def _new_mapping(
    job: Job, old: Mapping, everywhere: Sequence[Mapping], migrating: bool
) -> Mapping:
    disk = admission.disk_to_copy(
        old, gather.view(job, old, gather.domain(job))
    )
    volume = gather.volume(job)
    new = gather.with_volume(job, job.blank(), volume)
    attach.check_zone(
        volume, job.parts.required_zone(old.request.availability_zone)
    )
    attach.check_holders(new, everywhere, None)
    before = job.patiently(lambda: job.cinder.volume(job.call, old.volume_id))
    admission.check_pair(disk, before, volume)
    listed = gather.attachments(job, old)
    if volume.multiattach:
        admission.check_no_sharers(old, listed + gather.attachments(job, new))
    admission.check_old_attachments(old, listed, migrating=migrating)
    return admission.new_mapping(new, old, disk, migrating=migrating)


def decline_migration(job: Job, old_id: str) -> None:
    """Until it is told, Cinder keeps the volume 'migrating'."""
    job.patiently(
        lambda: job.cinder.finish_migration(
            job.call, old_id, job.volume_id, failed=True
        )
    )


def _release_old(job: Job, old_id: str, end: Ending) -> Ending:
    """Finish what is left of the old volume, or raise why some still is."""
    for each in gather.siblings(job):
        if each.volume_id == old_id and each.goal is Goal.GONE:
            rest = loop.go(Run(job, each, each.asked_again()))
            end = replace(end, steps=end.steps + rest.steps)
            if rest.stored and rest.error:
                raise rest.error
    return end

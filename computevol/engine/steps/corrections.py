"""The one call of each of repair's corrections."""

from __future__ import annotations

from computevol.engine import gather
from computevol.engine.job import Job
from computevol.model import corrections as kinds
from computevol.model.errors import Conflict


def make(job: Job, it: kinds.Correction) -> None:
    cinder, call = job.cinder, job.call
    if isinstance(it, kinds.SetStatus):
        _set_status(job, it)
    elif isinstance(it, kinds.FailRetype):
        cinder.finish_migration(call, it.old_id, it.new_id, failed=True)
    elif isinstance(it, kinds.AttachAgain):
        ids, connector = (it.volume_id, job.instance_id), job.host.connector()
        cinder.create(call, *ids, connector, read_only=False)
    elif isinstance(it, kinds.AbortCopy):
        job.guest.end_copy(job.instance_id, it.disk, pivot=False)
    elif isinstance(it, kinds.DefineDomain):
        job.guest.persist(job.instance_id)
    elif isinstance(it, kinds.SaveRow):
        gather.novas_database(job).save(it.row)
    elif isinstance(it, kinds.ClearTask):
        gather.novas_database(job).clear_task(it.instance)
    elif isinstance(it, kinds.MoveInstance):
        gather.novas_database(job).move(it.instance, it.migration, it.status)
    else:
        assert isinstance(it, kinds.EndMigration)
        gather.novas_database(job).end_migration(it.migration, it.status)


def _set_status(job: Job, it: kinds.SetStatus) -> None:
    cinder, call, volume = job.cinder, job.call, it.volume
    job.lock_export(volume.id)
    if cinder.volume(call, volume.id).revision != volume.revision:
        raise Conflict("the volume has changed meanwhile; run repair again")
    if isinstance(it, kinds.RollDetaching):
        cinder.roll_detaching(call, volume.id)
    elif isinstance(it, kinds.CompleteAgain):
        cinder.complete(call, it.attachment_id)
    else:
        cinder.reset_status(
            call, volume.id, it.status, migration=volume.migrating
        )

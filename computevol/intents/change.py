"""extend, swap, refresh and reconnect."""

from __future__ import annotations

import dataclasses

from computevol import ownership, results, rows
from computevol.intents import (
    adoption,
    common,
    fencing,
    nova,
    rights,
    staleness,
    up,
)
from computevol.job import Job
from computevol.model import (
    Attachment,
    Disk,
    Domain,
    Goal,
    NovaInstance,
    Observation,
    Outcome,
    Result,
    Row,
    State,
    Volume,
)
from computevol.model.errors import (
    ComputeVolError,
    Conflict,
    VolumeAttachmentNotFound,
)
from computevol.policy import naming, planner
from computevol.runner import Run


def _mapping(job: Job) -> Row | None:
    job.lock(job.volume_id)
    siblings = common.instance_rows(job)
    common.refuse_mid_swap(job, siblings)
    row = common.live_row(job, siblings)
    if row is None or row.goal is Goal.GONE:
        return None
    rights.check(job, row.home, None if row.recipe else row.volume_id)
    return row


def extend(job: Job) -> Result:
    row = _mapping(job)
    if row is None:
        nova.refuse_if_owned(job, common.domain_of(job))
        raise common.no_mapping(job)
    if row.goal is Goal.RESERVED:
        note = "the host is not connected; it will see the size when it is"
        return results.result(job, Outcome.ALREADY_DONE, row, message=note)
    run = common.record(Run(job, row, row.but(growing=True))).go()
    result = results.conclude(run, row.goal, results.OTHER)
    if result.outcome is Outcome.DONE and not (run.grown or row.growing):
        note = f"the volume has {run.row.volume_size} GiB in Cinder, as before"
        return dataclasses.replace(
            result, outcome=Outcome.ALREADY_DONE, message=note
        )
    return result


def to_reconnect(job: Job) -> list[Row]:
    """The instance's rows here or, once it has left, where it has gone."""
    here = common.instance_rows(job)
    if any(row.goal is not Goal.GONE for row in here):
        return here
    known = {row.volume_id for row in here if row.fenced}
    return here + [
        row
        for row in job.parts.store.rows(instance_id=job.instance_id)
        if row.goal in (Goal.CONNECTED, Goal.ATTACHED)
        and row.volume_id not in known
    ]


def _taken_over(by: str) -> VolumeAttachmentNotFound:
    return VolumeAttachmentNotFound(
        f"the instance has this volume on {by}, as after an evacuation; do "
        "not start the guest here"
    )


def reconnect(job: Job, row: Row) -> Result | None:
    """Go up again from what is really there, which may be nothing."""
    if row.host != job.parts.host_name:
        raise _taken_over(row.host)
    rights.check(job, row.home, None if row.recipe else row.volume_id)
    run = common.reopen(job, row)
    if run is None:
        return None
    row = run.row
    if row.fenced:
        error = _taken_over("another host")
        return results.result(
            job, Outcome.FAILED, run.go().stored, error=error
        )
    if any(r.replaces == row.volume_id for r in common.instance_rows(job)):
        common.refuse_mid_swap(job, common.instance_rows(job))
    if row.at_rest and row.goal is not Goal.RESERVED:
        run.row = row.but(state=State.ATTACHING)
    if row.goal is Goal.ATTACHED and not row.fallback:
        if common.domain_of(job) is None:
            run.row = run.row.but(goal=Goal.CONNECTED)
    goal = run.row.goal
    words = results.DETACH if goal is Goal.GONE else results.OTHER
    return results.conclude(run.go(), goal, words, was=row)


def refresh(job: Job, fenced: str | None) -> Result:
    stored = _mapping(job)
    domain = common.domain_of(job)
    instance = nova.consult(job, domain)
    row = staleness.review(job, stored) if stored else _novas(job, instance)
    if stored and row is None:
        run = staleness.dropping(job, stored).go()
        return results.conclude(run, Goal.GONE, results.OTHER)
    if row is None:
        raise common.no_mapping(job)
    if row.goal is Goal.GONE:
        Run(job, stored, row).go()
        raise Conflict(
            "Nova has dropped its mapping since the refresh "
            f"began, so that is called off; run audit {job.instance_id}"
        )
    if row.goal is Goal.RESERVED:
        note = "the host is not connected; it gets new details when it is"
        return results.result(job, Outcome.ALREADY_DONE, row, message=note)
    if fenced:
        fence = fencing.fence(job, row, fenced)
        row = row.but(fence=fence, moving_from=fenced)
    if not row.refreshing:
        if domain and (domain.running or domain.suspended):
            raise Conflict("the guest is not shut off; stop it first")
        # The disk leaves the definition, so do not start without Cinder.
        home = row.home
        job.patiently(lambda: job.parts.cinder.check(job.call, home))
        volume = adoption.volume_of(job)
        if volume.encrypted:  # nor without the key
            job.patiently(lambda: _fetch_key(job))
        listed = adoption.listing(job, row.but(home=volume.home), fenced)
        if stored is None:
            rights.check(job, volume.home, None)
            row = _from_nova(job, row, volume, listed, domain, instance)
        if other := planner.elsewhere(row, Observation(attachments=listed)):
            host = other.host or "HOST"
            raise Conflict(
                "the instance also has this volume on "
                f"{other.host or 'another host'} (attachment {other.id}), "
                "where its guest may be running; if it is certain not to be, "
                f"add --fenced {host}"
            )
        clean = row.state is State.RELEASING
        row = rows.with_volume(job.parts, row, volume).but(
            goal=row.goal if domain else Goal.CONNECTED,
            state=State.RELEASING if clean else State.DETACHING,
            refreshing=row.at_rest or row.state is State.ATTACHING,
            renew=True,
        )
    run = common.record(Run(job, stored, row.but(forbidden=False))).go()
    return results.conclude(run, row.goal, results.OTHER)


def _fetch_key(job: Job) -> None:
    encryption = job.parts.cinder.encryption(job.call, job.volume_id)
    job.parts.keys.passphrase(job.call, encryption)


def _novas(job: Job, instance: NovaInstance | None) -> Row | None:
    row = nova.row_of(instance, job.volume_id)
    owed = (each.volume_id for each in common.instance_rows(job))
    if row and job.volume_id in owed:
        raise Conflict("its detach is not finished; run recover")
    return row


def _from_nova(
    job: Job,
    row: Row,
    volume: Volume,
    listed: tuple[Attachment, ...],
    domain: Domain | None,
    instance: NovaInstance | None,
) -> Row:
    fenced = row.fence.host if row.fence else None
    mine = [
        each
        for each in listed
        if each.instance_id == row.instance_id
        and (each.here is not False or (fenced and each.host == fenced))
    ]
    disks = adoption.unclaimed(job, domain, common.instance_rows(job))
    found = nova.rebuild(
        job, row, domain, disks, mine, instance, volume=volume
    )
    if found.doubtful:
        raise Conflict(
            f"the guest's disk {found.doubtful.target} may read another "
            "volume, whose data a refresh would lose; run audit "
            + row.instance_id
        )
    row = found.row
    return adoption.holding(row, mine).but(
        uuid=rows.new_row(job.parts, row.instance_id, row.volume_id).uuid
    )


def swap(job: Job, old_id: str, *, complete_migration: bool) -> Result:
    """The job's volume is the new one."""
    job.patiently(lambda: job.parts.cinder.check(job.call))
    everywhere = common.pay_debts(job, old_id)
    siblings = common.instance_rows(job)
    old = common.live_row(job, siblings, old_id)
    new = common.live_row(job, siblings)
    if old and old.former_id == job.volume_id and complete_migration:
        new = old  # Cinder has given the new storage the old id
    for each in filter(None, (old, new)):
        rights.check(job, each.home, each.volume_id)
    if new is None:
        if old is None or old.goal is Goal.GONE:
            nova.refuse_if_owned(job, common.domain_of(job))
            raise common.no_mapping(job, old_id)
        with job.about(old) as about_old:
            common.refuse_mid_swap(about_old, siblings)
        try:
            row = _replacement(job, old, everywhere, complete_migration)
        except Conflict:
            if complete_migration:
                _decline_migration(job, old_id)
            raise
        run = common.record(Run(job, None, row))
    elif new is old or old_id in (new.replaces, new.former_id):
        run = Run(job, new, new.but(forbidden=False))
    else:
        raise Conflict(
            f"the instance has volume {job.volume_id} already; detach it first"
        )
    if not run.go().error and (owed := _release_old(run, old_id)):
        return results.pending(job, results.OTHER, run.stored, owed)
    return results.conclude(run, Goal.ATTACHED, results.OTHER, was=new)


def _decline_migration(job: Job, old_id: str) -> None:
    """Until it is told, Cinder keeps the volume 'migrating'."""
    job.patiently(
        lambda: job.parts.cinder.finish_migration(
            job.call, old_id, job.volume_id, failed=True
        )
    )


def _release_old(run: Run, old_id: str) -> ComputeVolError | None:
    """Finish what is left of the old volume. Returns why some still is."""
    try:
        siblings = common.instance_rows(run.job)
    except ComputeVolError as error:
        return error
    for each in siblings:
        if each.volume_id == old_id and each.goal is Goal.GONE:
            rest = run.finish(each)
            run.steps += rest.steps
            if rest.stored:
                return rest.error
    return None


def _replacement(
    job: Job, old: Row, everywhere: list[Row], migrating: bool
) -> Row:
    parts = job.parts
    disk = ownership.view(parts.host, old, common.domain_of(job)).live
    if disk is None or old.state is not State.ATTACHED:
        raise Conflict(
            "a swap copies under a running guest that has the old volume; "
            "start the guest, or finish the attach"
        )
    volume = adoption.volume_of(job)
    wish = up.Wish(goal=Goal.ATTACHED, zone=old.zone)
    up.check_volume(job, wish, volume, everywhere)
    before = job.patiently(
        lambda: parts.cinder.volume(job.call, old.volume_id)
    )
    _check_pair(disk, before, volume)
    _check_attachments(job, old, volume, migrating)
    row = rows.new_row(parts, job.instance_id, job.volume_id)
    return rows.with_volume(parts, row, volume).but(
        goal=Goal.ATTACHED,
        fallback=Goal.GONE,
        renew=True,
        replaces=old.volume_id,
        migration=old.volume_id if migrating else None,
        swap_target=naming.target(disk.target),
        disk_bus=old.disk_bus,
        serial=old.serial,
        alias=old.alias,
        boot_index=old.boot_index,
        tag=old.tag,
        zone=old.zone,
        volume_name=old.volume_name,
        read_only=old.read_only,
        delete_on_termination=old.delete_on_termination,
    )


def _check_attachments(
    job: Job, old: Row, new: Volume, migrating: bool
) -> None:
    listed = adoption.listing(job, old)
    if new.multiattach:
        _refuse_sharers(old, listed)
        of_new = old.but(volume_id=new.id, home=new.home)
        _refuse_sharers(of_new, adoption.listing(job, of_new))
    if all(each.id != old.attachment_id for each in listed):
        # Its address may go to the new volume, with nothing copied.
        raise Conflict(
            f"Cinder no longer has the attachment of volume {old.volume_id}, "
            f"so the guest may be cut off from it; run audit {old.instance_id}"
        )
    others = [each.id for each in listed if each.id not in old.held]
    if migrating and others:
        # Cinder ends a migration by dropping them, and leaves their exports.
        raise Conflict(
            f"volume {old.volume_id} has another attachment, {others[0]}, "
            "which the migration would cut off; detach that first"
        )


def _refuse_sharers(row: Row, listed: tuple[Attachment, ...]) -> None:
    for other in listed:
        # Cinder can show a guest that writes as read-only.
        if other.id not in row.held:
            raise Conflict(
                f"instance {other.instance_id} has volume {row.volume_id} "
                "too, and the copy would miss or ruin what it does; "
                "detach it there first"
            )


def _check_pair(disk: Disk, before: Volume, after: Volume) -> None:
    if before.encrypted or after.encrypted:
        raise Conflict(
            "an encrypted volume cannot be swapped; detach it and retype it"
        )
    if disk.read_only or after.read_only:
        raise Conflict(
            "a read-only disk cannot be swapped; detach it, and attach a copy"
        )
    if after.size != before.size:
        smaller = "new" if after.size < before.size else "old"
        raise Conflict(
            f"the old volume has {before.size} GiB and the new one "
            f"{after.size}, and libvirt copies only between equals; extend "
            f"the {smaller} one first"
        )
    if before.multiattach != after.multiattach:
        raise Conflict(
            "a live disk cannot gain or lose multiattach; use a new volume "
            "that is like the old one in this"
        )

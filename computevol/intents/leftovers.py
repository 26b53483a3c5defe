"""A detach that finds no mapping: what may it take?"""

from __future__ import annotations

from computevol import rows
from computevol.exceptions import Conflict, NotFound, Unavailable
from computevol.intents import adoption, common, fencing, nova
from computevol.job import Job
from computevol.model import Asked, Attachment, Domain, Goal, Row, State
from computevol.runner import Run


def root_disk(*, novas: bool = False) -> Conflict:
    if novas:
        return Conflict(
            "this is the instance's root disk, without which Nova cannot "
            "start it; stop the guest and run volume-refresh, or delete the "
            "instance through Nova"
        )
    return Conflict(
        "this is the instance's root disk; remove the domain first, and then "
        "run instance-teardown"
    )


def claim(
    job: Job, siblings: list[Row], named: str | None, fenced: str | None
) -> Run | str | None:
    """A run that cleans up, or else perhaps a warning."""
    parts = job.parts
    for row in siblings:
        if job.volume_id in row.held:
            raise adoption.not_a_volume(job, row.volume_id)
    domain = common.domain_of(job)
    blank = rows.new_row(parts, job.instance_id, job.volume_id)
    instance = nova.consult(job, domain)
    row = nova.leftover(instance, job.volume_id) or blank
    row = row.but(uuid=blank.uuid, host=blank.host, force=job.force)
    job.share(job.volume_id, None)
    listed: tuple[Attachment, ...] | None = None
    trouble = None
    try:
        volume = adoption.volume_of(job)
        row = rows.with_volume(parts, row, volume)
        listed = adoption.listing(job, row)
        if not listed and nova.half_way(job, row, volume):
            row = row.but(force=True)
    except (NotFound, Unavailable) as error:
        trouble = error
    everywhere = parts.store.rows(volume_id=job.volume_id)
    owned = {each for other in everywhere for each in other.held}
    free = [
        each
        for each in listed or ()
        if each.instance_id == job.instance_id and each.id not in owned
    ]
    newer = common.live_row(job, everywhere) or (
        row.nova and named not in (None, row.attachment_id)
    )
    if named and (newer or all(each.id != named for each in free)):
        if named not in row.held:
            if isinstance(trouble, Unavailable):
                raise trouble
            return _stray(job, blank.but(home=row.home), free, named)

    take = [a for a in free if a.connected and (a.here or a.id in row.held)]
    if domain or named or row.nova:
        take += [a for a in free if a.connected and a.here is None]
    take = list({each.id: each for each in take}.values())
    disks = adoption.unclaimed(job, domain, siblings)
    readable = not isinstance(trouble, Unavailable)
    found = nova.rebuild(job, row, domain, disks, take if readable else None)
    row = found.row
    novas = instance is not None and not instance.deleted
    if row.boot_index == 0 and (found.disk or novas):
        raise root_disk(novas=novas)
    here = bool(take or found.disk or row.nova or row.connection)
    away = _away(job, free, take, everywhere, fenced)
    if away and (not here or (named and named not in [a.id for a in take])):
        raise Conflict(
            f"the instance has this volume on {away}; run the command there, "
            f"or add --fenced {away} if that host is down for certain"
        )
    if not away:
        take += _bare(
            job, free, domain, sure=bool(named or fenced or row.nova)
        )
    if trouble and (found.disk or row.nova):
        # Cinder's part is found out when it is due.
        row = row.but(asked=Asked.ANY, attachment_id=None, surplus=row.held)
    else:
        row = adoption.holding(row, take)
    if fenced and not trouble:
        theirs = fencing.take_over(job, row, fenced)
        row = row.but(surplus=(*row.surplus, *theirs))
    if found.doubtful and not (row.held and readable):
        raise Conflict(
            f"the guest's disk {found.doubtful.target} bears this volume's "
            f"serial, but its source {found.doubtful.source} cannot be tied "
            f"to the volume{f' ({trouble})' if trouble else ''}; check it, "
            "and remove it by hand if it is this volume"
        )
    if not readable and not (found.disk or row.nova):
        raise trouble  # type: ignore[misc]
    if here or row.held or (job.force and not trouble):
        taken = {other.device_name for other in siblings if not other.is_debt}
        name = None if row.device_name in taken else row.device_name
        row = row.but(goal=Goal.GONE, state=State.DETACHING, device_name=name)
        return Run(job, None, row)
    return _warning(job, listed, domain)


def _away(
    job: Job,
    free: list[Attachment],
    take: list[Attachment],
    everywhere: list[Row],
    fenced: str | None,
) -> str | None:
    """Another host on which the instance may be running with the volume."""
    hosts = [
        other.host
        for other in everywhere
        if other.instance_id == job.instance_id
        and other.host != job.parts.host_name
        and not other.fenced
        and (not other.is_debt)
    ]
    others = [a for a in free if a.connected and a not in take]
    if fenced and any(each.host is None for each in others):
        named = job.patiently(
            lambda: job.parts.cinder.attachments(
                job.call, job.volume_id, None, other_host=fenced
            )
        )
        others = [a for a in named if a.id in {o.id for o in others}]
    hosts += [each.host or "another host" for each in others]
    return next((host for host in hosts if host != fenced), None)


def _bare(
    job: Job, free: list[Attachment], domain: Domain | None, *, sure: bool
) -> list[Attachment]:
    """Reservations, which Cinder ties to no host."""
    bare = [each for each in free if not each.connected]
    if bare and not (domain or sure or job.force):
        raise Conflict(
            "the volume is reserved for the instance, which has no domain "
            "here and may be shelved or on its way to another host; to "
            f"release it all the same, add --attachment {bare[0].id}"
        )
    return bare


def _stray(
    job: Job, row: Row, free: list[Attachment], named: str
) -> Run | str:
    """The named attachment is not the one that the instance uses here."""
    found = next((each for each in free if each.id == named), None)
    if found is None:
        return (
            f"attachment {named} is gone, or is not this instance's of this "
            "volume on this host; nothing else was touched"
        )
    if found.connected:
        raise Conflict(
            f"attachment {named} is connected, and deleting it could cut off "
            "the one in use; detach the volume altogether"
        )
    debt = row.but(state=State.RELEASING, attachment_id=named)
    return Run(job, None, debt)


def _warning(
    job: Job, listed: tuple[Attachment, ...] | None, domain: Domain | None
) -> str | None:
    if listed is None:
        return (
            f"nobody knows volume {job.volume_id}: it may have been deleted, "
            "or the id is wrong or another project's"
        )
    if holders := sorted({str(each.instance_id) for each in listed}):
        return f"the volume is attached to {', '.join(holders)}"
    return None if domain else f"there is no domain {job.instance_id} here"

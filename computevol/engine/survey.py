"""Reading a snapshot, in a number of calls that grows only with pages."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator

from computevol.engine import gather
from computevol.engine.gate import Share
from computevol.engine.job import Job
from computevol.model import Attachment, Disk, Snapshot, replace
from computevol.model.errors import ComputeVolError, ConfigurationError, Silent
from computevol.policy import statuses
from computevol.policy.diagnosis import scope, sieve

Reader = Callable[[Job, Snapshot], Snapshot]


def snapshots(
    job: Job,
    instance_id: str | None,
    volume_id: str | None,
    *,
    all_hosts: bool = False,
) -> list[Snapshot]:
    """What this machine can see: its own host, the cell, or both."""
    parts = job.parts
    if all_hosts and parts.nova is None:
        raise ConfigurationError(
            "--all-hosts reads Nova's database; set [nova] database_connection"
        )
    cell = Snapshot(
        None,
        instance_id,
        volume_id,
        taken_at=parts.clock.time(),
        grace_time=parts.grace_time,
        stale_time=parts.stale_time,
    )
    if all_hosts or gather.is_controller(job):
        return [_snapshot(job, cell, _OF_A_CELL)]
    host = _snapshot(job, replace(cell, host_name=parts.host_name), _OF_A_HOST)
    if parts.nova and not host.unread and scope.reaches_further(host):
        return [host, _snapshot(job, cell, _OF_A_CELL)]
    return [host]


def _snapshot(
    job: Job, found: Snapshot, readers: list[tuple[str, Reader]]
) -> Snapshot:
    """A place that fails stops no other."""
    for place, read in readers:
        if place not in found.unread:
            try:
                found = job.patiently(functools.partial(read, job, found))
            except ComputeVolError as error:
                unread = {**found.unread, place: str(error)}
                found = replace(found, unread=unread)
    return found


def _mappings(job: Job, found: Snapshot) -> Snapshot:
    return replace(found, mappings=tuple(job.store.rows(host=found.host_name)))


def _instances(job: Job, found: Snapshot) -> Snapshot:
    """The host's, and those of what was named."""
    if (nova := job.parts.nova) is None:
        return found
    listed = nova.instances(found.host_name) if found.host_name else ()
    found = replace(
        found,
        instances={each.id: each for each in listed},
        compute_hosts=nova.compute_hosts(),
    )
    named = [found.instance_id] if found.instance_id else []
    if found.volume_id:
        named += nova.holders([found.volume_id])
    return _with_instances(job, found, named)


def _other_instances(job: Job, found: Snapshot) -> Snapshot:
    return _with_instances(job, found, scope.instances_to_look_up(found))


def _with_instances(job: Job, found: Snapshot, ids: Iterable[str]) -> Snapshot:
    known, nova = dict(found.instances), job.parts.nova
    for read in (nova.by_id, nova.archived) if nova else ():
        if missing := sorted(set(ids) - known.keys()):
            known |= {each.id: each for each in read(missing)}
    return replace(found, instances=known)


def _other_hosts(job: Job, found: Snapshot) -> Snapshot:
    stored = (
        mapping
        for volume_id in sorted(scope.unexplained(found))
        for mapping in job.store.rows(volume_id=volume_id)
    )
    return replace(found, other_hosts=tuple(stored))


def _domains(job: Job, found: Snapshot) -> Snapshot:
    listed, unread = gather.domains(job)
    domains = {each.id: each for each in listed}
    return replace(found, domains=domains, unread_domains=unread)


def _capacities(job: Job, found: Snapshot) -> Snapshot:
    disks = collections.defaultdict(list)
    for domain_id, disk in scope.disks_to_measure(found):
        disks[domain_id].append(disk)
    answers = job.each_aside(
        {i: functools.partial(_measure, job, i, disks[i]) for i in disks}
    )
    sizes = {i: a for i, a in answers.items() if isinstance(a, dict)}
    unread = {i: str(a) for i, a in answers.items() if i not in sizes}
    unread |= found.unread_domains
    return replace(found, capacities=sizes, unread_domains=unread)


def _measure(job: Job, domain_id: str, disks: list[Disk]) -> dict[str, int]:
    sizes = {}
    for disk in disks:
        try:
            sizes[disk.target] = job.guest.capacity(domain_id, disk)
        except Silent:
            raise
        except ComputeVolError:
            continue  # it has gone meanwhile
    return sizes


def _attached_here(job: Job, found: Snapshot) -> Snapshot:
    listed = job.cinder.all_attachments(
        job.call, instance_id=found.instance_id, here=True
    )
    found = replace(found, attached_here=tuple(listed))
    with contextlib.suppress(ComputeVolError):
        return replace(found, endpoint=job.cinder.check(job.call).endpoint)
    return found


def _host(job: Job, found: Snapshot) -> Snapshot:
    rows = [m for each in scope.instances_here(found) for m in each.mappings]
    infos = [each.on_host.connection for each in rows]
    infos += [each.connection for each in found.attached_here]
    port, domains = job.host.snapshot(), found.domains.values()
    read = functools.partial(
        gather.host, port, domains, found.mappings, infos, with_devices=True
    )
    return replace(found, host=job.aside(read, Share.HALF))


def _unsettled(job: Job) -> Iterator[Attachment]:
    """The cloud's. A volume's own record has the rest, with their hosts."""
    for status in statuses.UNSETTLED:
        yield from job.cinder.all_attachments(job.call, status=status)


def _volumes(job: Job, found: Snapshot) -> Snapshot:
    if not scope.is_narrow(found):
        return _with_volumes(job, found, list(_unsettled(job)))
    listing = functools.partial(job.cinder.all_attachments, job.call)
    listed = (
        list(listing(volume_id=found.volume_id)) if found.volume_id else []
    )
    owners = {each.instance_id for each in listed} | {found.instance_id}
    owners |= {
        each.id
        for each in found.instances.values()
        if each.mapping_of(found.volume_id or "")
    }
    for owner in sorted(filter(None, owners)):
        if found.instance_id in (None, owner):
            listed += listing(instance_id=owner)
    if found.host_name is None:
        found = _with_instances(job, found, list(filter(None, owners)))
    return _with_volumes(job, found, listed)


def _suspects(job: Job, found: Snapshot) -> Snapshot:
    """Of a whole cell, only what is not plainly in order."""
    if scope.is_narrow(found):
        return _volumes(job, found)
    listed, nova = list(_unsettled(job)), gather.novas_database(job)
    instance_ids, volume_ids = sieve.suspects(
        nova.instances(None),
        listed,
        job.cinder.all_volumes(job.call),
        found.compute_hosts,
    )
    found = _with_instances(job, found, instance_ids)
    return _with_volumes(job, found, listed, volume_ids)


def _with_volumes(
    job: Job,
    found: Snapshot,
    listed: list[Attachment],
    more: Iterable[str] = (),
) -> Snapshot:
    read = functools.partial(job.cinder.all_volumes, job.call)
    wanted = {*scope.volumes(found, listed), *more}
    volumes = {each.id: each for each in read(ids=sorted(wanted))}
    for each in list(volumes.values()):  # the other half of a retype
        if each.migrating:
            volumes |= {new.id: new for new in read(target_of=each.id)}
        elif each.target_of and each.target_of not in volumes:
            volumes |= {old.id: old for old in read(ids=[each.target_of])}
    for each in volumes.values() if scope.is_narrow(found) else ():
        # Another instance's half-made attachment may account for it.
        if each.status != "in-use" and each.id != found.volume_id:
            listed += job.cinder.all_attachments(job.call, volume_id=each.id)
    found = replace(found, volumes=volumes)
    attachments = scope.by_volume(found, listed, wanted | volumes.keys())
    return replace(found, attachments=attachments)


def _hosts_of_attachments(job: Job, found: Snapshot) -> Snapshot:
    placed = dict(found.attachments)
    for each, guesses in scope.unplaced(found):
        volume_id = each.volume_id
        for host in guesses:
            listed = job.cinder.attachments(
                job.call, volume_id, None, other_host=host
            )
            if any((a.id, a.host) == (each.id, host) for a in listed):
                placed[volume_id] = [
                    replace(a, host=host) if a is each else a
                    for a in placed[volume_id]
                ]
                break
    return replace(found, attachments=placed)


_OF_A_HOST: list[tuple[str, Reader]] = [
    ("store", _mappings),
    ("store", _instances),
    ("guest", _domains),
    ("cinder", _attached_here),
    ("cinder", _volumes),
    ("store", _other_instances),
    ("host", _host),
    ("cinder", _hosts_of_attachments),
    ("store", _other_hosts),
    ("guest", _capacities),
]
_OF_A_CELL: list[tuple[str, Reader]] = [
    ("store", _instances),
    ("cinder", _suspects),
    ("store", _other_instances),
    ("cinder", _hosts_of_attachments),
    ("store", _other_hosts),
]

"""Reading a snapshot. A host asks only about what it has."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Iterable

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
        return [read_places(job, cell, _OF_A_CELL)]
    host = read_places(
        job, replace(cell, host_name=parts.host_name), _OF_A_HOST
    )
    if parts.nova and not host.unread and scope.reaches_further(host):
        return [host, read_places(job, cell, _OF_A_CELL)]
    return [host]


def read_places(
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
        compute_hosts=nova.compute_hosts(found.host_name),
    )
    named = [found.instance_id] if found.instance_id else []
    if found.volume_id:
        named += nova.holders([found.volume_id])
    return with_instances(job, found, named)


def other_instances(job: Job, found: Snapshot) -> Snapshot:
    return with_instances(job, found, scope.instances_to_look_up(found))


def with_instances(job: Job, found: Snapshot, ids: Iterable[str]) -> Snapshot:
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


def domains(job: Job, found: Snapshot) -> Snapshot:
    listed, unread = gather.domains(job)
    by_id = {each.id: each for each in listed}
    return replace(found, domains=by_id, unread_domains=unread)


def _capacities(job: Job, found: Snapshot) -> Snapshot:
    return measured(job, found, scope.disks_to_measure(found))


def measured(
    job: Job, found: Snapshot, wanted: Iterable[tuple[str, Disk]]
) -> Snapshot:
    disks = collections.defaultdict(list)
    for domain_id, disk in wanted:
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


def attached_here(job: Job, found: Snapshot) -> Snapshot:
    listed = job.cinder.all_attachments(
        job.call, instance_id=found.instance_id, here=True
    )
    found = replace(found, attached_here=tuple(listed))
    with contextlib.suppress(ConfigurationError):  # no service token
        return replace(found, endpoint=job.cinder.check(job.call).endpoint)
    return found


def _host(job: Job, found: Snapshot) -> Snapshot:
    rows = [m for each in scope.instances_here(found) for m in each.mappings]
    infos = [each.on_host.connection for each in rows]
    infos += [each.connection for each in found.attached_here]
    port, guests = job.host.snapshot(), found.domains.values()
    read = functools.partial(
        gather.host, port, guests, found.mappings, infos, with_devices=True
    )
    return replace(found, host=job.aside(read, Share.HALF))


def volumes(job: Job, found: Snapshot, more: Iterable[str] = ()) -> Snapshot:
    """A reservation names no host, so each instance is asked about."""
    listing = functools.partial(job.cinder.all_attachments, job.call)
    listed = (
        list(listing(volume_id=found.volume_id)) if found.volume_id else []
    )
    owners = scope.owners(found, listed)
    for owner in owners:
        if found.instance_id in (None, owner):
            listed += listing(instance_id=owner)
    if found.host_name is None:
        found = with_instances(job, found, owners)
    found, wanted = _with_volumes(job, found, listed, more)
    for volume_id in scope.may_have_other_holders(found):
        listed += listing(volume_id=volume_id)
    return replace(found, attachments=scope.by_volume(found, listed, wanted))


def _suspects(job: Job, found: Snapshot) -> Snapshot:
    """Of a whole cell, only what is not plainly in order."""
    if scope.is_narrow(found):
        return volumes(job, found)
    # A volume's own record has the other attachments, with their hosts.
    listed = [
        each
        for status in statuses.UNSETTLED
        for each in job.cinder.all_attachments(job.call, status=status)
    ]
    nova, hosts = gather.novas_database(job), found.compute_hosts

    def sift() -> tuple[set[str], set[str]]:
        known = job.cinder.all_volumes(job.call)
        return sieve.suspects(nova.instances(None), listed, known, hosts)

    # Only within one read is a listing not held whole.
    instance_ids, volume_ids = job.aside(sift, Share.ALL)
    found = with_instances(job, found, instance_ids)
    found, wanted = _with_volumes(job, found, listed, volume_ids)
    return replace(found, attachments=scope.by_volume(found, listed, wanted))


def _with_volumes(
    job: Job, found: Snapshot, listed: list[Attachment], more: Iterable[str]
) -> tuple[Snapshot, set[str]]:
    """It also gives their ids, with those that Cinder does not have."""
    read = functools.partial(job.cinder.all_volumes, job.call)
    wanted = {*scope.volumes(found, listed), *more}
    known = {each.id: each for each in read(ids=sorted(wanted))}
    for each in list(known.values()):  # the other half of a retype
        if each.migrating:
            known |= {new.id: new for new in read(target_of=each.id)}
        elif each.target_of and each.target_of not in known:
            known |= {old.id: old for old in read(ids=[each.target_of])}
    return replace(found, volumes=known), wanted | known.keys()


def hosts_of_attachments(job: Job, found: Snapshot) -> Snapshot:
    nova = job.parts.nova
    if nova and found.host_name and any(scope.unplaced(found)):
        found = replace(found, compute_hosts=nova.compute_hosts())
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
    ("guest", domains),
    ("cinder", attached_here),
    ("cinder", volumes),
    ("store", other_instances),
    ("host", _host),
    ("cinder", hosts_of_attachments),
    ("store", _other_hosts),
    ("guest", _capacities),
]
_OF_A_CELL: list[tuple[str, Reader]] = [
    ("store", _instances),
    ("cinder", _suspects),
    ("store", other_instances),
    ("cinder", hosts_of_attachments),
    ("store", _other_hosts),
]

"""Reading a snapshot, in a number of calls that grows only with pages."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable

from computevol.engine import gather
from computevol.engine.gate import Share
from computevol.engine.job import Job
from computevol.model import Snapshot, replace
from computevol.model.errors import ComputeVolError
from computevol.policy.diagnosis import scope

Reader = Callable[[Job, Snapshot], Snapshot]


def snapshot(job: Job, wanted: Snapshot) -> Snapshot:
    """``wanted`` has only its scope. A place that fails stops no other."""
    found = wanted
    for place, read in _OF_A_HOST if wanted.host_name else _OF_A_CELL:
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
    nova = job.parts.nova
    if nova is None or (found.instance_id and not found.host_name):
        return found
    listed = {each.id: each for each in nova.instances(found.host_name)}
    return replace(found, instances=listed)


def _other_instances(job: Job, found: Snapshot) -> Snapshot:
    if (nova := job.parts.nova) is None:
        return found
    more = map(nova.instance, sorted(scope.instances_to_look_up(found)))
    known = {each.id: each for each in more if each}
    return replace(found, instances={**found.instances, **known})


def _other_hosts(job: Job, found: Snapshot) -> Snapshot:
    stored = (
        mapping
        for volume_id in sorted(scope.unexplained(found))
        for mapping in job.store.rows(volume_id=volume_id)
    )
    return replace(found, other_hosts=tuple(stored))


def _domains(job: Job, found: Snapshot) -> Snapshot:
    return replace(found, domains={d.id: d for d in gather.every_domain(job)})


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


def _attachments(job: Job, found: Snapshot) -> Snapshot:
    listed = job.cinder.all_attachments(job.call, volume_id=found.volume_id)
    return replace(found, attachments=scope.by_volume(found, listed))


def _volumes(job: Job, found: Snapshot) -> Snapshot:
    wanted = scope.volumes(found)
    volumes = {
        each.id: each
        for status in scope.statuses_to_list(found)
        for each in job.cinder.all_volumes(job.call, status=status)
        if each.id in wanted or found.host_name is None
    }
    for volume_id in sorted(scope.volumes_to_show(found) - volumes.keys()):
        if volume := gather.volume_if_any(job, volume_id):
            volumes[volume_id] = volume
    return replace(found, volumes=volumes)


_OF_A_HOST: list[tuple[str, Reader]] = [
    ("store", _mappings),
    ("store", _instances),
    ("guest", _domains),
    ("cinder", _attached_here),
    ("host", _host),
    ("cinder", _attachments),
    ("cinder", _volumes),
    ("store", _other_instances),
    ("store", _other_hosts),
]
_OF_A_CELL: list[tuple[str, Reader]] = [
    ("cinder", _attachments),
    ("store", _instances),
    ("store", _other_instances),
    ("cinder", _volumes),
]

"""From a name or an id that somebody typed to what it stands for."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from computevol.engine import gather
from computevol.engine.job import Job
from computevol.model import Reason
from computevol.model.errors import ComputeVolError, NotFound
from computevol.policy.explanation import subjects
from computevol.policy.explanation.subjects import Subject

Finder = Callable[[Job, str], Iterable[Subject]]


def instance(job: Job) -> str:
    """The job has the name in the place of the instance's id.

    A domain's name comes first, as any tenant may give a server that name.
    """
    name = job.instance_id
    found = subjects.only(name, _domains(job, name))
    found = found or subjects.only(name, _servers(job, name))
    if found is None or found.instance_id is None:
        of_nova = ", or of a server of Nova's" if job.parts.nova else ""
        raise NotFound(
            f"{name!r} is neither a UUID nor the name of a domain on "
            f"{job.parts.host_name}{of_nova}; give the instance's UUID",
            reason=Reason.INSTANCE_NOT_FOUND,
        )
    return found.instance_id


def by_name(job: Job, name: str) -> Subject | None:
    """A server, a domain or a volume."""
    finders = (_domains, _servers, _domains_elsewhere, _volumes)
    return subjects.only(name, _search(job, name, finders))


def by_id(job: Job, uuid: str) -> Subject | None:
    """None also if the place that has it cannot be read."""
    for find in (_instance, _volume, _attachment, _recorded, _attached):
        with contextlib.suppress(ComputeVolError):
            for found in find(job, uuid):
                return found
    return None


def _search(job: Job, name: str, finders: Iterable[Finder]) -> list[Subject]:
    """A place that cannot be read matters only if no other knows the name."""
    found: list[Subject] = []
    failure = None
    for find in finders:
        try:
            found += find(job, name)
        except ComputeVolError as error:
            failure = failure or error
    if failure and not found:
        raise failure
    return found


def _domains(job: Job, name: str) -> Iterator[Subject]:
    if domain := job.patiently(partial(gather.look, job, name)):
        yield Subject(domain.id, words=f"domain {domain.id}")


def _servers(job: Job, name: str) -> Iterator[Subject]:
    if nova := job.parts.nova:
        named = job.patiently(partial(nova.history.servers_named, name))
        yield from map(subjects.of_server, named)


def _domains_elsewhere(job: Job, name: str) -> Iterator[Subject]:
    if nova := job.parts.nova:
        named = job.patiently(partial(nova.history.servers_of_domain, name))
        yield from map(subjects.of_server, named)


def _volumes(job: Job, name: str) -> Iterator[Subject]:
    named = job.patiently(partial(job.cinder.volumes_named, job.call, name))
    yield from map(subjects.of_volume, named)


def _instance(job: Job, uuid: str) -> Iterator[Subject]:
    with contextlib.suppress(ComputeVolError):
        if job.parts.nova and job.parts.nova.instance(uuid):
            yield Subject(uuid)
    with contextlib.suppress(ComputeVolError):
        if job.store.rows(instance_id=uuid):
            yield Subject(uuid)
    if job.guest.look(uuid):
        yield Subject(uuid)


def _volume(job: Job, uuid: str) -> Iterator[Subject]:
    if gather.volume_if_any(job, uuid):
        yield Subject(volume_id=uuid)


def _attachment(job: Job, uuid: str) -> Iterator[Subject]:
    found = job.cinder.attachment(job.call, uuid)
    yield Subject(found.instance_id, found.volume_id)


def _recorded(job: Job, uuid: str) -> Iterator[Subject]:
    """An attachment that Cinder has lost, and a row still names."""
    if nova := job.parts.nova:
        yield from (Subject(*ids) for ids in nova.history.rows_naming(uuid))
    for mapping in job.store.rows(host=job.parts.host_name):
        if uuid in mapping.attachment_ids:
            yield Subject(mapping.instance_id, mapping.volume_id)


def _attached(job: Job, uuid: str) -> Iterator[Subject]:
    """An instance that only Cinder remembers."""
    for _ in job.cinder.all_attachments(job.call, instance_id=uuid):
        yield Subject(uuid)

"""Reading what a request's policy needs. Nothing here changes anything."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from functools import partial

from computevol import ports
from computevol.engine.gate import Share
from computevol.engine.job import Job
from computevol.model import (
    NOBODY,
    Attachment,
    ConnectionInfo,
    Device,
    Domain,
    Evidence,
    GuestView,
    HostState,
    Mapping,
    NovaInstance,
    Volume,
    paths_key,
    replace,
)
from computevol.model.errors import (
    ComputeVolError,
    ConfigurationError,
    Conflict,
    NoLibvirt,
    NotFound,
    Silent,
    Unavailable,
)
from computevol.policy import adoption, transitions, usage
from computevol.policy import attachments as policy
from computevol.policy.admission import common


def siblings(job: Job) -> tuple[Mapping, ...]:
    """The instance's mappings on this host."""
    host_name = job.parts.host_name
    return tuple(job.store.rows(host=host_name, instance_id=job.instance_id))


def everywhere(job: Job) -> tuple[Mapping, ...]:
    """The volume's mappings on all hosts."""
    return tuple(job.store.rows(volume_id=job.volume_id))


def domain(job: Job) -> Domain | None:
    return job.patiently(lambda: look(job, job.instance_id))


def look(job: Job, instance_id: str) -> Domain | None:
    with _unless_controller(job):
        return job.guest.look(instance_id)
    return None


@contextlib.contextmanager
def _unless_controller(job: Job) -> Iterator[None]:
    try:
        yield
    except NoLibvirt:
        if not _has_no_guests(job):
            raise


def is_controller(job: Job) -> bool:
    """Whether this machine works with Nova's database and Cinder alone."""
    try:
        if job.parts.nova:
            job.aside(partial(job.guest.look, NOBODY), Share.BRIEF)
    except ComputeVolError as error:
        # Without Cinder an audit judges nothing, whatever this machine is.
        return isinstance(error, NoLibvirt) and _has_no_guests(
            job, if_cinder_is_down=True
        )
    return False


def _has_no_guests(job: Job, *, if_cinder_is_down: bool = False) -> bool:
    """Only then is a missing libvirt not one that has merely stopped."""
    nova, name = job.parts.nova, job.parts.host_name
    with contextlib.suppress(ComputeVolError):
        if nova is None or name in nova.compute_hosts().names:
            return False
        if any(
            m.holds_host and not m.adopted for m in job.store.rows(host=name)
        ):
            return False
        with contextlib.suppress(Unavailable):
            here = job.cinder.all_attachments(job.call, here=True)
            return not any(a.instance_id for a in here)  # Glance's have none
        return if_cinder_is_down
    return False


def domains(job: Job) -> tuple[list[Domain], dict[str, str]]:
    """This host's domains and, by id, why any other could not be read."""
    with contextlib.suppress(Silent):
        with _unless_controller(job):
            return job.aside(job.guest.domains, Share.BRIEF), {}
        return [], {}
    ids = job.aside(job.guest.domain_ids, Share.HALF)
    found = job.each_aside({i: partial(job.guest.look, i) for i in ids})
    return (
        [each for each in found.values() if isinstance(each, Domain)],
        {i: str(e) for i, e in found.items() if isinstance(e, Exception)},
    )


def every_domain(job: Job) -> list[Domain]:
    """For a safety check: one that is not read may be using anything."""
    found, unread = domains(job)
    for domain_id, why in unread.items():
        raise Unavailable(
            f"guest {domain_id} cannot be read, and may use the volume: {why}"
        )
    return found


def instance(job: Job) -> NovaInstance | None:
    nova = job.parts.nova
    return (
        job.patiently(lambda: nova.instance(job.instance_id)) if nova else None
    )


def novas_database(job: Job) -> ports.Nova:
    if job.parts.nova is None:
        raise ConfigurationError(
            "this request also changes Nova's record of the volume; run it "
            "again with [nova] database_connection set"
        )
    return job.parts.nova


def volume(job: Job) -> Volume:
    """Raises NotFound, but not for what is really an attachment's id."""
    cinder, call, given = job.cinder, job.call, job.volume_id
    try:
        return job.patiently(lambda: cinder.volume(call, given))
    except NotFound:
        with contextlib.suppress(NotFound):
            meant = job.patiently(lambda: cinder.attachment(call, given))
            raise common.not_a_volume(given, meant.volume_id) from None
        raise


def volume_if_any(job: Job, volume_id: str) -> Volume | None:
    with contextlib.suppress(NotFound):
        return job.cinder.volume(job.call, volume_id)
    return None


def with_volume(job: Job, mapping: Mapping, volume: Volume) -> Mapping:
    guard = job.host.needs_guard(volume.shared_targets)
    return transitions.with_volume(mapping, volume, guard=guard)


def attachments(
    job: Job, mapping: Mapping, other_host: str | None = None
) -> tuple[Attachment, ...]:
    volume_id, project = mapping.volume_id, mapping.volume.project
    return job.patiently(
        lambda: job.cinder.attachments(
            job.call, volume_id, project, other_host=other_host
        )
    )


def of_instance(job: Job, volume_ids: Iterable[str]) -> tuple[Attachment, ...]:
    """The instance's attachments of these volumes."""
    read = partial(job.cinder.attachments, job.call)
    return tuple(
        each
        for volume_id in dict.fromkeys(volume_ids)
        for each in job.patiently(partial(read, volume_id, None))
        if each.instance_id == job.instance_id
    )


def of_volume(
    job: Job, mapping: Mapping, evidence: Evidence, fenced: str | None = None
) -> tuple[Mapping, Evidence]:
    """Both, with what Cinder says of the volume and its attachments."""
    found = evidence.volume or volume(job)
    mapping = with_volume(job, mapping, found)
    listed = attachments(job, mapping, fenced)
    return mapping, replace(evidence, volume=found, attachments=listed)


def with_fenced_attachments(job: Job, mapping: Mapping, host: str) -> Mapping:
    return policy.fencing(mapping, attachments(job, mapping, host))


def host(
    port: ports.Host,
    domains: Iterable[Domain | None] = (),
    mappings: Iterable[Mapping] = (),
    connections: Iterable[ConnectionInfo | None] = (),
    *,
    known: HostState | None = None,
    with_devices: bool = False,
) -> HostState:
    """What the host says of all that these name, beside what is ``known``."""
    known = known or HostState()
    locations, paths = dict(known.locations), dict(known.paths)
    sources = {each for d in domains if d for each in d.sources}
    places: list[tuple[ConnectionInfo | None, Device | None]]
    places = [(each, None) for each in connections]
    for on_host in (each.on_host for each in mappings):
        if on_host.device:
            sources.add(on_host.device.source.name)
        if on_host.location:
            places.append((on_host.connection, on_host.device))
    devices = port.inventory() if with_devices else []
    paths |= {paths_key(info, None): at for info, at in devices}
    for info, device in places + [(info, None) for info, _ in devices]:
        if info is None:
            continue
        try:
            locations[info.key] = location = port.describe(info)
        except Conflict as unusable:
            locations[info.key] = str(unusable)
            continue
        if location.source:
            sources.add(location.source.name)
        if (key := paths_key(info, device)) not in paths:
            paths[key] = port.look(info, device)
    new = {
        each: port.resolve(each) for each in sources - known.resolved.keys()
    }
    listed = tuple(info for info, _ in devices) or known.devices
    return HostState({**known.resolved, **new}, locations, paths, listed)


def view(job: Job, mapping: Mapping, domain: Domain | None) -> GuestView:
    worth_a_look = domain and domain.disks and mapping.on_host.location
    found = (
        host(job.host, [domain], [mapping]) if worth_a_look else HostState()
    )
    return usage.view(mapping, domain, found)


def for_adoption(
    job: Job, mapping: Mapping, evidence: Evidence, *, any_device: bool = False
) -> Evidence:
    """The evidence, with all that is needed to find the volume's disk."""
    infos = [each.connection for each in evidence.attachments or ()]
    infos.append(mapping.on_host.connection)
    mappings = (*evidence.siblings, mapping)
    found = host(job.host, [evidence.domain], mappings, infos)
    evidence = replace(evidence, host=found)
    if not adoption.needs_more(mapping, evidence, any_device):
        return evidence
    here = None if evidence.outage else attached_here(job)
    infos = [each.connection for each in here or ()]
    return replace(
        evidence,
        host=host(job.host, connections=infos, known=found, with_devices=True),
        attached_here=here,
        on_this_host=tuple(job.store.rows(host=mapping.host)),
    )


def attached_here(job: Job) -> tuple[Attachment, ...] | None:
    def listing() -> tuple[Attachment, ...]:
        of = job.instance_id
        return tuple(
            job.cinder.all_attachments(job.call, instance_id=of, here=True)
        )

    # Cinder tells only an admin.
    with contextlib.suppress(ConfigurationError, Unavailable):
        return job.patiently(listing)
    return None

"""extend, update, refresh and reconnect."""

from __future__ import annotations

import contextlib
from functools import partial

from computevol.engine import gather, loop
from computevol.engine.gate import Share
from computevol.engine.job import Job
from computevol.engine.operations import common, recover
from computevol.engine.run import Run
from computevol.model import (
    Attachment,
    Evidence,
    Goal,
    Mapping,
    Outcome,
    State,
    replace,
)
from computevol.model.errors import ComputeVolError
from computevol.policy import outcome
from computevol.policy.admission import change as admission
from computevol.policy.admission import common as shared
from computevol.policy.admission import moves, nova, resume
from computevol.policy.outcome import Report


def missing(job: Job, like: Mapping) -> ComputeVolError:
    """Why there is no mapping to change."""
    domain, instance = gather.domain(job), gather.instance(job)
    nova.refuse_if_novas(job.operation, like, domain, instance)
    return shared.no_mapping(like)


def _still_wanted(job: Job, stored: Mapping, *, named: bool) -> Mapping:
    """Calls off a mapping that has been overtaken, and raises why."""
    mapping = recover.review(job, stored, named=named)
    if mapping is None:
        end = loop.go(recover.call_off(job, stored))
        raise end.error or resume.attached_anew(stored)
    if mapping.goal is Goal.GONE:
        loop.go(Run(job, stored, mapping))
        raise admission.refresh_overtaken(mapping)
    return mapping


def extend(job: Job) -> Report:
    stored, _ = common.open_for_change(job)
    if stored is None:
        raise missing(job, job.blank())
    mapping = _still_wanted(job, stored, named=False)
    if idle := admission.not_connected(mapping, "it will see the size"):
        return idle
    end = common.start(Run(job, stored, admission.extend(mapping)))
    return outcome.of_extend(end, stored)


def update(delete_on_termination: bool, job: Job) -> Report:
    stored, _ = common.open_for_change(job)
    if stored is None or stored.nova:
        raise missing(job, job.blank())
    mapping = admission.updated(stored, delete_on_termination)
    if mapping == stored:
        return Report(Outcome.ALREADY_DONE, stored)
    run = Run(job, stored, mapping)
    run.write()
    return Report(Outcome.DONE, run.stored)


def to_reconnect(job: Job) -> list[Mapping]:
    """The mappings of the job's instance, or of all on this host. Of one that
    has left, also where it went."""
    named = job.instance_id or None
    rows = job.store.rows(host=job.parts.host_name, instance_id=named)
    here: dict[str, list[Mapping]] = {named: []} if named else {}
    for each in rows:
        here.setdefault(each.instance_id, []).append(each)
    for instance_id, own in here.items():
        if admission.has_left(own):
            anywhere = job.store.rows(instance_id=instance_id)
            rows += admission.where_it_went(own, anywhere)
    return rows


def attached_here(job: Job) -> dict[str, Attachment]:
    """For a whole host, one listing takes the place of two for each volume.
    If it fails, each volume's own job asks, and reports."""
    with contextlib.suppress(ComputeVolError):
        if not job.instance_id:
            read = partial(job.cinder.all_attachments, job.call, here=True)
            listed = job.aside(lambda: list(read()), Share.HALF)
            return {each.id: each for each in listed}
    return {}


def reconnect(
    listed: dict[str, Attachment], mapping: Mapping, job: Job
) -> Report | None:
    admission.check_still_here(mapping, job.parts.host_name)
    common.authorize(job, [mapping])
    run = recover.reopen(job, mapping)
    if run is None:
        return None
    was, siblings = run.mapping, gather.siblings(job)
    moves.check_part_of(None, siblings)
    domain = gather.domain(job)
    run.mapping = admission.reconnect(was, domain, siblings)
    if run.mapping.state is State.ATTACHING:
        guest = gather.view(job, run.mapping, domain)
        known = admission.already_listed(was, listed)
        run.seen = replace(run.seen, guest=guest, attachments=known)
    goal = run.mapping.goal
    return admission.reconnected(loop.go(run), goal, was)


def refresh(fenced: str | None, job: Job) -> Report:
    stored, siblings = common.open_for_change(job)
    domain = gather.domain(job)
    evidence = Evidence(domain, common.consult_nova(job, domain), siblings)
    if stored is None:
        mapping = admission.novas_to_refresh(
            job.blank(), evidence.instance, siblings
        )
    else:
        mapping = _still_wanted(job, stored, named=True)
    if idle := admission.not_connected(mapping, "it gets new connection info"):
        return idle
    if fenced:
        mapping = admission.fencing(mapping, fenced, gather.everywhere(job))
        mapping = gather.with_fenced_attachments(job, mapping, fenced)
    if not mapping.request.refresh:
        mapping = _begin_refresh(
            job, mapping, evidence, fenced, adopt=not stored
        )
    end = common.start(Run(job, stored, mapping.asked_again()))
    return outcome.conclude(end, mapping.goal, outcome.OTHER)


def _begin_refresh(
    job: Job,
    mapping: Mapping,
    evidence: Evidence,
    fenced: str | None,
    *,
    adopt: bool,
) -> Mapping:
    """The disk leaves the definition, so do not start without Cinder, nor
    without the volume's key."""
    admission.check_shut_off(evidence.domain)
    project = mapping.volume.project
    job.patiently(lambda: job.cinder.check(job.call, project))
    mapping, evidence = gather.of_volume(job, mapping, evidence, fenced)
    if evidence.volume and evidence.volume.encrypted:
        job.patiently(lambda: _fetch_key(job))
    if adopt:
        evidence = gather.for_adoption(job, mapping, evidence)
        mapping = admission.adopt_for_refresh(mapping, evidence)
    return admission.refresh(mapping, evidence)


def _fetch_key(job: Job) -> None:
    encryption = job.cinder.encryption(job.call, job.volume_id)
    job.parts.keys.passphrase(job.call, encryption)

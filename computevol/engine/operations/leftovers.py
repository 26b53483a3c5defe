"""Clearing a host that Nova's instance is not on."""

from __future__ import annotations

from collections.abc import Sequence

from computevol.engine import gather, loop
from computevol.engine.job import Job
from computevol.engine.operations import common, recover
from computevol.engine.run import Run
from computevol.engine.steps import corrections
from computevol.model import Evidence, Mapping, replace
from computevol.model.errors import NotFound
from computevol.policy.admission import leftovers, nova
from computevol.policy.admission.detach import DetachRequest
from computevol.policy.outcome import Report


def are_meant(
    asked: DetachRequest, job: Job, siblings: Sequence[Mapping]
) -> bool:
    """Naming this host's attachment of such an instance means the same."""
    named = asked.attachment_id
    if asked.here_only or named is None:
        return asked.here_only
    instance = gather.instance(job)
    if not (instance and nova.is_away(instance, job.parts.host_name)):
        return False
    begun = [i for m in siblings if m.adopted for i in m.attachment_ids]
    if asked.fenced:
        return leftovers.needs_reservation(
            instance, job.volume_id, named, begun
        )
    here = (each.id for each in gather.attached_here(job) or ())
    return named in begun or named in here


def clear(
    job: Job, *, from_running: bool = False, fenced: str | None = None
) -> Report:
    domain, mapping = gather.domain(job), job.blank()
    instance = common.consult_nova(job, domain, on_any_host=True)
    evidence = Evidence(domain, instance, gather.siblings(job))
    instance = leftovers.check(mapping, instance)
    for stored in evidence.siblings:
        if stored.volume_id == job.volume_id:
            if run := recover.reopen(job, stored):
                return leftovers.cleared(loop.go(run), instance)
    job.lock_export(job.volume_id)
    try:
        mapping, evidence = gather.of_volume(job, mapping, evidence, fenced)
    except NotFound as error:
        evidence = replace(evidence, trouble=error)
    evidence = replace(evidence, everywhere=gather.everywhere(job))
    evidence = gather.for_adoption(job, mapping, evidence)
    first, found = leftovers.to_clear(
        mapping, evidence, from_running=from_running, fenced=fenced
    )
    if first and not job.dry_run:
        corrections.make(job, first)
    end = common.start(Run(job, None, found)) if found else None
    return leftovers.cleared(end, instance)

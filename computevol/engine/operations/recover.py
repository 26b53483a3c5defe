"""Going on with a stored request, for recover and before other work."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from computevol.engine import gather, loop
from computevol.engine.dispatch import Dispatch
from computevol.engine.job import Job
from computevol.engine.operations import common
from computevol.engine.run import Run
from computevol.model import NOBODY, Evidence, Goal, GuestView, Mapping, Result
from computevol.model.errors import ComputeVolError, Unavailable
from computevol.policy import adoption, outcome
from computevol.policy.admission import common as admission
from computevol.policy.admission import nova, resume
from computevol.policy.outcome import Report


def to_finish(job: Job) -> list[Mapping]:
    found = job.store.rows(host=job.parts.host_name, unfinished=True)
    job.parts.locks.sweep()
    return found


def finish(call: Dispatch, mappings: Iterable[Mapping]) -> list[Result]:
    """These, and then what the end of a move has left to do."""
    results = call.each_mapping(mappings, recover)
    ended = {
        each.instance_id
        for each in results
        if each.volume_id == NOBODY and not each.error
    }
    if ended:
        left = [m for m in to_finish(call.job()) if m.instance_id in ended]
        results += call.each_mapping(left, recover)
    return results


def recover(
    mapping: Mapping, job: Job, *, wait: bool = False
) -> Report | None:
    """Finish what the mapping says, unless somebody else is at it."""
    run = reopen(job, mapping, wait=wait)
    if run is None or not run.mapping.unfinished:
        return None
    goal, end = run.mapping.goal, loop.go(run)
    if mapping.is_of_a_move:
        return outcome.of_move(end)
    return outcome.conclude(end, goal, outcome.words_for(goal))


def finish_earlier_detaches(job: Job, *also: str) -> tuple[Mapping, ...]:
    """Lock the volume once this host has no release of it pending.

    Returns the volume's mappings on all hosts.
    """
    while True:
        job.lock(job.volume_id, *also)
        job.lock_export(job.volume_id)
        everywhere = gather.everywhere(job)
        earlier = admission.detach_to_finish_first(job.blank(), everywhere)
        if earlier is None:
            return everywhere
        job.unlock()
        with job.about(earlier) as other:
            run = reopen(other, earlier)
            if run is None or run.mapping.goal is not Goal.GONE:
                continue
            if other.instance_id == job.instance_id:
                run.mapping = run.mapping.asked_again()
            if loop.go(run).stored:
                raise Unavailable(
                    "an earlier detach of this volume from instance "
                    f"{other.instance_id} must end first: {run.error}"
                )


def relock(job: Job, mapping: Mapping, *, wait: bool = True) -> Mapping | None:
    """Lock a mapping that was read earlier, and read it again."""
    while True:
        ids = admission.volumes_to_lock(mapping)
        job.lock(*ids, wait=wait)
        now = job.store.get(mapping.uuid)
        if now is None or admission.volumes_to_lock(now) <= ids:
            return now
        job.unlock()
        mapping = now


def reopen(
    job: Job, mapping: Mapping, *, wait: bool = True, named: bool = False
) -> Run | None:
    stored = relock(job, mapping, wait=wait)
    if stored is None:
        return None
    current = review(job, stored, named=named)
    return Run(job, stored, current) if current else call_off(job, stored)


def call_off(job: Job, stored: Mapping) -> Run:
    return Run(job, stored, *resume.called_off(stored, job.blank()))


def review(
    job: Job, stored: Mapping, *, named: bool = False, asked: bool = False
) -> Mapping | None:
    """The mapping as things stand. None if it has a newer attachment.

    ``asked``: the caller has just asked for its detach.
    """
    stored.check_whole()
    mapping = _beside_nova(job, stored, asked)
    if mapping is None:
        return None
    if resume.only_the_guest_can_tell(mapping) and not asked:
        return None if _is_defined_anew(job, mapping) else mapping
    if not resume.may_be_stale(stored, named=named):
        return mapping
    try:
        return None if _is_replaced(job, mapping) else mapping
    except ComputeVolError:
        if not asked and _is_defined_anew(job, mapping):
            raise
        return mapping


def is_known_to_be_replaced(job: Job, mapping: Mapping) -> bool:
    with contextlib.suppress(ComputeVolError):
        return _is_replaced(job, mapping)
    return False


def _guest(job: Job, mapping: Mapping) -> GuestView:
    return gather.view(job, mapping, gather.domain(job))


def _is_defined_anew(job: Job, mapping: Mapping) -> bool:
    return resume.is_defined_anew(mapping, _guest(job, mapping))


def _is_replaced(job: Job, mapping: Mapping) -> bool:
    volume_id, project = mapping.volume_id, mapping.volume.project
    listed = job.cinder.attachments(job.brief_call, volume_id, project)
    if resume.reservation_is_used(mapping, listed):
        return resume.is_back_in_guest(mapping, _guest(job, mapping))
    newer = resume.successors(mapping, listed)
    if not newer:
        return False
    stored = job.store.rows(volume_id=volume_id)
    return resume.is_replaced(mapping, newer, stored, _guest(job, mapping))


def _beside_nova(job: Job, stored: Mapping, detaching: bool) -> Mapping | None:
    if stored.nova:
        gather.novas_database(job)
    if not (stored.adopted and job.parts.nova):
        return stored
    domain = gather.domain(job)
    instance = common.consult_nova(job, domain, on_any_host=True)
    if instance is None:
        return stored
    guest = gather.view(job, stored, domain)
    mapping = nova.revisit(stored, instance, guest, detaching=detaching)
    if mapping is None:
        return None
    common.check_novas_row_is_writable(job, mapping)
    if again := nova.given_back(mapping, instance, domain):
        evidence = gather.for_adoption(job, again, Evidence(domain, instance))
        found = adoption.adopt(again, evidence, [])
        return found.mapping if found.disk else mapping
    return mapping

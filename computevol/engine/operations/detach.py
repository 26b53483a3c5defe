"""detach, disconnect and teardown."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from computevol.engine import gather, loop
from computevol.engine.job import Job
from computevol.engine.operations import common, leftovers, recover
from computevol.engine.run import Run
from computevol.model import Evidence, Goal, Mapping, Outcome, State, replace
from computevol.model.errors import (
    ComputeVolError,
    NotFound,
    Stale,
    Unavailable,
)
from computevol.policy import attachments, outcome
from computevol.policy.admission import common as shared
from computevol.policy.admission import detach as admission
from computevol.policy.admission import moves, unmapped
from computevol.policy.admission.detach import DetachRequest
from computevol.policy.outcome import Ending, Report


def detach(asked: DetachRequest, job: Job) -> Report:
    siblings = common.lock_and_authorize(job)
    shared.refuse_mid_swap(job.volume_id, siblings, either=False)
    if leftovers.are_meant(asked, job, siblings):
        return leftovers.clear(
            job, from_running=asked.here_only, fenced=asked.fenced
        )
    meant = admission.meant(asked, job.volume_id, siblings)
    ends, replaced = [], False
    for stored in meant:
        if not (asked.forget and stored.release_pending):
            common.check_credentials(job, stored.volume.project)
        if end := _let_go(asked, job, stored, Goal.GONE):
            ends.append(end)
            if admission.may_have_missed(asked, stored, end):
                replaced |= recover.is_known_to_be_replaced(job, stored)
        else:
            loop.go(recover.call_off(job, stored))
            replaced = True
    if admission.may_be_more(asked, meant, ends, replaced) or (
        admission.may_be_in_nova(asked, ends) and _is_in_nova(job)
    ):
        common.check_credentials(job, None)
        found = claim(asked, job, [m for m in siblings if m not in meant])
        if isinstance(found, Mapping):
            common.authorize(job, [found])
            ends.append(common.start(Run(job, None, found)))
        elif not ends:
            return Report(Outcome.ALREADY_DETACHED, message=found)
    end = admission.decisive(ends)
    if admission.may_forget(asked, end):
        return _forget(job, end)
    return outcome.conclude(end, Goal.GONE, outcome.DETACH)


def _is_in_nova(job: Job) -> bool:
    instance = gather.instance(job)
    return bool(instance and instance.mapping_of(job.volume_id))


def _let_go(
    asked: DetachRequest, job: Job, stored: Mapping, goal: Goal
) -> Ending | None:
    """None if a newer attachment has taken the mapping's place."""
    if len(shared.volumes_to_lock(stored)) > 1 and not job.dry_run:
        job.unlock()
        if (now := recover.relock(job, stored)) is None:
            raise Unavailable("the swap ended meanwhile; run this again")
        stored = now
    guest = None
    if not stored.host_is_clean:
        guest = gather.view(job, stored, gather.domain(job))
        if not stored.adopted:
            common.consult_nova(job, guest.domain)
    admission.check_not_root(stored, goal, guest)
    mapping = recover.review(
        job,
        stored,
        named=admission.checks_first(asked, goal),
        asked=goal is Goal.GONE,
    )
    if mapping is None:
        return None
    everywhere = gather.everywhere(job) if asked.fenced else ()
    mapping, seen = admission.let_go(asked, mapping, goal, guest, everywhere)
    if asked.fenced:
        with contextlib.suppress(Unavailable):  # claim looks again
            ids = (mapping.volume_id, mapping.volume.project)
            listed = job.cinder.attachments(
                job.brief_call, *ids, other_host=asked.fenced
            )
            mapping = attachments.fencing(mapping, listed)
    end = common.start(Run(job, stored, mapping, seen))
    if pivoted := admission.had_pivoted(stored, end):
        return _let_go(replace(asked, attachment_id=None), job, pivoted, goal)
    return end


def claim(
    asked: DetachRequest, job: Job, siblings: Sequence[Mapping]
) -> Mapping | str | None:
    """The mapping for a detach that finds none, or else perhaps a warning."""
    unmapped.check_not_an_attachment(job.volume_id, siblings)
    domain = gather.domain(job)
    instance = common.consult_nova(job, domain, on_any_host=True)
    unmapped.check_may_be_here(asked, job.blank(), instance)
    evidence = Evidence(domain, instance, tuple(siblings))
    mapping = unmapped.as_nova_has_it(job.blank(), instance)
    job.lock_export(job.volume_id)
    try:
        mapping, evidence = gather.of_volume(
            job, mapping, evidence, asked.fenced
        )
    except (NotFound, Unavailable) as error:
        evidence = replace(evidence, trouble=error)
    if unmapped.only_force_clears(mapping, evidence):
        with contextlib.suppress(ComputeVolError):
            job.cinder.check(job.call, admin=True)
            asked = replace(asked, force=True)
    evidence = replace(evidence, everywhere=gather.everywhere(job))
    any_device = unmapped.means_any_device(asked, mapping, evidence)
    evidence = gather.for_adoption(
        job, mapping, evidence, any_device=any_device
    )
    found = unmapped.claim(asked, mapping, evidence)
    if isinstance(found, str) and evidence.trouble and not domain:
        swapped = job.patiently(lambda: gather.look(job, job.volume_id))
        unmapped.check_not_a_domain(swapped)
    return found


def _forget(job: Job, end: Ending) -> Report:
    """Drop a release that can never be finished."""
    if end.mapping.nova and job.parts.nova:
        with contextlib.suppress(Stale):  # then it is a newer attachment's
            job.parts.nova.remove(end.mapping)
    Run(job, end.stored, end.mapping).remove()
    return outcome.of_forget(end)


def disconnect(job: Job) -> Report:
    stored, _ = common.open_for_change(job)
    if stored is None:
        raise shared.no_mapping(job.blank())
    if stored.state is State.RESERVED:
        return Report(Outcome.ALREADY_DONE, stored)
    common.check_credentials(job, stored.volume.project)
    end = _let_go(DetachRequest(), job, stored, Goal.RESERVED)
    end = end or loop.go(recover.call_off(job, stored))
    return outcome.conclude(end, Goal.RESERVED, outcome.OTHER)


def to_tear_down(job: Job) -> tuple[Mapping, ...]:
    admission.check_undefined(gather.domain(job))
    siblings = gather.siblings(job)
    moves.check_part_of(None, siblings)
    return siblings


def teardown(failed_build: bool, mapping: Mapping, job: Job) -> Report | None:
    run = recover.reopen(job, mapping, named=True)
    if run is None:
        return None
    admission.check_undefined(gather.domain(job))
    moves.check_part_of(None, gather.siblings(job))
    common.check_credentials(job, mapping.volume.project)
    common.authorize(job, [mapping])
    run.mapping = admission.tear_down(run.mapping, failed_build=failed_build)
    return outcome.conclude(common.start(run), Goal.GONE, outcome.DETACH)

"""reserve, connect and attach."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from computevol.engine import gather, loop
from computevol.engine.job import Job
from computevol.engine.operations import common, recover
from computevol.engine.run import Run
from computevol.model import (
    Evidence,
    Mapping,
    Observation,
    Outcome,
    Project,
    replace,
)
from computevol.model.errors import ComputeVolError, Taken
from computevol.policy import outcome
from computevol.policy.admission import attach as admission
from computevol.policy.admission import device_names, moves
from computevol.policy.admission.attach import AttachRequest
from computevol.policy.admission.common import current
from computevol.policy.outcome import Report


def attach(asked: AttachRequest, job: Job) -> Report:
    project = job.patiently(lambda: job.cinder.check(job.call))
    if job.call.auth is not None:
        common.lock_and_authorize(job)
    everywhere = recover.finish_earlier_detaches(job)
    siblings, blank = gather.siblings(job), job.blank()
    moves.check_part_of(job.move_id, siblings)
    if made := admission.created_before(asked, siblings):
        job.unlock()
        job.volume_id = made.volume_id
        return attach(replace(asked, new_volume=None), job)
    evidence = Evidence(
        gather.domain(job), gather.instance(job), siblings, everywhere
    )
    admission.check_instance(asked, blank, evidence)
    stored = current(siblings, blank)
    if stored is None and asked.if_mapped:
        return Report(Outcome.ALREADY_DETACHED)
    if stored is None:
        return _first(asked, job, project, evidence)
    if recover.review(job, stored):
        return _again(asked, job, stored, evidence)
    if error := loop.go(recover.call_off(job, stored)).error:
        raise error
    return attach(asked, job)


def with_names(
    job: Job, asked: AttachRequest, ids: Sequence[str]
) -> AttachRequest:
    """Each volume's own job retries, and reports, what fails here."""
    if len(set(ids)) > 1:
        with contextlib.suppress(ComputeVolError):
            siblings = gather.siblings(job)
            domain = job.guest.look(job.instance_id)
            return device_names.planned(asked, ids, domain, siblings)
    return asked


def _first(
    asked: AttachRequest, job: Job, project: Project, evidence: Evidence
) -> Report:
    mapping = admission.new_mapping(asked, job.blank(), project)
    if asked.new_volume is None:
        volume = gather.volume(job)
        mapping = gather.with_volume(job, mapping, volume)
        evidence = replace(evidence, volume=volume)
        admission.check_zone(
            volume, job.parts.required_zone(asked.availability_zone)
        )
        admission.check_holders(
            mapping, evidence.everywhere, asked.moving_from
        )
        if admission.may_have_it(mapping, volume, evidence.domain):
            mapping, evidence = gather.of_volume(job, mapping, evidence)
            evidence = gather.for_adoption(job, mapping, evidence)
    mapping, seen = admission.first(asked, mapping, evidence)
    if asked.fenced:
        mapping = gather.with_fenced_attachments(job, mapping, asked.fenced)
    seen = replace(seen, guest=gather.view(job, mapping, evidence.domain))
    run = Run(job, None, mapping, seen)
    _record_with_name(asked, run, evidence.siblings)
    return outcome.conclude(
        loop.go(run), asked.goal, outcome.words_for(asked.goal)
    )


def _again(
    asked: AttachRequest, job: Job, stored: Mapping, evidence: Evidence
) -> Report:
    words = outcome.words_for(asked.goal)
    mapping = admission.again(asked, stored, evidence)
    if mapping is None:
        return Report(words.already, stored)
    if asked.fenced:
        mapping = gather.with_fenced_attachments(job, mapping, asked.fenced)
    guest = gather.view(job, mapping, evidence.domain)
    run = Run(job, stored, mapping, Observation(guest=guest))
    if admission.leaves_reserved(asked, stored):
        zone = job.parts.required_zone(mapping.request.availability_zone)
        if zone and not mapping.origin.to_create:
            admission.check_zone(gather.volume(job), zone)
        _record_with_name(asked, run, evidence.siblings)
    elif admission.asks_for_more(asked, stored):
        common.record(run)
    return outcome.of_attach(loop.go(run), mapping.goal, words, stored, guest)


def _record_with_name(
    asked: AttachRequest, run: Run, siblings: Sequence[Mapping]
) -> None:
    """The store lets one mapping have a name; the loser takes the next."""
    unnamed, guest = run.mapping, run.seen.guest
    assert guest is not None
    lost: set[str | None] = set()
    while True:
        run.mapping = device_names.chosen(
            asked, unnamed, guest, siblings, lost
        )
        try:
            common.record(run)
            return
        except Taken:
            lost.add(run.mapping.disk.device_name)
            siblings = gather.siblings(run.job)

"""What several operations do before their first effect."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable

from computevol.engine import gather, loop
from computevol.engine.gate import Share
from computevol.engine.job import Job
from computevol.engine.run import Run
from computevol.model import Domain, Mapping, NovaInstance, Pending, Project
from computevol.model.errors import Unanswered, Unavailable
from computevol.policy.admission import common as shared
from computevol.policy.admission import moves, nova, rights
from computevol.policy.admission.common import check_whole
from computevol.policy.outcome import Ending


def authorize(job: Job, mappings: Iterable[Mapping]) -> None:
    """Check an end user's token, and its rights to these mappings' volumes."""
    if job.call.auth is not None:
        for volume_id, project in rights.to_check(mappings):
            caller = job.patiently(
                functools.partial(
                    job.cinder.caller, job.hurried_call, volume_id
                )
            )
            rights.check(caller, project)


def lock_and_authorize(job: Job, *also: str) -> tuple[Mapping, ...]:
    """Returns the instance's mappings."""
    ids = (job.volume_id, *also)
    job.lock(*ids)
    siblings = gather.siblings(job)
    own = [each for each in siblings if each.volume_id in ids]
    authorize(job, own)
    moves.check_part_of(job.move_id, siblings)
    check_whole(own, siblings)
    return siblings


def open_for_change(job: Job) -> tuple[Mapping | None, tuple[Mapping, ...]]:
    """The volume's mapping, unless it is going, and the instance's."""
    siblings = lock_and_authorize(job)
    shared.refuse_mid_swap(job.volume_id, siblings)
    return shared.wanted(siblings, job.blank()), siblings


def check_credentials(job: Job, project: Project | None) -> None:
    """Only credentials that are known to be unfit stop a detach."""
    with contextlib.suppress(Unavailable):
        job.cinder.check(job.brief_call, project, admin=job.force)


def consult_nova(
    job: Job, domain: Domain | None, *, on_any_host: bool = False
) -> NovaInstance | None:
    """Nova's record of an instance that we may change. None if not Nova's."""
    instance, tables = gather.instance(job), job.parts.nova
    if instance:
        nova.check_idle(instance, domain)
    elif domain and domain.nova_owned:
        hosts = job.patiently(tables.compute_hosts) if tables else None
        nova.check_known(job.blank(), hosts)
    if not on_any_host:
        nova.refuse_if_away(job.blank(), instance)
    return instance


def check_novas_row_is_writable(job: Job, mapping: Mapping) -> None:
    """Begin nothing whose last step would fail."""
    if mapping.nova:
        job.patiently(gather.novas_database(job).check_writable)


def record(run: Run) -> Run:
    """Make the request durable, before its first effect."""
    run.job.gate.share = Share.ALL
    if run.stored is None:
        check_novas_row_is_writable(run.job, run.mapping)
    try:
        run.write()
    except Unanswered as error:
        raise Pending(f"the request may be recorded: {error}") from error
    return run


def start(run: Run) -> Ending:
    return loop.go(record(run))

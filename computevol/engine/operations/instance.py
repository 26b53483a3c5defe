"""Taking all of an instance's volumes to one goal. No detach is undone."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from computevol.engine import gather
from computevol.engine.dispatch import Dispatch
from computevol.engine.job import Job
from computevol.engine.operations import attach, common, detach, recover
from computevol.model import Goal, Mapping, Outcome, Reason, Result
from computevol.model.errors import ComputeVolError
from computevol.policy.admission import detach as admission
from computevol.policy.admission import moves
from computevol.policy.admission.attach import AttachRequest
from computevol.policy.outcome import Report

_GIVEN_UP = (
    Outcome.DETACHED,
    Outcome.ALREADY_DETACHED,
    Outcome.RELEASE_PENDING,
)


def bring(
    call: Dispatch,
    instance_id: str,
    goal: Goal | None,
    move_id: str | None = None,
) -> list[Result]:
    """A result for each volume that the instance has then. With no goal, each
    goes to its own."""
    job = call.job(instance_id)
    if goal is Goal.RESERVED:
        admission.check_undefined(gather.domain(job))
    siblings = gather.siblings(job)
    moves.check_part_of(move_id, siblings)
    if swaps := [each for each in siblings if each.swap.old_volume_id]:
        # Only then is it known which of its two volumes the instance has.
        call.each_mapping(swaps, _go_on)
        siblings = gather.siblings(job)
    volumes = (each for each in siblings if not each.is_of_a_move)
    return still_held(call.each_mapping(volumes, partial(_to, goal, move_id)))


def still_held(results: Iterable[Result]) -> list[Result]:
    return [each for each in results if each.outcome not in _GIVEN_UP]


def _go_on(mapping: Mapping, job: Job) -> Report | None:
    common.authorize(job, [mapping])
    return recover.recover(mapping, job, wait=True)


def _to(
    goal: Goal | None, move_id: str | None, mapping: Mapping, job: Job
) -> Report | None:
    job.move_id = move_id
    if goal is None or mapping.goal is Goal.GONE:
        return _go_on(mapping, job)
    if goal is not Goal.RESERVED:
        return attach.attach(AttachRequest(goal, if_mapped=True), job)
    try:
        return detach.disconnect(job)
    except ComputeVolError as error:
        if error.reason is Reason.NOT_ATTACHED:
            return None  # it was detached meanwhile
        raise

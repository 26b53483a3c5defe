"""begin_move, prepare_move, and the end of a move.

Each first changes the record of the move, in a job of its own, and then takes
the volumes side by side.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from computevol.engine import gather, loop
from computevol.engine.dispatch import Dispatch
from computevol.engine.job import Job
from computevol.engine.operations import (
    attach,
    detach,
    instance,
    recover,
    swap,
)
from computevol.engine.run import Run
from computevol.model import (
    NOBODY,
    Attachment,
    Goal,
    Mapping,
    Move,
    Observation,
    Outcome,
    Pending,
    Reason,
    Result,
    replace,
)
from computevol.model.errors import (
    ComputeVolError,
    ConfigurationError,
    Unavailable,
    reworded,
)
from computevol.model.handover import Handover
from computevol.policy import outcome
from computevol.policy.admission import arguments, nova
from computevol.policy.admission import moves as admission
from computevol.policy.admission.arrival import Arrival, arrival
from computevol.policy.admission.attach import AttachRequest
from computevol.policy.admission.detach import DetachRequest
from computevol.policy.outcome import Report

T = TypeVar("T")


def _on_record(
    call: Dispatch, instance_id: str, work: Callable[[Job], T]
) -> T:
    """Under the lock of the move's record."""
    made: list[T] = []

    def locked(job: Job) -> Report:
        job.lock(NOBODY)
        made.append(work(job))
        return Report(Outcome.DONE)

    call.one(instance_id, NOBODY, locked)
    return made[0]


def _write(job: Job, stored: Mapping | None, record: Mapping) -> Move:
    """Each write gives the agent its time anew."""
    assert record.move is not None
    clock = job.parts.clock
    move = replace(record.move, boot=clock.boot(), uptime=clock.monotonic())
    Run(job, stored, replace(record, move=move)).write()
    return move


def _own_record(job: Job, move_id: str) -> tuple[Mapping, tuple[Mapping, ...]]:
    siblings = gather.siblings(job)
    admission.check_part_of(move_id, siblings)
    record = admission.record_in(siblings)
    assert record is not None
    return record, siblings


def begin(call: Dispatch, instance_id: str, destination: str) -> Handover:
    move = _on_record(call, instance_id, partial(_open, destination))
    try:
        if move.unready:
            _finish_requests(call, instance_id, move.id)
        return _on_record(call, instance_id, partial(_hand_over, move.id))
    except ComputeVolError:
        call.at_last(instance_id, NOBODY, partial(_drop, move.id))
        raise


def _open(destination: str, job: Job) -> Move:
    blank, siblings = job.blank(), gather.siblings(job)
    domain = gather.domain(job)
    nova.refuse_if_novas(job.operation, blank, domain, gather.instance(job))
    record = admission.to_begin(blank, destination, siblings)
    return _write(job, admission.record_in(siblings), record)


def _finish_requests(call: Dispatch, instance_id: str, move_id: str) -> None:
    """Those that began before the move was on record may still be running."""
    _on_record(call, instance_id, Job.wait_for_others)
    goal = None if gather.domain(call.job(instance_id)) else Goal.RESERVED
    for result in instance.bring(call, instance_id, goal, move_id):
        # One that has been rolled back is out of the way.
        if result.error and (result.mapping or call.deadline.is_over()):
            why = f"volume {result.volume_id} comes first: {result.error}"
            if isinstance(result.error, Pending):
                raise Unavailable(why, reason=Reason.INSTANCE_BUSY)
            raise reworded(result.error, why)


def _hand_over(move_id: str, job: Job) -> Handover:
    stored, siblings = _own_record(job, move_id)
    move = stored.move
    assert move is not None
    if move.unready:
        move = admission.ready(move, gather.domain(job), siblings)
    move = _write(job, stored, replace(stored, move=move))
    return admission.handover(job.instance_id, move.source, siblings, move)


def _drop(move_id: str, job: Job) -> None:
    """No other host has heard of a move that is not ready. If this fails,
    recover does it once the agent has had its time."""
    job.lock(NOBODY)
    record, _ = _own_record(job, move_id)
    if record.move and record.move.unready:
        Run(job, record, record).remove()


def handover(job: Job, host: str) -> Handover:
    everywhere = job.store.rows(instance_id=job.instance_id)
    admission.check_source(host, everywhere)
    rows = [each for each in everywhere if each.host == host]
    return admission.handover(job.instance_id, host, rows, None)


def prepare(call: Dispatch, given: Handover, *, fenced: bool) -> list[Result]:
    admission.check_destination(given, call.parts.host_name, fenced=fenced)
    instance_id = given.instance_id
    plan = _on_record(call, instance_id, partial(_admit, given, fenced))
    dropped = call.each(
        [
            (instance_id, volume_id, partial(_give_up, given, migrating_id))
            for volume_id, migrating_id in plan.dropped.items()
        ]
    )
    if unfinished := instance.still_held(dropped):
        return unfinished
    results = call.each(
        [
            (instance_id, volume_id, partial(_connect, given.id, asked))
            for volume_id, asked in plan.kept.items()
        ]
    )
    if not any(each.error for each in results):
        _on_record(call, instance_id, partial(_renew, given.id))
    return results


def _admit(given: Handover, fenced: bool, job: Job) -> Arrival:
    job.patiently(lambda: job.cinder.check(job.call))
    siblings, domain = gather.siblings(job), gather.domain(job)
    record = admission.to_prepare(
        job.blank(), given, domain, siblings, fenced=fenced
    )
    deleted = {
        each.mapping.volume_id
        for each in given.volumes
        if each.swap.migrating_volume_id
        if not gather.volume_if_any(job, each.mapping.volume_id)
    }
    listed = _attachments(job, given, everything=fenced)
    found = arrival(given, listed, deleted, siblings, fenced=fenced)
    _write(job, admission.record_in(siblings), record)
    return found


def _attachments(
    job: Job, given: Handover, *, everything: bool
) -> tuple[Attachment, ...]:
    """Only an admin is told of volumes that the hand-over does not name."""
    if everything:
        with contextlib.suppress(ConfigurationError):
            read = partial(job.cinder.all_attachments, job.call)
            return job.patiently(
                lambda: tuple(read(instance_id=job.instance_id))
            )
    ids = (each.mapping.volume_id for each in given.volumes)
    return gather.of_instance(job, ids)


def _give_up(given: Handover, migrating_id: str | None, job: Job) -> Report:
    job.move_id = given.id
    report = detach.detach(DetachRequest(fenced=given.source), job)
    if migrating_id and not report.error:
        swap.decline_migration(job, migrating_id)
    return report


def _connect(move_id: str, asked: AttachRequest, job: Job) -> Report:
    job.move_id = move_id
    return attach.attach(asked, job)


def _renew(move_id: str, job: Job) -> None:
    record, _ = _own_record(job, move_id)
    _write(job, record, record)


def end(call: Dispatch, named: object, *, finish: bool) -> list[Result]:
    given = None if isinstance(named, str) else arguments.handover(named)
    instance_id = given.instance_id if given else call.instance(named)
    _on_record(call, instance_id, partial(_decide, given, finish))
    left = [m for m in gather.siblings(call.job(instance_id)) if m.unfinished]
    results = call.each_mapping(left, partial(recover.recover, wait=True))
    return [each for each in results if each.volume_id != NOBODY]


def _decide(given: Handover | None, finish: bool, job: Job) -> None:
    siblings = gather.siblings(job)
    record = admission.to_end(job.blank(), given, siblings, finish=finish)
    if record is None:
        return
    record.check_whole()
    assert record.move is not None
    there = record.move.destination if finish else record.move.source
    stored = admission.record_in(siblings)
    seen = Observation(move_ends_on=there, move_was_over=stored is None)
    run = Run(job, stored, record, seen)
    if error := outcome.of_move(loop.go(run)).error:
        if stored is None and not run.ended:
            run.remove()
        raise error

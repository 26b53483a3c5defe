"""Each job to its result, or to what can be said when time is up."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Optional

from computevol.engine import gather, tasks, trail
from computevol.engine.gate import Share
from computevol.engine.job import Job
from computevol.engine.tasks import Batch, Task
from computevol.model import Mapping, Outcome, Pending, Result
from computevol.model.errors import ComputeVolError, Unavailable
from computevol.policy import disks, outcome, retries
from computevol.policy.outcome import Report
from computevol.ports import Parts

#: None: there was nothing to do, and there is no result.
Work = Callable[[Job], Optional[Report]]


class Attempt:
    def __init__(self, job: Job, work: Work) -> None:
        self.job, self._work = job, work
        self.task = Task(self.run, job.deadline)
        self.ended = False
        self.result: Result | None = None

    def run(self) -> None:
        job, clock = self.job, self.job.parts.clock
        started = clock.monotonic()
        if job.operation == "detach":
            job.gate.share = Share.HALF  # the disk must go, without Cinder too
        job.emit("start")
        try:
            with job:
                report = self._work(job)
        except ComputeVolError as error:
            report = outcome.refused(
                job.operation, error, _earlier(job, error)
            )
        self.result = result = _result(job, report) if report else None
        self.ended = True
        trail.leave(job, report)
        job.emit(
            "error" if result and result.outcome is Outcome.FAILED else "end",
            outcome=result.outcome if result else Outcome.ALREADY_DONE,
            message=result.message if result else None,
            seconds=clock.monotonic() - started,
        )

    def to_record(self) -> Mapping | None:
        """A change that Cinder has not answered, and a cancelled swap. If the
        job goes on first, the row has changed, and this write is refused."""
        job, wait = self.job, self.task.wait
        sent = wait is not None and wait.sent is not False
        doubting = job.gate.doubting
        mapping = doubting() if doubting and sent else None
        run = job.standing() if job.standing else None
        if job.deadline.cancelled.is_set() and run and run.mappings:
            stored = mapping or run.mappings[-1]
            return retries.cancelled(stored, job.operation) or mapping
        return mapping

    def why_not_ended(self, now: float) -> ComputeVolError:
        if isinstance(self.task.error, ComputeVolError):
            return self.task.error  # it was given no worker
        why, reason = self.job.deadline.why_over()
        if wait := self.task.wait:
            why += f", and {wait.describe(now)}"
        elif not self.task.abandoned:
            why += " before this volume's turn"
        return Unavailable(why, reason=reason)


def make(
    parts: Parts, attempts: Sequence[Attempt], head_start: float, at_once: int
) -> list[Result]:
    """On Ctrl-C it cancels them, and gives the error their ``results``."""
    if parts.workers is None or not attempts:
        for each in attempts:
            each.run()
        return [each.result for each in attempts if each.result]
    deadline = attempts[0].job.deadline
    work = [each.task for each in attempts]
    batch = Batch(parts, work, head_start=head_start, at_once=at_once)
    try:
        batch.watch(deadline.left)
    except BaseException as interrupt:
        deadline.cancel()
        batch.run(deadline.left)
        vars(interrupt)["results"] = _results(parts, attempts)
        raise
    batch.leave()
    results = _results(parts, attempts)
    for task in work:
        if task.error and not isinstance(task.error, ComputeVolError):
            raise task.error
    return results


def _results(parts: Parts, attempts: Sequence[Attempt]) -> list[Result]:
    assert parts.workers
    now = parts.workers.monotonic()
    # Who hangs is asked first: the answer may come at any moment.
    late = {a: a.why_not_ended(now) for a in attempts if not a.ended}
    unfinished = _last_words(parts, list(late)) if late else []
    results = []
    for each in attempts:
        job, result = each.job, each.result
        if not each.ended:
            ids = (job.instance_id, job.volume_id)
            own = [
                m for m in unfinished if (m.instance_id, m.volume_id) == ids
            ]
            run = job.standing() if job.standing else None
            report = outcome.abandoned(job.operation, late[each], run, own)
            result = _result(job, report)
        results.append(each.result if each.ended else result)
    return [each for each in results if each]


def _last_words(parts: Parts, late: Sequence[Attempt]) -> list[Mapping]:
    """Record what a crash must not forget, as the process may be about to
    end. Returns this host's open requests, if the store says."""
    job = late[0].job
    notes = [
        Task(partial(each.job.store.save, mapping), job.deadline)
        for each in late
        if (mapping := each.to_record())
    ]
    read = Task(
        lambda: job.store.rows(host=parts.host_name, unfinished=True),
        job.deadline,
    )
    tasks.run_for(parts, job.deadline.left_for_last_words(), [*notes, read])
    return read.value or []


def _earlier(job: Job, error: ComputeVolError) -> list[Mapping]:
    """The volume's mappings, if one of them may be the same request."""
    if error.retryable:
        with contextlib.suppress(ComputeVolError):
            found = gather.siblings(job)
            return [each for each in found if each.volume_id == job.volume_id]
    return []


def _result(job: Job, report: Report) -> Result:
    element, mapping = None, report.mapping
    if mapping and mapping.is_of_a_move:
        mapping = None
    elif disk := report.mapping_with_disk:
        try:
            element = job.guest.disk_xml(disks.spec(disk))
        except ComputeVolError as refusal:  # of the agent's hook
            report = report if report.error else outcome.failed(refusal)
    error = report.error
    result = Result(
        outcome=report.outcome,
        instance_id=job.instance_id,
        volume_id=mapping.volume_id if mapping else job.volume_id,
        mapping=mapping.public() if mapping else None,
        error=error,
        message=report.text,
        disk_xml=element,
    )
    if error is not None:
        error._result = result
    if isinstance(error, Pending):
        error.result = result
    return result

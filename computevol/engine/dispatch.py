"""One call of the manager: a job for each volume, side by side."""

from __future__ import annotations

import concurrent.futures
import contextlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Optional

from computevol.engine import gather, names, trail
from computevol.engine.job import Job
from computevol.model import Mapping, Outcome, Pending, Result, as_uuid
from computevol.model.errors import ComputeVolError
from computevol.policy import disks, outcome
from computevol.policy.admission import arguments
from computevol.policy.outcome import Report
from computevol.ports import Call, Parts

#: None: there was nothing to do, and there is no result.
Work = Callable[[Job], Optional[Report]]

# About the CPU time before a job's first request. Threads that start together
# share the interpreter, and the guest and Cinder would idle until all are set.
_HEAD_START = 0.005


class Dispatch:
    def __init__(
        self,
        parts: Parts,
        operation: str,
        timeout: object,
        auth: Any = None,
        request_id: object = None,
        *,
        dry_run: bool = False,
        force: bool = False,
    ) -> None:
        clock = parts.clock
        deadline = clock.monotonic() + arguments.seconds(timeout)
        self.parts = parts
        self.call = Call(
            arguments.request_id(request_id),
            lambda: max(deadline - clock.monotonic(), 0.0),
            auth,
        )
        self._new_job = partial(
            Job, parts, self.call, operation, dry_run=dry_run, force=force
        )

    def job(self, instance_id: str = "", volume_id: str = "") -> Job:
        return self._new_job(instance_id, volume_id)

    def instance(self, given: object) -> str:
        """The id of a domain that is given by UUID or by name."""
        if found := as_uuid(given):
            return found
        return names.instance(self.job(arguments.text(given, "instance")))

    def scope(
        self, instance: object, volume: object
    ) -> tuple[str | None, str | None]:
        """The ids by which a listing is narrowed, if it is."""
        volume_id = arguments.optional_id(volume, "volume")
        return None if instance is None else self.instance(instance), volume_id

    def one(self, instance: object, volume: object, work: Work) -> Result:
        """Raises unless the guest's side is as asked."""
        volume_id = arguments.identifier(volume, "volume")
        (result,) = self.each([(self.instance(instance), volume_id, work)])
        if result.error and result.outcome is not Outcome.RELEASE_PENDING:
            raise result.error
        return result

    def many(
        self, instance_id: str, volume_ids: Sequence[str], work: Work
    ) -> list[Result]:
        """A result for each id, although a repeated one is worked on once."""
        ids = list(dict.fromkeys(volume_ids))
        found = self.each([(instance_id, each, work) for each in ids])
        return [found[ids.index(each)] for each in volume_ids]

    def each_mapping(
        self,
        mappings: Iterable[Mapping],
        work: Callable[[Mapping, Job], Report | None],
    ) -> list[Result]:
        """A swap's new mapping goes first, as it may change the old one."""
        swaps: list[tuple[str, str, Work]] = []
        rest: list[tuple[str, str, Work]] = []
        for each in mappings:
            task = (each.instance_id, each.volume_id, partial(work, each))
            (swaps if each.swap.old_volume_id else rest).append(task)
        return self.each(swaps) + self.each(rest)

    def each(self, tasks: Sequence[tuple[str, str, Work]]) -> list[Result]:
        """The results in order. One volume's failure spoils no other."""
        threads = min(len(tasks), self.parts.max_threads)
        if threads <= 1:
            return [result for t in tasks if (result := self._attempt(*t))]
        pool = concurrent.futures.ThreadPoolExecutor(threads, "computevol")
        try:
            jobs = []
            for task in tasks:
                jobs.append(pool.submit(self._attempt, *task))
                if len(jobs) < threads:
                    concurrent.futures.wait(jobs[-1:], _HEAD_START)
            found = [result for each in jobs if (result := each.result())]
        except BaseException:
            # Each job stops at its next wait. What it did is recorded.
            self.call.cancelled.set()
            pool.shutdown(wait=False, cancel_futures=True)
            raise
        pool.shutdown()
        return found

    def _attempt(
        self, instance_id: str, volume_id: str, work: Work
    ) -> Result | None:
        job, clock = self.job(instance_id, volume_id), self.parts.clock
        started = clock.monotonic()
        job.emit("start")
        try:
            with job:
                report = work(job)
        except ComputeVolError as error:
            report = outcome.refused(
                job.operation, error, _earlier(job, error)
            )
        trail.leave(job, report)
        result = _result(job, report) if report else None
        job.emit(
            "error" if result and result.outcome is Outcome.FAILED else "end",
            outcome=result.outcome if result else Outcome.ALREADY_DONE,
            message=result.message if result else None,
            seconds=clock.monotonic() - started,
        )
        return result


def _earlier(job: Job, error: ComputeVolError) -> list[Mapping]:
    """The volume's mappings, if one of them may be the same request."""
    if error.retryable:
        with contextlib.suppress(ComputeVolError):
            found = gather.siblings(job)
            return [each for each in found if each.volume_id == job.volume_id]
    return []


def _result(job: Job, report: Report) -> Result:
    mapping = report.mapping
    error = report.error
    disk = report.mapping_with_disk
    result = Result(
        outcome=report.outcome,
        instance_id=job.instance_id,
        volume_id=mapping.volume_id if mapping else job.volume_id,
        mapping=mapping.public() if mapping else None,
        error=error,
        message=report.text,
        disk_xml=job.guest.disk_xml(disks.spec(disk)) if disk else None,
    )
    if error is not None:
        error._result = result
    if isinstance(error, Pending):
        error.result = result
    return result

"""One call of the manager: a job for each volume, side by side."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from computevol import results
from computevol.intents import common
from computevol.job import Job
from computevol.model import Goal, Outcome, Result, Row
from computevol.model.errors import ComputeVolError, NotFound, Pending
from computevol.parts import Parts
from computevol.policy import arguments
from computevol.ports import Call

Work = Callable[[Job], Result | None]

# About the CPU time before a job's first request. Threads that start together
# share the interpreter, and the guest and Cinder would idle until all are set.
_HEAD_START = 0.005
_GOALS = {
    "attach": Goal.ATTACHED,
    "detach": Goal.GONE,
    "teardown": Goal.GONE,
}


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
        self._operation = operation
        self._flags = {"dry_run": dry_run, "force": force}

    def job(self, instance_id: str = "", volume_id: str = "") -> Job:
        return Job(
            self.parts,
            self.call,
            self._operation,
            instance_id,
            volume_id,
            **self._flags,
        )

    def instance(self, given: object) -> str:
        """The id of a domain that is given by UUID or by name."""
        if found := arguments.as_uuid(given):
            return found
        name = arguments.text(given, "instance")
        domain = self.job().patiently(lambda: self.parts.guest.look(name))
        if domain is None:
            raise NotFound(
                f"{name!r} is neither a UUID nor the name of a domain on "
                f"{self.parts.host_name}; give the instance's UUID"
            )
        return domain.id

    def scope(
        self, instance: object, volume: object
    ) -> tuple[str | None, str | None]:
        """The ids by which a listing is narrowed, if it is."""
        volume_id = arguments.optional_id(volume, "volume")
        return None if instance is None else self.instance(instance), volume_id

    def one(self, instance_id: str, volume_id: str, work: Work) -> Result:
        """Raises unless the guest's side is as asked."""
        result = self._attempt(self.job(instance_id, volume_id), work)
        assert result is not None
        if result.error and result.outcome is not Outcome.RELEASE_PENDING:
            raise result.error
        return result

    def each(self, tasks: Sequence[tuple[str, str, Work]]) -> list[Result]:
        """The results in order. One volume's failure spoils no other."""

        def attempt(task: tuple[str, str, Work]) -> Result | None:
            return self._attempt(self.job(*task[:2]), task[2])

        threads = min(len(tasks), self.parts.max_threads)
        if threads <= 1:
            return [result for result in map(attempt, tasks) if result]
        pool = concurrent.futures.ThreadPoolExecutor(threads, "computevol")
        try:
            jobs = []
            for task in tasks:
                jobs.append(pool.submit(attempt, task))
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

    def each_row(
        self, rows: list[Row], work: Callable[..., Result | None]
    ) -> list[Result]:
        """A swap's new row goes first, as it may change the old one."""
        found = []
        for swapping in (True, False):
            found += self.each(
                [
                    (row.instance_id, row.volume_id, partial(work, row=row))
                    for row in rows
                    if bool(row.replaces) is swapping
                ]
            )
        return found

    def _attempt(self, job: Job, work: Work) -> Result | None:
        started = self.parts.clock.monotonic()
        job.emit("start")
        try:
            with job:
                result = work(job)
        except ComputeVolError as error:
            result = self._refused(job, error)
        job.emit(
            "error" if result and result.outcome is Outcome.FAILED else "end",
            outcome=result.outcome if result else Outcome.ALREADY_DONE,
            message=result.message if result else None,
            seconds=self.parts.clock.monotonic() - started,
        )
        return result

    def _refused(self, job: Job, error: ComputeVolError) -> Result:
        goal = _GOALS.get(job.operation)
        words = results.words_for(goal or Goal.RESERVED)
        if isinstance(error, Pending):
            return results.result(job, words.pending, None, error=error)
        if error.retryable:
            # An earlier request for the same thing goes on all the same.
            try:
                rows = common.instance_rows(job)
            except ComputeVolError:
                rows = []
            # A mapping speaks for the instance before a debt does.
            mine = [row for row in rows if row.volume_id == job.volume_id]
            row = min(mine, key=lambda row: row.is_debt, default=None)
            if row and row.unfinished:
                if row.goal is goal or job.operation == "recover":
                    words = results.words_for(row.goal)
                    return results.pending(job, words, row, error)
        return results.result(job, Outcome.FAILED, None, error=error)

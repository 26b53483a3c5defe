"""One call of the manager: a job for each volume, side by side."""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from computevol.engine import attempts, names
from computevol.engine.attempts import Attempt, Work
from computevol.engine.deadline import Deadline
from computevol.engine.job import Job
from computevol.engine.tasks import Task, run_for
from computevol.model import Mapping, Outcome, Result, as_uuid
from computevol.model.errors import ComputeVolError, InvalidRequest
from computevol.policy.admission import arguments
from computevol.policy.outcome import Report
from computevol.ports import Call, Parts

__all__ = ["Dispatch", "Work"]

# About the CPU time before a job's first request. Threads that start together
# share the interpreter, and the guest and Cinder would idle until all are set.
_HEAD_START = 0.005
# Jobs that take turns wait this long for a slow one, beside this many others.
_TURN_SECONDS = 1.0
_MOST_SLOW = 16


class Dispatch:
    def __init__(
        self,
        parts: Parts,
        operation: str,
        timeout: object,
        auth: Any = None,
        request_id: object = None,
        cancel: threading.Event | None = None,
        *,
        dry_run: bool = False,
        force: bool = False,
    ) -> None:
        try:
            if cancel is not None:
                cancel.is_set()
        except (AttributeError, TypeError):
            raise InvalidRequest("cancel must be a threading.Event") from None
        if not (auth is None or hasattr(auth, "get_headers")):
            raise InvalidRequest(
                "auth must be a keystoneauth plugin; for a token, use "
                "keystoneauth1.identity.Token"
            )
        #: Not for I/O, which only a job's parts keep within the deadline.
        self.parts = parts
        self.deadline = Deadline(parts, arguments.seconds(timeout), cancel)
        self.call = Call(
            arguments.request_id(request_id), self.deadline.remaining, auth
        )
        self._new_job = partial(
            Job, parts, self.deadline, self.call, operation,
            dry_run=dry_run, force=force,
        )  # fmt: skip

    def job(self, instance_id: str = "", volume_id: str = "") -> Job:
        return self._new_job(instance_id, volume_id)

    def audit_job(self) -> Job:
        """For the audit that a repair begins with, in the same time."""
        return Job(self.parts, self.deadline, self.call, "audit", "", "")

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

    def at_last(
        self, instance_id: str, volume_id: str, work: Callable[[Job], None]
    ) -> None:
        """Work on the store that is tried even if the time is up."""

        def run() -> None:
            with (
                contextlib.suppress(ComputeVolError),
                self.job(instance_id, volume_id) as job,
            ):
                work(job)

        if self.parts.workers is None:
            return run()
        seconds = self.deadline.left_for_last_words()
        run_for(self.parts, seconds, [task := Task(run, self.deadline)])
        task.result()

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
        """Within an instance, a swap's new mapping goes first, as it may
        change the old one, and the record of a move last."""
        made: list[Attempt] = []
        earlier = collections.defaultdict[str, list[tuple[int, Attempt]]](list)
        for each in sorted(mappings, key=_turn):
            job = self.job(each.instance_id, each.volume_id)
            made.append(attempt := Attempt(job, partial(work, each)))
            others, turn = earlier[each.instance_id], _turn(each)
            attempt.task.after = [a.task for t, a in others if t < turn]
            others.append((turn, attempt))
        return self._make(made)

    def each(
        self, tasks: Sequence[tuple[str, str, Work]], *, in_turn: bool = False
    ) -> list[Result]:
        """The results in order. One volume's failure spoils no other.

        :param in_turn: one at a time, except beside one that is slow.
        """
        made = [Attempt(self.job(i, v), work) for i, v, work in tasks]
        return self._make(made, in_turn=in_turn)

    def _make(
        self, made: Sequence[Attempt], *, in_turn: bool = False
    ) -> list[Result]:
        head_start, at_once = _HEAD_START, self.parts.max_threads
        if in_turn:
            head_start = min(_TURN_SECONDS, self.deadline.left() / _MOST_SLOW)
            at_once = min(at_once, _MOST_SLOW)
        return attempts.make(self.parts, made, head_start, at_once)


def _turn(mapping: Mapping) -> int:
    return 0 if mapping.swap.old_volume_id else 1 + mapping.is_of_a_move

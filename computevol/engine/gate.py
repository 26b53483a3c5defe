"""What every call from a job to an adapter passes.

The gate notes what the job waits for, lets nothing new begin once the job's
time is over, and takes a read to another worker if the job is to go on
without its answer.
"""

from __future__ import annotations

import contextlib
import enum
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

from computevol import model
from computevol.engine.deadline import Deadline
from computevol.engine.tasks import CURRENT, Batch, Task, Wait
from computevol.model import replace
from computevol.model.errors import ComputeVolError, Silent, Unsent
from computevol.ports import Parts
from computevol.ports.marks import CHANGES

K = TypeVar("K")
T = TypeVar("T")

#: With this many abandoned reads of one thing, it is asked nothing more.
MOST_UNANSWERED = 16
# The silence after which a brief read is given up.
_BRIEF_SECONDS = 10.0
_BRIEF_SECONDS_OF_LIBVIRT = 5.0
# Long enough for a healthy answer, so that few workers do many reads.
_HEAD_START = 0.02

#: Each of the adapters in ``Parts``, in an operator's words.
_WHO = {
    "store": "the store",
    "cinder": "Cinder",
    "host": "the host's storage (os-brick, its daemons or an NFS server)",
    "guest": "libvirtd",
    "keys": "the key manager",
    "locks": "the folder of the locks",
    "nova": "Nova's database",
    "history": "Nova's database",
    "trail": "the file of the trail",
    "listener": "a listener for events, or the message bus",
}
# libvirtd answers these only once the guest's QEMU is free.
_OF_QEMU = {
    *("plug", "define", "persist", "undefine", "unplug", "confirm_closed"),
    *("capacity", "resize", "copy", "copied", "end_copy", "migration"),
}
# These reach nothing outside the process when they are called.
_INWARD = {"describe", "disk_xml", "needs_guard", "hold"}
# A job whose time is over needs these to record what it has learnt.
_ALWAYS = ("store", "locks", "trail", "history", "listener")


class Share(enum.Enum):
    """How much of the time a read may take."""

    #: All that there is for waiting.
    ALL = enum.auto()
    #: As much as it leaves for what comes after it.
    HALF = enum.auto()
    #: Its answer is not worth waiting for.
    BRIEF = enum.auto()


def no_time() -> float:
    """As a call's ``remaining``, it marks a read as brief."""
    return 0.0


class Gate:
    def __init__(self, parts: Parts, deadline: Deadline) -> None:
        self._parts, self._deadline = parts, deadline
        #: The job is taking back what a cancelled request had begun.
        self.undoing = False
        #: What a read gets, unless it is brief.
        self.share = Share.ALL
        #: Gives the record that says that the change which Cinder has now
        #: may land later.
        self.doubting: Callable[[], model.Mapping] | None = None
        #: By subject, the reads that the job has gone on without.
        self._silent: dict[object, tuple[Task, Wait]] = {}

    def parts(self) -> Parts:
        """The manager's parts, each behind the gate."""
        parts = replace(self._parts, clock=self._deadline.clock)
        if parts.workers is None and not self._deadline.cancellable:
            return parts
        gated: dict[str, Any] = {
            place: _Gated(self, place, adapter)
            for place in _WHO
            if (adapter := getattr(parts, place, None)) is not None
        }
        return replace(parts, **gated)

    def check(self) -> None:
        """Raise if the job is to begin nothing more."""
        if self._deadline.is_over() and not self.undoing:
            why, reason = self._deadline.why_over()
            raise Unsent(why, reason=reason)

    def call(
        self,
        place: str,
        name: str,
        method: Callable[..., T],
        *args: Any,
        **options: Any,
    ) -> T:
        changes = f"{place}.{name}" in CHANGES
        if place not in _ALWAYS and (changes or place != "host"):
            self.check()
        if self._parts.workers is None:
            return method(*args, **options)
        wait = self._wait(place, name, args)
        task = self._task()
        if self._parts.underway.abandoned and not (task and task.abandoned):
            self._refuse_if_hung(wait)

        def ask() -> Any:
            with self._noting(wait):
                answer = method(*args, **options)
            listing = isinstance(answer, Iterator)
            return self._items(wait, cast(Any, answer)) if listing else answer

        def ask_in_full() -> Any:
            answer = ask()
            listing = isinstance(answer, Iterator)
            return iter(list(answer)) if listing else answer

        if task is None or (_may_be_left(wait) and not task.reads):
            brief = args and getattr(args[0], "remaining", 0) is no_time
            share = Share.BRIEF if brief else self.share
            return cast(T, self.aside(ask_in_full, share))
        return cast(T, ask())

    def _items(self, wait: Wait, listing: Iterator[T]) -> Iterator[T]:
        """A listing does its I/O while it is read."""
        end: Any = object()
        while True:
            _check_wanted()
            with self._noting(wait):
                item = next(listing, end)
            if item is end:
                return
            yield item

    def waiting(
        self, place: str, name: str
    ) -> contextlib.AbstractContextManager[None]:
        """For what blocks outside a call, as a lock does."""
        if self._parts.workers is None:
            return contextlib.nullcontext()
        return self._noting(self._wait(place, name, ()))

    def waits_for(self, who: str, changes: bool) -> None:
        """``Call.waits_for``."""
        task = self._task()
        if task and (wait := task.wait):
            wait.who = who
            if not wait.sent:
                wait.sent = changes  # first, or the caller could miss it
                try:
                    self.check()
                    _check_wanted()
                except Unsent:
                    wait.sent = False
                    raise

    def aside(self, read: Callable[[], T], share: Share) -> T:
        """Raises ``Silent`` if it takes longer than its share of the time."""
        if self._parts.workers is None:
            return read()
        task = Task(read, self._deadline, reads=True)
        self._read([task], share)
        return cast(T, self._answer(task))

    def each_aside(
        self, reads: Mapping[K, Callable[[], T]], share: Share = Share.BRIEF
    ) -> dict[K, T | ComputeVolError]:
        """Reads side by side, of which one that hangs delays no other."""
        if self._parts.workers:
            tasks = {
                key: Task(read, self._deadline, reads=True)
                for key, read in reads.items()
            }
            self._read(list(tasks.values()), share)
            reads = {
                key: functools.partial(self._answer, task)
                for key, task in tasks.items()
            }
        answers: dict[K, T | ComputeVolError] = {}
        for key, read in reads.items():
            try:
                answers[key] = read()
            except ComputeVolError as error:
                answers[key] = error
        return answers

    def _read(self, tasks: Sequence[Task], share: Share) -> None:
        deadline, began = self._deadline, self._now()
        left, was_over = deadline.left(), deadline.is_over()
        longest = left / 2
        if share is not Share.HALF:
            longest = max(longest, deadline.remaining())

        def time_left() -> float:
            if deadline.is_over() and not was_over:
                return 0.0
            until = began + longest
            wait = next(filter(None, (each.wait for each in tasks)), None)
            if share is Share.BRIEF and wait:
                # A service that answers others is not down, but has a queue.
                alive = max(began, deadline.answered.get(wait.place, began))
                local = wait.place == "guest"
                brief = _BRIEF_SECONDS_OF_LIBVIRT if local else _BRIEF_SECONDS
                until = min(until, alive + min(left / 3, brief))
            return until - self._now()

        head_start = min(_HEAD_START, left / 8 / max(len(tasks), 1))
        Batch(self._parts, tasks, head_start=head_start).run(time_left)

    def _answer(self, task: Task) -> Any:
        wait = task.wait
        if task.done:
            return task.result()
        if wait is None:
            self.check()
            raise Silent("time ran out; give a longer timeout")
        self._silent[wait.subject] = task, wait
        _, reason = self._deadline.why_over()
        raise Silent(wait.describe(self._now()), reason=reason)

    def _now(self) -> float:
        assert self._parts.workers
        return self._parts.workers.monotonic()

    def _task(self) -> Task | None:
        """None in the caller's own thread, which may be another's worker."""
        task = CURRENT.get()
        return task if task and task.owner is self._deadline else None

    def _wait(self, place: str, name: str, args: Sequence[Any]) -> Wait:
        guest, who = "", _WHO[place]
        if place == "guest":
            guest = args[0] if args else name
            if name in _OF_QEMU:
                who = f"the QEMU of guest {args[0]} (or libvirtd)"
        changes = f"{place}.{name}" in CHANGES
        return Wait(place, guest, who, name, self._now(), changes)

    @contextlib.contextmanager
    def _noting(self, wait: Wait) -> Iterator[None]:
        task = self._task()
        if task:
            task.wait = wait
        try:
            yield
            self._deadline.answered[wait.place] = self._now()
        finally:
            if task:
                task.wait = None

    def _refuse_if_hung(self, wait: Wait) -> None:
        """Another call would only lose as much time, and another worker."""
        task, earlier = self._silent.get(wait.subject, (None, wait))
        if task and not task.done:
            raise Silent(earlier.describe(self._now()))
        # A change keeps its volume's lock, which bounds those that hang.
        unanswered = [
            other
            for each in self._parts.underway.abandoned.copy()
            if (other := each.wait) and other.subject == wait.subject
            if not other.changes
        ]
        if len(unanswered) >= MOST_UNANSWERED:
            oldest = min(unanswered, key=lambda each: each.since)
            raise Silent(oldest.describe(self._now()), patience=3)


def _may_be_left(wait: Wait) -> bool:
    """Whether a job has anything to do if this call is not answered.

    ``caller`` itself goes on without Cinder, in the time that it is given.
    """
    remote = wait.place in ("cinder", "keys")
    return remote and not wait.changes and wait.method != "caller"


def _check_wanted() -> None:
    task = CURRENT.get()
    if task and task.reads and task.abandoned:
        raise Unsent("nobody waits for the answer")


class _Gated:
    """An adapter, with the gate before each of its methods."""

    def __init__(self, gate: Gate, place: str, adapter: object) -> None:
        self._behind = gate, place, adapter

    def __getattr__(self, name: str) -> Any:
        gate, place, adapter = self._behind
        found = getattr(adapter, name)
        if name == "snapshot":
            return lambda: _Gated(gate, place, found())
        if name == "history" and found is not None:
            return _Gated(gate, name, found)
        if callable(found) and name not in _INWARD:
            return functools.partial(gate.call, place, name, found)
        return found

"""One request for one volume: its deadline, locks, retries and events."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import random
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from computevol.model import Event, Row
from computevol.model.errors import ComputeVolError, Waiting
from computevol.parts import Parts
from computevol.ports import Call

LOG = logging.getLogger(__name__)
T = TypeVar("T")

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 5.0
_LONGEST_POLL = 0.5


def lock_name(instance_id: str, volume_id: str) -> str:
    return f"computevol-{instance_id}-{volume_id}"


class Job:
    """Locks are taken in this order: an instance's volume, for the whole job;
    the volume on this host and its backend, except while waiting; and the
    host connection, for one step.
    """

    def __init__(
        self,
        parts: Parts,
        call: Call,
        operation: str,
        instance_id: str,
        volume_id: str,
        *,
        dry_run: bool = False,
        force: bool = False,
    ) -> None:
        self.parts = parts
        self.call = call
        self.operation = operation
        self.instance_id = instance_id
        self.volume_id = volume_id
        self.dry_run = dry_run
        self.force = force
        self._locks = contextlib.ExitStack()
        self._locked: set[str] = set()
        self._shared_locks = contextlib.ExitStack()
        self._shared: tuple[str, str | None] | None = None
        self._said: str | None = None
        self._noted: set[str] = set()

    def about(self, row: Row) -> Job:
        """A job with the same caller and deadline, for another row."""
        return Job(
            self.parts,
            self.call,
            self.operation,
            row.instance_id,
            row.volume_id,
            dry_run=self.dry_run,
        )

    def onlooker(self) -> Job:
        """The same request, reading from one snapshot of the host."""
        job = Job(
            dataclasses.replace(self.parts, host=self.parts.host.snapshot()),
            self.call,
            self.operation,
            self.instance_id,
            self.volume_id,
            dry_run=self.dry_run,
        )
        job._noted = self._noted
        return job

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *_: object) -> None:
        self.unlock()

    def remaining(self) -> float:
        return 0.0 if self.call.cancelled.is_set() else self.call.remaining()

    def lock(self, *volume_ids: str | None, wait: bool = True) -> None:
        """Keep every other job off these volumes of the instance."""
        if self.dry_run:
            return
        for volume_id in sorted({v for v in volume_ids if v} - self._locked):
            name = lock_name(self.instance_id, volume_id)
            self._locks.enter_context(self._hold(name, wait=wait))
            self._locked.add(volume_id)

    def unlock(self) -> None:
        self.unshare()
        self._locked.clear()
        self._locks.close()

    def share(self, volume_id: str, guard: str | None) -> None:
        """Keep this host's other instances off the volume's export."""
        if self.dry_run or self._shared == (volume_id, guard):
            return
        enter = self._shared_locks.enter_context
        if self._shared != (volume_id, None):
            self.unshare()
            enter(self._hold(f"computevol-{volume_id}"))
            self._shared = (volume_id, None)
        if guard:
            enter(self._hold(f"os-brick-{guard}", keep=True))
        self._shared = (volume_id, guard)

    def unshare(self) -> None:
        self._shared = None
        self._shared_locks.close()

    @contextlib.contextmanager
    def connection(self, row: Row) -> Iterator[None]:
        """Keep other volumes off a LUN or a mount that they may share."""
        if row.link and row.link.shared:
            with self._hold(f"computevol-link-{row.link.shared}"):
                yield
        else:
            yield

    def _hold(
        self, name: str, *, wait: bool = True, keep: bool = False
    ) -> contextlib.AbstractContextManager[None]:
        seconds = self.remaining() if wait else 0
        return self.parts.locks.hold(name, seconds, keep=keep)

    def pause(self, error: ComputeVolError, failures: int) -> bool:
        """Wait before another try. False if there is to be none."""
        remaining = self.remaining()
        if failures > error._patience or (error._delay or 0) >= remaining:
            return False
        delay = error._delay
        if delay is None:
            waiting = isinstance(error, Waiting)
            longest = _LONGEST_POLL if waiting else _LONGEST_DELAY
            delay = min(_FIRST_DELAY * 2 ** min(failures - 1, 16), longest)
            delay = min(delay * random.uniform(0.5, 1), remaining)
        if isinstance(error, Waiting) or failures > 3:
            self.progress(str(error))
        self.unshare()
        self.parts.clock.sleep(delay, self.call.cancelled)
        return True

    def patiently(self, read: Callable[[], T]) -> T:
        """Repeat a read for as long as its errors deserve."""
        failures = 0
        while True:
            try:
                return read()
            except ComputeVolError as error:
                failures += 1
                if not self.pause(error, failures):
                    raise

    def progress(self, message: str) -> None:
        if message != self._said:
            self._said = message
            self.emit("progress", message=message)

    def note(self, message: str) -> None:
        """Like ``progress``, but once in the whole job."""
        if message not in self._noted:
            self._noted.add(message)
            self.emit("progress", message=message)

    def emit(self, phase: str, **details: Any) -> None:
        if self.dry_run or not self.parts.listeners:
            return
        event = Event(
            operation=self.operation,
            phase=phase,
            instance_id=self.instance_id,
            volume_id=self.volume_id,
            host=self.parts.host_name,
            request_id=self.call.request_id,
            force_detach=self.force,
            **details,
        )
        for listener in self.parts.listeners:
            try:
                listener(event)
            except Exception as error:
                LOG.warning("an event listener raised %r", type(error))

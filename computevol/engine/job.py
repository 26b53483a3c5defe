"""One request for one volume: its deadline, locks, retries and events."""

from __future__ import annotations

import contextlib
import datetime
import logging
import random
import uuid
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from computevol.engine.deadline import Deadline
from computevol.engine.gate import Gate, no_time
from computevol.model import Event, Goal, InGuest, Mapping, State, replace
from computevol.model.errors import ComputeVolError
from computevol.policy import attachments, retries
from computevol.policy.outcome import Ending, Standing
from computevol.ports import Call, Parts

LOG = logging.getLogger(__name__)
T = TypeVar("T")


def lock_name(instance_id: str, volume_id: str) -> str:
    return f"computevol-{instance_id}-{volume_id}"


class Job:
    """Locks are taken in this order: an instance's volume, for the whole job;
    the volume on this host, except while waiting; its backend, except while
    waiting or asking QEMU; and the host connection, for one step.
    """

    def __init__(
        self,
        parts: Parts,
        deadline: Deadline,
        call: Call,
        operation: str,
        instance_id: str,
        volume_id: str,
        *,
        dry_run: bool = False,
        force: bool = False,
        gate: Gate | None = None,
    ) -> None:
        self.deadline, self.operation = deadline, operation
        self.gate = gate = gate or Gate(parts, deadline)
        self.aside, self.each_aside = gate.aside, gate.each_aside
        self._bare = parts
        self.parts = parts = gate.parts()
        self.call = replace(call, waits_for=gate.waits_for)
        self.store, self.cinder = parts.store, parts.cinder
        self.host, self.guest = parts.host, parts.guest
        self.instance_id, self.volume_id = instance_id, volume_id
        self.dry_run, self.force = dry_run, force
        #: Whether the work is what an end user has asked for.
        self.for_user = call.auth is not None
        #: The move that the job is a part of.
        self.move_id: str | None = None
        #: For the trail: each run's first mapping and its end, and what the
        #: places said before a repair.
        self.endings: list[tuple[Mapping, Ending]] = []
        self.places_before: dict[str, str] = {}
        #: For a caller who cannot wait for the end: what the run of the job's
        #: own volume has come to.
        self.standing: Callable[[], Standing] | None = None
        self._locks = contextlib.ExitStack()
        self._locked: set[str] = set()
        self._export_locks = contextlib.ExitStack()
        self._backend_locks = contextlib.ExitStack()
        self._export: tuple[str, str | None] | None = None
        self._said: str | None = None

    def about(self, mapping: Mapping) -> Job:
        """A job with the same caller and deadline, for another mapping."""
        ids = (mapping.instance_id, mapping.volume_id)
        other = Job(
            self._bare, self.deadline, self.call, self.operation, *ids,
            dry_run=self.dry_run, gate=self.gate,
        )  # fmt: skip
        # That request was somebody's who had the right, unless it is marked.
        other.for_user = self.for_user and mapping.request.forbidden
        return other

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *_: object) -> None:
        self.unlock()

    def blank(self) -> Mapping:
        """A new mapping of the job's instance and volume."""
        return Mapping(
            uuid=str(uuid.uuid4()),
            instance_id=self.instance_id,
            volume_id=self.volume_id,
            host=self.parts.host_name,
            goal=Goal.GONE,
            state=State.ATTACHING,
            since=self.now(),
            disk=InGuest(serial=self.volume_id, alias=f"ua-{self.volume_id}"),
        )

    def now(self) -> datetime.datetime:
        seconds = self.parts.clock.time()
        return datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc)

    def remaining(self) -> float:
        return self.deadline.remaining()

    def on_our_clock(self, mapping: Mapping) -> Mapping:
        clock = self.deadline.clock
        latest = clock.time() + self.parts.settle_time
        return attachments.on_clock(mapping, clock.identity(), latest)

    @property
    def brief_call(self) -> Call:
        """For a question whose answer is not worth waiting for."""
        return replace(self.call, remaining=no_time)

    @property
    def hurried_call(self) -> Call:
        """For a question to Cinder and then Keystone, if both may hang."""
        return replace(self.brief_call, least=self.deadline.left() / 3 or 1)

    def lock(self, *volume_ids: str, wait: bool = True) -> None:
        """Keep every other job off these volumes of the instance."""
        for volume_id in sorted(set(volume_ids) - self._locked):
            name = lock_name(self.instance_id, volume_id)
            self._locks.enter_context(self._hold(name, wait=wait))
            self._locked.add(volume_id)

    def wait_for_others(self) -> None:
        """Until each job that is at work on the instance has ended."""
        self.lock(*self.parts.locks.named(lock_name(self.instance_id, "")))

    def unlock(self) -> None:
        self.unlock_export()
        self._locked.clear()
        self._locks.close()

    def lock_export(self, volume_id: str, backend: str | None = None) -> None:
        """Keep this host's other instances off the volume's export, and
        os-brick's other users off a backend with shared targets."""
        if self._export == (volume_id, backend):
            return
        if self._export != (volume_id, None):
            self.unlock_export()
            held = self._hold(f"computevol-{volume_id}")
            self._export_locks.enter_context(held)
            self._export = (volume_id, None)
        if backend:
            held = self._hold(f"os-brick-{backend}", keep=True)
            self._backend_locks.enter_context(held)
        self._export = (volume_id, backend)

    def unlock_backend(self) -> None:
        self._export = self._export and (self._export[0], None)
        self._backend_locks.close()

    def unlock_export(self) -> None:
        self.unlock_backend()
        self._export = None
        self._export_locks.close()

    @contextlib.contextmanager
    def lock_connection(self, mapping: Mapping) -> Iterator[None]:
        """Keep other volumes off a LUN or a mount that they may share."""
        location = mapping.on_host.location
        if location and location.shared:
            with self._hold(f"computevol-link-{location.shared}"):
                yield
        else:
            yield

    def _hold(
        self, name: str, *, wait: bool = True, keep: bool = False
    ) -> contextlib.AbstractContextManager[object]:
        if self.dry_run:
            return contextlib.nullcontext()
        seconds = self.remaining() if wait else 0
        cancelled = self.deadline.cancelled
        lock = self.parts.locks.hold(
            name, seconds, keep=keep, cancelled=cancelled
        )
        with (
            contextlib.ExitStack() as held,
            self.gate.waiting("locks", "hold"),
        ):
            held.enter_context(lock)
            return held.pop_all()

    def pause(self, error: ComputeVolError, failures: int) -> bool:
        """Wait before another try. False if there is to be none."""
        jitter = random.uniform(0.5, 1)
        delay = retries.delay(error, failures, self.remaining(), jitter)
        if delay is None:
            return False
        if retries.is_worth_telling(error, failures):
            self.progress(str(error))
        self.unlock_export()
        self.parts.clock.sleep(delay, self.deadline.cancelled)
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

    def progress(self, message: str, **numbers: int) -> None:
        if message != self._said:
            self._said = message
            self.emit("progress", message=message, **numbers)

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
                self.gate.call("listener", phase, listener, event)
            except Exception as error:
                LOG.warning("an event listener raised %r", type(error))

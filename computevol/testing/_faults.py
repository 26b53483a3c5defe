"""The gate that every call from a manager passes, and where it can fail."""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import fnmatch
import functools
from collections.abc import Callable
from typing import Any, TypeVar

from computevol import ports
from computevol.model.errors import (
    ComputeVolError,
    InvalidRequest,
    Unanswered,
    Unavailable,
)
from computevol.model.words import Word
from computevol.ports.marks import CHANGES
from computevol.testing._clock import FakeClock

T = TypeVar("T")

# These reach nothing outside the process.
_INWARD = {"close", "describe", "disk_xml", "needs_guard", "resolve"}
_PORTS = {
    "store": ports.Store,
    "cinder": ports.Cinder,
    "host": ports.Host,
    "guest": ports.Guest,
    "keys": ports.Keys,
    "nova": ports.Nova,
}


def check_pattern(pattern: str) -> None:
    """A fault that can never happen would let a test pass for nothing."""
    names = [
        f"{place}.{name}"
        for place, port in _PORTS.items()
        for name in vars(port)
        if not (name.startswith("_") or name in _INWARD)
    ]
    if not fnmatch.filter(names, pattern):
        near = difflib.get_close_matches(pattern, names, cutoff=0)
        raise InvalidRequest(
            f"no call is named {pattern!r}; use one like {', '.join(near)}"
        )


class Crash(BaseException):
    """The manager's process died here. Catch it, and go on as at a restart."""


class Fault(Word):
    """How a call fails."""

    #: It fails, and has no effect.
    ERROR = "error"
    #: It has its effect, and then fails.
    ERROR_AFTER = "error-after"
    #: Cinder's storage driver does its work and then fails, so that Cinder
    #: does not record it. For other calls, the same as ``error-after``.
    DRIVER_ERROR = "driver-error"
    #: It times out, and a change reaches Cinder after the delay.
    LATE = "late"
    #: It times out. Cinder starts at once; its driver ends after the delay.
    SLOW = "slow"
    #: The process dies before the call.
    CRASH = "crash"
    #: The process dies after the call.
    CRASH_AFTER = "crash-after"


@dataclasses.dataclass(frozen=True)
class Trouble:
    """A fault, for one call."""

    how: Fault
    delay: float = 1.0
    #: How many more tries the error is worth, as a 503 is.
    patience: int = 0


@dataclasses.dataclass(frozen=True)
class Request:
    """One call from a manager."""

    host: str
    #: Such as ``cinder.delete``.
    name: str
    changes: bool
    #: It is landing after its caller has given up.
    late: bool = False


@dataclasses.dataclass
class Rule:
    pattern: str
    trouble: Trouble
    times: float
    skip: int = 0
    host: str | None = None

    def matches(self, request: Request) -> bool:
        return (
            self.times > 0
            and self.host in (None, request.host)
            and fnmatch.fnmatchcase(request.name, self.pattern)
        )


class Gate:
    def __init__(self, clock: FakeClock) -> None:
        self._clock = clock
        self.rules: list[Rule] = []
        self.calls: list[str] = []
        #: Is told of each call, with its arguments, and says how it fails.
        self.choose: Callable[[Request, tuple[Any, ...]], Trouble | None]
        self.choose = self._by_rule
        #: Is told after each change, also after one that lands late.
        self.changed: Callable[[Request], None] = lambda request: None
        self._current: tuple[Request, Trouble] | None = None

    def wrap(self, host: str, place: str, target: object) -> Any:
        return _Gated(self, host, place, target)

    def _by_rule(self, request: Request, _: object) -> Trouble | None:
        with self._clock.mutex:
            self.calls.append(request.name)
            for rule in self.rules:
                if rule.matches(request):
                    rule.skip -= 1
                    if rule.skip < 0:
                        rule.times -= 1
                        return rule.trouble
            return None

    def call(
        self, request: Request, do: Callable[..., T], *args: Any, **kw: Any
    ) -> T:
        trouble = self.choose(request, args)
        with self._clock.mutex:
            if trouble is not None:
                self._spoil(request, trouble, lambda: do(*args, **kw))
                raise _error(request, trouble)
            if not request.changes:
                return do(*args, **kw)
            try:
                return do(*args, **kw)
            finally:
                self.changed(request)

    def _spoil(
        self, request: Request, trouble: Trouble, do: Callable[[], object]
    ) -> None:
        if trouble.how in (Fault.ERROR, Fault.CRASH):
            return
        if trouble.how is Fault.LATE and _can_be_late(request):
            self._land_later(request, trouble, do)
            return
        self._current = (request, trouble) if _can_be_late(request) else None
        try:
            self._land(request, do)
        finally:
            self._current = None

    def _land(self, request: Request, do: Callable[[], object]) -> None:
        with contextlib.suppress(ComputeVolError):
            do()
        if request.changes:
            self.changed(request)

    def _land_later(
        self, request: Request, trouble: Trouble, do: Callable[[], object]
    ) -> None:
        late = dataclasses.replace(request, late=True)
        self._clock.later(trouble.delay, lambda: self._land(late, do))

    def through_driver(
        self, work: Callable[[], object], record: Callable[[], T]
    ) -> T:
        """The part of a Cinder call in which its storage driver can fail."""
        current, self._current = self._current, None
        if current and current[1].how is Fault.SLOW:
            self._land_later(*current, lambda: (work(), record()))
            raise _error(*current)
        work()
        if current and current[1].how is Fault.DRIVER_ERROR:
            raise _error(*current)
        return record()


def _can_be_late(request: Request) -> bool:
    return request.changes and request.name.startswith("cinder.")


def _error(request: Request, trouble: Trouble) -> BaseException:
    how, text = trouble.how, f"{request.name}: injected {trouble.how}"
    if how in (Fault.CRASH, Fault.CRASH_AFTER):
        return Crash(text)
    if request.changes and request.name.startswith("store."):
        in_doubt = how is not Fault.ERROR
    else:
        in_doubt = _can_be_late(request) and how in (Fault.LATE, Fault.SLOW)
    kind = Unanswered if in_doubt else Unavailable
    return kind(text, patience=trouble.patience)


class _Gated:
    """An adapter, with the gate before each of its methods."""

    def __init__(self, gate: Gate, host: str, place: str, target: object):
        self._parts = gate, host, place, target

    def snapshot(self) -> _Gated:
        """The fakes are cheap to read again, and each read can fail."""
        return self

    def __getattr__(self, name: str) -> Any:
        gate, host, place, target = self._parts
        method = getattr(target, name)
        if name not in _INWARD:
            call = f"{place}.{name}"
            request = Request(host, call, call in CHANGES)
            method = functools.partial(gate.call, request, method)
        setattr(self, name, method)
        return method

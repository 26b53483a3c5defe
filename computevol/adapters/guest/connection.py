"""Connections to libvirtd that outlive its restarts, with its events."""

from __future__ import annotations

import collections
import contextlib
import errno
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import libvirt

from computevol.model.errors import (
    UNTIL_DEADLINE,
    ComputeVolError,
    ConfigurationError,
    Conflict,
    NoLibvirt,
    Unavailable,
)

_LOOP_LOCK = threading.Lock()
_TURNS_LOCK = threading.Lock()
_MOST_IDLE = 16
# The domain changed under us, or is busy: a new look says what to do.
_PASSING = (
    libvirt.VIR_ERR_NO_DOMAIN,
    libvirt.VIR_ERR_OPERATION_INVALID,
    libvirt.VIR_ERR_OPERATION_TIMEOUT,
    libvirt.VIR_ERR_BLOCK_COPY_ACTIVE,
)
_REFUSED_LOGIN = (
    libvirt.VIR_ERR_AUTH_FAILED,
    libvirt.VIR_ERR_AUTH_CANCELLED,
    libvirt.VIR_ERR_AUTH_UNAVAILABLE,
    libvirt.VIR_ERR_ACCESS_DENIED,
)


def _open(uri: str) -> Any:
    """libvirt takes from ``auth.conf`` only what we say that we can give.
    It calls back for the rest, and there is nobody to ask."""
    kinds = [
        libvirt.VIR_CRED_AUTHNAME,
        libvirt.VIR_CRED_PASSPHRASE,
        libvirt.VIR_CRED_REALM,
        libvirt.VIR_CRED_ECHOPROMPT,
        libvirt.VIR_CRED_NOECHOPROMPT,
        libvirt.VIR_CRED_EXTERNAL,
    ]
    return libvirt.openAuth(
        uri, [kinds, lambda missing, _: -1 if missing else 0, None], 0
    )


def _is_green() -> bool:
    """Under eventlet, a call that blocks in C stops the whole process, and
    libvirt's events would come from a thread that may wake no green one."""
    patcher = sys.modules.get("eventlet.patcher")
    return bool(patcher and patcher.is_monkey_patched("thread"))


def _in_native_threads(connect: Callable[[], Any]) -> Any:
    from eventlet import tpool

    made = (
        libvirt.virConnect,
        libvirt.virDomain,
        libvirt.virSecret,
        libvirt.virStoragePool,
        libvirt.virStorageVol,
    )
    return tpool.proxy_call(made, connect)


def _ensure_event_loop() -> None:
    """libvirt has one event loop for a process. Use the agent's, if any."""

    def run() -> None:
        while True:
            libvirt.virEventRunDefaultImpl()

    with _LOOP_LOCK:
        try:
            timer = libvirt.virEventAddTimeout(-1, lambda *_: None, None)
            libvirt.virEventRemoveTimeout(timer)
        except libvirt.libvirtError:
            libvirt.virEventRegisterDefaultImpl()
            threading.Thread(target=run, name="libvirt", daemon=True).start()


class Connections:
    """Each call has a connection to itself, unless we were given one.

    libvirtd works on only five calls of a connection, and libvirt 9's client
    can forget to send a call until the one before it is answered. So a call
    that hangs would hold up those of other guests.
    """

    def __init__(self, uri: str, given: Any = None) -> None:
        self._uri = uri
        self._given = given
        self._lock = threading.Lock()
        self._idle = collections.deque[Any](maxlen=_MOST_IDLE)
        #: The one that brings the events, and our callback's id on it.
        self._listening: Any = None
        self._callback: int | None = None
        self._has_worked = False
        self._waiting: dict[tuple[str, str], threading.Event] = {}
        self.any_removed = threading.Event()
        self._turns: weakref.WeakValueDictionary[str, threading.Semaphore]
        self._turns = weakref.WeakValueDictionary()

    @contextlib.contextmanager
    def use(self, doing: str) -> Iterator[Any]:
        """A connection. libvirt's errors leave as ours."""
        connection, idle = None, self._idle
        try:
            connection = self._borrow()
            yield connection
        except libvirt.libvirtError as error:
            if connection is not None and not _is_lost(error, connection):
                raise _refusal(error, doing) from None
            connection = None
            idle.clear()  # under eventlet, they would seem alive
            raise self._unreachable(error) from None
        finally:
            if connection is not None and self._given is None:
                idle.append(connection)

    @contextlib.contextmanager
    def use_for_qemu(self, domain_id: str, doing: str) -> Iterator[Any]:
        """Calls that need one QEMU take turns. libvirtd would queue a second
        one anyway, at the cost of a worker that others need."""
        with _TURNS_LOCK:
            turn = self._turns.setdefault(domain_id, threading.Semaphore())
        with turn, self.use(doing) as connection:
            yield connection

    def _borrow(self) -> Any:
        with self._lock:
            if self._given is not None:
                given = self._given() if callable(self._given) else self._given
                if given is not self._listening:
                    self._listen(given)
                return given
            connection = self._take_idle() or self._open()
            if self._listening is None or not self._listening.isAlive():
                self._listen(connection)
            return connection

    def _take_idle(self) -> Any:
        with contextlib.suppress(IndexError):
            while True:
                if (connection := self._idle.pop()).isAlive():
                    return connection
        return None

    def _open(self) -> Any:
        if _is_green():
            return _in_native_threads(lambda: _open(self._uri))
        _ensure_event_loop()
        return _open(self._uri)

    def _listen(self, connection: Any) -> None:
        self._stop_listening()
        self._listening, self._has_worked = connection, True
        # Without events, the poll alone sees a disk go.
        if _is_green():
            return
        with contextlib.suppress(libvirt.libvirtError):
            self._callback = connection.domainEventRegisterAny(
                None,
                libvirt.VIR_DOMAIN_EVENT_ID_DEVICE_REMOVED,
                self._on_removed,
                None,
            )

    def _stop_listening(self) -> None:
        old, self._listening = self._listening, None
        callback, self._callback = self._callback, None
        if callback is not None:
            with contextlib.suppress(libvirt.libvirtError):
                old.domainEventDeregisterAny(callback)

    def close(self) -> None:
        """Each of ours closes with its last reference, which a call that is
        under way may hold."""
        with self._lock:
            self._stop_listening()
            self._idle.clear()
            self._idle = collections.deque(maxlen=_MOST_IDLE)

    def _on_removed(self, _: Any, domain: Any, alias: str, __: Any) -> None:
        if event := self._waiting.get((domain.UUIDString(), alias)):
            event.set()
        self.any_removed.set()

    @contextlib.contextmanager
    def removal(self, domain_id: str, alias: str) -> Iterator[threading.Event]:
        event = self._waiting[domain_id, alias] = threading.Event()
        try:
            yield event
        finally:
            self._waiting.pop((domain_id, alias), None)

    def _unreachable(self, error: Any) -> ComputeVolError:
        if advice := _way_in(error):
            return ConfigurationError(
                f"libvirt at {self._uri} refuses us: {error}; {advice}"
            )
        # One that has answered before is most likely being restarted.
        mendable = self._given is None or callable(self._given)
        return (Unavailable if self._has_worked else NoLibvirt)(
            f"cannot reach libvirt at {self._uri}: {error}; check that it "
            "runs, and [libvirt] connection_uri",
            patience=UNTIL_DEADLINE if self._has_worked and mendable else 2,
        )


def _refusal(error: Any, doing: str) -> ComputeVolError:
    message = f"libvirt could not {doing}: {error}"
    if error.get_error_code() in _PASSING:
        return Unavailable(f"{message}; try again", patience=3)
    return Conflict(message, patience=1, delay=0)


def _way_in(error: Any) -> str | None:
    """What to do, if the error is a refusal to let us in."""
    group = "run as root or as a member of libvirt's group"
    code = error.get_error_code()
    if code in _REFUSED_LOGIN:
        return (
            "if it asks for a password, put that in this user's "
            "~/.config/libvirt/auth.conf or set LIBVIRT_AUTH_FILE to "
            f"nova-compute's; if not, {group}"
        )
    closed = error.get_int1() in (errno.EACCES, errno.EPERM)
    return group if code == libvirt.VIR_ERR_SYSTEM_ERROR and closed else None


def _is_lost(error: Any, connection: Any) -> bool:
    return bool(
        error.get_error_domain() == libvirt.VIR_FROM_RPC
        or not connection.isAlive()
    )

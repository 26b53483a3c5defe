"""A connection to libvirtd that outlives its restarts, with its events."""

from __future__ import annotations

import contextlib
import errno
import sys
import threading
import time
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
# A connection is left to a call that takes this long. libvirtd works on only
# five of its calls at a time, and beside one that hangs, libvirt 9's client
# can fail to send another until the next keep-alive.
_HUNG_SECONDS = 1.0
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


class Connection:
    def __init__(self, uri: str, given: Any = None) -> None:
        self._uri = uri
        self._given = given
        self._lock = threading.Lock()
        self._current: Any = None
        self._callback: int | None = None
        self._has_worked = False
        self._waiting: dict[tuple[str, str], threading.Event] = {}
        self.any_removed = threading.Event()
        self._turns: weakref.WeakValueDictionary[str, threading.Semaphore]
        self._turns = weakref.WeakValueDictionary()
        #: By domain, the connection of its call, and when that began.
        self._asked: dict[str, tuple[Any, float]] = {}

    def _get(self) -> Any:
        with self._lock:
            if self._given is not None:
                given = self._given() if callable(self._given) else self._given
                if given is not self._current:
                    self._adopt(given)
            elif not self._is_usable():
                self._adopt(self._open())
            return self._current

    def _open(self) -> Any:
        if _is_green():
            return _in_native_threads(lambda: _open(self._uri))
        _ensure_event_loop()
        return _open(self._uri)

    def _is_usable(self) -> bool:
        if self._current is None or not self._current.isAlive():
            return False
        long_ago = time.monotonic() - _HUNG_SECONDS
        return not any(
            connection is self._current and began < long_ago
            for connection, began in list(self._asked.values())
        )

    def _adopt(self, connection: Any) -> None:
        self._drop()
        self._current, self._has_worked = connection, True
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

    def _drop(self) -> None:
        old, self._current = self._current, None
        callback, self._callback = self._callback, None
        if old is not None and callback is not None:
            with contextlib.suppress(libvirt.libvirtError):
                old.domainEventDeregisterAny(callback)
        # Our own closes with its last reference, which a thread may hold.

    def close(self) -> None:
        with self._lock:
            self._drop()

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

    @contextlib.contextmanager
    def turn(self, connection: Any, domain_id: str) -> Iterator[None]:
        """For a call that needs the domain's QEMU. libvirtd would queue a
        second one anyway, at the cost of a worker that others need."""
        with _TURNS_LOCK:
            turn = self._turns.setdefault(domain_id, threading.Semaphore())
        with turn:
            self._asked[domain_id] = connection, time.monotonic()
            try:
                yield
            finally:
                del self._asked[domain_id]

    @contextlib.contextmanager
    def use(self, doing: str) -> Iterator[Any]:
        """The connection. libvirt's errors leave as ours."""
        connection = None
        try:
            connection = self._get()
            yield connection
        except libvirt.libvirtError as error:
            raise self._translate(error, connection, doing) from None

    def _translate(
        self, error: Any, connection: Any, doing: str
    ) -> ComputeVolError:
        if connection is None or is_lost(error, connection):
            if advice := _way_in(error):
                return ConfigurationError(
                    f"libvirt at {self._uri} refuses us: {error}; {advice}"
                )
            # One that has answered before is most likely being restarted.
            mendable = self._given is None or callable(self._given)
            return (Unavailable if self._has_worked else NoLibvirt)(
                f"cannot reach libvirt at {self._uri}: {error}; check that it "
                "runs, and [libvirt] connection_uri",
                patience=UNTIL_DEADLINE
                if self._has_worked and mendable
                else 2,
            )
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


def is_lost(error: Any, connection: Any) -> bool:
    return bool(
        error.get_error_domain() == libvirt.VIR_FROM_RPC
        or not connection.isAlive()
    )

"""File locks that exclude threads and processes, and do not pile up."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from oslo_concurrency import lockutils

from computevol.adapters import _ownership
from computevol.model.errors import Busy, ConfigurationError, Unavailable

_OURS = "computevol-"
# How soon a wait notices that it is cancelled.
_POLL_SECONDS = 0.25
_PLAIN = re.compile(r"[\w.-]{1,120}", re.ASCII)


class FileLocks:
    def __init__(self, folder: str) -> None:
        self._folder = os.path.realpath(folder)

    def _file(self, name: str) -> str:
        if _PLAIN.fullmatch(name):
            return name
        return _OURS + hashlib.sha256(name.encode()).hexdigest()

    @contextlib.contextmanager
    def hold(
        self,
        name: str,
        seconds: float,
        *,
        keep: bool = False,
        cancelled: threading.Event | None = None,
    ) -> Iterator[None]:
        name = self._file(name)
        deadline = time.monotonic() + seconds

        def wait(acquire: Callable[..., bool]) -> bool:
            while True:
                left = max(deadline - time.monotonic(), 0)
                if acquire(timeout=min(left, _POLL_SECONDS)):
                    return True
                if left <= _POLL_SECONDS or (cancelled and cancelled.is_set()):
                    return False

        busy = Busy(
            "another thread or process on this host is working on it; try "
            "again when that has ended"
        )
        # A file lock belongs to the whole process, so threads need their own.
        # os-brick's goes by the name that its other users give it.
        key = name.removeprefix("os-brick-") if keep else self._folder + name
        semaphore: Any = lockutils.internal_lock(key)
        if not wait(semaphore.acquire):
            raise busy
        try:
            lock = self._acquire(name, wait)
            if lock is None:
                raise busy
            try:
                yield
            finally:
                if not keep:
                    with contextlib.suppress(OSError):
                        os.unlink(lock.path)
                lock.release()
        finally:
            semaphore.release()

    def _acquire(self, name: str, wait: Callable[..., bool]) -> Any:
        path = os.path.join(self._folder, name)
        while True:
            lock = lockutils.external_lock(name, lock_path=self._folder)
            try:
                _ownership.make_folder(self._folder)
                _ownership.share_file(self._folder, name)
                got = wait(partial(lock.acquire, delay=0.002, max_delay=0.02))
                # Its last holder may have removed the file that we waited on.
                if got and _same_file(lock, path):
                    return lock
            except BaseException as error:
                _drop(lock)
                if isinstance(error, (OSError, threading.ThreadError)):
                    raise self._unusable(error) from error
                raise
            _drop(lock)
            if not got:
                return None

    def _unusable(self, error: Exception) -> Exception:
        message = f"cannot take a lock in {self._folder}: {error}"
        if isinstance(error, (PermissionError, NotADirectoryError)):
            return ConfigurationError(
                f"{message}; run as its owner, or set [oslo_concurrency] "
                "lock_path"
            )
        return Unavailable(f"{message}; check that file system")

    def _present(self) -> set[str]:
        try:
            return set(os.listdir(self._folder))
        except FileNotFoundError:
            return set()
        except OSError as error:
            raise self._unusable(error) from error

    def held(self, names: Sequence[str]) -> set[str]:
        present = self._present()
        return {
            name
            for name in names
            if self._file(name) in present and not self._free(name)
        }

    def named(self, prefix: str) -> set[str]:
        found = (name for name in self._present() if name.startswith(prefix))
        return {name.removeprefix(prefix) for name in found}

    def sweep(self) -> None:
        for name in self._present():
            if name.startswith(_OURS):
                self._free(name)

    def _free(self, name: str) -> bool:
        try:
            with self.hold(name, 0):
                return True
        except Busy:
            return False


def _same_file(lock: Any, path: str) -> bool:
    try:
        return os.path.samestat(
            os.fstat(lock.lockfile.fileno()), os.stat(path)
        )
    except FileNotFoundError:
        return False


def _drop(lock: Any) -> None:
    if lock.lockfile is not None:
        lock.lockfile.close()

"""SQLite's file: private from the start, and watched while it is open."""

from __future__ import annotations

import contextlib
import os
import pathlib
import stat
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import Optional

from computevol.adapters import _ownership

_Inode = Optional[tuple[int, int]]
#: For how long connections stay open. Opening and closing costs three syncs.
OPEN_SECONDS = 0.5


class OpenFile:
    """A connection goes on with a file that was removed or replaced, and
    keeps a write-ahead log that SQLite would apply to the next file."""

    def __init__(
        self, path: pathlib.Path, release: Callable[[], None]
    ) -> None:
        self._path, self._release = path, release
        self._lock = threading.Lock()
        self._users = 0
        self._timer: threading.Timer | None = None
        #: The file that was used last.
        self._inode: _Inode = None
        #: While it is open, the files that SQLite keeps beside it.
        self._beside: dict[str, _Inode] = {}

    @contextlib.contextmanager
    def use(self) -> Iterator[bool]:
        """Gives whether it is another file than the last time."""
        with self._lock:
            is_another = self._inode is None or self._has_moved()
            if is_another:
                self._let_go()
                ensure(self._path)
                self._inode = _inode(self._path)
            self._users += 1
        try:
            yield is_another
        finally:
            with self._lock:
                self._users -= 1
                self._note_what_is_open()

    def close(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            if self._timer:
                self._timer.cancel()
            self._timer = None
            if not self._users:
                self._let_go()

    def _has_moved(self) -> bool:
        return _inode(self._path) != self._inode

    def _note_what_is_open(self) -> None:
        if not self._beside and not self._has_moved():
            real = os.path.realpath(self._path)
            names = (f"{real}-wal", f"{real}-shm")
            self._beside = {n: i for n in names if (i := _inode(n))}
        if self._timer is None:
            self._timer = threading.Timer(OPEN_SECONDS, self.close)
            self._timer.daemon = True
            self._timer.start()

    def _let_go(self) -> None:
        beside, self._beside = self._beside, {}
        for name in beside if self._has_moved() else ():
            if _inode(name) == beside[name]:
                pathlib.Path(name).unlink(missing_ok=True)
        self._release()


def _inode(path: str | pathlib.Path) -> _Inode:
    try:
        found = os.stat(path)
    except FileNotFoundError:
        return None
    return found.st_dev, found.st_ino


def ensure(path: pathlib.Path) -> None:
    """Create it before SQLite does, which gives its journals the same mode
    and owner. Safe beside other processes that do the same."""
    path = pathlib.Path(os.path.realpath(path))
    try:
        found = path.stat()
    except FileNotFoundError:
        new = [path, *(each for each in path.parents if not each.exists())]
        _ownership.make_folder(path.parent)
        _make_file(path)
        for each in new:
            _sync(each.parent)
        return
    # An installer may have left an empty file for us.
    if stat.S_ISREG(found.st_mode) and not found.st_size:
        with contextlib.suppress(PermissionError):
            path.chmod(found.st_mode & 0o600)


def _make_file(path: pathlib.Path) -> None:
    # Under another name first: closing the real file would drop the POSIX
    # locks that SQLite holds on it for any other thread.
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".new-")
    try:
        with open(descriptor, "wb"):
            if owner := _ownership.other_owner(path.parent):
                os.fchown(descriptor, *owner)
        with contextlib.suppress(FileExistsError):
            os.link(draft, path, follow_symlinks=False)
    finally:
        os.unlink(draft)


def _sync(folder: pathlib.Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

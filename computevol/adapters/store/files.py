"""Create SQLite's file before SQLite does, so that it is private.

SQLite gives its journals the file's mode and owner.
"""

from __future__ import annotations

import contextlib
import os
import pathlib
import stat
import tempfile


def ensure(path: pathlib.Path) -> None:
    """Safe beside other processes that do the same."""
    path = pathlib.Path(os.path.realpath(path))
    try:
        found = path.stat()
    except FileNotFoundError:
        _make_folder(path.parent)
        _make_file(path)
        return
    # An installer may have left an empty file for us.
    if stat.S_ISREG(found.st_mode) and not found.st_size:
        with contextlib.suppress(PermissionError):
            path.chmod(found.st_mode & 0o600)


def _make_folder(folder: pathlib.Path) -> None:
    if folder.is_dir():
        return
    _make_folder(folder.parent)
    with contextlib.suppress(FileExistsError):
        # Not private: QEMU reaches mounted volumes through the same folder.
        folder.mkdir(mode=0o755)
        os.chown(folder, *_owner(folder.parent), follow_symlinks=False)
    _sync(folder.parent)


def _make_file(path: pathlib.Path) -> None:
    # Under another name first: closing the real file would drop the POSIX
    # locks that SQLite holds on it for any other thread.
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".new-")
    try:
        with open(descriptor, "wb"):
            os.fchown(descriptor, *_owner(path.parent))
        with contextlib.suppress(FileExistsError):
            os.link(draft, path, follow_symlinks=False)
    finally:
        os.unlink(draft)
    _sync(path.parent)


def _owner(folder: pathlib.Path) -> tuple[int, int]:
    """One command run as root must not lock the service's user out."""
    found = folder.stat()
    if os.geteuid() == 0 and found.st_uid != 0:
        return found.st_uid, found.st_gid
    return -1, -1


def _sync(folder: pathlib.Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

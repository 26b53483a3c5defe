"""Create SQLite's file before SQLite does, so that it is private.

SQLite gives its journals the file's mode and owner.
"""

from __future__ import annotations

import contextlib
import os
import pathlib
import stat
import tempfile

from computevol.adapters import _ownership


def ensure(path: pathlib.Path) -> None:
    """Safe beside other processes that do the same."""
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

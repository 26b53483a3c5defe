"""A file that a user names, which may be a device or a pipe."""

from __future__ import annotations

import contextlib
import errno
import os
import select
import stat
import tempfile
import time

from computevol.model import limits


def read(path: str, limit: int) -> bytes:
    """Its bytes or, if it has more than ``limit``, one more than that.

    Raises ``OSError``, also for a pipe or a terminal that does not end.
    """
    deadline, content = time.monotonic() + limits.PIPE_SECONDS, bytearray()
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        while _is_ready(descriptor, deadline):
            chunk = os.read(descriptor, limit + 1 - len(content))
            content += chunk
            if not chunk or len(content) > limit:
                return bytes(content)
    finally:
        os.close(descriptor)
    raise OSError(
        errno.ETIMEDOUT,
        f"it is a pipe or a device, and did not end in {limits.PIPE_SECONDS} "
        "seconds",
    )


def _is_ready(descriptor: int, deadline: float) -> bool:
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        return True
    left = max(deadline - time.monotonic(), 0)
    return bool(select.select([descriptor], [], [], left)[0])


def replace(path: str, text: str) -> None:
    """Only its owner may read it. A reader never sees half of it."""
    folder = os.path.dirname(path)
    descriptor, draft = tempfile.mkstemp(dir=folder, prefix=".computevol-")
    try:
        with open(descriptor, "w", encoding="ascii") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)

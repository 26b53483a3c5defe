"""What the kernel shows of the host. Nothing here hangs on storage."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import functools
import glob
import os
import re
import subprocess
import time
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar, cast

T = TypeVar("T")

#: File systems on which even ``lstat`` can wait for ever.
REMOTE = ("nfs", "nfs4", "cifs", "smb3", "ceph", "fuse.glusterfs")

# What sysfs answers for a device that has left, or has no such property.
_ABSENT = (
    errno.ENOENT,
    errno.ENOTDIR,
    errno.ENXIO,
    errno.ENODEV,
    errno.EINVAL,
)


@dataclasses.dataclass(frozen=True)
class Mount:
    #: ``major:minor``
    number: str
    point: str
    type: str
    source: str


class System:
    """Takes and gives paths as seen from ``root``."""

    def __init__(self, root: str = "/", *, snapshot: bool = False) -> None:
        self._root = root.rstrip("/")
        self._scans: dict[Hashable, Any] | None = {} if snapshot else None

    def scan(self, work: Callable[..., T], *arguments: Hashable) -> T:
        """For what reads every device. A snapshot does each only once."""
        if self._scans is None:
            return work(*arguments)
        key = (work, *arguments)
        if key not in self._scans:
            self._scans[key] = work(*arguments)
        return cast(T, self._scans[key])

    def read(self, path: str) -> str:
        """A small file's text; empty if there is no such file."""
        try:
            with open(self._root + path, "rb") as file:
                return os.fsdecode(file.read()).strip()
        except OSError as error:
            if error.errno in _ABSENT:
                return ""
            raise

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(self._root + folder))
        except OSError as error:
            if error.errno in _ABSENT:
                return []
            raise

    def glob(self, pattern: str) -> list[str]:
        found = glob.glob(glob.escape(self._root) + pattern)
        return sorted(path.removeprefix(self._root) for path in found)

    def holding(
        self, folders: Iterable[str], pattern: str, seconds: float
    ) -> list[str]:
        """The folders that show, in time, a file with such a name.

        A process reads each one, since it can be killed while it waits for a
        dead server. A thread cannot, and would keep the mount busy.
        """
        tests = ("-maxdepth", "1", "-name", pattern, "-print", "-quit")
        readers, found = {}, []
        try:
            for folder in folders:
                readers[folder] = subprocess.Popen(
                    ("find", self._root + folder, *tests),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                )
            deadline = time.monotonic() + seconds
            for folder, reader in readers.items():
                left = max(deadline - time.monotonic(), 0.05)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    if reader.communicate(timeout=left)[0]:
                        found.append(folder)
        finally:
            for reader in readers.values():
                if reader.returncode is None:
                    reader.kill()
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        reader.communicate(timeout=1)
        return found

    def exists(self, path: str) -> bool:
        return os.path.exists(self._root + path)

    def link(self, path: str) -> str | None:
        """Where a symbolic link points; None if it is not one."""
        try:
            return os.readlink(self._root + path)
        except OSError:
            return None

    def mounts(self) -> tuple[Mount, ...]:
        return _mounts(self.scan(self.read, "/proc/self/mountinfo"))

    def resolve(self, path: str) -> str:
        """Like ``realpath``, but it stays out of remote file systems."""
        remote = (
            set()
            if path.startswith(("/dev/", "/sys/"))
            else {m.point for m in self.mounts() if m.type in REMOTE} - {"/"}
        )
        done, rest, hops = "/", path.split("/"), 0
        while rest:
            step = os.path.normpath(os.path.join(done, rest.pop(0)))
            inside = any(f"{step}/".startswith(f"{p}/") for p in remote)
            target = None if inside or hops > 40 else self.link(step)
            if target is None:
                done = step
            else:
                hops += 1
                done = "/" if target.startswith("/") else done
                rest[:0] = target.split("/")
        return done


@functools.lru_cache(maxsize=1)
def _mounts(table: str) -> tuple[Mount, ...]:
    found = []
    for line in table.splitlines():
        head, _, tail = line.partition(" - ")
        fields, (kind, source, *_) = head.split(" "), tail.split(" ")
        found.append(
            Mount(fields[2], _unescape(fields[4]), kind, _unescape(source))
        )
    return tuple(found)


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), field)

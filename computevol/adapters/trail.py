"""``ports.Trail``: a file with one line of JSON for each change.

It is opened for each line, so logrotate needs no signal, and never synced, so
that a change does not wait for the disk.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import pwd
from collections.abc import Collection, Iterator
from typing import Any

from computevol.adapters import _ownership, _plain
from computevol.model.errors import Unavailable
from computevol.model.explanation import Happening

#: How much of the end of the file, and of the one rotated before it, is read.
TAIL = 16 * 1024**2
# The folder may be a service's, and we root: follow no link, wait for no pipe.
_WARY = os.O_NOFOLLOW | os.O_NONBLOCK


@functools.cache
def _account() -> str:
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container
        name = f"uid {os.getuid()}"
    person = os.environ.get("SUDO_USER")
    return f"{person} as {name}" if person and person != name else name


class TrailFile:
    def __init__(self, folder: str) -> None:
        self._folder, self._name = folder, "trail.jsonl"
        self._path = os.path.join(folder, self._name)

    def who(self, auth: Any) -> str:
        user_id = getattr(getattr(auth, "auth_ref", None), "user_id", None)
        return f"{_account()} for user {user_id}" if user_id else _account()

    def append(self, change: Happening) -> None:
        line = json.dumps(_plain.encode(change)).encode() + b"\n"
        with self._errors("written"), open(self._open(), "r+b", 0) as file:
            # A full disk may have cut the last line short.
            if end := file.seek(0, os.SEEK_END):
                if os.pread(file.fileno(), 1, end - 1) != b"\n":
                    line = b"\n" + line
            file.write(line)

    def _open(self) -> int:
        flags = os.O_RDWR | os.O_APPEND | _WARY
        with contextlib.suppress(FileNotFoundError):
            return os.open(self._path, flags)
        _ownership.make_folder(self._folder)
        owner = _ownership.other_owner(self._folder)
        try:
            made = os.open(self._path, flags | os.O_CREAT | os.O_EXCL, 0o640)
        except FileExistsError:
            return os.open(self._path, flags)
        if owner:
            with contextlib.suppress(PermissionError):
                os.fchown(made, *owner)
        return made

    def read(self, ids: Collection[str]) -> list[Happening]:
        found = []
        wanted = [each.encode() for each in ids]
        for path in (f"{self._path}.1", self._path):
            for line in self._lines(path):
                if any(each in line for each in wanted):
                    with contextlib.suppress(ValueError, RecursionError):
                        data = json.loads(line)
                        found.append(_plain.decode(Happening, data))
        return found

    def _lines(self, path: str) -> list[bytes]:
        if not os.path.lexists(path):
            return []
        flags = os.O_RDONLY | _WARY
        with self._errors("read"), open(os.open(path, flags), "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - TAIL, 0))
            return file.read(TAIL).splitlines()

    @contextlib.contextmanager
    def _errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(
                f"{self._path} cannot be {verb} ({error.strerror or error})"
            ) from None

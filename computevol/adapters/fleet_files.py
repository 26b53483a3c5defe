"""The folder of one audit of a fleet, and what a host reads and prints."""

from __future__ import annotations

import json
import os
import urllib.parse
from collections.abc import Iterable
from typing import TypeVar

from computevol.adapters import _plain, files
from computevol.model.errors import InvalidRequest
from computevol.model.fleet import Answers, Questions, Records

T = TypeVar("T")
_MAX_BYTES = 256 * 1024**2
_LONGEST_REASON = 300


def text_of(value: object) -> str:
    return json.dumps(_plain.encode(value), separators=(",", ":"))


def load(kind: type[T], path: str) -> T:
    try:
        return _plain.decode(kind, json.loads(files.read(path, _MAX_BYTES)))
    except OSError as error:
        why = error.strerror
    except _plain.Misfit as misfit:
        why = f"it is damaged: {misfit}"
    except (RecursionError, ValueError):
        why = "it is cut short, or is not JSON"
    raise InvalidRequest(f"cannot load {path}: {why}")


class Folder:
    def __init__(self, path: str) -> None:
        if not os.path.isdir(path):
            raise InvalidRequest(f"there is no folder {path}; make it first")
        self._path = path

    def save(self, records: Records, questions: Iterable[Questions]) -> None:
        for each in questions:
            self.write(each.host_name, "questions", text_of(each))
        self.write("controller", "records", text_of(records))

    def records(self) -> Records:
        return load(Records, self._file("controller", "records"))

    def answers(self, host: str) -> Answers | str:
        """Or why there are none."""
        path, why = self._file(host, "answers"), b""
        if os.path.exists(path):
            try:
                return load(Answers, path)
            except InvalidRequest as error:
                why = str(error).replace(path, "its snapshot").encode()
        elif os.path.isfile(path := self._file(host, "error")):
            why = files.read(path, _MAX_BYTES)
        said = " ".join(why.decode(errors="replace").split())
        return said[-_LONGEST_REASON:] or "it has sent no snapshot"

    def write(self, name: str, kind: str, text: str) -> None:
        """Only its owner may read it."""
        path = self._file(name, kind)
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
        try:
            with open(
                os.open(path, flags, 0o600), "w", encoding="utf-8"
            ) as file:
                os.fchmod(file.fileno(), 0o600)
                file.write(text)
        except OSError as error:
            why = error.strerror
            raise InvalidRequest(f"cannot write {path}: {why}") from None

    def _file(self, name: str, kind: str) -> str:
        safe = urllib.parse.quote(name, safe="")
        return os.path.join(self._path, f"{safe}.{kind}")

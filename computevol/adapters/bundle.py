"""What differs when computevol runs from ``computevol.pyz``, a zip file."""

from __future__ import annotations

import contextlib
import os
import pathlib
import sys
from collections.abc import Iterator


def _archive() -> str | None:
    return getattr(__spec__.loader, "archive", None)


def program() -> list[str]:
    """The words that start the command, for advice that can be pasted."""
    archive = _archive()
    if archive is None:
        return ["computevol"]
    return [sys.executable, os.path.abspath(archive)]


@contextlib.contextmanager
def on_disk(folder: pathlib.Path) -> Iterator[str]:
    """One of the package's folders, for a library that needs real files."""
    archive = _archive()
    if archive is None:
        yield str(folder)
        return
    import tempfile
    import zipfile

    inside = f"{folder.relative_to(archive)}/"
    with tempfile.TemporaryDirectory() as copy:
        with zipfile.ZipFile(archive) as files:
            names = [n for n in files.namelist() if n.startswith(inside)]
            files.extractall(copy, names)
        yield os.path.join(copy, inside)

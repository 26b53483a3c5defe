"""What root creates in a service's folder stays usable by that service."""

from __future__ import annotations

import contextlib
import os
import stat


def make_folder(path: str | os.PathLike[str]) -> None:
    """Create it and its parents, each for the owner of the one above."""
    path = os.path.abspath(path)
    if os.path.isdir(path):
        return
    parent = os.path.dirname(path)
    make_folder(parent)
    try:
        os.mkdir(path)
    except FileExistsError:
        return
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        # QEMU has to pass through to a mount, whatever the umask.
        os.fchmod(descriptor, 0o755)
        if owner := other_owner(parent):
            os.fchown(descriptor, *owner)
    finally:
        os.close(descriptor)


def share_file(folder: str, name: str) -> None:
    """Create a lock file for the folder's owner, or hand one over."""
    owner = other_owner(folder)
    if owner is None:
        return
    path = os.path.join(folder, name)
    with contextlib.suppress(FileExistsError):
        # Unlike open and close, this cannot drop a lock that we hold.
        os.mknod(path, stat.S_IFREG | 0o644)
    try:
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except FileNotFoundError:
        return  # Its holder has just removed it.
    try:
        # The folder's owner may have put a link to something precious here.
        found = os.fstat(descriptor)
        if stat.S_ISREG(found.st_mode) and (
            found.st_uid,
            found.st_nlink,
            found.st_size,
        ) == (0, 1, 0):
            os.chown(f"/proc/self/fd/{descriptor}", *owner)
    finally:
        os.close(descriptor)


def share_files(folder: str, prefixes: tuple[str, ...]) -> None:
    """Hand over the lock files whose names were not known beforehand."""
    if other_owner(folder):
        for name in os.listdir(folder):
            if name.startswith(prefixes):
                with contextlib.suppress(FileNotFoundError):
                    if os.lstat(os.path.join(folder, name)).st_uid == 0:
                        share_file(folder, name)


def other_owner(folder: str | os.PathLike[str]) -> tuple[int, int] | None:
    """Who owns the folder, if we are root and they are not."""
    found = os.stat(folder)
    if os.geteuid() != 0 or found.st_uid == 0:
        return None
    return found.st_uid, found.st_gid

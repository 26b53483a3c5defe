"""The LUKS header, which Cinder leaves to the first attach of a blank LUN."""

from __future__ import annotations

import pathlib
import re
import struct
import subprocess
import tempfile

from computevol.adapters.host.brick import Brick
from computevol.model import Encryption, Reason
from computevol.model.errors import Conflict, Unavailable

_HEADER = 2 * 1024**2
_SECTOR = 512
_CIPHER = re.compile(r"([a-z]+)-([a-z]+)-([a-z0-9]+)(?::([a-z0-9]+))?")

#: Starts a device whose header we have not finished. Other hosts and later
#: releases look for it, so it never changes.
_UNFINISHED = b"computevol:LUKS\n"

#: qemu-img times a short run of its key derivation by the kernel's ticks, and
#: gives up if it saw none. On a fast processor that happens by chance.
_UNTIMED = "Unable to get accurate CPU usage"
_TRIES = 30


def format_blank(
    brick: Brick, path: str, encryption: Encryption, passphrase: bytes
) -> None:
    """Only over zeros or our own unfinished work: never over anybody's data.

    One sector is the most that a disk writes whole. So the first sector holds
    a mark until the rest of the header is durable.
    """
    if not _is_blank(brick, path):
        return
    brick.require("qemu-img")
    header = _make_header(encryption, passphrase)
    _write(brick, path, 0, _UNFINISHED)
    _write(brick, path, 1, header[_SECTOR:])
    _write(brick, path, 0, header[:_SECTOR])


def _is_blank(brick: Brick, path: str) -> bool:
    # od folds equal lines into one, and a star.
    words = brick.run("od", "-An", "-tx8", f"-N{_HEADER}", "--", path).split()
    mark = [f"{word:016x}" for word in struct.unpack("=2Q", _UNFINISHED)]
    return words[:2] == mark or set(words) == {"0" * 16, "*"}


def _write(brick: Brick, path: str, sector: int, data: bytes) -> None:
    brick.run(
        *("dd", f"of={path}", f"bs={_SECTOR}", f"seek={sector}"),
        *("iflag=fullblock", "conv=nocreat,notrunc,fsync", "status=none"),
        process_input=data,
    )


def _make_header(encryption: Encryption, passphrase: bytes) -> bytes:
    """A header holds no size: the payload is the rest of the device."""
    with tempfile.TemporaryDirectory(prefix="computevol-") as folder:
        file = pathlib.Path(folder, "header")
        command = [
            *("qemu-img", "create", "-q", "-f", "luks"),
            *("--object", "secret,id=key,file=/proc/self/fd/0"),
            *("-o", f"key-secret=key,{_options(encryption)}", str(file), "0"),
        ]
        for _ in range(_TRIES):
            ended = subprocess.run(
                command, input=passphrase, capture_output=True, check=False
            )
            if ended.returncode == 0:
                return file.read_bytes()
            said = " ".join(ended.stderr.decode(errors="replace").split())
            if _UNTIMED not in said:
                break
    raise Unavailable(f"qemu-img failed: {said or f'exit {ended.returncode}'}")


def _options(encryption: Encryption) -> str:
    match = _CIPHER.fullmatch(encryption.cipher or "aes-xts-plain64")
    if match is None:
        raise Conflict(
            f"QEMU cannot format with the cipher {encryption.cipher!r}; use "
            "a volume type with one like aes-xts-plain64",
            reason=Reason.UNSUPPORTED,
        )
    name, mode, vector, digest = match.groups()
    keys = 2 if mode == "xts" else 1
    bits = encryption.key_size // keys if encryption.key_size else 256
    options = f"cipher-alg={name}-{bits},cipher-mode={mode},ivgen-alg={vector}"
    return options + (f",ivgen-hash-alg={digest}" if digest else "")

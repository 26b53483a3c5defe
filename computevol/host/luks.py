"""The LUKS header, which Cinder leaves to the first attach of a blank LUN."""

from __future__ import annotations

import re

from computevol.exceptions import Conflict
from computevol.host.brick import Brick
from computevol.model import Encryption

_HEADER = 2 * 1024**2
_CIPHER = re.compile(r"([a-z]+)-([a-z]+)-([a-z0-9]+)(?::([a-z0-9]+))?")


def format_blank(
    brick: Brick, path: str, encryption: Encryption, passphrase: bytes
) -> None:
    """Only where there are nothing but zeros: never over anybody's data."""
    # od folds equal lines into one, and a star.
    start = brick.run("od", "-An", "-tx8", f"-N{_HEADER}", "--", path)
    if set(start.split()) != {"0" * 16, "*"}:
        return
    brick.require("qemu-img")
    brick.run(
        *("qemu-img", "create", "-q", "-f", "luks"),
        *("--object", "secret,id=key,file=/proc/self/fd/0"),
        *("-o", f"key-secret=key,{_options(encryption)}"),
        *(path, "512"),  # on a device, the size is the device's all the same
        process_input=passphrase,
    )


def _options(encryption: Encryption) -> str:
    match = _CIPHER.fullmatch(encryption.cipher or "aes-xts-plain64")
    if match is None:
        raise Conflict(
            f"QEMU cannot format with the cipher {encryption.cipher!r}; use "
            "a volume type with one like aes-xts-plain64"
        )
    name, mode, vector, digest = match.groups()
    keys = 2 if mode == "xts" else 1
    bits = encryption.key_size // keys if encryption.key_size else 256
    options = f"cipher-alg={name}-{bits},cipher-mode={mode},ivgen-alg={vector}"
    return options + (f",ivgen-hash-alg={digest}" if digest else "")

"""Keeps other libraries' exceptions, and passwords, inside the adapter."""

from __future__ import annotations

import contextlib
import logging
import re
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

from computevol.model.errors import (
    ComputeVolError,
    ConfigurationError,
    Unavailable,
    reworded,
)

_SECRET = re.compile(r"passw|secret(?!_uuid|_type)|token|keyring|_key$", re.I)


def secrets(data: Any, secret: bool = False) -> Iterator[str]:
    """The passwords in connection info, at any depth."""
    if isinstance(data, Mapping):
        for key, value in data.items():
            yield from secrets(value, secret or bool(_SECRET.search(str(key))))
    elif isinstance(data, (list, tuple)):
        for value in data:
            yield from secrets(value, secret)
    elif secret and isinstance(data, str) and data:
        yield data


def mask(message: str, data: Any) -> str:
    forms = {f for s in secrets(data) for f in (s, repr(s)[1:-1])}
    # oslo's own mask stops at a space, and leaves the rest of a password.
    forms |= {f"***{f[at:]}" for f in forms for at in range(1, len(f[:256]))}
    for form in sorted(forms, key=len, reverse=True):
        message = message.replace(form, "***")
    return message


@contextlib.contextmanager
def translated(doing: str, data: Any = None) -> Iterator[None]:
    """Turn any failure into one of ours, which has no chain to the first."""
    try:
        yield
    except ComputeVolError as error:
        raise reworded(
            error, f"cannot {doing}: {mask(str(error), data)}"
        ) from None
    except PermissionError as error:
        raise ConfigurationError(
            f"cannot {doing}: {mask(str(error), data)}; give this user access"
        ) from None
    except Exception as error:
        reason = " ".join(mask(str(error), data).split())[:600]
        raise Unavailable(
            f"cannot {doing}: {reason or type(error).__name__}"
        ) from None


class _Mask(logging.Filter):
    """os-brick masks by pattern, which misses a password with a space."""

    def __init__(self) -> None:
        super().__init__()
        self.details: dict[object, Any] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if details := list(self.details.values()):
            message = record.getMessage()
            if record.exc_info:
                lines = traceback.format_exception(*record.exc_info)
                message += "\n" + "".join(lines)
            record.msg, record.args = mask(message, details), ()
            record.exc_info = None
        return True


_MASK = _Mask()


def filter_logs() -> None:
    """Put the mask on the loggers that os-brick has brought in so far."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith(("os_brick", "oslo_concurrency", "oslo_privsep")):
            logging.getLogger(name).addFilter(_MASK)


@contextlib.contextmanager
def hidden_from_logs(data: Any) -> Iterator[None]:
    key = object()
    _MASK.details[key] = data
    try:
        yield
    finally:
        del _MASK.details[key]

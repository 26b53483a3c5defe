"""Errors: one public class for each thing that a caller would do next.

The classes that ``computevol`` does not export are private refinements, which
the adapters use to tell the engine how to go on.
"""

from __future__ import annotations

from typing import Any

#: Patience of an error that is worth repeating until the caller's deadline.
UNTIL_DEADLINE = 10**9


class ComputeVolError(Exception):
    """Base of every error. Its text names the cause and the next step."""

    #: Whether the same call may succeed later with nothing changed by hand.
    retryable: bool = False

    def __init__(
        self, message: str, *, patience: int = 0, delay: float | None = None
    ) -> None:
        super().__init__(message)
        # How many more tries in a row are worth making, and how soon.
        self._patience = patience
        self._delay = delay
        # The Result that carries this error, once there is one.
        self._result: Any = None


class InvalidRequest(ComputeVolError, ValueError):
    """An argument is wrong. Nothing was touched."""


class ConfigurationError(ComputeVolError):
    """The configuration or the credentials must be mended first."""


class NotFound(ComputeVolError):
    """The instance, the volume or the mapping does not exist."""


class VolumeAttachmentNotFound(NotFound):
    """Cinder is known not to have the attachment. A detach never raises it."""


class Conflict(ComputeVolError):
    """Cinder, libvirt or a safety rule refuses, as things stand."""


class Unavailable(ComputeVolError):
    """A service failed or could not be reached."""

    retryable = True


class Unanswered(Unavailable):
    """A write timed out: it may have landed, or may land later."""


class Unsent(Unavailable):
    """A request is known never to have reached the service."""


class Silent(Unsent):
    """A read has not been answered, and is no longer waited for. Nothing else
    is sent to that service meanwhile."""


class NoLibvirt(Unavailable):
    """libvirtd has never answered, and may not be on this machine at all."""


class Waiting(Unavailable):
    """Nothing is wrong, but somebody else has to act first."""

    def __init__(self, message: str, *, delay: float | None = None) -> None:
        super().__init__(message, patience=UNTIL_DEADLINE, delay=delay)


class Busy(Unavailable):
    """Another thread or process holds a lock that is needed."""


class Refused(Conflict):
    """Cinder will not reserve the volume in its present status."""


class Forbidden(Conflict):
    """Cinder's policy does not let the caller do it."""


class Taken(Conflict):
    """The store has a live row with that volume or that device name."""


class Stale(Unavailable):
    """The row was changed or removed since it was read."""

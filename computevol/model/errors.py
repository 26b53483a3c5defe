"""Errors: one public class for each thing that a caller would do next.

The classes that ``computevol`` does not export are private refinements, which
the adapters use to tell the engine how to go on.
"""

from __future__ import annotations

from typing import Any, TypeVar

from computevol.model.words import Reason

Error = TypeVar("Error", bound="ComputeVolError")

#: Patience of an error that is worth repeating until the caller's deadline.
UNTIL_DEADLINE = 10**9


class ComputeVolError(Exception):
    """Base of every error. Its text names the cause and the next step."""

    #: Whether the same call may succeed later with nothing changed by hand.
    retryable: bool = False
    #: The cause, for a program. Unlike the text, it keeps its spelling.
    reason: Reason = Reason.ERROR

    def __init__(
        self,
        message: str,
        *,
        reason: Reason | None = None,
        patience: int = 0,
        delay: float | None = None,
    ) -> None:
        super().__init__(message)
        self.reason = reason or self.reason
        # How many more tries in a row are worth making, and how soon.
        self._patience = patience
        self._delay = delay
        # The Result that carries this error, once there is one.
        self._result: Any = None


def reworded(error: Error, message: str) -> Error:
    """The same error in other words, which is not tried again."""
    return type(error)(message, reason=error.reason)


class InvalidRequest(ComputeVolError, ValueError):
    """An argument is wrong. Nothing was touched."""

    reason = Reason.INVALID_REQUEST


class ConfigurationError(ComputeVolError):
    """The configuration or the credentials must be mended first."""

    reason = Reason.CONFIGURATION


class NotFound(ComputeVolError):
    """The instance, the volume or the mapping does not exist."""

    reason = Reason.NOT_FOUND


class VolumeAttachmentNotFound(NotFound):
    """Cinder is known not to have the attachment. A detach never raises it."""

    reason = Reason.ATTACHMENT_NOT_FOUND


class Conflict(ComputeVolError):
    """Cinder, libvirt or a safety rule refuses, as things stand."""

    reason = Reason.CONFLICT


class Unavailable(ComputeVolError):
    """A service failed or could not be reached."""

    reason = Reason.UNAVAILABLE
    retryable = True


class Unanswered(Unavailable):
    """A write timed out: it may have landed, or may land later."""

    reason = Reason.TIMED_OUT


class Unsent(Unavailable):
    """A request is known never to have reached the service."""


class Silent(Unsent):
    """A read has not been answered, and is no longer waited for. Nothing else
    is sent to that service meanwhile."""

    reason = Reason.TIMED_OUT


class NoLibvirt(Unavailable):
    """libvirtd has never answered, and may not be on this machine at all."""


class Waiting(Unavailable):
    """Nothing is wrong, but somebody else has to act first."""

    def __init__(
        self,
        message: str,
        *,
        reason: Reason | None = None,
        delay: float | None = None,
    ) -> None:
        super().__init__(
            message, reason=reason, patience=UNTIL_DEADLINE, delay=delay
        )


class Busy(Unavailable):
    """Another thread or process holds a lock that is needed."""

    reason = Reason.LOCKED


class Refused(Conflict):
    """Cinder will not reserve the volume in its present status."""

    reason = Reason.VOLUME_NOT_AVAILABLE


class Forbidden(Conflict):
    """Cinder's policy does not let the caller do it."""

    reason = Reason.FORBIDDEN


class Taken(Conflict):
    """The store has a live row with that volume or that device name."""


class Stale(Unavailable):
    """The row was changed or removed since it was read."""

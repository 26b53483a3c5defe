"""What a failure means: try again, stay pending, or roll back."""

from __future__ import annotations

from computevol.model import Fact, Mapping, Observation, Step, replace
from computevol.model.errors import (
    Busy,
    ComputeVolError,
    ConfigurationError,
    Forbidden,
    Stale,
    Unanswered,
    Waiting,
)
from computevol.policy import transitions

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 5.0
_LONGEST_POLL = 0.5
# Any other request only comes across an attach, and does not call it off.
_ATTACHES = ("reserve", "connect", "attach", "swap")
# Cinder refuses to reserve a multiattach volume while another attach runs.
_MULTIATTACH_TRIES = 9


def delay(
    error: ComputeVolError, failures: int, remaining: float, jitter: float
) -> float | None:
    """The seconds until another try. None if there is to be none."""
    if failures > error._patience:
        return None
    if isinstance(error, Stale) and error._delay == 0:
        return 0.0  # the run has caught up with the store, and waits for none
    if (error._delay or 0) >= remaining:
        return None
    if error._delay is not None:
        return error._delay
    longest = _LONGEST_POLL if isinstance(error, Waiting) else _LONGEST_DELAY
    doubled: float = _FIRST_DELAY * 2 ** min(failures - 1, 16)
    return min(min(doubled, longest) * jitter, remaining)


def is_worth_telling(error: ComputeVolError, failures: int) -> bool:
    return isinstance(error, Waiting) or failures > 3


def tries_to_reserve(mapping: Mapping) -> int:
    patient = mapping.volume.multiattach and not mapping.request.force
    return _MULTIATTACH_TRIES if patient else 0


def must_record(
    mapping: Mapping,
    stored: Mapping | None,
    error: ComputeVolError,
    *,
    for_user: bool,
) -> Mapping | None:
    """The mapping, if the failure has left something that a crash must not
    forget: a call that may yet land, or that Cinder has refused a user."""
    left_open = stored is not None and stored.has_work
    if isinstance(error, Forbidden) and for_user and left_open:
        request = replace(mapping.request, forbidden=True)
        return replace(mapping, request=request)
    return mapping if isinstance(error, Unanswered) else None


def unsure(seen: Observation) -> Observation:
    """A failed step may have had its effect, and the world moves on."""
    return replace(seen.without_lock(), guest=None, new_volume=Fact.UNKNOWN)


def is_undone_if_cancelled(mapping: Mapping, operation: str) -> bool:
    """A copy would go on for hours with nobody to end it. Any other request
    stays on record, and so does a swap that ``recover`` has come across."""
    copying = mapping.swap.old_volume_id and mapping.request.rollback_to
    return operation == "swap" and bool(copying)


def cancelled(stored: Mapping, operation: str) -> Mapping | None:
    """The record of a request that is undone, and whose job hangs. Once the
    copy is whole, the call that hangs may be the pivot."""
    if stored.swap.copied or not is_undone_if_cancelled(stored, operation):
        return None
    return transitions.rolled_back(stored, Observation())[0]


def failed(
    mapping: Mapping,
    seen: Observation,
    step: Step,
    error: ComputeVolError,
    *,
    operation: str,
    stopped: bool,
) -> Observation:
    """The observation once the step is not tried again."""
    if stopped or isinstance(error, (Waiting, Busy, Unanswered)):
        for_good = False
    elif operation not in _ATTACHES or mapping.cinder.timed_out_call:
        # The goal stands for as long as it may be reached.
        mendable = error.retryable or isinstance(error, ConfigurationError)
        for_good = not mendable
    else:
        for_good = True
    for_good = seen.failed_for_good or for_good
    return replace(seen, failed=step, failed_for_good=for_good)

"""Which faults a call can suffer, and what is remembered of a timeout."""

import functools

from computevol import ComputeVolError, Pending, Result
from computevol.testing import Crash, Fault
from computevol.testing._faults import Trouble

TIMEOUTS = (Fault.LATE, Fault.SLOW)
_THROUGH_DRIVER = ("create", "update", "delete", "unexport", "force_detach")


@functools.cache
def troubles(request, settle_time):
    """Every way in which this call can fail, final or worth a retry."""
    place, _, method = request.name.partition(".")
    ways = [Fault.ERROR]
    if request.changes:
        ways.append(Fault.ERROR_AFTER)
    if place == "cinder" and method in _THROUGH_DRIVER:
        ways.append(Fault.DRIVER_ERROR)
    # Only these two adapters raise errors that are worth a retry.
    retries = (0, 3) if place in ("cinder", "guest") else (0,)
    found = [Trouble(how, patience=n) for how in ways for n in retries]
    if place == "cinder" and request.changes:
        found += [
            Trouble(how, delay, patience)
            for how in TIMEOUTS[: 1 + (method in _THROUGH_DRIVER)]
            for delay, patience in (
                (0.15, 3),
                (0.15, 0),
                (settle_time * 0.9, 3),
            )
        ]
    found.append(Trouble(Fault.CRASH))
    if request.changes:
        found.append(Trouble(Fault.CRASH_AFTER))
    return found


class Memory:
    """Follows one command, to see whether a fault erases a timeout.

    The design accepts that risk: if the write that notes a timeout fails too,
    nobody can know that a call may still land.
    """

    def __init__(self):
        self._unnoted = []
        self._thwarted = False

    def saw(self, request, args, trouble):
        how = trouble and trouble.how
        if request.changes and request.name.startswith("store."):
            if how in (Fault.ERROR, Fault.CRASH):
                self._thwarted = True
            elif not self._thwarted or self._is_about(args):
                self._unnoted = []
        elif how in TIMEOUTS and request.changes:
            self._unnoted.append((request, args))
            self._thwarted = False

    def _is_about(self, rows):
        """In a batch, the write may be another volume's."""
        ids = [i for row in rows for i in (row.volume_id, *row.attachment_ids)]
        return any(i in args for _, args in self._unnoted for i in ids)

    def lost(self):
        """The timed-out calls of which the store was kept ignorant."""
        return self._unnoted if self._thwarted else []


def outcome(command):
    """``done``, ``pending``, ``failed`` or ``crashed``, and the details."""
    try:
        found = command()
    except Crash:
        return "crashed", None
    except Pending as error:
        return "pending", error
    except ComputeVolError as error:
        return "failed", error
    results = [found] if isinstance(found, Result) else found
    for word in ("failed", "pending"):
        for result in results:
            if isinstance(result, Result) and result.outcome.endswith(word):
                return word, result.error
    return "done", found

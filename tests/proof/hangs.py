"""An operation whose calls can hang, and which can be cancelled.

It runs on workers, as on a real host, and its caller is their watchdog.
"""

import random
import threading

from computevol import ComputeVolError
from computevol.engine.deadline import ASKING_ONCE, MARGIN
from computevol.testing import Crash, Fault
from computevol.testing._faults import Trouble
from tests.proof import injection
from tests.proof.rules import Violation
from tests.proof.scheduler import with_workers

#: The share of the operations with faults that are of this kind.
_SHARE = 0.25
_CANNOT_BE_CANCELLED = ("audit", "explain", "mappings")


def maybe(world, dice, risk):
    # Dice of its own, so that a history's other choices stay as they are.
    if 0 < risk < 1:
        own = random.Random(hash(dice.getstate()[1]))
        if own.random() < _SHARE:
            return Watched(world, own)
    return None


class Watched:
    def __init__(self, world, dice):
        self._world, self._clock, self._dice = world, world.clock, dice
        #: The process ends when the call returns, as the command's does.
        self._exits = dice.random() < 0.5
        self._returned = False

    def make(self, manager, verb, args, options, wrap):
        """The outcome in a word, and the details, once no worker is left."""
        manager = with_workers(manager, self._clock, wrap)
        return self._clock.beside_workers(
            wrap(lambda: self._make(manager, verb, args, options))
        )

    def _make(self, manager, verb, args, options):
        clock, counts = self._clock, self._world.counts
        limit = (options["timeout"] or ASKING_ONCE) + MARGIN
        if verb not in _CANNOT_BE_CANCELLED and self._dice.random() < 0.4:
            cancel, after = threading.Event(), 3 * self._dice.random() ** 3
            options = options | {"cancel": cancel}
            clock.later(after, cancel.set)
            limit = min(limit, after + MARGIN)
        began, method = clock.monotonic(), getattr(manager, verb)
        ending = injection.outcome(lambda: method(*args, **options))
        if clock.monotonic() - began > limit:
            raise Violation(f"rule 14: {verb} has not ended in time")
        self._returned, underway = True, manager._parts.underway
        left = set(underway.tasks)
        counts["cancels"] += "cancel" in options and cancel.is_set()
        counts["abandoned calls"] += len(left)
        if not clock.wait_for_timer(lambda: not underway.tasks, 1000):
            raise Violation("rule 14: an abandoned call goes on for ever")
        for task in left:
            if not isinstance(
                task.error, (ComputeVolError, Crash, type(None))
            ):
                raise task.error
        return ending

    def before(self, operation, request, args):
        """Perhaps hang. Returns how the call then fails, if it does."""
        if self._exits and self._returned:
            operation.memory.saw(request, args, Trouble(Fault.CRASH))
            raise Crash("the process has ended")
        if self._dice.random() >= (0.15 if request.changes else 0.04):
            return None
        self._world.counts["hangs"] += 1
        operation.log.append((self._clock._now, f"{request.name} hangs", None))
        seconds = 45 * self._dice.random() ** 2
        if not self._exits:
            self._clock.pause(seconds)
            return None
        if not (request.changes and request.name.startswith("cinder.")):
            if not self._clock.wait_for_timer(lambda: self._returned, seconds):
                return None
            return Trouble(self._dice.choice((Fault.CRASH, Fault.CRASH_AFTER)))
        # It lands after the process has ended, which must have noted it.
        late = Trouble(Fault.LATE, self._dice.random() * 5)
        operation.memory.saw(request, args, late)
        self._clock.wait_for_timer(lambda: self._returned, 100)
        return late

"""What a step is made of."""

from __future__ import annotations

from typing import ClassVar

from computevol.engine.run import Run
from computevol.model import Mapping, Observation, Step
from computevol.policy.outcome import Ending
from computevol.policy.transitions import Change

#: Each class puts itself here.
ACTIONS: dict[Step, Action] = {}


class Action:
    step: ClassVar[Step]
    #: It is taken under the lock on the volume's export to this host.
    locks_export: ClassVar[bool] = False
    #: Or else it may keep the backend's lock that an earlier step took.
    holds_backend: ClassVar[bool] = True
    #: It has an effect, so the mapping is written first.
    needs_record: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        if "step" in vars(cls):
            ACTIONS[cls.step] = cls()

    def comes_after(self, run: Run) -> list[Run]:
        """Other mappings, which the loop brings to their goal first."""
        return []

    def check(self, run: Run, earlier: Ending) -> None:
        """Raise if one of those did not get far enough."""

    def take(self, run: Run) -> None:
        """The I/O. It folds whatever news it brings into the run."""

    def expects(self, mapping: Mapping, seen: Observation) -> Change:
        """That news, if all goes well. No I/O."""
        return mapping, seen

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        """What is certain once the step has worked. No I/O."""
        return mapping, seen

    def rehearse(self, run: Run) -> None:
        """What a dry run does in place of ``take``."""
        run.mapping, run.seen = self.expects(run.mapping, run.seen)


class InMemory(Action):
    """A step that only changes the mapping."""

    needs_record = False


class Last(Action):
    """A step after which there is no mapping."""

    def rehearse(self, run: Run) -> None:
        run.ended = True

"""Every single fault, and every pair, of one story.

A trial runs the story's command, then a sequel (the same command, recover, or
the opposite command), and then lets everything come to rest. The faults fall
in the command and in the sequel. Many leave the very same world, and what
follows from one world is tried only once.
"""

import dataclasses
import random

from computevol.testing import Fault
from tests.proof import (  # noqa: F401
    agreement,
    injection,
    instance_stories,
    repairs,
    stories,
)
from tests.proof.rules import Violation
from tests.proof.stage import KINDS, SETTLE_TIME, STORIES, TIMEOUT, Stage

SEQUELS = ("same", "recover", "opposite")
CASES = [(name, k) for name, (_, kinds) in STORIES.items() for k in kinds]


@dataclasses.dataclass
class Tally:
    singles: int = 0
    pairs: int = 0
    #: The trials that were not followed to the end, as a timeout was lost.
    excused: int = 0
    failures: list = dataclasses.field(default_factory=list)


class Trial:
    def __init__(self, case, faults):
        """``faults`` has a trouble for the number of each call that fails."""
        random.seed(0)  # the jitter of the retries
        self.stage = stage = Stage(KINDS[case[1]])
        self.story = STORIES[case[0]][0](stage)
        self.cloud, self.rules = stage.cloud, stage.rules
        self.faults = faults
        self.requests = []
        self.log = []
        self.outcomes = []
        self.late = []
        self.excused = False
        self.recorded = False
        self.memory = injection.Memory()
        self.cloud._gate.choose = self._choose
        self.cloud._gate.changed = self._changed
        self.rules.check()

    def _choose(self, request, args):
        trouble = self.faults.get(len(self.requests))
        self.requests.append(request)
        self.log.append(
            f"{request.name} {trouble}" if trouble else request.name
        )
        if len(self.requests) > 20_000:
            raise Violation("it does not come to an end")
        self.memory.saw(request, args, trouble)
        if trouble and trouble.how in injection.TIMEOUTS:
            due = self.cloud.clock.monotonic() + trouble.delay
            self.late.append((due, request, trouble.how, args[1:3]))
        return trouble

    def _changed(self, request):
        self.recorded |= request.name.startswith("store.")
        self.rules.check(request)

    def run(self, command):
        self.memory = injection.Memory()
        word, details = injection.outcome(command)
        self.excused |= bool(self.memory.lost())
        self.log.append(f"=> {word} {details if word != 'done' else ''}\n")
        self.outcomes.append(word)
        return word

    def begin(self):
        if self.run(self.story.act) == "failed" and self.story.refused:
            self.rules.refused.add(self.story.refused)
            self.rules.check()
        # An error may have set the goal back before a crash came.
        hit = sum(number < len(self.requests) for number in self.faults)
        self.intended = self.recorded and (hit < 2 or None)

    def recover(self):
        return [
            result
            for host, manager in self.stage.managers.items()
            if host not in self.stage.down
            for result in manager.recover(timeout=TIMEOUT)
        ]

    def follow(self, sequel):
        if sequel == "recover":
            return self.run(self.recover)
        if sequel == "same":
            self.rules.refused.clear()
            return self.run(self.story.act)
        if self.story.undone == self.stage.state():
            self.rules.reserved.clear()
        return self.run(self.story.opposite)

    def _insist(self, sequel):
        for _ in range(4):
            if self.follow(sequel) == "done":
                return
            self.cloud.clock.advance(SETTLE_TIME)
        raise Violation(f"'{sequel}' does not succeed")

    def end(self, sequel):
        """No more faults: go on until all is at rest, and check where."""
        story, first = self.story, self.outcomes[0]
        if story.needs_agent and sequel == "recover":
            self._insist(sequel := "same")
        elif self.outcomes[-1] != "done":
            self._insist(sequel)
        self._settle()
        if sequel == "recover" and first != "done" and story.failed is None:
            self._insist(sequel := "same")
            self._settle()
        story.afterwards()
        done = story.done() if callable(story.done) else story.done
        promised = first != "failed" and (first != "crashed" or self.intended)
        if sequel == "opposite":
            ends = [(story.undone, story.undone_holds)]
        elif sequel == "same" or promised:
            ends = [(done, story.holds)]
        else:
            ends = [(each, story.undone_holds) for each in story.failed]
            if first == "crashed" and self.intended is None:
                ends.append((done, story.holds))
        found = agreement.goals(self.cloud)
        if not any(found == goals and holds() for goals, holds in ends):
            raise Violation(f"it ends with {found}, and not as {ends}")
        self.stage.dismiss()
        agreement.check(self.cloud)

    def _settle(self):
        self.cloud.clock.advance(SETTLE_TIME)
        self._insist("recover")

    def world(self):
        """Equal for two trials only if they have the same future."""
        cloud, now = self.cloud, self.cloud.clock.monotonic()
        hosts = cloud._hosts.values()
        return repr(
            (
                self.outcomes[0],
                self.outcomes[-1] == "done",
                self.intended,
                [_timeless(row, cloud) for row in agreement.all_rows(cloud)],
                [vars(v) | _SAME for v in cloud.cinder._volumes.values()],
                cloud.cinder._array.storage,
                [(h._kernel.devices, h.mounted, h.secrets()) for h in hosts],
                [
                    (guest.state, guest._live, guest._saved, guest._closing)
                    for host in hosts
                    for guest in host.guests()
                ],
                [round(timer[0] - now) for timer in cloud.clock._timers],
                [call for due, *call in self.late if due > now],
            )
        )


_SAME = dict.fromkeys(("uuid", "since", "generation", "mark"))


def _timeless(row, cloud):
    until = row.cinder.in_doubt_until
    left = until and max(round(until - cloud.clock.time()), -1)
    cinder = dataclasses.replace(row.cinder, in_doubt_until=left)
    return vars(row) | _SAME | {"cinder": cinder}


class Sweep:
    """``share`` of the pairs are tried, chosen by ``seed``."""

    def __init__(self, case, share=1.0, seed=0):
        self.case, self.share = case, share
        self.dice = random.Random(f"{seed} {case}")
        self.tally = Tally()
        self.begun, self.followed = set(), set()

    def run(self):
        plain = self._try({}, None)
        singles = [
            (faults, self._try(faults, None))
            for faults in self._more({}, plain, 0)
        ]
        self.tally.singles += len(singles)
        for faults, trial in [({}, plain), *singles]:
            for sequel, later, start in self._sequels(faults, trial):
                if faults:
                    for pair in self._more(faults, later, start):
                        self._try(pair, sequel)
        for faults, trial in _distinct(singles):
            for pair in self._more(faults, trial, max(faults) + 1):
                self._sequels(pair, self._try(pair, None))
        return self.tally

    def _more(self, faults, requests, start):
        """These faults, with each that can be added from that call on."""
        requests = requests[0] if requests else []
        for number in range(start, len(requests)):
            for trouble in injection.troubles(requests[number], SETTLE_TIME):
                if faults and trouble.how is Fault.CRASH and number > start:
                    continue  # the same as a crash after the last change
                if not faults or self.dice.random() < self.share:
                    self.tally.pairs += bool(faults)
                    yield faults | {number: trouble}

    def _sequels(self, faults, begun):
        if begun is None or begun[1] in self.begun:
            return []
        self.begun.add(begun[1])
        return [(s, self._try(faults, s), len(begun[0])) for s in SEQUELS]

    def _try(self, faults, sequel):
        """The calls of the command and of the sequel, and the world then."""
        trial = Trial(self.case, faults)
        try:
            trial.begin()
            if sequel and not trial.excused:
                trial.follow(sequel)
            if trial.excused:
                self.tally.excused += 1
                return None
            seen = list(trial.requests), trial.world()
            if sequel and (sequel, seen[1]) not in self.followed:
                self.followed.add((sequel, seen[1]))
                trial.end(sequel)
        except Exception as error:
            if trial.memory.lost():
                self.tally.excused += 1
                return None
            self.tally.failures.append((error, sequel, trial.log))
            return None
        return seen


def _distinct(singles):
    """One of those that fail between the same two changes, and go on alike."""
    found = {}
    for faults, trial in singles:
        if trial is not None:
            (requests, world), ((number, trouble),) = trial, faults.items()
            changes = sum(each.changes for each in requests[: number + 1])
            key = (changes, trouble, tuple(requests[number + 1 :]), world)
            found.setdefault(key, (faults, trial))
    return found.values()


def report(case, failure):
    error, sequel, log = failure
    calls = ", ".join(log[:400]).replace("\n, ", "\n")
    return f"{case}, then {sequel}: {error!r}\n{calls}"

"""An operator who audits every machine, and does what is printed."""

import dataclasses
import re
import traceback

from computevol import ComputeVolError
from tests.proof import advice
from tests.states import conditions
from tests.states.agreement import disagreements
from tests.states.harm import Failure, Watch
from tests.states.openstack import Nova
from tests.states.world import CONTROLLER, World

ROUNDS = 3
_DETACH_DISK = re.compile(r"virsh detach-disk (\S+) (\w+) --persistent$")
_ID = re.compile(r"([0-9a-f]{8})-0000-4000-8000-0{12}")


@dataclasses.dataclass
class Visit:
    """What came of one state."""

    #: The first rule that was broken, in words that name no id.
    failure: str | None = None
    rounds: int = 0
    commands: int = 0
    #: The names of the findings that were seen.
    findings: set = dataclasses.field(default_factory=set)
    log: list = dataclasses.field(default_factory=list)


def visit(state):
    operator = Operator(World(state))
    done, names = operator.visit, operator.world.names
    try:
        operator.mend()
    except Failure as failure:
        done.failure = str(failure)
    done.log = [
        _ID.sub(lambda m: names.get(m[0], f"#{int(m[1], 16)}"), line)
        for line in done.log
    ]
    return done


def _in_earnest(command):
    return command.removeprefix("echo ").replace(" --dry-run", "")


def _verb(command):
    """A command, less its ids and hosts."""
    words = command.split()[1:]
    return " ".join(w for w in words if len(w) > 1 and w.count("-") < 4)


class Operator:
    def __init__(self, world):
        self.world, self.visit = world, Visit()
        self.watch, self.nova = Watch(world), Nova(world)
        self.say = self.visit.log.append

    def mend(self):
        while findings := self._audit():
            left = ", ".join(sorted({each.name for each in findings}))
            if self.visit.rounds == ROUNDS:
                raise Failure(f"no end after {ROUNDS} rounds: {left}")
            self.visit.rounds += 1
            before = self.visit.commands
            self._follow(findings)
            if self.visit.commands == before:
                raise Failure(f"no advice whose condition holds: {left}")
            self.world.cloud.clock.advance(600)
        self.watch.at_the_end()

    def _audit(self):
        wrong, findings = disagreements(self.world), []
        self.say(f"wrong: {'; '.join(wrong) or 'nothing'}")
        for name in self.world.managers:
            for each in self._call(name, "audit"):
                findings.append(each)
                self.say(
                    f"  {name} finds {each.name} of {each.volume_id}: "
                    f"{each.message.partition('. Risk')[0]}\n"
                    f"    on {each.host}: {each.next_command}"
                )
        self.visit.findings |= {each.name for each in findings}
        if wrong and not findings:
            raise Failure(f"silent, though {wrong[0]}")
        for each in findings:
            self._check(each, wrong)
        return findings

    def _check(self, finding, wrong):
        name, command = finding.name, finding.next_command
        if not wrong or finding.instance_id in self.world.neighbours:
            raise Failure(f"false alarm: {name}")
        if not command:
            raise Failure(f"no next command: {name}")
        command = _in_earnest(command)
        if command.startswith("openstack"):
            if why := self.nova.refusal(command):
                raise Failure(f"Nova refuses {_verb(command)}: {why}")
        elif not (advice.is_a_call(command) or _DETACH_DISK.match(command)):
            raise Failure(f"advice that mends nothing: {name}")
        elif (finding.host or CONTROLLER) not in self.world.managers:
            raise Failure(f"advice for a dead host: {name}")

    def _follow(self, findings):
        """Each command once, in the order in which they were printed."""
        done = set()
        for each in findings:
            command = _in_earnest(each.next_command)
            ours = command.startswith("computevol")
            anywhere = command.startswith("openstack") or not each.host
            host = CONTROLLER if anywhere else each.host
            if (host, command) in done:
                continue
            may_lose = conditions.weigh(self.world, each)
            if may_lose is None:
                self.say(f"  its condition does not hold: {command}")
                continue
            done.add((host, command))
            self.visit.commands += 1
            self.say(f"  {host}$ {command}")
            self.watch.before(may_lose, ours=ours)
            if ours:
                self._computevol(host, command)
            elif found := _DETACH_DISK.match(command):
                self._detach_disk(host, *found.groups())
            elif not self.nova.refusal(command):  # by an earlier one's effect
                self.nova.run(command)
            try:
                self.watch.after()
            except Failure as failure:
                by = f"{_verb(command)} for {each.name}"
                raise Failure(f"{failure}, by {by}") from None

    def _detach_disk(self, host, domain, target):
        if guest := self.world.hosts[host]._hypervisor.guests.get(domain):
            for drives in (guest._live, guest._saved):
                drives[:] = [d for d in drives if d.disk.target != target]

    def _computevol(self, host, command):
        verb, args, options = advice.parse(command)
        try:
            found = self._call(host, verb, *args, **options)
        except ComputeVolError as error:
            self.say(f"    {type(error).__name__}: {error}")
            return
        for each in found if isinstance(found, list) else [found]:
            if verb != "audit":
                self.say(f"    {each.outcome}: {each.message or ''}")

    def _call(self, host, verb, *args, **options):
        try:
            return getattr(self.world.managers[host], verb)(*args, **options)
        except Exception as error:
            if isinstance(error, ComputeVolError) and verb != "audit":
                raise
            self.say(traceback.format_exc())
            raise Failure(f"{verb} raises {type(error).__name__}") from error

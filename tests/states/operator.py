"""An operator who runs the first command that is printed, and audits again."""

from __future__ import annotations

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

#: The most commands for the volume, after one or two faults.
FEW = 3
#: The most commands in all, after any number.
MOST = 8
_VIRSH = re.compile(
    r"virsh (shutdown|destroy|undefine|detach-disk) (\S+)( (\w+) --\w+)?$"
)
_ID = re.compile(r"([0-9a-f]{8})-0000-4000-8000-0{12}")


@dataclasses.dataclass
class Visit:
    """What came of one state."""

    #: The first rule that was broken, in words that name no id.
    failure: str | None = None
    #: How many were run, less those for the instance's other volume.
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


def _in_earnest(finding):
    """Where to run its command, and the command."""
    command = finding.next_command.removeprefix("echo ")
    anywhere = command.startswith("openstack") or not finding.host
    host = CONTROLLER if anywhere else finding.host
    return host, command.replace(" --dry-run", "")


def _verb(command):
    """A command, less its ids and hosts."""
    words = command.split()[1:]
    return " ".join(w for w in words if len(w) > 1 and w.count("-") < 4)


class Operator:
    def __init__(self, world):
        self.world, self.visit = world, Visit()
        self.watch, self.nova = Watch(world), Nova(world)
        self.say = self.visit.log.append
        self._at = CONTROLLER if world.state.start == "controller" else None
        #: The findings whose advice was followed.
        self._followed = []
        #: The commands that have changed nothing since the last that did.
        self._futile = set()
        self._waited = False

    def mend(self):
        while chosen := self._choose():
            if len(self._followed) == MOST:
                last = sorted({each.name for each in self._followed[-3:]})
                raise Failure(f"no end: {', '.join(last)}")
            self._follow(*chosen)
        self.watch.at_the_end()
        # A controller's advice may only lead to the host that can tell.
        state = self.world.state
        few = FEW + (state.start == "controller")
        if self.visit.commands > few and state.is_simple:
            names = dict.fromkeys(each.name for each in self._followed)
            raise Failure(f"too many commands: {', '.join(names)}")

    def _choose(self):
        """A finding, and what its condition gives up. At first every machine
        is audited, and later only until one has advice to follow. The last
        command's host comes first."""
        wrong, seen = disagreements(self.world), []
        self.say(f"wrong: {'; '.join(wrong) or 'nothing'}")
        names = sorted(self.world.managers, key=lambda n: n != self._at)
        audits = (self._audit(name, wrong) for name in names)
        for findings in audits if self._followed else list(audits):
            seen += findings
            for each in findings:
                if _in_earnest(each) not in self._futile:
                    may_lose = conditions.weigh(self.world, each)
                    if may_lose is None:
                        each, may_lose = conditions.otherwise(self.world, each)
                    if may_lose is not None:
                        if _in_earnest(each) not in self._futile:
                            return each, may_lose
        if seen:
            left = sorted({each.name for each in seen})
            raise Failure(f"dead end: {', '.join(left)}")
        if "V: a retype has not ended" in wrong and not self._waited:
            # Cinder copies a volume that nobody has, and is given the time.
            self._waited = True
            self.world.cloud.clock.advance(86400)
            return self._choose()
        if wrong:
            raise Failure(f"silent, though {wrong[0]}")
        return None

    def _audit(self, name, wrong):
        findings = self._call(name, "audit")
        for each in findings:
            self.visit.findings.add(each.name)
            self.say(
                f"  {name} finds {each.name} of {each.volume_id}: "
                f"{each.message.partition('. Risk')[0]}\n"
                f"    on {each.host or 'any'}: {each.next_command}"
            )
        for each in findings:
            self._check(each, wrong)
        sibling = self.world.sibling.id
        return sorted(findings, key=lambda each: each.volume_id == sibling)

    def _check(self, finding, wrong):
        name = finding.name
        if not wrong or finding.instance_id in self.world.neighbours:
            raise Failure(f"false alarm: {name}")
        if not finding.next_command:
            raise Failure(f"no next command: {name}")
        host, command = _in_earnest(finding)
        if command.startswith("openstack"):
            if why := self.nova.refusal(command):
                raise Failure(f"Nova refuses {_verb(command)}: {why}")
        elif not (advice.is_a_call(command) or _VIRSH.match(command)):
            raise Failure(f"advice that mends nothing: {name}")
        elif host not in self.world.managers:
            raise Failure(f"advice for a host that is not there: {name}")

    def _follow(self, finding, may_lose):
        host, command = _in_earnest(finding)
        ours, changes = command.startswith("computevol"), self.watch.changes
        self._followed.append(finding)
        self.visit.commands += finding.volume_id != self.world.sibling.id
        self.say(f"  {host}$ {command}")
        self.watch.before(may_lose, ours=ours)
        if command.startswith("openstack"):
            self.nova.run(command)
        else:
            self._at = host
            (self._computevol if ours else self._virsh)(host, command)
        try:
            self.watch.after()
        except Failure as failure:
            by = f"{_verb(command)} for {finding.name}"
            raise Failure(f"{failure}, by {by}") from None
        futile = ours and changes == self.watch.changes
        self._futile = self._futile | {(host, command)} if futile else set()
        self.world.cloud.clock.advance(60)

    def _virsh(self, host, command):
        verb, domain, _, target = _VIRSH.match(command).groups()
        guest = self.world.hosts[host]._hypervisor.guests[domain]
        if verb in ("shutdown", "destroy"):
            guest.stop()
        elif verb == "undefine":
            guest.undefine()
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
            self.say(f"    {each.outcome}: {each.message or ''}")

    def _call(self, host, verb, *args, **options):
        try:
            return getattr(self.world.managers[host], verb)(*args, **options)
        except Exception as error:
            if isinstance(error, ComputeVolError) and verb != "audit":
                raise
            self.say(traceback.format_exc())
            raise Failure(f"{verb} raises {type(error).__name__}") from error

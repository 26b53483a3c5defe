"""The simulated cloud, and how each call of a manager fares in it."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import random

import greenlet

from computevol import NotFound
from computevol.adapters.guest import xml
from computevol.testing import FakeCloud, Fault
from computevol.testing._array import PROTOCOLS
from computevol.testing._faults import Trouble
from tests.proof import hangs, injection
from tests.proof.rules import Rules, Violation
from tests.proof.scheduler import Scheduler

SETTLE_TIME = 10.0
_MOST_CALLS = 20_000
_KNOWN_DISKS = {}
_UNSEEN = ("connection", "mapping")


@dataclasses.dataclass(eq=False)
class Instance:
    """What an agent knows of one."""

    id: str
    host: str
    #: None while it is shelved.
    guest: object
    #: How many of the agent's tasks are at work on it; -1 if one has it alone.
    users: int = 0
    #: Its host has rebooted, and no reconnect has succeeded since.
    cold: bool = False


@dataclasses.dataclass
class Operation:
    """One call of a manager."""

    dice: random.Random
    #: The chance that each external call fails; 1 for an outage of Cinder.
    risk: float
    boots: int
    memory: injection.Memory
    log: list
    watched: hangs.Watched | None
    calls: int = 0


def _disk_xml(spec):
    """The same few disks come up again and again."""
    key = tuple(v for k, v in vars(spec).items() if k not in _UNSEEN)
    if key not in _KNOWN_DISKS:
        _KNOWN_DISKS[key] = xml.disk_xml(spec)
    return _KNOWN_DISKS[key]


class Cloud:
    """What every kind of world has: hosts, managers, and calls that fail."""

    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        random.seed(seed)  # the jitter of the retries
        self.clock = Scheduler()
        self.shared_store = dice.random() < 0.5
        self.cloud = cloud = FakeCloud(
            shared_store=self.shared_store,
            settle_time=SETTLE_TIME,
            clock=self.clock,
        )
        self.cinder = cloud.cinder
        self.hosts = ["a", "b", "c"][: dice.choice((2, 2, 3))]
        self.managers = {host: cloud.manager(host) for host in self.hosts}
        for host in self.hosts:
            cloud.host(host)._hypervisor.disk_xml = _disk_xml
        self.boots = collections.Counter()
        self.instances = []
        self.counts = collections.Counter()
        self.log = []
        self._overloaded = False
        self._running = {}
        cloud._gate.choose = self._choose

    def rows(self, host, instance):
        store = self.cloud.host(host)._store
        return store.rows(host=host, instance_id=instance.id)

    def reboot(self, host):
        """Its processes die at their next call."""
        self.boots[host] += 1
        self.cloud.host(host).reboot()
        for instance in self.instances:
            instance.cold |= instance.host == host

    def make(self, dice, risk, host, verb, args, options):
        """One call: its outcome in a word, the details, and its memory."""
        options.setdefault("timeout", dice.choice((0, 2, 2, 5, 15)))
        log = []
        self.log.append(
            (self.clock.monotonic(), host, verb, args, options, log)
        )
        watched = hangs.maybe(self, dice, risk)
        operation = Operation(
            dice, risk, self.boots[host], injection.Memory(), log, watched
        )

        def as_part(work):
            def run():
                self._running[greenlet.getcurrent()] = operation
                try:
                    return work()
                finally:
                    del self._running[greenlet.getcurrent()]

            return run

        manager = self.managers[host]
        if watched:
            word, details = watched.make(manager, verb, args, options, as_part)
        else:
            call = functools.partial(getattr(manager, verb), *args, **options)
            word, details = injection.outcome(as_part(call))
        log.append((self.clock.monotonic(), word, details))
        self.counts["operations"] += 1
        self.counts[f"{verb} {word}"] += 1
        return word, details, operation.memory

    def _choose(self, request, args):
        operation = self._running.get(greenlet.getcurrent())
        if operation is None:
            return None
        operation.calls += 1
        if operation.calls > _MOST_CALLS:
            raise Violation("an operation does not come to an end")
        roll = operation.dice.random()
        self.clock.pause(0.3 * roll**12 + 0.001)
        watched = operation.watched
        trouble = watched and watched.before(operation, request, args)
        if operation.boots != self.boots[request.host]:
            trouble = Trouble(Fault.CRASH)
        elif trouble and trouble.how is Fault.LATE:
            return trouble  # the memory has it since the hang began
        elif operation.risk and not trouble:
            trouble = self._trouble(operation, request)
        if request.changes or trouble:
            operation.memory.saw(request, args, trouble)
            operation.log.append((self.clock._now, request.name, trouble))
            self.counts["faults"] += trouble is not None
        return trouble

    def _trouble(self, operation, request):
        dice = operation.dice
        if operation.risk == 1:
            cinder = request.name.startswith("cinder.")
            return Trouble(Fault.ERROR, patience=1) if cinder else None
        weight = 1 if request.changes else 0.3
        to_cinder = request.changes and request.name.startswith("cinder.")
        weight *= 3 if to_cinder else 1
        if dice.random() >= operation.risk * weight:
            return None
        trouble = dice.choice(injection.troubles(request, SETTLE_TIME))
        if to_cinder and self._overloaded:
            trouble = Trouble(dice.choice(injection.TIMEOUTS), patience=3)
        delay = SETTLE_TIME * 0.95 * dice.random() ** 3
        return dataclasses.replace(trouble, delay=delay)


class World(Cloud):
    """Every guest and volume is an agent's, so all must come to agree."""

    def __init__(self, seed):
        super().__init__(seed)
        dice, cloud = self.dice, self.cloud
        self.rules = Rules(cloud, self.counts)
        self.down = set()
        #: By volume, the instance that Cinder last asked to migrate it.
        self.asked_to_swap = {}
        #: The ids that the excused volumes had then.
        self.harmed = set()
        # Few protocols in one world, so that volumes meet on a backend.
        self.protocols = dice.sample(PROTOCOLS, dice.choice((1, 2, 3)))
        self.cinder.default_protocol = self.protocols[0]
        self._sharing = dice.choice((0.1, 0.3, 0.9))
        self._overloaded = dice.random() < 0.3
        pool = range(dice.choice((2, 3, 5)))
        self.volumes = [self.new_volume(dice) for _ in pool]
        for host in ("a", "a", dice.choice(self.hosts)):
            guest = cloud.boot_guest(host=host)
            self.instances.append(Instance(guest.id, host, guest))
        cloud._gate.changed = self.rules.check

    def new_volume(self, dice):
        volume = self.cloud.create_volume(
            dice.choice(self.protocols),
            multiattach=dice.random() < self._sharing,
            encrypted=dice.random() < 0.2,
        )
        self.rules.precious.add(volume)
        return volume

    def volume(self, number, dice):
        """One of the pool. A deleted one is replaced, sooner or later."""
        number %= len(self.volumes)
        if self.cinder.status(self.volumes[number]) == "deleted":
            if dice.random() < 0.7:
                self.volumes[number] = self.new_volume(dice)
        return self.volumes[number]

    def call(self, dice, risk, host, verb, *args, **options):
        """Returns the outcome in a word, and the details."""
        self._accept_risks(host, verb, args, options)
        word, details, memory = self.make(
            dice, risk, host, verb, args, options
        )
        for _, lost in memory.lost():
            self.counts["timeouts that a fault erased"] += 1
            self.excuse(*lost)
        return word, details

    def _accept_risks(self, host, verb, args, options):
        """What a host cannot know of another's unanswered call."""
        migrates = options.get("complete_migration")
        reserves = verb in ("reserve", "disconnect") and not self.shared_store
        for other in self.hosts if migrates or reserves else ():
            store = self.cloud.host(other)._store
            for row in store.rows(host=other, volume_id=args[1]):
                mistaken = (
                    reserves
                    and row.cinder.unanswered_create
                    and row.instance_id == args[0]
                )
                if other != host and (
                    mistaken or (migrates and row.cinder.export_may_remain)
                ):
                    self.counts[
                        "requests beside another host's lost call"
                    ] += 1
                    self.excuse(*args[1:])

    def call_off(self, volume_id):
        """Cinder gives up a migration that no agent has taken on."""
        new = self.cinder._volume(volume_id).migrating_to
        hosts = self.cloud._hosts.values()
        if not any(host._store.rows(volume_id=new) for host in hosts):
            with contextlib.suppress(NotFound):
                self.cinder._finish_migration(volume_id, new, True)

    def excuse(self, *ids):
        """Stop judging what happens to these volumes, or attachments'."""
        cinder = self.cinder
        for each in ids:
            if isinstance(each, str):
                if attachment := cinder._attachments.get(each):
                    each = attachment.volume_id
                if volume := cinder._volumes.get(each):
                    self.rules.excused.add(volume.storage)
                    self.rules.precious.discard(each)
                    self.harmed.add(each)

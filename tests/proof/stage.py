"""The cloud in which a story plays, and what a story says."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial

from computevol.testing import FakeCloud
from tests.proof import agreement, bystanders
from tests.proof.rules import Rules

A, B = "compute-1", "compute-2"
SETTLE_TIME = 10.0
#: Shorter than the settle time, so that a command can end while one waits.
TIMEOUT = 3.0


@dataclasses.dataclass(frozen=True)
class Kind:
    """A kind of volume, guest and cloud."""

    protocol: str = "iscsi"
    #: Another guest on the host has the same volume.
    multiattach: bool = False
    encrypted: bool = False
    #: Another guest on the host has another volume of the backend.
    neighbour: bool = False
    #: ``running``, ``slow``, ``stopped`` or ``transient``.
    guest: str = "running"
    #: Other services have devices on the same target, and a mount.
    services: bool = False
    #: Zun has the same volume on the host.
    zun: bool = False
    admin: bool = True
    shared_store: bool = True


KINDS = {
    "local": Kind("local"),
    "rbd": Kind("rbd"),
    "iscsi": Kind(),
    "fc": Kind("fibre_channel", neighbour=True),
    "nvme": Kind("nvmeof", neighbour=True),
    "nfs": Kind("nfs"),
    "shared-mount": Kind("nfs", neighbour=True),
    "multiattach": Kind(multiattach=True),
    "encrypted": Kind(encrypted=True),
    "shared-secret": Kind("rbd", multiattach=True, encrypted=True),
    "slow": Kind(guest="slow"),
    "stopped": Kind(guest="stopped"),
    "transient": Kind(guest="transient"),
    "services": Kind("fibre_channel", services=True),
    "zun": Kind(zun=True),
    "member": Kind(admin=False),
    "own-store": Kind(shared_store=False),
}


class Stage:
    """A cloud with one instance and one volume, and any bystanders."""

    def __init__(self, kind):
        self.kind = kind
        self.cloud = cloud = FakeCloud(
            settle_time=SETTLE_TIME, shared_store=kind.shared_store
        )
        self.cinder, self.rules = cloud.cinder, Rules(cloud)
        self.cinder.default_protocol = kind.protocol
        self.managers = {}
        #: The hosts that do not run recover.
        self.down = set()
        self.volume = self.new_volume()
        self.guest = cloud.boot_guest()
        self.instance = self.guest.id
        if kind.multiattach or kind.neighbour:
            theirs = self.volume if kind.multiattach else self.new_volume()
            self.manager(A).attach(cloud.boot_guest().id, theirs)
        if kind.services:
            self.admit(bystanders.backup(cloud, A, self.new_volume()))
            self.admit(bystanders.glance(cloud, A, self.new_volume()))
            self.admit(bystanders.manila(cloud, A))
        if kind.zun:
            self.admit(bystanders.zun(cloud, A, self.volume))
        self.bystanders = agreement.goals(cloud)
        if kind.guest == "slow":
            self.guest.unplug_time = TIMEOUT + 1
        elif kind.guest == "stopped":
            self.guest.stop()
        elif kind.guest == "transient":
            self.guest.undefine()

    def admit(self, bystander):
        self.rules.bystanders[bystander] = bystander.holdings()

    def dismiss(self):
        """The other services leave, so that all that is left is ours."""
        while self.rules.bystanders:
            self.rules.bystanders.popitem()[0].leave()

    def manager(self, host):
        if host not in self.managers:
            admin = self.kind.admin
            self.managers[host] = self.cloud.manager(host, admin=admin)
        return self.managers[host]

    def new_volume(self):
        volume = self.cloud.create_volume(
            multiattach=self.kind.multiattach or self.kind.zun,
            encrypted=self.kind.encrypted,
        )
        self.rules.precious.add(volume)
        return volume

    def command(self, verb, *volumes, on=A, **options):
        """A call, to be made later. ``volumes`` default to the one."""
        if not volumes and verb not in ("reconnect", "teardown"):
            volumes = (self.volume,)
        method = getattr(self.manager(on), verb)
        return partial(
            method, self.instance, *volumes, timeout=TIMEOUT, **options
        )

    def do(self, verb, *volumes, **options):
        return self.command(verb, *volumes, **options)()

    def state(self, goal=None, there=None, *, volume=None):
        """The goals of all rows, given ours on each of the two hosts."""
        return self.bystanders | {
            (host, self.instance, volume or self.volume): each
            for host, each in ((A, goal), (B, there))
            if each
        }

    def leave(self, host):
        """Detach whatever the host has a record of."""
        return [
            self.do("detach", mapping.volume_id, on=host)
            for mapping in self.manager(host).mappings(
                self.instance, debts=True
            )
        ]

    def keep_reserved(self):
        self.rules.reserved.add((self.instance, self.volume))

    def storage(self, volume=None):
        return self.cinder._volume(volume or self.volume).storage

    def lose_record(self):
        store = self.cloud.host(A)._store
        for row in store.rows(instance_id=self.instance):
            store.remove(row)
        self.rules.orphans.add(self.storage())


@dataclasses.dataclass
class Story:
    act: Callable
    #: The goals once it is done, or a function that gives them.
    done: dict | Callable
    opposite: Callable
    undone: dict
    #: The goals that a reported failure may leave. None: the places did not
    #: agree at the start, so that only the same command mends them.
    failed: list | None
    #: Whether something else is true once it is done.
    holds: Callable = lambda: True
    #: The same, once the opposite is done.
    undone_holds: Callable = lambda: True
    #: What must stay out of the guest if the command reports failure.
    refused: tuple | None = None
    #: What is done last, without faults.
    afterwards: Callable = lambda: None
    #: recover cannot finish it, so the command is always run again.
    needs_agent: bool = False


#: By name: what builds the story on a stage, and the kinds that it is told of.
STORIES = {}


def story(kinds):
    def register(build):
        STORIES[build.__name__.replace("_", "-")] = (build, kinds.split())
        return build

    return register

"""A Cinder, and as many compute hosts as a test names."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable

import fixtures

from computevol.adapters.threads import Threads
from computevol.api import VolumeManager
from computevol.model import BlockDeviceMapping, Event
from computevol.ports import Parts
from computevol.testing._cinder import FakeCinder
from computevol.testing._cinder_client import CinderClient, FakeKeys
from computevol.testing._clock import FakeClock
from computevol.testing._faults import (
    Fault,
    Gate,
    Rule,
    Trouble,
    check_pattern,
)
from computevol.testing._guest import FakeGuest, split_disks
from computevol.testing._host import Kernel
from computevol.testing._hypervisor import Hypervisor
from computevol.testing._locks import MemoryLocks
from computevol.testing._store import MemoryStore

DEFAULT_HOST = "compute-1"


class FakeHost:
    """A compute host: its devices, its libvirtd and its store."""

    def __init__(
        self, name: str, cinder: FakeCinder, store: MemoryStore
    ) -> None:
        self.name = name
        self._store = store
        self._kernel = Kernel(name, cinder._array)
        self._hypervisor = Hypervisor(self._kernel, cinder)
        self._locks = MemoryLocks(cinder._clock)

    def devices(self) -> dict[str, str | None]:
        """Each block device, and the volume that it reads now."""
        paths = self._kernel.devices
        return {path: self._hypervisor.volume_at(path) for path in paths}

    @property
    def mounted(self) -> bool:
        """Whether the share of the NFS volumes is mounted."""
        return self._kernel.mounted

    def secrets(self) -> list[str]:
        """The volumes whose keys libvirt has."""
        return list(self._hypervisor.secrets)

    def guests(self) -> list[FakeGuest]:
        return list(self._hypervisor.guests.values())

    def scan(self) -> None:
        """Bring back a device for every volume that is exported to it."""
        self._kernel.scan()

    def cut_paths(self, down: bool = True) -> None:
        """No block device can be flushed, so only force removes one."""
        self._kernel.paths_down = down

    def reboot(self) -> None:
        """Guests stop; devices and mounts go, and their paths are reused."""
        for guest in self.guests():
            if guest.running:
                guest.stop()
            for drive in guest._saved + guest._image:
                drive.stale = True
        self._kernel.reboot()


class FakeCloud(fixtures.Fixture):
    """Real managers, on a Cinder, hosts and guests that live in memory.

    :param shared_store: whether the hosts have one store, or one each.
    :param settle_time: as ``[cinder] settle_time``, and ``move_grace_time``.
    """

    def __init__(
        self,
        *,
        shared_store: bool = True,
        settle_time: float = 300.0,
        clock: FakeClock | None = None,
    ) -> None:
        super().__init__()
        self.clock = clock or FakeClock()
        self.settle_time = settle_time
        self._numbers = itertools.count(1)
        self._gate = Gate(self.clock)
        self.cinder = FakeCinder(self.clock, self._gate, self.new_id)
        self._store = MemoryStore() if shared_store else None
        self._hosts: dict[str, FakeHost] = {}
        #: Makes a volume and returns its id.
        self.create_volume = self.cinder.create_volume

    def new_id(self) -> str:
        """A UUID, which is the same in every run of a test."""
        return f"{next(self._numbers):08x}-0000-4000-8000-000000000000"

    def host(self, name: str = DEFAULT_HOST) -> FakeHost:
        """A host exists as soon as it is named."""
        if name not in self._hosts:
            store = self._store or MemoryStore()
            self._hosts[name] = FakeHost(name, self.cinder, store)
        return self._hosts[name]

    def manager(
        self,
        host: str = DEFAULT_HOST,
        *,
        on_event: Callable[[Event], None] | None = None,
        admin: bool = True,
        availability_zone: str = "nova",
        cross_az_attach: bool = True,
        max_threads: int = 1,
        adjust_disk: Callable[[str, BlockDeviceMapping], str] | None = None,
    ) -> VolumeManager:
        """Another one for the same host is like a restart of the agent.

        :param admin: whether its credentials have Cinder's admin role.
        :param max_threads: more than 1 makes the order of events vary.
        """
        machine, wrap = self.host(host), self._gate.wrap
        machine._hypervisor.adjust = adjust_disk
        client = CinderClient(self.cinder, host, admin=admin)
        return VolumeManager(
            Parts(
                store=wrap(host, "store", machine._store),
                cinder=wrap(host, "cinder", client),
                host=wrap(host, "host", machine._kernel),
                guest=wrap(host, "guest", machine._hypervisor),
                keys=wrap(host, "keys", FakeKeys()),
                locks=machine._locks,
                clock=self.clock,
                listeners=(on_event,) if on_event else (),
                host_name=host,
                zone=availability_zone,
                cross_az_attach=cross_az_attach,
                settle_time=self.settle_time,
                move_grace_time=self.settle_time,
                max_threads=max_threads,
                workers=Threads() if max_threads > 1 else None,
            )
        )

    def define_guest(
        self,
        instance_id: str | None = None,
        *,
        host: str = DEFAULT_HOST,
        name: str | None = None,
        disks: Iterable[str] = (),
    ) -> FakeGuest:
        """A stopped domain. ``disks`` are results' ``disk_xml``."""
        instance_id = instance_id or self.new_id()
        return self.host(host)._hypervisor.add(
            instance_id,
            name or f"guest-{instance_id[:8]}",
            split_disks(disks),
        )

    def boot_guest(
        self,
        instance_id: str | None = None,
        *,
        host: str = DEFAULT_HOST,
        name: str | None = None,
        disks: Iterable[str] = (),
    ) -> FakeGuest:
        """Define a domain, and start it."""
        guest = self.define_guest(
            instance_id, host=host, name=name, disks=disks
        )
        guest.start()
        return guest

    @property
    def calls(self) -> list[str]:
        """The name of each call that a manager has made, in order."""
        return self._gate.calls

    def fail(
        self,
        call: str,
        how: Fault | str = Fault.ERROR,
        *,
        times: int | None = 1,
        skip: int = 0,
        delay: float = 1.0,
        host: str | None = None,
    ) -> None:
        """Make the next call with this name fail.

        :param call: one of :attr:`calls`, or a pattern such as ``cinder.*``.
        :param times: how many such calls fail. None: until :meth:`heal`.
        :param skip: how many of them succeed first.
        :param delay: the seconds until a ``late`` or ``slow`` call lands.
        """
        check_pattern(call)
        count = math.inf if times is None else times
        trouble = Trouble(Fault(how), delay)
        self._gate.rules.append(Rule(call, trouble, count, skip, host))

    def heal(self) -> None:
        """Cancel the faults that have not happened yet."""
        self._gate.rules.clear()

"""Hosts that the product shares with Nova and with other services.

One instance is an agent's, and two are Nova's. Steps come one at a time, and
a call that timed out lands before the next call is made.
"""

import contextlib
import dataclasses
import itertools
import random

from computevol import ComputeVolError, VolumeManager
from computevol.testing._host import BLOCK
from tests.proof import advice, bystanders, nova, tuning
from tests.proof.harm import Harm
from tests.proof.rules import Violation
from tests.proof.world import SETTLE_TIME, Cloud, Instance

WEIGHTS = {
    "attach": 22,
    "detach": 8,
    "nova_detach": 4,
    "nova_swap": 4,
    "nova_migrate": 2.5,
    "nova_delete": 1,
    "reset_status": 1.5,
    "bystander": 6,
    "stale_attachment": 2,
    "stale_row": 1.5,
    "tune": 3,
    "half_a_disk": 2,
    "refresh": 4,
    "start": 5,
    "trouble_guest": 1,
    "reboot_host": 0.7,
    "back_up_store": 2,
    "restore_store": 2,
    "recover": 6,
    "repair": 5,
    "paste": 6,
}


class SharedWorld(Cloud):
    def __init__(self, seed):
        super().__init__(seed)
        dice, cloud = self.dice, self.cloud
        self.database = nova.Database()
        self.rules = Harm(cloud, self.database)
        cloud._gate.changed = self.rules.check
        for host, usual in self.managers.items():
            port = nova.Port(self.database, cloud._gate, host)
            parts = dataclasses.replace(usual._parts, nova=port)
            self.managers[host] = VolumeManager(parts)
        self.cinder._array.reuses_wwids = dice.random() < 0.5
        # Its LUNs are the addresses that go from one volume to the next.
        other = dice.choice(("iscsi", "nvmeof", "nfs", "rbd"))
        self.protocols = ["fibre_channel", other]
        self.volumes = [self.new_volume(dice) for _ in range(5)]
        #: By instance id, those that are Nova's.
        self.servers = {}
        self.instances = [self.boot(novas=n > 0) for n in range(3)]
        #: The rows that each store once had, and its host's devices then.
        self.backups = {}

    def new_volume(self, dice):
        return self.cloud.create_volume(
            dice.choice(self.protocols), multiattach=dice.random() < 0.3
        )

    def boot(self, *, novas):
        guest = self.cloud.boot_guest(host="a")
        instance = Instance(guest.id, "a", guest)
        if novas:
            self.servers[guest.id] = nova.Server(self, instance)
        return instance

    def call(self, dice, risk, host, verb, *args, **options):
        self.rules.remember()
        word, details, _ = self.make(dice, risk, host, verb, args, options)
        if risk:
            self.clock.advance(SETTLE_TIME)
        return word, details


def play(world, steps):
    """At the end the operator does all that is offered, with no faults."""
    for step in steps:
        getattr(Sharer(world, step), step.verb)()
    for host in world.hosts:
        operator = Operator(world, world.dice, 0, host)
        operator.recover()
        operator.repair()
        operator.paste()


class Operator:
    def __init__(self, world, dice, risk, host):
        self.world, self.dice, self.risk, self.host = world, dice, risk, host
        self.cloud, self.cinder = world.cloud, world.cinder
        self.rules = world.rules

    def call(self, verb, *args, on=None, **options):
        host, names = on or self.host, verb in ("attach", "detach", "refresh")
        volume = self.cinder._volumes.get(args[1]) if names else None
        self.rules.named = volume and volume.storage
        word, found = self.world.call(
            self.dice, self.risk, host, verb, *args, **options
        )
        if word == "done" and "attachment_id" not in options:
            for result in found if isinstance(found, list) else [found]:
                if getattr(result, "outcome", None) == "detached":
                    self._really_detached(host, result)
        return word, found

    def _really_detached(self, host, result):
        for each in self.cinder.attachments(result.volume_id):
            if (each.instance_id, each.host) == (result.instance_id, host):
                raise Violation(f"'detached', but Cinder keeps {each.id}")

    def chance(self, probability):
        return self.dice.random() < probability

    def recover(self):
        self.call("recover")

    def repair(self):
        word, results = self.call("repair")
        for each in results if word == "done" else ():
            name = (each.message or "").partition(":")[0]
            self.world.counts[f"finding {name}"] += name.count(" ") == 0

    def paste(self):
        """Whatever audit says to run is run."""
        scope = {}
        if self.chance(0.3):
            scope["volume_id"] = self.dice.choice(self.world.volumes)
        if self.chance(0.15):
            scope["all_hosts"] = True
        word, findings = self.call("audit", **scope)
        for finding in findings if word == "done" else ():
            self.world.counts[f"finding {finding.name}"] += 1
            if advice.is_a_call(finding.next_command):
                self.world.counts["commands pasted"] += 1
                verb, args, options = advice.parse(finding.next_command)
                self.call(verb, *args, on=finding.host, **options)


class Sharer(Operator):
    """One step of a history: one method for each of ``WEIGHTS``."""

    def __init__(self, world, step):
        self.step, self.instance = step, world.instances[step.instance]
        dice = random.Random(step.seed)
        super().__init__(world, dice, step.risk, self.instance.host)
        self.guest = self.instance.guest
        self.server = world.servers.get(self.instance.id)

    def note(self, text):
        now = self.world.clock.monotonic()
        self.world.log.append((now, self.host, text, (), {}, []))

    def any_volume(self):
        """Mostly one that can be had. Those that are stuck make way."""
        volumes = self.world.volumes
        number = self.step.volume
        volume = self.cinder._volumes[volumes[number]]
        shared = volume.multiattach and volume.status == "in-use"
        if volume.status != "available" and not shared and self.chance(0.7):
            volumes[number] = self.world.new_volume(self.dice)
        return volumes[number]

    def own_volume(self):
        """Mostly one that some place says the instance has."""
        id = self.instance.id
        known = [
            each.volume_id
            for each in self.cinder._attachments.values()
            if each.instance_id == id
        ]
        known += [
            r.volume_id for r in self.world.rows(self.host, self.instance)
        ]
        if self.server:
            known += [row["volume_id"] for row in self.server.rows()]
        known = [each for each in known if each in self.cinder._volumes]
        return self.dice.choice(known or self.world.volumes)

    def _nova(self, what, flow, dies):
        """Nova dies at a random step, or at one that it is refused."""
        if self.guest.host != self.host:
            return
        last = self.dice.randrange(1, 7) if self.chance(dies) else None
        done = 0
        with contextlib.suppress(ComputeVolError):
            for _ in itertools.islice(flow, last):
                done += 1
        self.world.database.written(self.instance.id)
        if done:
            end = f"dies after step {done}" if done == last else "ends"
            self.note(f"{self.guest.name}: Nova's {what} {end}")
            self.world.counts["flows in which Nova died"] += done == last

    def _novas_row(self):
        rows = self.server.rows() if self.server else []
        return self.dice.choice(rows) if rows else None

    def attach(self, volume=None):
        volume = volume or self.any_volume()
        if self.server:
            flow = self.server.attach(volume, cdrom=self.chance(0.2))
            self._nova(f"attach of {volume}", flow, 0.15)
            return
        storage = self.cinder._volume(volume).storage
        had = self.guest.has_disk(volume)
        if not had:
            self.rules.traits.pop((self.instance.id, storage), None)
        if self.call("attach", self.instance.id, volume)[0] == "done":
            if (self.instance.id, storage) in self.rules.detaching:
                self.rules.given(self.instance.id, storage)

    def detach(self, volume=None):
        volume = volume or self.own_volume()
        key = self.instance.id, self.cinder._volume(volume).storage
        asked_before = key in self.rules.detaching
        self.rules.detaching.add(key)
        word, _ = self.call("detach", key[0], volume, force=self.chance(0.15))
        rows = self.world.rows(self.host, self.instance)
        recorded = any(
            row.volume_id == volume for row in rows if row.unfinished
        )
        if word == "failed" and not (asked_before or recorded):
            self.rules.detaching.remove(key)
        if not self.server and self.chance(0.4):
            self.back_up_store()

    def nova_detach(self):
        if row := self._novas_row():
            what = f"detach of {row['volume_id']}"
            self._nova(what, self.server.detach(row), 0.8)

    def nova_swap(self):
        if row := self._novas_row():
            new = self.any_volume() if self.chance(0.5) else None
            what = f"swap of {row['volume_id']} to {new or 'another type'}"
            self._nova(what, self.server.swap(row, new), 0.8)

    def nova_migrate(self):
        if self._novas_row():
            there = self.dice.choice(
                [each for each in self.world.hosts if each != self.host]
            )
            flow = self.server.migrate(self.cloud.host(there))
            self._nova(f"migration to {there}", flow, 0.9)

    def nova_delete(self):
        if self.server:
            how = {
                "reaches_cinder": self.chance(0.5),
                "keeps_rows": self.chance(0.5),
            }
            self.server.delete(**how)
            if self.chance(0.3):
                self.guest.destroy()
            self.note(
                f"{self.guest.name} is deleted, {self.guest.state}: {how}"
            )
            world = self.world
            world.instances[self.step.instance] = world.boot(novas=True)

    def reset_status(self):
        volume = self.own_volume()
        status = self.dice.choice(
            ("detaching", "detaching", "attaching", "reserved", "in-use")
        )
        self.note(f"an admin resets {volume} to {status}")
        self.cinder.reset_status(volume, status)

    def bystander(self):
        here = self.rules.bystanders
        if here and self.chance(0.15 * len(here)):
            leaving = here.pop(self.dice.randrange(len(here)))
            self.note(f"{leaving.service} leaves")
            leaving.leave()
            return
        arrive = self.dice.choice(
            (bystanders.backup, bystanders.glance, bystanders.zun, None)
        )
        if arrive is None:
            here.append(bystanders.manila(self.cloud, self.host))
            self.note("Manila mounts a share")
            return
        volume = self.cinder._volume(self.own_volume())
        shared = volume.multiattach and volume.status == "in-use"
        if not (arrive is bystanders.zun and shared):
            protocols = [p for p in self.world.protocols if p in BLOCK]
            made = self.cloud.create_volume(self.dice.choice(protocols))
            volume = self.cinder._volume(made)
        here.append(arrive(self.cloud, self.host, volume.id))
        self.note(f"{here[-1].service} connects {volume.id}")

    def _forget(self, volume):
        """The array drops an export, and its address goes to the next."""
        self.rules.forgotten.add(
            (self.host, volume.storage.address(self.host))
        )
        self.cinder._array.unexport(volume.storage, self.host)
        self.note(f"the array forgets the export of {volume.id}")
        if self.chance(0.7):
            self.attach(self.cloud.create_volume("fibre_channel"))
        if self.chance(0.5):
            self.detach(volume.id)

    def stale_attachment(self):
        """One that no row holds."""
        volume = self.cloud.create_volume("fibre_channel")
        self.cinder._complete(
            self.cinder.create_attachment(volume, self.instance.id, self.host)
        )
        self._forget(self.cinder._volume(volume))

    def stale_row(self):
        """Somebody has taken a disk away by hand, and told nobody."""
        volume = self.cinder._volume(self.own_volume())
        storage, kernel = volume.storage, self.cloud.host(self.host)._kernel
        if len(volume.attachments) != 1 or self.host not in storage.exports:
            return
        if volume.attachments[0].instance_id != self.instance.id:
            return
        for drives in (self.guest._live, self.guest._saved):
            drives[:] = [
                each for each in drives if each.storage is not storage
            ]
        for device in list(kernel.devices.values()):
            if device.storage is storage:
                del kernel.devices[device.path]
        self.rules.traits.pop((self.instance.id, storage), None)
        self._forget(volume)

    def _whole_disk(self):
        """The two drives of one that the guest has, live and saved."""
        pairs = [
            (live, saved)
            for live in self.guest._live
            for saved in self.guest._saved
            if live.storage is saved.storage
        ]
        return self.dice.choice(pairs) if pairs else ()

    def tune(self):
        for drive in self._whole_disk():
            drive.rewrite(tuning.tuned(drive.element))
            key = self.instance.id, drive.storage
            self.rules.traits[key] = tuning.traits(drive.element)
            self.note(f"{self.guest.name}'s {drive.disk.target} is tuned")

    def half_a_disk(self):
        if drives := self._whole_disk():
            place = self.dice.choice(("live", "saved"))
            drive = drives[place == "saved"]
            getattr(self.guest, f"_{place}").remove(drive)
            self.note(
                f"{self.guest.name} loses its {place} {drive.disk.target}"
            )

    def _stop(self):
        """What the definition lacks is lost, with all that it had."""
        self.guest.stop()
        self._forget_traits()

    def _forget_traits(self):
        held = {
            (guest.id, drive.storage)
            for host in self.cloud._hosts.values()
            for guest in host.guests()
            for drive in guest._live + guest._saved
        }
        for key in self.rules.traits.keys() - held:
            del self.rules.traits[key]

    def refresh(self):
        if self.guest.running and self.chance(0.8):
            self.note(f"{self.guest.name}: stop")
            self._stop()
        self.call("refresh", self.instance.id, self.own_volume())
        if self.chance(0.7):
            self.start()

    def start(self):
        """Nobody starts a guest whose disks lead elsewhere."""
        guest, kernel = self.guest, self.guest._hypervisor.kernel
        guest.deaf = False
        if guest.running:
            return
        if self.instance.cold and not self.server:
            word, _ = self.call("reconnect", self.instance.id)
            self.instance.cold = word != "done"
        if all(
            each.storage and kernel.reaches(each.disk.source) is each.storage
            for each in guest._saved
        ):
            self.note(f"{guest.name}: start")
            guest.start()
        elif self.server and self.chance(0.3):
            self.nova_delete()

    def trouble_guest(self):
        self.note(f"{self.guest.name} is deaf")
        self.guest.deaf = True

    def reboot_host(self):
        self.note("the host reboots")
        self.world.reboot(self.host)
        self._forget_traits()

    def back_up_store(self):
        store = self.cloud.host(self.host)._store
        devices = self.cloud.host(self.host)._kernel.devices.values()
        addresses = {(self.host, each.address) for each in devices}
        self.world.backups[store] = store._rows, addresses
        self.note("the store is backed up")

    def restore_store(self):
        store = self.cloud.host(self.host)._store
        if store in self.world.backups:
            store._rows, addresses = self.world.backups[store]
            self.rules.restored |= addresses
            self._forget_traits()
            self.note("the store is restored")
            self.world.counts["stores restored"] += 1

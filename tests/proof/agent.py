"""What a compute agent, its guests and outsiders do: one method for each."""

import contextlib
import random

from computevol import ComputeVolError, NewVolume
from tests.proof.rules import Violation
from tests.proof.world import SETTLE_TIME


class Agent:
    """One step of a history. It makes what sense it can of the world."""

    def __init__(self, world, step, alone):
        self.world, self.step, self.alone = world, step, alone
        self.cloud, self.cinder = world.cloud, world.cinder
        self.dice = random.Random(step.seed)
        self.instance = world.instances[step.instance]

    def call(self, verb, *args, on=None, **options):
        host = on or self.instance.host
        if verb not in ("recover", "repair"):
            args = (self.instance.id, *args)
        risk = self.step.risk
        return self.world.call(self.dice, risk, host, verb, *args, **options)

    def chance(self, probability):
        return self.dice.random() < probability

    def note(self, text):
        now = self.world.clock.monotonic()
        self.world.log.append((now, self.instance.host, text, (), {}, []))
        self.world.rules.check()

    def rows(self, host=None):
        rows = self.world.rows(host or self.instance.host, self.instance)
        return [row for row in rows if row.goal != "gone"]

    def any_volume(self):
        """Mostly one that can be had."""
        number = self.step.volume
        for offset in range(3):
            volume = self.world.volume(number + offset, self.dice)
            if self.cinder.status(volume) == "available" or self.chance(0.4):
                break
        return volume

    def own_volume(self):
        """Mostly one that the instance has."""
        rows = self.world.rows(self.instance.host, self.instance)
        if rows and self.chance(0.9):
            return rows[self.step.volume % len(rows)].volume_id
        return self.world.volume(self.step.volume, self.dice)

    def allow(self, volume, host=None):
        """The guest may be given the volume from now on."""
        found = self.cinder._volumes.get(volume)
        key = (
            host or self.instance.host,
            self.instance.id,
            found and found.storage,
        )
        self.world.rules.refused.discard(key)
        return key

    def judges(self, volume):
        found = self.cinder._volumes.get(volume)
        harmed = not found or found.storage in self.world.rules.excused
        return self.alone and self.instance.guest and not harmed

    def attach(self):
        volume, guest = self.any_volume(), self.instance.guest
        if guest is None:
            self.call("reserve", volume)
            return
        key = self.allow(volume)
        rows = self.world.rows(self.instance.host, self.instance)
        fresh = all(
            volume not in (r.volume_id, r.swap.migrating_volume_id)
            for r in rows
        )
        options = {"bus": "scsi"} if self.chance(0.1) else {}
        if self.chance(0.05):
            options["delete_on_termination"] = True
            self.world.rules.precious.discard(volume)
        word, _ = self.call("attach", volume, **options)
        if self.judges(volume):
            if word == "done" and not guest.has_disk(volume):
                raise Violation("attached, but the guest has no disk")
            if word == "failed" and fresh:
                self.world.rules.refused.add(key)
                self.world.rules.check()

    def attach_many(self):
        volumes = [self.any_volume(), self.own_volume()]
        for volume in volumes:
            self.allow(volume)
        self.call("attach_many", volumes)

    def attach_new(self):
        verb = "attach" if self.instance.guest else "reserve"
        self.call(verb, NewVolume(name=f"new-{self.step.volume % 2}", size=1))

    def reserve(self):
        self.call("reserve", self.any_volume())

    def connect(self):
        self.call("connect", self.any_volume())

    def detach(self):
        volume = self.own_volume()
        word, _ = self.call("detach", volume, force=self.chance(0.15))
        if word == "done" and self.judges(volume):
            if self.instance.guest.has_disk(volume):
                raise Violation("detached, but the guest has the disk")

    def detach_many(self):
        self.call("detach_many", [row.volume_id for row in self.rows()])

    def detach_late(self):
        """A request for an attachment that may have been replaced."""
        volume = self.own_volume()
        named = [
            each.id
            for each in self.cinder.attachments(volume)
            if each.instance_id == self.instance.id
        ]
        self.world.clock.pause(self.dice.random())
        host = self.dice.choice(self.world.hosts)
        mine = any(
            named[:1] == [r.cinder.attachment_id] for r in self.rows(host)
        )
        if named and mine and host not in self.world.down:
            self.call("detach", volume, attachment_id=named[0], on=host)

    def disconnect(self):
        self.call("disconnect", self.own_volume())

    def refresh(self):
        if self.chance(0.6):
            self.stop()
        self.call("refresh", self.own_volume())
        if self.chance(0.6):
            self.start()

    def extend(self):
        volume = self.own_volume()
        if self.cinder.status(volume) == "in-use" and self.chance(0.3):
            self.cinder._volume(volume).storage.size += 1
        self.call("extend", volume)

    def swap(self):
        old, new = self.own_volume(), self.any_volume()
        if old != new:
            self.allow(new)
            self.world.rules.precious.discard(new)  # it takes the old's doom
            self.call("swap", old, new)

    def retype(self):
        old = self.own_volume()
        volume = self.cinder._volumes.get(old)
        if volume is None or volume.multiattach or volume.storage.encrypted:
            return
        if not volume.migrating_to:
            rows = [row for row in self.rows() if row.volume_id == old]
            if volume.status != "in-use" or not (rows and rows[0].at_rest):
                return
            protocol = self.dice.choice(self.world.protocols)
            self.cinder.start_migration(old, protocol)
            self.world.asked_to_swap[old] = self.instance
        if self.world.asked_to_swap[old] is not self.instance:
            return
        new = volume.migrating_to
        word, _ = self.call("swap", old, new, complete_migration=True)
        if word != "pending" and volume.migrating_to == new and self.alone:
            self.world.call_off(old)

    def recover(self):
        host = self.dice.choice(self.world.hosts)
        if host not in self.world.down:
            self.call("recover", on=host)

    def repair(self):
        self.call("repair")

    def wait(self):
        self.world.clock.pause(self.dice.random() * SETTLE_TIME * 1.5)

    def _to_guest(self, verb):
        if guest := self.instance.guest:
            with contextlib.suppress(ComputeVolError):
                getattr(guest, verb)()
                self.note(f"{guest.name}: {verb}")

    def start(self):
        instance, boots = self.instance, self.world.boots.copy()
        if instance.guest is None:
            return
        if instance.cold:
            if (
                self.call("reconnect")[0] != "done"
                or boots != self.world.boots
            ):
                return
            instance.cold = False
        guest = instance.guest
        guest.deaf, guest.unplug_time = False, 0.1
        if guest.state == "paused":
            guest.resume()
        elif not guest.running:
            self._start(guest)

    def _start(self, guest):
        drives = guest._image if guest.state == "saved" else guest._saved
        if any(d.storage in self.world.rules.excused for d in drives):
            return
        self.note(f"{guest.name}: start")
        meant = [drive.storage for drive in drives]
        guest.start()
        if [drive.storage for drive in guest._live] != meant:
            raise Violation(f"{guest.name} has started on another volume")
        for drive in guest._saved:
            drive.stale = False

    def stop(self):
        self._to_guest("stop")

    def trouble_guest(self):
        how = self.dice.choice(("pause", "save", "reboot", "slow", "deaf"))
        if guest := self.instance.guest:
            if how == "slow":
                guest.unplug_time = 6 * self.dice.random()
            elif how == "deaf":
                guest.deaf = True
            else:
                self._to_guest(how)

    def reboot_host(self):
        if all(each.users >= 0 for each in self.world.instances):
            self.note("the host reboots")
            self.world.reboot(self.instance.host)

    def scan(self):
        # Nothing can guard against a scan between our look and our delete.
        if self.alone:
            self.note("the host scans")
            self.cloud.host(self.instance.host).scan()

    def outsider(self):
        volume = self.own_volume()
        if found := self.cinder.attachments(volume):
            migrating = self.cinder._volume(volume).migrating_to
            self.world.counts["volumes that an outsider harmed"] += 1
            self.world.excuse(volume, migrating)
            if self.chance(0.3):
                self.note(f"an outsider deletes volume {volume}")
                self.cinder.delete_volume(volume)
            else:
                victim, keep = self.dice.choice(found).id, self.chance(0.3)
                self.note(f"an outsider deletes attachment {victim}, {keep=}")
                self.cinder.delete_attachment(victim, keep_export=keep)

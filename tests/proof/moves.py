"""The agent's longer flows, for which it keeps an instance to itself."""

from computevol import ComputeVolError
from tests.proof.agent import Agent
from tests.proof.rules import Violation
from tests.proof.world import SETTLE_TIME, Instance

EXCLUSIVE = ("migrate", "evacuate", "shelve", "unshelve", "rebuild")


class Mover(Agent):
    def insist(self, verb, *args, until=("done", "pending"), **options):
        """Repeat a call until it is at least recorded."""
        for _ in range(12):
            word, details = self.call(verb, *args, **options)
            if word in until:
                return details
            if word == "failed" and not details.retryable:
                break
            self.world.clock.pause(SETTLE_TIME / 4)
        return None

    def _leave(self, host):
        """The domain is gone from there, so its volumes go."""
        for _ in range(40):
            rows = sorted(
                self.rows(host), key=lambda row: not row.swap.old_volume_id
            )
            if not rows:
                return
            self.call(
                "detach",
                rows[0].volume_id,
                attachment_id=rows[0].cinder.attachment_id,
                on=host,
            )
            self.world.clock.pause(0.5)
        raise Violation(f"the instance cannot leave {host}")

    def _elsewhere(self):
        world = self.world
        hosts = set(world.hosts) - world.down - {self.instance.host}
        return self.dice.choice(sorted(hosts)) if hosts else None

    def _settled(self, *goals):
        """An agent moves nothing while one of its requests is open."""
        rows = self.world.rows(self.instance.host, self.instance)
        harmed = self.world.rules.excused
        return all(
            row.release_pending
            or (
                row.goal in goals
                and not row.has_work
                and (volume := self.cinder._volumes.get(row.volume_id))
                and volume.storage not in harmed
                and not volume.migrating_to
            )
            for row in rows
        )

    def _connect_all(self, host, **options):
        """The disks' XML there, or None."""
        disks = []
        for row in self.rows():
            self.allow(row.volume_id, host)
            if host != self.instance.host:
                options["moving_from"] = row.public()
            result = self.insist(
                "connect", row.volume_id, on=host, until=("done",), **options
            )
            if result is None:
                return None
            disks.append(result.disk_xml)
        return disks

    def _arrive(self, host, guest):
        instance, source = self.instance, self.instance.host
        instance.host, instance.guest, instance.cold = host, guest, False
        self.note(f"{guest.name} is here now")
        for row in self.rows():
            self.insist("attach", row.volume_id)
        if source != host:
            self._leave(source)

    def _define(self, host, disks):
        guest = self.cloud.define_guest(
            self.instance.id, host=host, disks=disks
        )
        self._start(guest)
        return guest

    def migrate(self):
        """Live if the guest runs, and otherwise cold."""
        guest, host = self.instance.guest, self._elsewhere()
        if not (guest and host and self._settled("attached")):
            return
        disks = self._connect_all(host)
        if disks is None or guest.state == "saved" or self.chance(0.2):
            self._leave(host)
        elif guest.running:
            try:
                moved = guest.migrate(self.cloud.host(host), disks)
            except ComputeVolError:
                self._leave(host)
            else:
                self._arrive(host, moved)
        else:
            guest.destroy()
            self._arrive(host, self._define(host, disks))

    def evacuate(self):
        world, instance = self.world, self.instance
        guest, source, host = instance.guest, instance.host, self._elsewhere()
        if not (guest and host and self.alone and self._settled("attached")):
            return
        self.note("the host dies")
        world.reboot(source)
        world.down.add(source)
        guest.destroy()
        disks = self._connect_all(host, fenced=source)
        if disks is None:
            self._leave(host)
            self._leave(source)
            self._arrive(host, self._define(host, []))
        else:
            self._arrive(host, self._define(host, disks))
        if self.step.risk:
            # The delete of its attachment may have timed out, and land late.
            world.clock.pause(SETTLE_TIME)
        world.down.remove(source)

    def shelve(self):
        guest = self.instance.guest
        if guest and self._settled("attached", "connected", "reserved"):
            guest.destroy()
            self.instance.guest = None
            self.note(f"{guest.name} is shelved")
            for row in self.rows():
                self.insist("disconnect", row.volume_id)

    def unshelve(self):
        host = self.instance.host
        host = (self.chance(0.5) and self._elsewhere()) or host
        if self.instance.guest or not self._settled("reserved", "connected"):
            return
        disks = self._connect_all(host)
        if disks is not None:
            self._arrive(host, self._define(host, disks))
        elif host != self.instance.host:
            self._leave(host)

    def rebuild(self):
        """Delete the instance, and boot another in its place."""
        old = self.instance
        if old.guest:
            old.guest.destroy()
        old.guest = None
        self.note(f"{old.id} is deleted")
        self.insist("teardown")
        self._leave(old.host)
        self.instance = new = Instance(self.cloud.new_id(), old.host, None, -1)
        self.world.instances[self.step.instance] = new
        _, result = self.call("connect", self.any_volume())
        disk = getattr(result, "disk_xml", None)
        if disk is None:
            self._leave(new.host)
        self._arrive(new.host, self._define(new.host, [disk] if disk else []))
        new.users = 0

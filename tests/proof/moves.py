"""The agent's longer flows, for which it keeps an instance to itself."""

import contextlib

from computevol import ComputeVolError
from tests.proof.agent import Agent
from tests.proof.rules import Violation
from tests.proof.world import SETTLE_TIME, Instance

EXCLUSIVE = ("migrate", "evacuate", "shelve", "unshelve", "rebuild", "move")


class Mover(Agent):
    def insist(self, verb, *args, until=("done", "pending"), **options):
        """Repeat a call until it is at least recorded."""
        for _ in range(12):
            word, details = self.call(verb, *args, **options)
            if word in until and "may be recorded" not in str(details):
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

    def _must(self, host, verb, *args):
        """Until it has taken effect, and in the end with no faults."""
        for risk in (self.step.risk, self.step.risk, 0, 0, 0, 0):
            word, details = self.world.call(self.dice, risk, host, verb, *args)
            if word == "done":
                break
            self.world.clock.pause(SETTLE_TIME / 2)
        return details

    def move(self):
        """With the calls for a whole instance, whatever is pending. The agent
        may die before it ends the move, which is then left to recover."""
        instance, world, host = self.instance, self.world, self._elsewhere()
        guest, source = instance.guest, instance.host
        if not (guest and host) or guest.state == "saved" or instance.cold:
            return
        if world.rows(host, instance) or self._is_harmed():
            return
        if not guest.running:
            guest.destroy()
            guest = instance.guest = None
        word, handover = self.call("begin_move", host)
        word, results = (
            world.call(
                self.dice, self.step.risk, host, "prepare_move", handover
            )
            if word == "done"
            else (word, None)
        )
        arrived = None
        if word == "done" and self.chance(0.85) and not self._is_harmed():
            for each in results:
                self.allow(each.volume_id, host)
            disks = [each.disk_xml for each in results]
            with contextlib.suppress(ComputeVolError):
                arrived = (
                    guest.migrate(self.cloud.host(host), disks)
                    if guest
                    else self._define(host, disks)
                )
        if arrived:
            instance.host, instance.guest = host, arrived
            self.note(f"{arrived.name} is here now")
        if self.chance(0.3) and self.alone:
            world.counts["moves that were left to recover"] += 1
            world.clock.pause(SETTLE_TIME)
            for each in (host, source, host, source):
                self._must(each, "recover")
            if any(
                r.move for h in world.hosts for r in world.rows(h, instance)
            ):
                if not self._is_harmed():
                    raise Violation("recover has not ended a move")
        for each in (host, source):
            self._must(
                each, "finish_move" if arrived else "abort_move", instance.id
            )
        if instance.guest is None:
            self._must(source, "shelve", instance.id)

    def _is_harmed(self):
        """Whether an outsider or Cinder has a hand in one of its volumes."""
        for host in self.world.hosts:
            for row in self.world.rows(host, self.instance):
                volume = self.cinder._volumes.get(row.volume_id)
                if not row.is_of_a_move and (
                    volume is None
                    or volume.migrating_to
                    or volume.storage in self.world.rules.excused
                ):
                    return True
        return False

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

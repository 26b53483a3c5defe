"""The end of a history: faults stop, and everything must come to rest."""

from tests.proof import agreement
from tests.proof.rules import Violation
from tests.proof.world import SETTLE_TIME


def come_to_rest(world):
    def call(host, verb, *args, **options):
        return world.call(
            world.dice, 0, host, verb, *args, timeout=5, **options
        )

    for instance in world.instances:
        if guest := instance.guest:
            guest.deaf, guest.unplug_time = False, 0.1
            if guest.state == "paused":
                guest.resume()
            elif guest.state == "saved":
                guest.stop()
    for turn in range(6):
        world.clock.advance(SETTLE_TIME)
        for volume in list(world.cinder._volumes.values()):
            if volume.migrating_to:
                world.call_off(volume.id)
        for host in world.hosts:
            if world.cloud.host(host)._store.rows(host=host, unfinished=True):
                call(host, "recover")
        for instance in world.instances:
            if instance.cold:
                word, _ = call(instance.host, "reconnect", instance.id)
                instance.cold = word != "done"
        _give_up_the_harmed(world, call)
        if turn > 0:
            _make_way(world, call)
        if not any(row.unfinished for row in agreement.all_rows(world.cloud)):
            if not any(instance.cold for instance in world.instances):
                break
    world.clock.advance(SETTLE_TIME)
    _clear_away_the_harmed(world)
    for row in agreement.all_rows(world.cloud):
        volume = world.cinder._volumes.get(row.volume_id)
        if volume and row.volume.size not in (None, volume.storage.size):
            call(row.host, "repair", row.instance_id, volume_id=row.volume_id)
    agreement.check(world.cloud)


def _make_way(world, call):
    """End what waits, rightly, for another instance to give a volume up."""
    rows = agreement.all_rows(world.cloud)
    waiting = {
        r.volume_id for r in rows if r.unfinished and r.volume.multiattach
    }
    migrating = {
        r.swap.migrating_volume_id: r.instance_id
        for r in rows
        if r.swap.migrating_volume_id
    }
    for row in rows:
        newcomer = migrating.get(row.volume_id) not in (None, row.instance_id)
        # Cinder reserves no multiattach volume beside another's reservation.
        blocks = row.state == "reserved" and row.volume_id in waiting
        # A disconnect of an attach that Cinder had yet to refuse.
        hopeless = (row.goal, row.attachment_ids) == ("reserved", ()) and (
            world.cinder.status(row.volume_id) == "deleted"
            or any(
                each.instance_id != row.instance_id
                for each in world.cinder.attachments(row.volume_id)
            )
        )
        waits = {
            "waits for another's reservation": blocks,
            "waits for a volume that cannot be had": hopeless,
            "waits for a migration's volume": newcomer,
        }
        world.counts.update(name for name, so in waits.items() if so)
        if any(waits.values()):
            call(row.host, "detach", row.instance_id, row.volume_id)


def _harmed(world, volume_id):
    volume = world.cinder._volumes.get(volume_id)
    excused = volume and volume.storage in world.rules.excused
    return excused or volume_id in world.harmed


def _give_up_the_harmed(world, call):
    """Whatever has been done to a volume, a forced detach must end it."""
    for row in agreement.all_rows(world.cloud):
        if _harmed(world, row.volume_id):
            ids = (row.instance_id, row.volume_id)
            call(row.host, "detach", *ids, force=True)
            # A create that nobody remembers may have made a second attachment.
            volume = world.cinder._volumes.get(row.volume_id)
            if volume and any(
                (each.instance_id, each.host) == (row.instance_id, row.host)
                for each in volume.attachments
            ):
                call(row.host, "detach", *ids, force=True)


def _clear_away_the_harmed(world):
    """What the harm has left in Cinder and on hosts is not the product's."""
    cinder, harmed = world.cinder, world.rules.excused
    for host in world.cloud._hosts.values():
        for guest in host.guests():
            for drive in guest._live + guest._saved:
                if drive.storage in harmed:
                    raise Violation(f"{guest.name} keeps {drive.storage}")
        for device in list(host._kernel.devices.values()):
            unexported = not host._kernel.reaches(device.path)
            if device.storage in harmed and (device.unasked or unexported):
                del host._kernel.devices[device.path]
    for volume in list(cinder._volumes.values()):
        if volume.storage in harmed:
            cinder.delete_volume(volume.id)
    for storage in harmed:
        cinder._array.unexport_all(storage)

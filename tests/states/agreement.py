"""Whether the places agree, judged from the fakes and Nova's rows alone.

Nothing on a dead host counts, as nobody can see it, nor the connection info
that an evacuation replaces. Nor does what Nova makes anew at each start of a
guest: a stopped domain's disks, and their devices.
"""

from computevol.model import GIB
from tests.states.world import connection_of

_OVER = ("error", "failed", "cancelled", "completed", "confirmed", "done")
_ADDRESS = ("target", "target_lun", "name")


def reaches(guest, drive):
    return guest._hypervisor.kernel.reaches(drive.disk.source)


def home_of(world):
    """The name of the host that ought to have the instance's volumes."""
    server = world.server
    gone = server["deleted"] or server["vm_state"] == "shelved_offloaded"
    return None if gone else server["host"]


def disagreements(world):
    """In words. None of them has an id, so that they can be grouped."""
    found = list(_of_instance(world))
    for storage in filter(None, (world.old, world.new, world.sibling)):
        name = world.names[storage.id]
        found += [f"{name}: {each}" for each in of_volume(world, storage)]
    return found


def _of_instance(world):
    server = world.server
    if server["deleted"]:
        return
    if server["task_state"] or server["vm_state"] == "building":
        yield "Nova's task has not ended"
    moves = world.database.select("migrations", instance_uuid=world.instance)
    if any(each["status"] not in _OVER for each in moves):
        yield "a migration has not ended"
    if world.dead and world.dead.name == server["host"] and world.guests():
        yield "a domain is in the way of an evacuation"
    yield from cannot_go_on(world)


def cannot_go_on(world):
    """What is wrong with every volume of the instance at once."""
    server, defined = world.server, [each.host for each in world.guests()]
    if server["deleted"] or not world.rows():
        return
    if home_of(world) in world.hosts.keys() - defined:
        yield "Nova's host has no domain"
    runs = any(g.running and g.host == server["host"] for g in world.guests())
    if not (server["launched_at"] or runs):
        yield "an instance that Nova will never start has a row"


def of_volume(world, storage):
    volume, home = world.volume_of(storage), home_of(world)
    rows = world.database.mappings(volume_id=volume.id) if volume else []
    if rows and world.server["deleted"]:
        yield "a deleted instance has a row"
    elif rows:
        yield from _of_row(rows, volume, home, alive=home in world.hosts)
    elif volume and volume.attachments:
        yield "an attachment has no row"
    # Cinder's own failure is no matter of an attachment's.
    elif volume and volume.status not in ("available", "error"):
        yield "a volume that nobody has is not available"
    if volume and volume.migrating_to:
        yield "a retype has not ended"
    if not volume and world.database.mappings(volume_id=storage.id):
        if storage.id not in world.cinder._volumes:
            yield "a row names a deleted volume"
    for name, host in world.hosts.items():
        guest = host._hypervisor.guests.get(world.instance)
        if rows and name == home:
            if guest and guest.running:
                yield from _of_running_guest(guest, storage)
        else:
            yield from _of_leftovers(host, guest, storage)


def _of_row(rows, volume, home, *, alive):
    row, *others = rows
    if others:
        yield "it has two rows"
    if row["volume_size"] not in (None, volume.storage.size):
        yield "the row has another size"
    if len(volume.attachments) > 1:
        yield "it has a second attachment"
    named = [a for a in volume.attachments if a.id == row["attachment_id"]]
    if not named:
        yield "the row names no attachment of Cinder's"
        return
    (held,), ours = named, connection_of(row)
    if held.host != home:
        yield "the attachment is not on Nova's host"
    elif home and held.status != "attached":
        yield "the attachment is not complete"
    elif (home and not ours and (alive or row["boot_index"] != 0)) or (
        alive and not _same_address(ours, held.connection)
    ):
        yield "the row lacks the attachment's connection info"
    elif alive and home not in volume.storage.exports:
        yield "the attachment has no export"
    if volume.status != ("in-use" if home else "reserved"):
        yield "the status is wrong"


def _same_address(one, other):
    return all(one.data.get(key) == other.data.get(key) for key in _ADDRESS)


def _of_running_guest(guest, storage):
    live = [each for each in guest._live if each.storage is storage]
    saved = [each for each in guest._saved if each.storage is storage]
    if len(live) != 1:
        yield "the running guest lacks the disk"
    if len(saved) != 1:
        yield "the definition lacks the disk"
    if any(reaches(guest, each) is not storage for each in live + saved):
        yield "the disk does not lead to the volume"
    if any(each.mirror for each in live):
        yield "a copy has not ended"
    if any(each.capacity != storage.size * GIB for each in live):
        yield "the guest sees another size"


def _of_leftovers(host, guest, storage):
    drives = guest._live + guest._saved if guest else ()
    if any(storage in (each.storage, each.mirror) for each in drives):
        yield "a domain has a disk that is not its own"
    if any(each.storage is storage for each in host._kernel.devices.values()):
        yield "a host has a device that is left over"

"""What no advice may bring about, watched from the fakes' own state."""

from tests.states import agreement
from tests.states.agreement import reaches


class Failure(Exception):
    """Its text has no id, so that failures can be grouped by it."""


def open_disks(world):
    """Each volume's storage that a running guest of the instance can use,
    with that guest's host."""
    return {
        (guest.host, storage)
        for guest in world.guests()
        for drive in guest._live
        if (storage := reaches(guest, drive)) is drive.storage
    }


class Watch:
    """Looks after each change of ours, and after each command."""

    def __init__(self, world):
        self.world, self.failure = world, None
        #: How many of our calls have changed one of the four places.
        self.changes = 0
        self._attachments = set(world.cinder._attachments)
        self._neighbours = self._of_neighbours()
        self._exports = self._accounted_exports()
        self._latest = self._with_latest_data()
        self._open, self._sibling, self._may_lose = set(), None, set()
        world.cloud._gate.changed = self._changed

    def before(self, may_lose, *, ours):
        """``may_lose`` has the disks that the operator means to give up."""
        world = self.world
        self._open, self._may_lose = open_disks(world), may_lose
        self._attachments = set(world.cinder._attachments)
        whole = ours and not (
            any(agreement.of_volume(world, world.sibling))
            or any(agreement.cannot_go_on(world))
        )
        self._sibling = whole and self._of_sibling()

    def after(self):
        if self.failure:
            raise self.failure
        self._check_disks()
        if self._of_neighbours() != self._neighbours:
            raise Failure("harm: a neighbour has changed")
        if self._sibling and self._sibling != self._of_sibling():
            raise Failure("harm: the instance's other volume has changed")
        self._exports |= self._accounted_exports()

    def at_the_end(self):
        world = self.world
        for host, storage in self._exports - self._accounted_exports():
            if host in storage.exports and world.volume_of(storage):
                raise Failure("an export has outlived its attachment")
        if world.server["launched_at"] and not world.server["deleted"]:
            if not world.database.mappings(volume_id=world.sibling.id):
                raise Failure("harm: the instance has lost its other volume")
        if self._latest and not world.server["deleted"]:
            volume = world.volume_of(self._latest)
            if not (volume and world.database.mappings(volume_id=volume.id)):
                raise Failure("harm: Nova does not name the latest data")

    def _changed(self, request):
        """The product would catch an exception, so it is kept for later."""
        self.changes += not request.name.startswith(("store", "nova.check"))
        try:
            self._check_disks()
            self._check_rows()
        except Failure as failure:
            self.failure = self.failure or Failure(
                f"{failure}, at {request.name}"
            )

    def _check_rows(self):
        now = set(self.world.cinder._attachments)
        gone, self._attachments = self._attachments - now, now
        for each in gone:
            if self.world.database.mappings(attachment_id=each):
                raise Failure("harm: Nova's row names a deleted attachment")

    def _check_disks(self):
        world, now = self.world, open_disks(self.world)
        for host, storage in self._open - now - self._may_lose:
            # A copy that is ready has all that the guest wrote.
            if not (storage is world.old and self._has_pivoted(host)):
                raise Failure("harm: a running guest has lost a disk")
        ours = (world.old, world.new, world.sibling)
        for host, storage in now - self._open:
            if storage not in ours:
                raise Failure("harm: the guest has a neighbour's volume")
            # No host can know of another's guest but by its attachment.
            known = now & self._accounted_exports()
            if any(s is storage and h != host for h, s in known):
                raise Failure("harm: a second guest writes to a volume")

    def _has_pivoted(self, host):
        shapes = [self.world.state.guest(s) for s in self.world.state.swapping]
        mirrored = any(each.mirror for each in shapes)
        return mirrored and (host, self.world.new) in open_disks(self.world)

    def _with_latest_data(self):
        """The storage that Nova's row must name in the end: that which the
        guest on Nova's host was last given in the row's place."""
        world, state = self.world, self.world.state
        shape = state.guest("home")
        if state.row == "none" or not agreement.home_of(world):
            return None
        if not world.server["launched_at"]:
            return None
        if shape and "new" in (shape.live, shape.saved):
            return world.new
        if state.disk == "root" and state.row != "new":
            return None if shape and shape.mirror else world.old
        return None

    def _accounted_exports(self):
        cinder = self.world.cinder
        return {
            (each.host, cinder._volume(each.volume_id).storage)
            for each in cinder._attachments.values()
            if each.host in self.world.hosts
        }

    def _of_neighbours(self):
        world = self.world
        return [
            (
                tuple(world.database.instance(id)),
                [self._traces(storage, id) for storage in volumes],
            )
            for id, (_, volumes) in world.neighbours.items()
        ]

    def _of_sibling(self):
        return self._traces(self.world.sibling, self.world.instance)

    def _traces(self, storage, instance):
        """All that any place has of a volume."""
        world, volume = self.world, self.world.volume_of(storage)
        found = [
            volume and volume.status,
            volume and [(a.id, a.status, a.host) for a in volume.attachments],
            dict(storage.exports),
            list(map(tuple, world.database.mappings(volume_id=storage.id))),
        ]
        for host in world.hosts.values():
            devices = host._kernel.devices.values()
            found += [d.path for d in devices if d.storage is storage]
            if guest := host._hypervisor.guests.get(instance):
                found += [
                    (drive.element, reaches(guest, drive), drive.leaving)
                    for drive in guest._live + guest._saved
                    if drive.storage is storage
                ]
        return found

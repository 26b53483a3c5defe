"""What had happened when the release left each store in ``rows/``.

A story brings a fake cloud to that moment, and returns where each volume
must stand after ``recover``. The fakes' ids are the same in every run.
"""

import contextlib
import json

import pytest

from computevol import NewVolume, Pending
from computevol.testing import Crash

STORIES = {}
HERE = ["compute-1"]
ELSEWHERE = "compute-2"
#: The volume's status, its attachments' hosts, the hosts that it is exported
#: to, whether this host has its device, whether the guest has the disk, and
#: the states of its mappings.
ATTACHED = ("in-use", HERE, HERE, True, True, ["attached"])
CONNECTED = ("in-use", HERE, HERE, True, False, ["connected"])
RESERVED = ("reserved", [None], [], False, False, ["reserved"])
FREE = ("available", [], [], False, False, [])
DELETED = ("deleted", [], [], False, False, [])


def story(tell):
    STORIES[tell.__name__] = tell
    return tell


class World:
    """``make_manager(host)`` gives one that has Nova's tables too."""

    def __init__(self, cloud, cell, make_manager):
        self.cloud, self.cinder, self.cell = cloud, cloud.cinder, cell
        self.manager = make_manager("compute-1")
        self.elsewhere = make_manager(ELSEWHERE)
        self.guest = cloud.boot_guest()

    def attached(self, volume=None, **options):
        volume = volume or self.cloud.create_volume()
        self.manager.attach(self.guest.id, volume, **options)
        return volume

    def novas(self):
        volume = self.cloud.create_volume()
        self.cloud.manager().attach(self.guest.id, volume)  # as nova-compute
        (held,) = self.cinder.attachments(volume)
        info = {"driver_volume_type": "iscsi", "data": held.connection.data}
        self.cell.instance(self.guest.id, host="compute-1")
        self.cell.mapping(
            self.guest.id,
            volume,
            attachment_id=held.id,
            volume_size=1,
            connection_info=json.dumps(info),
        )
        return volume

    def crash(self, call, operation, *args, how="crash", **options):
        self.cloud.fail(call, how)
        with pytest.raises(Crash):
            getattr(self.manager, operation)(self.guest.id, *args, **options)

    def time_out(self, call, operation, volume):
        self.cloud.fail(call, "late", delay=30)
        with contextlib.suppress(Pending):
            getattr(self.manager, operation)(self.guest.id, volume, timeout=0)
        assert call in self.cloud.calls

    def place(self, volume):
        """Where the volume stands, but for its mappings."""
        return (
            self.cinder.status(volume),
            [each.host for each in self.cinder.attachments(volume)],
            self.cinder.exports(volume),
            volume in self.cloud.host().devices().values(),
            self.guest.has_disk(volume),
        )

    def describe(self):
        """All that a store refers to, as JSON data."""
        return {
            "cinder": {
                volume: [
                    f"{each.id} {each.status} {each.host}"
                    for each in self.cinder.attachments(volume)
                ]
                for volume in self.cinder.volumes()
            },
            "devices": self.cloud.host().devices(),
            "disks": self.guest.disks(),
            "saved disks": self.guest.disks(saved=True),
        }


@story
def at_rest(w):
    reserved, connected = w.cloud.create_volume(), w.cloud.create_volume()
    w.manager.reserve(w.guest.id, reserved, availability_zone="nova")
    w.manager.connect(w.guest.id, connected, bus="scsi", tag="logs")
    ends = {reserved: RESERVED, connected: CONNECTED}
    for kind in ({"encrypted": True}, {"read_only": True}):
        ends[w.attached(w.cloud.create_volume(**kind))] = ATTACHED
    ends[w.attached(read_only=True)] = ATTACHED
    for protocol in ("rbd", "nfs"):
        volume = w.attached(w.cloud.create_volume(protocol))
        ends[volume] = ("in-use", HERE, HERE, False, True, ["attached"])
    return ends


@story
def attaching(w):
    volume = w.cloud.create_volume("fibre_channel", multiattach=True)
    w.crash("guest.plug", "attach", volume)
    return {volume: ATTACHED}


@story
def unanswered_create(w):
    volume = w.cloud.create_volume()
    w.crash("cinder.create", "attach", volume, how="crash-after")
    return {volume: ATTACHED}


@story
def unanswered_reserve(w):
    volume = w.cloud.create_volume()
    w.crash("cinder.create", "reserve", volume, how="crash-after")
    return {volume: RESERVED}


@story
def late_create(w):
    volume = w.cloud.create_volume()
    w.time_out("cinder.create", "attach", volume)
    return {volume: ATTACHED}


@story
def failed_export(w):
    volume = w.cloud.create_volume()
    w.cloud.fail("cinder.create", "driver-error", times=None)
    w.crash("cinder.unexport", "attach", volume, timeout=0)
    w.cloud.heal()
    return {volume: FREE}


@story
def detaching(w):
    volume = w.attached()
    w.crash("guest.unplug", "detach", volume)
    return {volume: FREE}


@story
def disconnecting(w):
    volume = w.attached()
    w.crash("host.disconnect", "disconnect", volume)
    return {volume: RESERVED}


@story
def releasing(w):
    volume = w.attached()
    w.crash("cinder.delete", "detach", volume)
    return {volume: FREE}


@story
def late_delete(w):
    volume = w.attached()
    w.guest.stop()
    w.time_out("cinder.delete", "detach", volume)
    return {volume: FREE}


@story
def forced(w):
    volume = w.attached()
    w.cloud.host().cut_paths()
    w.crash("host.disconnect", "detach", volume, force=True)
    return {volume: FREE}


@story
def swap_copying(w):
    old, new = w.attached(), w.cloud.create_volume()
    w.crash("guest.copy", "swap", old, new, how="crash-after")
    # The release completed the attachment before it began the copy.
    w.cinder._complete(w.cinder.attachments(new)[0].id)
    return {old: FREE, new: ATTACHED}


@story
def swap_pivoted(w):
    old, new = w.attached(), w.cloud.create_volume()
    w.crash("host.disconnect", "swap", old, new)
    return {old: FREE, new: ATTACHED}


@story
def migration(w):
    old = w.attached()
    new = w.cinder.start_migration(old)
    w.crash(
        "cinder.finish_migration", "swap", old, new, complete_migration=True
    )
    return {old: ATTACHED}


@story
def refresh(w):
    volume = w.attached()
    w.guest.stop()
    w.crash("host.disconnect", "refresh", volume)
    return {volume: ATTACHED}


@story
def extend(w):
    volume = w.attached()
    w.cinder.extend(volume, 2)
    w.crash("host.extend", "extend", volume)
    return {volume: ATTACHED}


@story
def new_volume(w):
    snapshot = w.cinder.create_snapshot(w.cloud.create_volume())
    recipe = NewVolume(
        name="data", size=1, snapshot_id=snapshot, volume_type="fast"
    )
    w.crash("cinder.create_volume", "attach", recipe, how="crash-after")
    _, made = w.cinder.volumes()
    return {made: ATTACHED}


@story
def new_volume_unready(w):
    recipe = NewVolume(name="root", size=1, image_id=w.cloud.new_id())
    w.crash("cinder.volume", "attach", recipe)
    (made,) = w.cinder.volumes()
    return {made: ATTACHED}


@story
def teardown(w):
    volume = w.attached(delete_on_termination=True)
    w.guest.destroy()
    w.crash("host.disconnect", "teardown")
    return {volume: DELETED}


@story
def teardown_released(w):
    volume = w.attached(delete_on_termination=True)
    w.guest.destroy()
    w.crash("cinder.delete_volume", "teardown")
    return {volume: DELETED}


@story
def moving(w):
    volume, both = w.cloud.create_volume(), [ELSEWHERE, *HERE]
    w.cinder.create_attachment(volume, w.guest.id, ELSEWHERE)
    w.cinder.reset_status(volume, "in-use")
    w.crash(
        "cinder.create",
        "attach",
        volume,
        moving_from=ELSEWHERE,
        how="crash-after",
    )
    return {volume: ("in-use", both, sorted(both), True, True, ["attached"])}


@story
def evacuating(w):
    volume = w.cloud.create_volume()
    w.cinder.create_attachment(volume, w.guest.id, ELSEWHERE)
    w.crash(
        "host.connect",
        "attach",
        volume,
        moving_from=ELSEWHERE,
        fenced=ELSEWHERE,
    )
    return {volume: ATTACHED}


@story
def fenced(w):
    volume = w.attached()
    w.guest.destroy()
    w.elsewhere.connect(
        w.guest.id, volume, moving_from="compute-1", fenced="compute-1"
    )
    return {volume: ("in-use", [ELSEWHERE], [ELSEWHERE], False, False, [])}


@story
def novas_detach(w):
    volume = w.novas()
    w.crash("guest.unplug", "detach", volume)
    return {volume: FREE}


@story
def novas_refresh(w):
    volume = w.novas()
    w.guest.stop()
    w.crash("host.disconnect", "refresh", volume)
    return {volume: ATTACHED}

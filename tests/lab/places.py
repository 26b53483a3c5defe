"""What each place holds of one volume for one guest."""

import dataclasses

from tests.lab.command import HOST


@dataclasses.dataclass(frozen=True)
class Places:
    #: The states of the mappings, debts included.
    store: tuple[str, ...] = ()
    #: The disk's names in the running domain and in its definition.
    live: tuple[str, ...] = ()
    saved: tuple[str, ...] = ()
    #: The statuses of the guest's attachments.
    cinder: tuple[str, ...] = ()
    #: The hosts that the array lets reach the volume.
    exports: tuple[str, ...] = ()

    def but(self, **changes):
        return dataclasses.replace(self, **changes)


NOWHERE = Places()
ATTACHED = Places(("attached",), ("vdb",), ("vdb",), ("attached",), (HOST,))
#: Only Cinder's release is left.
OWED = ATTACHED.but(store=("releasing",), live=(), saved=())


def look(manager, cloud, guest, volume_id):
    def names(disks):
        return tuple(d.target for d in disks if volume_id in (d.source or ""))

    mappings = manager.mappings(guest.id, volume_id=volume_id, debts=True)
    return Places(
        store=tuple(mapping.state.value for mapping in mappings),
        live=names(guest.live_disks()),
        saved=names(guest.saved_disks()),
        cinder=tuple(
            attachment["status"]
            for attachment in cloud.attachments(volume_id)
            if attachment["instance"] == guest.id
        ),
        exports=tuple(cloud.exports(volume_id)),
    )


def everything(cloud, guests, volume_ids):
    """All that libvirt, Cinder and the array hold, to show no change."""
    found = {}
    for guest in guests:
        found[guest.name, "live"] = [d.xml for d in guest.live_disks()]
        found[guest.name, "saved"] = [d.xml for d in guest.saved_disks()]
    for each in volume_ids:
        found[each, "status"] = cloud.status(each)
        found[each, "exports"] = cloud.exports(each)
        found[each, "attachments"] = [
            (a["id"], a["status"]) for a in cloud.attachments(each)
        ]
    return found

"""Whether the store, Cinder, the hosts and the guests agree, once at rest."""

from computevol.testing._host import BLOCK
from tests.proof.rules import Violation


def goals(cloud):
    """The goal of each (host, instance, volume), by the stores."""
    return {
        (row.host, row.instance_id, row.volume_id): row.goal.value
        for row in all_rows(cloud)
    }


def all_rows(cloud):
    return [
        row
        for host in cloud._hosts.values()
        for row in host._store.rows(host=host.name)
    ]


def _same(what, found, wanted):
    if found != wanted:
        raise Violation(f"{what}: found {found}, but wanted {wanted}")


def check(cloud, *, audit=True):
    """Every place holds what the rows say, and nothing else."""
    rows = all_rows(cloud)
    _same("unfinished", [row for row in rows if row.unfinished], [])
    _cinder(cloud.cinder, rows)
    for host in cloud._hosts.values():
        here = [row for row in rows if row.host == host.name]
        _host(cloud.cinder, host, here)
        for guest in host.guests():
            _guest(guest, [row for row in here if row.instance_id == guest.id])
        if audit:
            _same("audit", cloud.manager(host.name).audit(), [])


def _cinder(cinder, rows):
    _same(
        "attachments",
        {
            (a.id, a.volume_id, a.instance_id, a.status, a.host)
            for a in cinder._attachments.values()
        },
        {
            (row.cinder.attachment_id, row.volume_id, row.instance_id)
            + (
                ("reserved", None)
                if row.goal == "reserved"
                else ("attached", row.host)
            )
            for row in rows
        },
    )
    _same(
        "exports",
        {
            (storage.id, host)
            for storage in cinder._array.storage.values()
            for host in storage.exports
        },
        {
            (cinder._volume(row.volume_id).storage.id, row.host)
            for row in rows
            if row.goal != "reserved"
        },
    )
    for volume in cinder._volumes.values():
        held = {each.status for each in volume.attachments}
        fitting = {"in-use" if each == "attached" else each for each in held}
        if volume.migrating_to:
            fitting.add("retyping")
        if volume.status not in (fitting or {"available"}):
            raise Violation(f"{volume.id} is {volume.status}, with {held}")


def _host(cinder, host, rows):
    storage = {
        row.volume_id: cinder._volume(row.volume_id).storage
        for row in rows
        if row.goal != "reserved"
    }
    _same(
        f"devices of {host.name}",
        {device.storage.id for device in host._kernel.devices.values()},
        {each.id for each in storage.values() if each.protocol in BLOCK},
    )
    _same(
        f"mount of {host.name}",
        host.mounted,
        any(each.protocol == "nfs" for each in storage.values()),
    )
    _same(
        f"secrets of {host.name}",
        set(host.secrets()),
        {volume_id for volume_id, each in storage.items() if each.encrypted},
    )
    _same(f"locks of {host.name}", host._locks._holders, {})


def _guest(guest, rows):
    """A domain may or may not have come with a disk that is only connected."""
    wanted, optional = (
        {
            row.disk.device_name.removeprefix("/dev/"): row.volume_id
            for row in rows
            if row.goal == goal
        }
        for goal in ("attached", "connected")
    )
    for saved in {False, guest.persistent}:
        found = guest.disks(saved=saved).items() - optional.items()
        _same(f"disks of {guest.name}, {saved=}", dict(found), wanted)
    _same("copies", [each for each in guest._live if each.mirror], [])

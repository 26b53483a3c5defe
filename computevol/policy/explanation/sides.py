"""What each place says of one volume, and which are at odds with the rest."""

from __future__ import annotations

from collections import abc
from dataclasses import dataclass

from computevol.model import Attachment, Snapshot, Volume
from computevol.policy import statuses
from computevol.policy.diagnosis.pair import Pair

#: In the order of an attach.
PLACES = ("store", "cinder", "host", "guest")
#: Where these findings lie, even if each place has the volume.
_LIES_IN = {
    "connection-mismatch": ("store", "cinder"),
    **dict.fromkeys(("failed-build", "stale-task"), ("store",)),
    **dict.fromkeys(("guest-moved", "stale-migration"), ("store",)),
    **dict.fromkeys(("stray-export", "volume-stuck"), ("cinder",)),
    "device-gone": ("host",),
    **dict.fromkeys(("not-extended", "two-guests"), ("guest",)),
    **dict.fromkeys(("stray-guest", "unknown-domain"), ("guest",)),
}


@dataclass(frozen=True)
class Side:
    says: str
    #: Whether it has the volume for the instance. None if that is not known.
    has_it: bool | None = None
    #: Whether it would be wrong whatever the others said.
    odd: bool = False


Sides = dict[str, Side]


def of_pair(pair: Pair, volume: Volume | None) -> Sides:
    """Of the places that were read."""
    sides = {"store": _store(pair), "cinder": _cinder(pair, volume)}
    if not pair.from_afar:
        local = {"host": _host(pair), "guest": _guest(pair)}
        sides |= _misplaced(pair, local) if pair.instance_is_away else local
    unread = set(pair.snapshot.unread)
    if "host" in unread:
        unread.add("guest")  # its disks are told apart by the host's paths
    return {
        place: Side("unknown") if place in unread else side
        for place, side in sides.items()
    }


def _misplaced(pair: Pair, local: Sides) -> Sides:
    """On a host that is not the instance's, to have the volume is wrong."""
    here = pair.snapshot.host_name
    return {
        place: Side(f"on {here}, {s.says}", s.has_it or None, bool(s.has_it))
        for place, s in local.items()
    }


def of_volume(snapshot: Snapshot, volume_id: str) -> Sides:
    """For a volume that no instance of the snapshot has."""
    volume = snapshot.volumes.get(volume_id)
    listed = snapshot.attachments.get(volume_id, ())
    words = [_status(volume, "no such volume" if not listed else "")]
    words += [
        f"{_attachment(each, volume)}, of instance {each.instance_id}"
        for each in listed
    ] or ["no attachment"]
    idle = volume is None or volume.status == "available" or bool(listed)
    sides = {
        "store": Side("no row", False),
        "cinder": Side("; ".join(filter(None, words)), bool(listed), not idle),
    }
    return sides | dict.fromkeys(
        sides.keys() & snapshot.unread, Side("unknown")
    )


def at_odds(sides: abc.Mapping[str, Side], finding: str) -> tuple[str, ...]:
    """The few against the many. In a tie the guest is right, as it has the
    data; and failing that the store, as it says what was meant."""
    known = {p: s.has_it for p, s in sides.items() if s.has_it is not None}
    ayes, noes = sum(known.values()), len(known) - sum(known.values())
    right = known.get("guest", known.get("store"))
    right = right if ayes == noes else ayes > noes
    marked = {p for p, has in known.items() if right not in (None, has)}
    marked |= {place for place, side in sides.items() if side.odd}
    marked.update(_LIES_IN.get(finding, ()))
    return tuple(place for place in PLACES if place in marked)


def _store(pair: Pair) -> Side:
    rows = pair.mappings or ((pair.row,) if pair.row else ())
    if not rows:
        trace = ", but the trace of a failed attach" * pair.failed_attach
        return Side(f"no row{trace}", False)
    row = pair.recorded or rows[0]
    count = len(row.nova.ids) if row.nova else 1
    if pair.from_nova or not pair.mappings:
        words = ["Nova's row" if count == 1 else f"{count} rows of Nova's"]
    elif row.at_rest:
        words = [f"a mapping, {row.state}"]
    else:
        words = [f"a mapping, {row.state}, on its way to {row.goal}"]
    unfinished = pair.from_nova and row.nova and not row.nova.finished
    words += [
        row.disk.device_name or "",
        "the root disk" * (row.disk.boot_index == 0),
        "never finished" * bool(unfinished),
        "of a deleted instance" * pair.instance_deleted,
        f"attachment {row.cinder.attachment_id or 'unknown'}",
    ]
    odd = count > 1 or not row.at_rest or pair.instance_deleted
    return Side(", ".join(filter(None, words)), True, odd)


def _cinder(pair: Pair, volume: Volume | None) -> Side:
    listed, own = pair.attachments, pair.own_attachment
    others = len(pair.all_attachments) - len(listed)
    words = [_status(volume, "")]
    words += [_attachment(each, volume) for each in listed] or [
        "no attachment"
    ]
    if others:
        words.append(f"{others} more of other instances")
    # A shelved instance rightly keeps a reservation.
    idle = pair.recorded is not None and not pair.recorded.host
    odd = bool(
        len(listed) > 1
        or (listed and pair.recorded and own is None)
        or (own and own.status != ("reserved" if idle else "attached"))
        or pair.elsewhere
        or pair.wrong_status
        or (volume and statuses.has_job(volume))
    )
    return Side("; ".join(filter(None, words)), bool(listed), odd)


def _status(volume: Volume | None, otherwise: str) -> str:
    if volume is None:
        return otherwise
    moving = volume.migration_status not in (None, "success")
    return f"the volume is {volume.status}" + moving * (
        f", with migration_status {volume.migration_status}"
    )


def _attachment(attachment: Attachment, volume: Volume | None) -> str:
    completed = volume.attachments if volume else ()
    hosts = {each.id: each.host for each in completed}
    host = attachment.host or hosts.get(attachment.id)
    host = host or ("another host" if attachment.here is False else None)
    where = f" on {host}" if host else ""
    return f"attachment {attachment.id} is {attachment.status}{where}"


def _host(pair: Pair) -> Side:
    host, row = pair.snapshot.host, pair.recorded
    if "host" in pair.snapshot.unread:
        return Side("unknown")
    if row and row.on_host.location:
        if not row.on_host.has_connect:
            return Side("this protocol needs no connection")
        found = [host.of(row)]
    else:
        infos = [each.connection for each in pair.attachments if each.here]
        found = [host.at(each) for each in infos]
    connected = [each for each in found if each.connected]
    if not connected:
        idle = row is None or pair.nova_will_define or row.host_is_clean
        if idle:
            return Side("no device is known")
        return Side("not connected", False)
    paths = sorted({p for e in connected for p in e.paths or [e.mount or ""]})
    device = row and row.on_host.device
    astray = bool(device and host.resolve(device.source.name) not in paths)
    return Side(f"connected as {', '.join(paths)}", True, astray)


def _guest(pair: Pair) -> Side:
    guest, domain = pair.guest, pair.domain
    if domain is None:
        return Side("no domain", False)
    state = "runs" if domain.running else "is shut off"
    disks = {guest.live, guest.saved, guest.image, *pair.disks}
    live = [each for each in domain.live + domain.image if each in disks]
    saved = [each for each in domain.saved if each in disks]
    if not (live or saved):
        later = "; Nova adds it at the next start" * pair.nova_will_define
        says = f"{domain.name} {state}, without the disk{later}"
        return Side(says, None if later else False)
    half = ""
    if domain.running and not live:
        half = ", but only in its persistent definition"
    elif domain.persistent and not saved:
        half = ", but not in its persistent definition"
    disk = (live + saved)[0]
    other = bool(pair.pivot or (pair.recorded and not guest.names_disk))
    source = f", which reads {disk.source}" * other
    copy = f", being copied to {disk.mirror}" * bool(disk.mirror)
    says = f"{domain.name} {state}, with {disk.target}{source}{copy}{half}"
    return Side(says, True, bool(half or other or copy))

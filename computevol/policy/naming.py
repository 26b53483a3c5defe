"""Device names, aliases and SCSI addresses."""

from __future__ import annotations

import contextlib
import itertools
import re
import string
import uuid
from collections.abc import Iterable, Iterator

from computevol.model import Disk, Domain, Mapping, limits
from computevol.model.errors import InvalidRequest

PREFIXES = {"virtio": "vd", "scsi": "sd", "sata": "sd"}
_NAME = re.compile(r"(?:/dev/)?([a-z]d[a-z]{1,3})", re.ASCII)
_VOLUME = re.compile(r"volume-([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})")


def target(name: str) -> str:
    return name.removeprefix("/dev/")


def device_name(name: str) -> str:
    return f"/dev/{target(name)}"


def parse(device: object, bus: object) -> tuple[str | None, str | None]:
    """The device name and the bus that a caller means, if any."""
    if bus is not None and (not isinstance(bus, str) or bus not in PREFIXES):
        raise InvalidRequest(
            f"{limits.shown(bus)} is not a bus for volumes; use virtio or "
            "scsi, or sata for a guest that is shut off"
        )
    if device is None:
        return None, bus
    match = _NAME.fullmatch(device) if isinstance(device, str) else None
    buses = [b for b in PREFIXES if match and match[1][:2] == PREFIXES[b]]
    if not match or not buses:
        raise InvalidRequest(
            f"{limits.shown(device)} is not a device name; use one like "
            "/dev/vdb or /dev/sdb, or leave it out"
        )
    if bus not in (None, *buses):
        raise InvalidRequest(
            f"{device} is not a name on the {bus} bus; use one like "
            f"/dev/{PREFIXES[str(bus)]}b, or leave it out"
        )
    return device_name(match[1]), bus or buses[0]


def _suffixes() -> Iterator[str]:
    for length in itertools.count(1):
        letters = itertools.product(string.ascii_lowercase, repeat=length)
        yield from map("".join, letters)


def names_in_use(
    domain: Domain | None, mappings: Iterable[Mapping]
) -> set[str]:
    disks = domain.disks if domain else ()
    return {device_name(disk.target) for disk in disks} | {
        m.disk.device_name
        for m in mappings
        if m.disk.device_name and not m.release_pending
    }


def free_names(
    bus: str, taken: set[str], *, root: bool = False
) -> Iterator[str]:
    """The lowest free names. As in Nova, vda is kept for the root disk."""
    for suffix in _suffixes():
        name = f"/dev/{PREFIXES[bus]}{suffix}"
        if name not in taken and (root or name != "/dev/vda"):
            yield name


def free_alias(
    volume_id: str, domain: Domain | None, mappings: Iterable[Mapping]
) -> str:
    """A disk that was swapped still bears its first volume's alias."""
    taken = {disk.alias for disk in (domain.disks if domain else ())}
    taken |= {m.disk.alias for m in mappings if not m.release_pending}
    alias = f"ua-{volume_id}"
    numbered = (f"{alias}-{number}" for number in itertools.count(2))
    return next(
        a for a in itertools.chain([alias], numbered) if a not in taken
    )


def volume_named_by(disk: Disk) -> str | None:
    """The volume id in a disk's serial or alias, if it has one."""
    for text in (disk.serial, (disk.alias or "")[3:39]):
        with contextlib.suppress(ValueError):
            if text and str(uuid.UUID(text)) == text:
                return text
    return None


def volume_in(source: str) -> str | None:
    """The volume after which a file, an image or a target is named."""
    found = _VOLUME.search(source)
    return found[1] if found else None


def address(
    name: str, bus: str, domain: Domain | None
) -> tuple[tuple[str, str], ...]:
    """A whole SCSI address, or none.

    Without one, libvirt adds a controller for every seventh disk. The unit
    follows from the name, which the store keeps unique, so that attaches to
    one guest need no lock between them.
    """
    if bus != "scsi" or domain is None or not domain.virtio_scsi:
        return ()
    unit = next(n for n, s in enumerate(_suffixes()) if s == name[2:])
    used = {
        int(place.get("unit", 0))
        for disk in domain.disks
        if disk.bus == "scsi" and disk.target != name
        if (place := dict(disk.address)).get("controller", "0") == "0"
    }
    if unit in used:
        unit = max(used) + 1
    return (
        ("type", "drive"),
        ("controller", "0"),
        ("bus", "0"),
        ("target", "0"),
        ("unit", str(unit)),
    )

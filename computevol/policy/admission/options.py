"""How the guest is to have a volume, as a request says it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

from computevol.model import Mapping, replace
from computevol.model.errors import Conflict, InvalidRequest

T = TypeVar("T")

# A disk that is found in a guest does not show these.
_NOT_IN_A_DISK = ("tag", "delete_on_termination")


@dataclass(frozen=True)
class Options:
    """Fields of ``BlockDeviceMapping``. None: the caller has left it out."""

    device_name: str | None = None
    disk_bus: str | None = None
    read_only: bool | None = None
    tag: str | None = None
    delete_on_termination: bool | None = None
    boot_index: int | None = None
    device_type: str | None = None


def _or(given: T | None, recorded: T) -> T:
    return recorded if given is None else given


def check_device_type(kind: str, bus: str, read_only: bool) -> None:
    if kind == "cdrom" and (bus == "virtio" or not read_only):
        raise InvalidRequest("a cdrom is read-only, on the scsi or sata bus")
    if kind == "lun" and bus != "scsi":
        raise InvalidRequest("a lun is on the scsi bus")


def with_options(mapping: Mapping, options: Options) -> Mapping:
    disk, volume = mapping.disk, mapping.volume
    disk = replace(
        disk,
        device_name=options.device_name or disk.device_name,
        bus=options.disk_bus or disk.bus,
        device_type=options.device_type or disk.device_type,
        read_only=_or(options.read_only, disk.read_only),
        tag=options.tag or disk.tag,
        boot_index=_or(options.boot_index, disk.boot_index),
    )
    check_device_type(disk.device_type, disk.bus, disk.read_only)
    delete = _or(options.delete_on_termination, volume.delete_on_termination)
    volume = replace(volume, delete_on_termination=delete)
    return replace(mapping, disk=disk, volume=volume)


def refuse_other_options(mapping: Mapping, options: Options) -> None:
    recorded = mapping.public()
    for name, value in vars(options).items():
        unknown = mapping.adopted and name in _NOT_IN_A_DISK
        if value not in (None, getattr(recorded, name)) and not unknown:
            raise Conflict(
                f"the instance has this volume with {name}="
                f"{getattr(recorded, name)!r}, not {value!r}; repeat the "
                "first request, or detach the volume first"
            )

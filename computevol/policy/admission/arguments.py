"""Checking what callers pass, before anything is touched."""

from __future__ import annotations

import dataclasses
import math
import re
import uuid
from collections.abc import Iterable
from typing import Any

from computevol.model import (
    BlockDeviceMapping,
    NewVolume,
    as_uuid,
    check_fields,
    limits,
)
from computevol.model.errors import InvalidRequest
from computevol.model.handover import Handover
from computevol.policy import naming
from computevol.policy.admission.moving_from import MovingFrom
from computevol.policy.admission.options import Options, check_device_type

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


def identifier(value: object, what: str) -> str:
    if found := as_uuid(value):
        return found
    raise InvalidRequest(
        f"{limits.shown(value)} is not a UUID; give the {what}'s id"
    )


def optional_id(value: object, what: str) -> str | None:
    return None if value is None else identifier(value, what)


def volumes(values: Iterable[object], **for_one: object) -> list[str]:
    """``for_one`` are arguments that suit a single volume only."""
    given = limits.listed(values, limits.VOLUMES, "volume ids")
    ids = [identifier(value, "volume") for value in given]
    for name, value in for_one.items():
        if value is not None and len(set(ids)) > 1:
            raise InvalidRequest(f"{name} suits one volume only")
    return ids


def text(value: object, what: str) -> str:
    if (
        not isinstance(value, str)
        or not 0 < len(value) <= limits.TEXT
        or _UNPRINTABLE.search(value)
    ):
        raise InvalidRequest(
            f"the {what} must be 1 to {limits.TEXT} characters of printable "
            "text"
        )
    return value


def optional_text(value: object, what: str) -> str | None:
    return None if value is None else text(value, what)


def flag(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidRequest(
            f"{name} must be True or False, not {limits.shown(value)}"
        )
    return value


def seconds(timeout: object) -> float:
    if timeout is None:
        return math.inf
    if not isinstance(timeout, (int, float)) or not timeout >= 0:
        raise InvalidRequest(
            "the timeout must be 0 or more seconds, not "
            f"{limits.shown(timeout)}"
        )
    return float(timeout) if timeout <= limits.SECONDS else math.inf


def request_id(value: object) -> str:
    if value is None:
        return f"req-{uuid.uuid4()}"
    if not isinstance(value, str) or not re.fullmatch(r"[!-~]{1,255}", value):
        raise InvalidRequest("a request id has the form req-<UUID>")
    return value


def options(
    *,
    device: object = None,
    bus: object = None,
    read_only: bool | None = None,
    tag: object = None,
    delete_on_termination: bool | None = None,
    boot_index: int | None = None,
    device_type: object = None,
) -> Options:
    if boot_index is not None and (
        type(boot_index) is not int or not -1 <= boot_index < limits.VOLUMES
    ):
        raise InvalidRequest(
            "boot_index must be a small number; 0 is the root"
        )
    flags = {
        "read_only": read_only,
        "delete_on_termination": delete_on_termination,
    }
    for name, value in flags.items():
        if value is not None:
            flag(value, name)
    device_name, disk_bus = naming.parse(device, bus)
    if device_type not in (None, "disk", "cdrom", "lun"):
        raise InvalidRequest(
            f"{limits.shown(device_type)} is not a device type; use disk, "
            "cdrom or lun"
        )
    if device_type in ("cdrom", "lun"):
        disk_bus = disk_bus or "scsi"
        if device_type == "cdrom" and read_only is None:
            read_only = True
        check_device_type(str(device_type), disk_bus, bool(read_only))
    return Options(
        device_name=device_name,
        disk_bus=disk_bus,
        read_only=read_only,
        tag=optional_text(tag, "tag"),
        delete_on_termination=delete_on_termination,
        boot_index=boot_index,
        device_type=optional_text(device_type, "device type"),
    )


def volume(instance_id: str, given: object) -> tuple[str, NewVolume | None]:
    """The volume's id or, for one that is to be created, a stand-in."""
    if isinstance(given, NewVolume):
        return _new_volume(instance_id, given)
    return identifier(given, "volume"), None


def swap(old: object, new: object) -> tuple[str, str]:
    ids = identifier(old, "old volume"), identifier(new, "new volume")
    if ids[0] == ids[1]:
        raise InvalidRequest("the old and the new volume are the same")
    return ids


def _new_volume(instance_id: str, new: NewVolume) -> tuple[str, NewVolume]:
    if new.snapshot_id and new.image_id:
        raise InvalidRequest("give a snapshot_id or an image_id, not both")
    if not (new.size is None and new.snapshot_id) and (
        type(new.size) is not int or not 1 <= new.size <= limits.VOLUME_SIZE
    ):
        raise InvalidRequest(
            f"a new volume needs a size of 1 to {limits.VOLUME_SIZE:,} GiB"
        )
    optional_text(new.volume_type or None, "volume type")
    stand_in = uuid.uuid5(uuid.UUID(instance_id), text(new.name, "name"))
    return str(stand_in), dataclasses.replace(
        new,
        snapshot_id=optional_id(new.snapshot_id, "snapshot"),
        image_id=optional_id(new.image_id, "image"),
    )


def other_host(value: object, this_host: str) -> str | None:
    if value is None:
        return None
    if value == this_host:
        raise InvalidRequest(f"{value} is this host; name the other one")
    return text(value, "host's name")


def move(
    moving_from: object,
    fenced: object,
    this_host: str,
    pair: tuple[str, str],
    new_volume: NewVolume | None,
) -> MovingFrom | None:
    if new_volume and (moving_from or fenced):
        raise InvalidRequest("a volume that moves exists; give its id")
    carried = None
    if isinstance(moving_from, BlockDeviceMapping):
        carried, moving_from = moving_from, moving_from.host
        if (carried.instance_id, carried.volume_id) != pair:
            raise InvalidRequest(
                "moving_from is the mapping of another instance or volume"
            )
        _check_carried(carried)
    if fenced is not None and moving_from not in (None, fenced):
        raise InvalidRequest("fenced and moving_from must name the same host")
    host = other_host(fenced or moving_from, this_host)
    return MovingFrom(host, carried, fenced is not None) if host else None


def _check_carried(mapping: BlockDeviceMapping) -> None:
    check_fields(mapping)
    options(
        device=mapping.device_name,
        bus=mapping.disk_bus,
        device_type=mapping.device_type,
    )


def handover(data: Any) -> Handover:
    given = Handover.from_dict(data)
    ids = [given.id, given.instance_id]
    for each in given.volumes:
        mapping, swap = each.mapping, each.swap
        _check_carried(mapping)
        naming.parse(swap.target, None)
        named = (swap.old_volume_id, swap.migrating_volume_id)
        ids += [mapping.volume_id, *filter(None, named)]
        if mapping.instance_id != given.instance_id:
            raise InvalidRequest("the hand-over has another instance's volume")
    if any(as_uuid(each) != each for each in ids):
        raise InvalidRequest("the hand-over has an id that is not a UUID")
    text(given.source, "host's name")
    optional_text(given.destination, "host's name")
    return given

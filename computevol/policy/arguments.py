"""Checking what callers pass, before anything is touched."""

from __future__ import annotations

import dataclasses
import math
import re
import uuid
from collections.abc import Iterable
from typing import Any

from computevol.model import BlockDeviceMapping, NewVolume
from computevol.model.errors import InvalidRequest
from computevol.policy import naming

MAX_VOLUMES = 256
MAX_TEXT = 255

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.I)
_USUAL = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


def as_uuid(value: object) -> str | None:
    """The usual form of a UUID; None if the value is not one."""
    if type(value) is str and _USUAL.fullmatch(value):
        return value
    given = str(value).strip() if isinstance(value, str | uuid.UUID) else ""
    return str(uuid.UUID(given)) if _UUID.fullmatch(given) else None


def identifier(value: object, what: str) -> str:
    if found := as_uuid(value):
        return found
    raise InvalidRequest(
        f"{str(value)[:80]!r} is not a UUID; give the {what}'s id"
    )


def optional_id(value: object, what: str) -> str | None:
    return None if value is None else identifier(value, what)


def volumes(values: Iterable[object]) -> list[str]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InvalidRequest("volume_ids must be a list of volume ids")
    ids = [identifier(value, "volume") for value in values]
    if len(ids) > MAX_VOLUMES:
        raise InvalidRequest(
            f"{len(ids)} volumes are too many for one call; give at most "
            f"{MAX_VOLUMES} at a time"
        )
    return ids


def text(value: object, what: str) -> str:
    if (
        not isinstance(value, str)
        or not 0 < len(value) <= MAX_TEXT
        or _UNPRINTABLE.search(value)
    ):
        raise InvalidRequest(
            f"the {what} must be 1 to {MAX_TEXT} characters of printable text"
        )
    return value


def seconds(timeout: object) -> float:
    if timeout is None:
        return math.inf
    if not isinstance(timeout, int | float) or not timeout >= 0:
        raise InvalidRequest(
            f"the timeout must be 0 or more seconds, not {timeout!r}"
        )
    return float(timeout)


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
    read_only: object = None,
    tag: object = None,
    delete_on_termination: object = None,
    boot_index: object = None,
) -> dict[str, Any]:
    """The mapping's fields to which the caller has given a value."""
    if boot_index is not None and (
        type(boot_index) is not int or not -1 <= boot_index < MAX_VOLUMES
    ):
        raise InvalidRequest(
            "boot_index must be a small number; 0 is the root"
        )
    flags = {
        "read_only": read_only,
        "delete_on_termination": delete_on_termination,
    }
    for name, flag in flags.items():
        if flag is not None and not isinstance(flag, bool):
            raise InvalidRequest(f"{name} must be True or False, not {flag!r}")
    device_name, disk_bus = naming.parse(device, bus)
    given = flags | {
        "device_name": device_name,
        "disk_bus": disk_bus,
        "tag": None if tag is None else text(tag, "tag"),
        "boot_index": boot_index,
    }
    return {name: value for name, value in given.items() if value is not None}


def recipe(instance_id: str, new: NewVolume) -> tuple[str, NewVolume]:
    """The stand-in for the volume's id, and the recipe in its usual form."""
    if new.snapshot_id and new.image_id:
        raise InvalidRequest("give a snapshot_id or an image_id, not both")
    if not (new.size is None and new.snapshot_id) and (
        type(new.size) is not int or new.size < 1
    ):
        raise InvalidRequest("a new volume needs a size of 1 GiB or more")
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
    moving_from: object, fenced: object, this_host: str, pair: tuple[str, str]
) -> dict[str, Any]:
    """Where an instance comes from, as fields of a wish."""
    carried = None
    if isinstance(moving_from, BlockDeviceMapping):
        carried, moving_from = moving_from, moving_from.host
        if (carried.instance_id, carried.volume_id) != pair:
            raise InvalidRequest(
                "moving_from is the mapping of another instance or volume"
            )
        options(device=carried.device_name, bus=carried.disk_bus)
    if fenced is not None and moving_from not in (None, fenced):
        raise InvalidRequest("fenced and moving_from must name the same host")
    return {
        "moving_from": other_host(fenced or moving_from, this_host),
        "carried": carried,
        "fenced": fenced is not None,
    }

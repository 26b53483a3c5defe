"""An attach of a volume that the instance has on another host."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from computevol.model import BlockDeviceMapping, Mapping, Origin, Swap, replace
from computevol.policy.admission import common


@dataclass(frozen=True)
class MovingFrom:
    """The host that the instance comes from."""

    host: str
    #: Its mapping there, if the caller has brought that along.
    carried: BlockDeviceMapping | None = None
    fenced: bool = False
    #: What is left of a swap that it has won there.
    swap: Swap = Swap()  # noqa: RUF009


def as_it_was_there(
    mapping: Mapping, move: MovingFrom | None, everywhere: Sequence[Mapping]
) -> Mapping:
    """What a mapping keeps when its instance moves to another host."""
    if move is None:
        return mapping
    stored = (
        other.public()
        for other in reversed(everywhere)
        if (other.host, other.instance_id) == (move.host, mapping.instance_id)
    )
    there = move.carried or next(stored, None)
    if there is None:
        return mapping
    disk = replace(
        mapping.disk,
        device_name=there.device_name,
        bus=there.disk_bus,
        device_type=there.device_type,
        serial=there.serial,
        alias=there.alias,
        boot_index=there.boot_index,
        tag=there.tag,
        read_only=there.read_only,
    )
    volume = replace(
        mapping.volume, delete_on_termination=there.delete_on_termination
    )
    origin = Origin(
        there.source_type,
        there.destination_type,
        there.snapshot_id,
        there.image_id,
        there.volume_name,
    )
    return replace(
        mapping, disk=disk, volume=volume, origin=origin, swap=move.swap
    )


def moving(
    mapping: Mapping, move: MovingFrom | None, everywhere: Iterable[Mapping]
) -> Mapping:
    if move is None:
        return mapping
    request = replace(mapping.request, moving_from=move.host)
    if move.fenced:
        fence = common.fence(mapping, move.host, everywhere, move.carried)
        request = replace(request, fence=fence)
    return replace(mapping, request=request)

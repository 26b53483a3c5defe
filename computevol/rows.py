"""How a new row gets its facts from the other places."""

from __future__ import annotations

import datetime
import uuid

from computevol.model import Disk, Goal, Row, State, Volume
from computevol.parts import Parts
from computevol.policy import naming


def new_row(parts: Parts, instance_id: str, volume_id: str) -> Row:
    now = parts.clock.time()
    return Row(
        uuid=str(uuid.uuid4()),
        instance_id=instance_id,
        volume_id=volume_id,
        host=parts.host_name,
        goal=Goal.GONE,
        state=State.ATTACHING,
        since=datetime.datetime.fromtimestamp(now, datetime.UTC),
        serial=volume_id,
        alias=f"ua-{volume_id}",
    )


def with_volume(parts: Parts, row: Row, volume: Volume) -> Row:
    guarded = parts.host.needs_guard(volume.shared_targets)
    return row.but(
        home=volume.home,
        multiattach=volume.multiattach,
        write_protected=volume.read_only,
        volume_size=volume.size,
        volume_type=volume.volume_type,
        guard=volume.service_uuid if guarded else None,
    )


def with_disk(row: Row, disk: Disk) -> Row:
    """The row of a disk that somebody else has put in the guest."""
    named = disk.alias and disk.alias.startswith("ua-")
    return row.but(
        device_name=naming.device_name(disk.target),
        disk_bus=disk.bus,
        device_type=disk.device,
        serial=disk.serial or row.serial,
        alias=disk.alias if named else row.alias,
        read_only=disk.read_only,
        boot_index=disk.boot_order - 1 if disk.boot_order else row.boot_index,
        secret=disk.secret,
    )

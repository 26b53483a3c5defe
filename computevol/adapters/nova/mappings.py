"""Between Nova's block device mappings and our rows.

``Row.nova`` says which of Nova's rows one was made from:

* ``ids``: the live ones, the best first;
* ``attachments``: the attachment id that each of those had;
* ``finished``: whether Nova got as far as giving the guest the disk;
* ``failed``: deleted ones, each the trace of an attach that failed.
"""

from __future__ import annotations

import datetime
import json
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from computevol.model import Connection, Goal, Row, State

Record = Mapping[Any, Any]

#: What Nova stores when the array has refused to give connection details.
FAILED = "{}"
_LONG_AGO = datetime.datetime(1970, 1, 1)


def stored(record: Record) -> dict[str, Any]:
    """Its connection_info. Empty if there is none that could be used."""
    try:
        info = json.loads(record["connection_info"] or "null")
    except ValueError:
        return {}
    whole = (
        isinstance(info, dict)
        and isinstance(info.get("driver_volume_type"), str)
        and isinstance(info.get("data"), dict)
    )
    return info if whole else {}


def last_changed(record: Record) -> datetime.datetime:
    return record["updated_at"] or record["created_at"] or _LONG_AGO


def to_row(records: Sequence[Record], host: str) -> Row:
    """One row for all the live ones of an instance and a volume."""
    ranked = sorted(
        ((stored(each), each) for each in records),
        key=lambda p: (not p[0], not p[1].get("attachment_id"), p[1]["id"]),
    )
    info, best = ranked[0]
    named = [each.get("attachment_id") for _, each in ranked]
    held = list(dict.fromkeys(filter(None, named)))
    name, protocol = best["device_name"], info.get("driver_volume_type")
    scsi = (name or "").removeprefix("/dev/").startswith("sd")
    root = any(each["boot_index"] == 0 for each in records)
    return Row(
        **_identity(best, host),
        goal=Goal.ATTACHED,
        state=State.ATTACHED,
        attachment_id=next(iter(held), None),
        surplus=tuple(held[1:]),
        device_name=name,
        disk_bus=best["disk_bus"] or ("scsi" if scsi else "virtio"),
        device_type=best["device_type"] or "disk",
        boot_index=0 if root else best["boot_index"],
        tag=best.get("tag"),
        multiattach=bool(info.get("multiattach")),
        delete_on_termination=bool(best["delete_on_termination"]),
        source_type=best["source_type"] or "volume",
        snapshot_id=best["snapshot_id"],
        image_id=best["image_id"],
        volume_size=best["volume_size"],
        connection=Connection(protocol, info["data"]) if protocol else None,
        stray=best["connection_info"] == FAILED,
        nova={
            "ids": [each["id"] for _, each in ranked],
            "attachments": named,
            "finished": bool(info or best["volume_size"]),
            "failed": [],
        },
    )


def to_stray(records: Sequence[Record], host: str) -> Row:
    """The debt that failed attaches of one volume may have left."""
    return Row(
        **_identity(records[-1], host),
        goal=Goal.GONE,
        state=State.RELEASING,
        stray=True,
        nova={
            "ids": [],
            "attachments": [],
            "finished": False,
            "failed": [each["id"] for each in records],
        },
    )


def _identity(record: Record, host: str) -> dict[str, Any]:
    instance_id, volume_id = record["instance_uuid"], record["volume_id"]
    name = f"{instance_id}/{record['id']}"
    return {
        "uuid": str(uuid.uuid5(uuid.NAMESPACE_URL, name)),
        "instance_id": instance_id,
        "volume_id": volume_id,
        "host": host,
        "since": last_changed(record).replace(tzinfo=datetime.UTC),
        "serial": volume_id,
        "alias": f"ua-{volume_id}",
    }


def connection_info(row: Row) -> str:
    """The row's details, in the form in which Nova keeps them."""
    assert row.connection is not None
    data = dict(row.connection.data)
    data.pop("attachment_id", None)
    if row.device and row.device.source.kind == "block":
        data["device_path"] = row.device.source.name
        if multipath := row.device.info.get("multipath_id"):
            data["multipath_id"] = multipath
    return json.dumps(
        {
            "driver_volume_type": row.connection.protocol,
            "data": data,
            "instance": row.instance_id,
            "volume_id": row.volume_id,
            "serial": row.volume_id,
            **({"multiattach": True} if row.multiattach else {}),
        }
    )

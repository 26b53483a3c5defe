"""Between the rows of Nova's table and our mappings."""

from __future__ import annotations

import datetime
import json
import uuid
from collections import abc
from collections.abc import Sequence
from typing import Any

from computevol.model import (
    ConnectionInfo,
    Goal,
    InCinder,
    InGuest,
    InNova,
    Mapping,
    OnHost,
    Origin,
    State,
    VolumeInfo,
)

Record = abc.Mapping[Any, Any]

#: What Nova stores when the array has refused to give connection info.
FAILED = "{}"
_LONG_AGO = datetime.datetime(1970, 1, 1)


def stored(record: Record) -> dict[str, Any]:
    """Its connection_info. Empty if there is none that could be used."""
    try:
        info = json.loads(record["connection_info"] or "null")
    except (RecursionError, ValueError):
        return {}
    whole = (
        isinstance(info, dict)
        and isinstance(info.get("driver_volume_type"), str)
        and isinstance(info.get("data"), dict)
    )
    return info if whole else {}


def last_changed(record: Record) -> datetime.datetime:
    return record.get("updated_at") or record.get("created_at") or _LONG_AGO


def to_mapping(records: Sequence[Record], host: str) -> Mapping:
    """One mapping for all the live rows of an instance and a volume."""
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
    volume_id = best["volume_id"]
    return Mapping(
        **_identity(best, host),
        goal=Goal.ATTACHED,
        state=State.ATTACHED,
        volume=VolumeInfo(
            size=best["volume_size"],
            multiattach=bool(info.get("multiattach")),
            delete_on_termination=bool(best["delete_on_termination"]),
        ),
        origin=Origin(
            source_type=best["source_type"] or "volume",
            snapshot_id=best["snapshot_id"],
            image_id=best["image_id"],
        ),
        cinder=InCinder(
            attachment_id=next(iter(held), None),
            extra_attachment_ids=tuple(held[1:]),
            export_may_remain=best["connection_info"] == FAILED,
        ),
        on_host=OnHost(
            ConnectionInfo(protocol, info["data"]) if protocol else None
        ),
        disk=InGuest(
            device_name=name,
            bus=best["disk_bus"] or ("scsi" if scsi else "virtio"),
            device_type=best["device_type"] or "disk",
            serial=volume_id,
            alias=f"ua-{volume_id}",
            boot_index=0 if root else best["boot_index"],
            tag=best.get("tag"),
        ),
        nova=InNova(
            ids=tuple(each["id"] for _, each in ranked),
            attachment_ids=tuple(named),
            finished=bool(info or best["volume_size"]),
        ),
    )


def to_failed_attach(records: Sequence[Record], host: str) -> Mapping:
    """The release that failed attaches of one volume may have left to do."""
    volume_id = records[-1]["volume_id"]
    return Mapping(
        **_identity(records[-1], host),
        goal=Goal.GONE,
        state=State.RELEASING,
        cinder=InCinder(export_may_remain=True),
        disk=InGuest(serial=volume_id, alias=f"ua-{volume_id}"),
        nova=InNova(failed_ids=tuple(each["id"] for each in records)),
    )


def _identity(record: Record, host: str) -> dict[str, Any]:
    instance_id = record["instance_uuid"]
    name = f"{instance_id}/{record['id']}"
    return {
        "uuid": str(uuid.uuid5(uuid.NAMESPACE_URL, name)),
        "instance_id": instance_id,
        "volume_id": record["volume_id"],
        "host": host,
        "since": last_changed(record).replace(tzinfo=datetime.timezone.utc),
    }


def connection_info(mapping: Mapping) -> str:
    """The mapping's, in the form in which Nova keeps it."""
    info, device = mapping.on_host.connection, mapping.on_host.device
    assert info is not None
    data = dict(info.data)
    data.pop("attachment_id", None)
    if device and device.source.kind == "block":
        data["device_path"] = device.source.name
        if multipath := device.info.get("multipath_id"):
            data["multipath_id"] = multipath
    return json.dumps(
        {
            "driver_volume_type": info.protocol,
            "data": data,
            "instance": mapping.instance_id,
            "volume_id": mapping.volume_id,
            "serial": mapping.volume_id,
            **({"multiattach": True} if mapping.volume.multiattach else {}),
        }
    )

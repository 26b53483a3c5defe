"""Connection info, less all that a host needs only to log in."""

from __future__ import annotations

import json

from computevol.model import (
    ConnectionInfo,
    HostState,
    Mapping,
    Snapshot,
    paths_key,
    replace,
)
from computevol.policy.diagnosis import scope
from computevol.policy.diagnosis.findings.guest import WHERE

#: All that a protocol reads to describe a volume, and to look for it.
_KEYS = frozenset(
    (
        *("device_path", "export", "format", "mount_name", "name", "hosts"),
        *("ports", "encrypted", "volume_id", "wwid", "multipath_id", "target"),
        *("target_iqn", "target_lun", "target_portal", "target_wwn"),
        *("target_iqns", "target_luns", "target_portals", "target_wwns"),
        *("addressing_mode", "target_nqn", "nqn", "portals", "target_port"),
        *("transport_type", "vol_uuid", "volume_nguid", "ns_id", "sdc_guid"),
        *("scaleIO_volume_id", "volume", "subsysnqn", "uuid"),
    )
)
_encode = json.JSONEncoder(separators=(",", ":")).encode
_UNASKED = "its connection info has changed since the host was asked"


def _bare(
    info: ConnectionInfo, keys: frozenset[str] = _KEYS
) -> ConnectionInfo:
    data = {name: each for name, each in info.data.items() if name in keys}
    if info.data.get("volume_replicas"):  # it is enough that there are some
        data["volume_replicas"] = True
    return ConnectionInfo(info.protocol, data)


def address(info: ConnectionInfo) -> str:
    return _encode([info.protocol, _bare(info).data])


def connection(address: str) -> ConnectionInfo:
    return ConnectionInfo(*json.loads(address))


def where(info: ConnectionInfo) -> int:
    """Equal if the diagnosis finds no difference beyond their locations."""
    return hash(repr([info.data.get(key) for key in WHERE]))


def without_secrets(mapping: Mapping) -> Mapping:
    info = mapping.on_host.connection
    info = info and _bare(info, _KEYS.union(WHERE))
    return replace(mapping, on_host=replace(mapping.on_host, connection=info))


def answered(snapshot: Snapshot) -> HostState:
    """The host's answers about addresses, as answers about the whole
    connection info of the snapshot's rows and attachments."""
    host = snapshot.host
    locations, paths = dict(host.locations), dict(host.paths)
    rows = [m for i in scope.instances_here(snapshot) for m in i.mappings]
    infos = [each.on_host.connection for each in rows]
    infos += [each.connection for each in snapshot.attached_here]
    for info in filter(None, infos):
        bare = _bare(info)
        locations[info.key] = host.locations.get(bare.key, _UNASKED)
        if found := host.paths.get(paths_key(bare, None)):
            paths[paths_key(info, None)] = found
    return replace(host, locations=locations, paths=paths)

"""Whether the four places agree, judged without computevol.

It reads Nova's and Cinder's databases, the array's exports and libvirt.
"""

import json
import pathlib

GIB = 2**30
OVER = {
    *("completed", "confirmed", "reverted", "done"),
    *("error", "failed", "cancelled"),
}


def disagreements(server, volume):
    """What is wrong with a server that has no other volume."""
    instance, rows = server.row(), server.mappings()
    if never_built(server) and not volume.attachments():
        instance, rows = None, []  # Nova lists it until the server goes
    host = instance and instance["host"]
    if not rows:
        status, attachments, exports = "available", {}, []
    elif instance["vm_state"] == "shelved_offloaded":
        status, exports = "reserved", []
        attachments = {rows[0]["attachment_id"]: (server.id, status, None)}
    else:
        status, exports = "in-use", [host]
        attachments = {rows[0]["attachment_id"]: (server.id, "attached", host)}
    disks = {volume.id: f"{host}-{volume.name}"} if rows and exports else {}
    cinder = volume.row()
    agrees = {
        "task_state": not (instance and instance["task_state"]),
        "migration": not (instance and _unfinished(server, instance)),
        "rows": [row["volume_id"] for row in rows] in ([], [volume.id]),
        "connection_info": not disks or source(rows[0]) == disks[volume.id],
        "volume_size": not disks
        or rows[0]["volume_size"] in (None, cinder["size"]),
        "status": cinder["status"] == status,
        "migration_status": cinder["migration_status"]
        in (None, "success", "error"),
        "migration's target": not volume.migration_target(),
        "attachments": volume.attachments() == attachments,
        "exports": volume.exports() == exports,
    }
    for compute in server.cloud.living():
        domain = compute.domain(server.id)
        if compute.name == host and instance["vm_state"] == "rescued":
            right = bool(domain)  # Nova gives a rescue guest no volume
        elif compute.name == host:
            right = _has(domain, disks) and _sized(compute, server, volume)
        elif instance and instance["vm_state"] == "resized":
            right = not domain or domain.live is None  # kept for a revert
        else:  # a definition with no volume in it is Nova's affair
            right = not domain or not (domain.live is not None or domain.saved)
        agrees[f"domain on {compute.name}"] = right
    return [name for name, right in agrees.items() if not right]


def never_built(server):
    """Nova can do nothing with such a server but delete it."""
    row = server.row()
    return row and row["vm_state"] == "error" and not row["launched_at"]


def source(row):
    info = json.loads(row["connection_info"] or "{}") or {}
    return pathlib.Path(info.get("data", {}).get("device_path", "")).name


def _unfinished(server, instance):
    over = OVER | ({"finished"} if instance["vm_state"] == "resized" else OVER)
    return any(each["status"] not in over for each in server.migrations())


def _has(domain, disks):
    return (
        domain
        and domain.saved == disks
        and domain.live in (None, disks)
        and not domain.copying
    )


def _sized(compute, server, volume):
    if not compute.domain(server.id).live:
        return True
    return compute.capacity(server.id, volume.id) == volume.row()["size"] * GIB


def describe(server, volume):
    """All four places in one line. V is the volume, and W a retype's copy."""
    cloud, instance = server.cloud, server.row()
    volumes = {"V": volume, "W": volume.migration_target()}
    volumes = {letter: each for letter, each in volumes.items() if each}
    names = {volume.name: "V", volume.id: "V(old)"} | {
        each.name: letter for letter, each in volumes.items()
    }
    parts = ["deleted"]
    if instance:
        parts = ["{vm_state}/{task_state}/{host}".format(**instance)]
    parts += [
        "{migration_type} {status} {source_compute}>{dest_compute}".format(**m)
        for m in server.migrations()
    ]
    held = []
    for letter, each in volumes.items():
        found = []
        for attachment, (_, status, host) in each.attachments().items():
            names[attachment] = f"#{len(held) + 1}"
            held.append(attachment)
            found.append(f"{names[attachment]} {status} {host}")
        row = each.row()
        migration = (row["migration_status"] or "").partition(":")[0]
        parts.append(
            f"{letter} {row['status']} {migration} [{', '.join(found)}] "
            f"exports {each.exports()}"
        )
    parts += [
        f"row {names.get(row['attachment_id'], 'no such attachment')} "
        f"{source(row) or 'no path'}"
        for row in server.mappings()
    ] or ["no row"]
    for compute in cloud.computes.values():
        if domain := compute.domain(server.id):
            live, saved = (
                None if disks is None else list(disks.values())
                for disks in (domain.live, domain.saved)
            )
            copying = " copying" * domain.copying
            parts.append(f"{compute.name} live {live} saved {saved}{copying}")
    line = "; ".join(parts).replace("'", "")
    for name, short in names.items():
        line = line.replace(name, short)
    return line.replace("volume-V", "V").replace("  ", " ")

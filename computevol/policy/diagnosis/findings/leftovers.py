"""Findings of the host, and of what no mapping accounts for."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from computevol.model import GIB, NOBODY, OnHost, Remedy, replace
from computevol.model.corrections import DefineDomain, SaveRow
from computevol.policy.diagnosis import advice, records
from computevol.policy.diagnosis.findings.cinder import if_connected
from computevol.policy.diagnosis.pair import Pair
from computevol.policy.diagnosis.pairs import Pairs
from computevol.policy.diagnosis.problem import Kind, Problem, Table
from computevol.policy.identity import bears

KINDS = Table()


@KINDS.row(
    "device-gone",
    "data",
    "the disk's path no longer leads to the volume on this host",
    "repair connects again and corrects the definition, once the guest is "
    "stopped.",
)
def device_gone(pair: Pair) -> Problem | None:
    mapping, host = pair.local_mapping, pair.snapshot.host
    if mapping and pair.guest.live and pair.reads_unknown_device:
        return advice.stop(
            pair,
            "if a swap has failed, its new volume may have the latest data",
        )
    device = mapping and mapping.on_host.device
    if not (mapping and device and mapping.on_host.has_connect):
        return None
    if host.resolve(device.source.name) in host.of(mapping).paths:
        return None
    if pair.guest.live:
        return advice.stop(pair, "")
    # Nova connects again whenever it starts a guest.
    return None if pair.from_nova else advice.restore(pair)


@KINDS.row(
    "duplicate-mapping",
    "stuck",
    "Nova has several rows for the volume, and a detach removes only one",
    "repair keeps one.",
    from_afar=True,
)
def duplicate_mapping(pair: Pair) -> Problem | None:
    nova = pair.mapping.nova if pair.from_nova and pair.mapping else None
    several = nova is not None and len(nova.ids) > 1
    return advice.restore(pair) if several else None


@KINDS.row(
    "not-extended",
    "stuck",
    "Cinder has grown the volume, and the guest or Nova was never told",
    "repair grows the disk.",
    from_afar=True,
)
def not_extended(pair: Pair) -> Problem | None:
    mapping, volume, disk = pair.mapping, pair.volume, pair.guest.live
    if not (mapping and volume):
        return None
    known = pair.snapshot.capacities.get(pair.instance_id, {})
    seen = known.get(disk.target) if disk else None
    # A LUKS header takes a little.
    if seen is not None and seen <= (volume.size - 1) * GIB:
        detail = (
            f"it has {volume.size} GiB, and the guest sees {seen / GIB:.3g}"
        )
        return Problem(detail, Remedy.EXTEND)
    row = pair.row if pair.from_nova else None
    if row is None or (row.volume.size or volume.size) >= volume.size:
        return None
    detail = f"it has {volume.size} GiB, and Nova's row says {row.volume.size}"
    if pair.from_afar and pair.host_is_up:
        return Problem(detail)
    grown = replace(row.volume, size=volume.size)
    saved = SaveRow(replace(row, volume=grown, on_host=OnHost()))
    return replace(advice.correct(detail, saved), anywhere=pair.from_afar)


@KINDS.row(
    "transient-domain",
    "stuck",
    "Nova undefined the domain for a swap, so it goes when the guest stops",
    "repair defines it again.",
)
def transient_domain(pair: Pair) -> Problem | None:
    domain = pair.domain
    if pair.from_nova and pair.guest.live and domain and not domain.persistent:
        return advice.correct("", DefineDomain())
    return None


@KINDS.row(
    "unmapped-disk",
    "data",
    "a guest has a Cinder disk for which there is no mapping",
    "repair rebuilds the mapping, and the attachment, if the disk's "
    "source is the volume's.",
)
def unmapped_disk(pair: Pair) -> Problem | None:
    if not (pair.disks and pair.unmapped):
        return None
    disk = pair.disks[0]
    here = any(each.here for each in pair.attachments)
    away = any(each.here is False for each in pair.attachments)
    named, marked = pair.volume_id in disk.source, bears(disk, pair.volume_id)
    if not (pair.volume or here or named):
        return None  # a serial that only looks like a volume's id
    detail = f"it is {disk.target}"
    proven = (named or marked) if here else named and pair.volume and not away
    proven = proven and (not here or records.is_provable(pair))
    if proven and not pair.instance_is_novas:
        return advice.restore(pair, detail, Remedy.REBUILD)
    return advice.detach(pair, detail)


@KINDS.row(
    "unmapped-attachment",
    "stuck",
    "Cinder has an attachment for which there is no mapping and no disk",
    "repair releases one that is connected to this host, if the instance "
    "is known here. Any other goes only by a detach that names it.",
    from_afar=True,
)
def unmapped_attachment(pair: Pair) -> Problem | None:
    if pair.instance_deleted and pair.elsewhere and not pair.snapshot.unread:
        if not any(each.here for each in pair.attachments):
            return advice.other_host(pair, pair.elsewhere)
    if not pair.unmapped or pair.disks:
        return None
    stranger = not (pair.instance or pair.domain)
    unowned = pair.unowned_attachments
    if not (pair.domain or pair.instance_deleted):
        # A release is refused beside a reservation, which must be named.
        unowned.sort(key=lambda each: each.connected)
    for each in unowned:
        detail = f"it is {each.id}, {each.status}"
        if stranger and (each.here is not False or not each.connected):
            detail += ", of an instance that is not known here"
            found = advice.detach_one(pair, each, detail)
            return replace(found, only_if=advice.NOBODY_USES, host=each.host)
        if each.connected and pair.from_afar and pair.host_is_down:
            assert pair.instance and pair.instance.host
            return advice.detach_fenced(pair, pair.instance.host)
        if each.here or (each.connected and pair.from_afar):
            doubt = records.may_be_swapped_to(pair)
            return Problem(detail, Remedy.RELEASE, only_if=doubt)
        if not (each.connected or pair.instance_is_away):
            return advice.detach_one(pair, each, detail)
    return None


@KINDS.row(
    "stray-export",
    "leak",
    "an attach of Nova's failed at the array, which may still export the "
    "volume to the host",
    "Detach with --force.",
    from_afar=True,
)
def stray_export(pair: Pair) -> Problem | None:
    if not (pair.failed_attach and pair.unmapped and pair.volume):
        return None
    if pair.disks or any(each.here for each in pair.all_attachments):
        return None
    return Problem(
        command=advice.command("volume-detach", pair, "--force"),
        only_if=if_connected(pair.snapshot, pair.volume),
    )


def orphan_device(pairs: Pairs) -> Iterator[Problem]:
    snapshot, host = pairs.snapshot, pairs.snapshot.host
    if snapshot.instance_id or not host.devices:
        return
    used = _paths_in_use(pairs)
    for info in host.devices:
        found, named = host.at(info), info.data.get("volume_id")
        busy = found.paths & used or (
            found.mount and any(map(found.serves, used))
        )
        if busy or snapshot.volume_id not in (None, named):
            continue
        paths = [found.mount] if found.mount else sorted(found.paths)
        words = (
            ["volume-detach", NOBODY, named]
            if named
            else ["host-disconnect", *paths[:1]]
        )
        yield Problem(
            f"it is {', '.join(paths)}",
            command=shlex.join(["computevol", *words]),
            only_if=advice.NOBODY_USES,
            volume_id=named,
            device=info,
        )


def _paths_in_use(pairs: Pairs) -> set[str]:
    """What a guest reads, or a mapping or an attachment accounts for."""
    snapshot, host = pairs.snapshot, pairs.snapshot.host
    domains = snapshot.domains.values()
    used = {host.resolve(each) for d in domains for each in d.sources}
    found = [host.of(m) for pair in pairs.all.values() for m in pair.mappings]
    whole = (each for each in snapshot.mappings if not each.damaged)
    held = {i for each in whole for i in each.attachment_ids}
    found += [
        host.at(a.connection)
        for a in snapshot.attached_here
        if a.id not in held
    ]
    for each in found:
        used |= each.paths | {each.mount or ""}
    return used


KINDS.append(
    Kind(
        "orphan-device",
        "data",
        "the host has a device or a mount that no guest uses, whose address "
        "may go to another tenant's volume",
        "It may be another service's, so only a command that names it removes"
        " it.",
        of_all=orphan_device,
    )
)

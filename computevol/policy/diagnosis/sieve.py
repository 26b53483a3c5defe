"""A whole cell, less what is plainly in order, which is never held at once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Optional

from computevol.model import Attachment, ComputeHosts, NovaInstance, Volume
from computevol.policy import instances

# The instance, its host, the attachment, and the size in GiB.
_Row = tuple[str, Optional[str], Optional[str], Optional[int]]


def suspects(
    cell: Iterable[NovaInstance],
    unsettled: Iterable[Attachment],
    volumes: Iterable[Volume],
    hosts: ComputeHosts,
) -> tuple[set[str], set[str]]:
    """The ids of the instances and of the volumes that need a closer look."""
    found: set[str | None] = set()
    rows: dict[str, tuple[_Row, ...]] = {}
    for instance in cell:
        if not _is_calm(instance):
            found.add(instance.id)
        for row in instance.mappings:
            seen = (row.cinder.attachment_id, row.volume.size)
            rows[row.volume_id] = (
                *rows.get(row.volume_id, ()),
                (instance.id, instance.host, *seen),
            )
    found.update(each.instance_id for each in unsettled)
    loose = set()
    for volume in volumes:
        expected = rows.pop(volume.id, ())
        if not _is_in_order(volume, expected, hosts):
            loose.add(volume.id)
            found.update(row[0] for row in expected)
            found.update(each.instance_id for each in volume.attachments)
    found.update(row[0] for gone in rows.values() for row in gone)
    return set(filter(None, found)), loose


def _is_calm(instance: NovaInstance) -> bool:
    return not instance.failed_attaches and (
        not instance.mappings
        or not (
            instance.deleted
            or instances.at_work(instance, None)
            or instances.stuck_in(instance)
            or instances.open_migrations(instance)
            or instances.never_started(instance)
            or any(
                not (m.nova and m.nova.finished and len(m.nova.ids) == 1)
                for m in instance.mappings
            )
        )
    )


def _is_in_order(
    volume: Volume, rows: tuple[_Row, ...], hosts: ComputeHosts
) -> bool:
    if volume.migrating or volume.target_of:
        return False
    # Any other is another cell's, or another service's.
    ours = {
        (each.instance_id, each.host, each.id)
        for each in volume.attachments
        if each.host is None or each.host in hosts.names or rows
    }
    if not (rows or ours):
        held = volume.status in (
            "in-use",
            "reserved",
            "attaching",
            "detaching",
        )
        return bool(volume.attachments) or not held
    return (
        volume.status == "in-use"
        and ours == {row[:3] for row in rows}
        and all((row[3] or volume.size) >= volume.size for row in rows)
    )

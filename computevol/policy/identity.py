"""Proof before harm: is this disk, device or attachment that volume's?

Nothing is unplugged, undefined, disconnected, unmounted or released unless
``verdict`` says ``OURS``. A path, a LUN and a WWID are addresses, which arrays
reuse, so an address alone proves nothing. Nor does the lack of a record.
"""

from __future__ import annotations

import dataclasses
import enum

from computevol.model import Attachment, Disk, Mapping
from computevol.policy import naming


class Verdict(enum.Enum):
    #: It is the named volume's, for the named instance, on this host.
    OURS = enum.auto()
    #: It is somebody else's, and is left alone while the request goes on.
    ANOTHERS = enum.auto()
    #: It may be either, so it stays, and so does all that it may need.
    UNPROVEN = enum.auto()


@dataclasses.dataclass(frozen=True)
class MappedDisk:
    """A disk, set against a mapping that has its own disk on record."""

    disk: Disk
    #: Its source is where the mapping's connection info leads.
    at_address: bool
    #: Its source may as well lead to another volume.
    ambiguous: bool = False


@dataclasses.dataclass(frozen=True)
class FoundDisk(MappedDisk):
    """A disk, set against a volume whose own disk is yet to be found."""

    #: The volumes whose attachments here, for this instance, lead to it.
    #: None if Cinder could not be read.
    attached_as: frozenset[str] | None = frozenset()
    #: The volumes whose rows in Nova's table have its device name.
    recorded_as: frozenset[str] = frozenset()
    #: Those whose rows have another, and which are so not swapped in here.
    recorded_beside: frozenset[str] = frozenset()
    #: Nova has begun to swap the volume for one that it has no row for.
    swap_begun: bool = False


@dataclasses.dataclass(frozen=True)
class FoundDevice:
    """The device or the mount at a mapping's address."""

    #: Another mapping or a guest needs it.
    used: bool
    #: Another volume's mapping leads to it too.
    disputed: bool = False
    #: This host's attachments that lead to it, newest first, less those of
    #: the volume's other mappings. Only an admin is told.
    attachments: tuple[Attachment, ...] = ()
    cinder_is_down: bool = False


def verdict(
    mapping: Mapping, evidence: MappedDisk | FoundDevice | Attachment
) -> Verdict:
    if isinstance(evidence, FoundDisk):
        return _found_disk(mapping, evidence)
    if isinstance(evidence, MappedDisk):
        return _mapped_disk(mapping, evidence)
    if isinstance(evidence, FoundDevice):
        return _device(mapping, evidence)
    return _attachment(mapping, evidence)


def bears(disk: Disk, volume_id: str) -> bool:
    """Whether the disk's serial or alias names the volume."""
    return disk.serial == volume_id or disk.alias == f"ua-{volume_id}"


def marked(mapping: Mapping, disk: Disk) -> bool:
    """Whether the disk has the alias or the serial that is on record."""
    if disk.alias and disk.alias == mapping.disk.alias:
        return True
    # A swapped disk and its first volume differ in the alias's suffix.
    stem = f"ua-{mapping.disk.serial}"
    twins = all(
        (a or "").startswith(stem) for a in (disk.alias, mapping.disk.alias)
    )
    return (
        bool(disk.serial) and disk.serial == mapping.disk.serial and not twins
    )


def may_own(mapping: Mapping, attachment: Attachment) -> bool:
    """Whether the mapping names it, or has asked for it and had no reply."""
    same = (attachment.instance_id, attachment.volume_id) == (
        mapping.instance_id,
        mapping.volume_id,
    )
    asked_for = same and mapping.cinder.unanswered_create is not None
    return asked_for or attachment.id in mapping.attachment_ids


def _mapped_disk(mapping: Mapping, found: MappedDisk) -> Verdict:
    disk = found.disk
    if not found.at_address:
        return Verdict.ANOTHERS
    if marked(mapping, disk):
        return Verdict.OURS
    named = naming.volume_named_by(disk) not in (None, mapping.volume_id)
    if named and (found.ambiguous or mapping.volume_id not in disk.source):
        return Verdict.ANOTHERS
    return Verdict.UNPROVEN


def _found_disk(mapping: Mapping, found: FoundDisk) -> Verdict:
    disk, volume_id = found.disk, mapping.volume_id
    # Unlike an address, a volume's id is never reused.
    source_names_it = volume_id in disk.source
    if bears(disk, volume_id):
        if found.at_address or source_names_it:
            return Verdict.OURS
        return _with_another_source(volume_id, found)
    named = naming.volume_named_by(disk)
    if not found.at_address or (named and found.ambiguous):
        return Verdict.ANOTHERS
    if named in (found.attached_as or ()) and not source_names_it:
        return Verdict.ANOTHERS
    if named is None or named in found.recorded_as:
        return Verdict.UNPROVEN
    # A swapped disk keeps the serial of its first volume.
    swapped = source_names_it or volume_id in found.recorded_as
    return Verdict.OURS if swapped else Verdict.UNPROVEN


def _with_another_source(volume_id: str, found: FoundDisk) -> Verdict:
    """The disk bears the volume's serial, and Cinder does not lead to it."""
    if found.attached_as is None:
        return Verdict.UNPROVEN
    if found.attached_as - {volume_id} - found.recorded_beside:
        # It was swapped. Nova's row stays the old one's until that has ended.
        unfinished = volume_id in found.recorded_as
        return Verdict.UNPROVEN if unfinished else Verdict.ANOTHERS
    disk = found.disk
    if found.swap_begun:
        return Verdict.UNPROVEN
    nameless = disk.kind == "block" and not naming.volume_in(disk.source)
    return Verdict.OURS if nameless else Verdict.UNPROVEN


def _device(mapping: Mapping, found: FoundDevice) -> Verdict:
    if found.used:
        return Verdict.ANOTHERS
    if found.cinder_is_down:
        return Verdict.UNPROVEN
    if not found.attachments:
        return Verdict.ANOTHERS if found.disputed else Verdict.OURS
    listed = found.attachments
    if any(
        a.volume_id == mapping.volume_id and not may_own(mapping, a)
        for a in listed
    ):
        return Verdict.ANOTHERS
    # An address that two volumes seem to have has gone to the newer export.
    return Verdict.OURS if may_own(mapping, listed[0]) else Verdict.ANOTHERS


def _attachment(mapping: Mapping, found: Attachment) -> Verdict:
    if found.instance_id != mapping.instance_id:
        return Verdict.ANOTHERS
    # Another host's is among the extra ones only once that host is fenced.
    if found.id in mapping.cinder.extra_attachment_ids:
        return Verdict.OURS
    fence = mapping.request.fence
    if fence and found.id in fence.attachment_ids:
        if not found.here and found.host in (None, fence.host):
            return Verdict.OURS
    if found.connected and found.here is False:
        return Verdict.ANOTHERS
    ours = found.here or found.id == mapping.cinder.attachment_id
    return Verdict.OURS if ours else Verdict.UNPROVEN

"""Which status a volume should have. Only audit and repair ask."""

from __future__ import annotations

from collections.abc import Sequence

from computevol.model import STUCK, Attachment, Volume
from computevol.model.corrections import (
    CompleteAgain,
    RollDetaching,
    SetStatus,
)

#: An attachment's statuses, but for ``attached``.
UNSETTLED = ("reserved", "attaching", "error_attaching", "error_detaching")
# As Cinder derives it: by the first of these that an attachment has.
_BY_ATTACHMENT = {
    "attached": "in-use",
    "error_detaching": "in-use",
    "attaching": "attaching",
    "error_attaching": "attaching",
    "reserved": "reserved",
}


def _explained(listed: Sequence[Attachment]) -> list[str]:
    held = {each.status for each in listed}
    found = [v for k, v in _BY_ATTACHMENT.items() if k in held]
    return found or ["available"]


def has_job(volume: Volume) -> bool:
    """Whether Cinder says that it is at work, as on a backup or a retype."""
    settled = volume.status in ("available", "in-use", *STUCK)
    return volume.migrating or not (settled or "error" in volume.status)


def is_wrong(volume: Volume, listed: Sequence[Attachment]) -> bool:
    return not has_job(volume) and volume.status not in _explained(listed)


def after_dead_job(volume: Volume) -> SetStatus | None:
    """For a volume that nobody has. A job that was writing to it may have
    left half its work, which the owner must not take for whole."""
    waits = volume.status == "awaiting-transfer"
    if waits or volume.migrating or volume.target_of or not has_job(volume):
        return None
    intact = volume.status in (
        "backing-up",
        "maintenance",
        "retyping",
        "uploading",
    )
    return SetStatus(volume, "available" if intact else "error")


def correction(volume: Volume, listed: Sequence[Attachment]) -> SetStatus:
    """The gentlest call that gives the status that the attachments show."""
    status = _explained(listed)[0]
    attached = [each.id for each in listed if each.status == "attached"]
    if volume.migrating or not attached:
        return SetStatus(volume, status)
    if volume.status == "detaching":
        return RollDetaching(volume, status)
    return CompleteAgain(volume, status, attached[0])

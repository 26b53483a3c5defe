"""What travels between two hosts when an instance moves. It has no secret."""

from __future__ import annotations

from collections import abc
from dataclasses import dataclass
from typing import Any

from computevol.model import limits
from computevol.model.errors import InvalidRequest
from computevol.model.mapping import Swap
from computevol.model.public import BlockDeviceMapping

_FORMAT = 1
#: Each key, which never changes, and its attribute.
_SWAP = {
    "replaces": "old_volume_id",
    "target": "target",
    "migration": "migrating_volume_id",
    "copied": "copied",
}


@dataclass(frozen=True)
class Carried:
    mapping: BlockDeviceMapping
    swap: Swap = Swap()  # noqa: RUF009
    #: The source has just created it, and deletes it if its attach fails.
    unused: bool = False


@dataclass(frozen=True)
class Handover:
    id: str
    instance_id: str
    source: str
    #: None: no move was begun, so it serves only for an evacuation.
    destination: str | None
    live: bool
    volumes: tuple[Carried, ...]

    @property
    def attachments(self) -> tuple[tuple[str, str | None], ...]:
        """Each volume, and the source's attachment of it."""
        mappings = (each.mapping for each in self.volumes)
        return tuple((m.volume_id, m.attachment_id) for m in mappings)

    def to_dict(self) -> dict[str, Any]:
        volumes = [
            {"mapping": each.mapping.to_dict(), "unused": each.unused}
            | {key: getattr(each.swap, name) for key, name in _SWAP.items()}
            for each in self.volumes
        ]
        return {"format": _FORMAT, **vars(self), "volumes": volumes}

    @classmethod
    def from_dict(cls, data: abc.Mapping[str, Any]) -> Handover:
        """Keys from a later release are ignored."""
        try:
            if data["format"] != _FORMAT:
                raise InvalidRequest(
                    "the hand-over is a newer release's; upgrade this host"
                )
            volumes = limits.listed(data["volumes"], limits.VOLUMES, "volumes")
            found = cls(
                data["id"],
                data["instance_id"],
                data["source"],
                data["destination"],
                data["live"],
                tuple(map(_carried, volumes)),
            )
            records = (found, *(each.swap for each in found.volumes))
            if name := next(filter(None, map(limits.mistyped, records)), None):
                raise TypeError(name)
        except (KeyError, TypeError) as error:
            raise InvalidRequest(
                f"not a hand-over ({repr(error)[:200]}); pass what begin_move "
                "or handover returned"
            ) from error
        return found


def _carried(data: abc.Mapping[str, Any]) -> Carried:
    swap = Swap(**{name: data[key] for key, name in _SWAP.items()})
    mapping = BlockDeviceMapping.from_dict(data["mapping"])
    return Carried(mapping, swap, bool(data["unused"]))

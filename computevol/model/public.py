"""The data that callers see. None of it holds a secret."""

from __future__ import annotations

import dataclasses
import datetime
from collections.abc import Mapping
from typing import Any

from computevol.model import limits
from computevol.model.errors import ComputeVolError, InvalidRequest
from computevol.model.words import Goal, Outcome, Reason, Remedy, State


@dataclasses.dataclass(frozen=True)
class BlockDeviceMapping:
    """One volume of one instance on one host."""

    uuid: str
    instance_id: str
    volume_id: str
    host: str
    goal: Goal
    state: State
    #: When the state last changed, in UTC.
    since: datetime.datetime
    #: Raised by every write.
    generation: int = 0
    attachment_id: str | None = None
    device_name: str | None = None
    disk_bus: str = "virtio"
    device_type: str = "disk"
    #: What the guest sees. After a swap it is the first volume's id.
    serial: str | None = None
    #: libvirt's name for the disk.
    alias: str | None = None
    boot_index: int | None = None
    tag: str | None = None
    read_only: bool = False
    multiattach: bool = False
    delete_on_termination: bool = False
    source_type: str = "volume"
    destination_type: str = "volume"
    snapshot_id: str | None = None
    image_id: str | None = None
    #: The name of the :class:`NewVolume` that it began as.
    volume_name: str | None = None
    #: In GiB.
    volume_size: int | None = None
    volume_type: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Plain data that JSON can carry to another host."""
        data = {name: getattr(self, name) for name in _FIELDS}
        return data | {
            "goal": self.goal.value,
            "state": self.state.value,
            "since": self.since.isoformat(),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> BlockDeviceMapping:
        """Undo :meth:`to_dict`. Keys from a later release are ignored."""
        try:
            known = {name: data[name] for name in _FIELDS if name in data}
            known["goal"] = Goal(data["goal"])
            known["state"] = State(data["state"])
            known["since"] = datetime.datetime.fromisoformat(data["since"])
            mapping = BlockDeviceMapping(**known)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InvalidRequest(
                f"not a block device mapping ({repr(error)[:200]}); pass what "
                "BlockDeviceMapping.to_dict() returned"
            ) from error
        check_fields(mapping)
        return mapping


_FIELDS = tuple(f.name for f in dataclasses.fields(BlockDeviceMapping))


def check_fields(mapping: BlockDeviceMapping) -> None:
    """For one that a caller hands in, whose values are then stored."""
    too_large = (
        name
        for name, value in vars(mapping).items()
        if (isinstance(value, str) and len(value) > limits.TEXT)
        or (isinstance(value, int) and abs(value) > limits.VOLUME_SIZE)
    )
    if name := limits.mistyped(mapping) or next(too_large, None):
        raise InvalidRequest(
            f"the mapping's {name} has the wrong type, or is too large; pass "
            "what BlockDeviceMapping.to_dict() returned"
        )


@dataclasses.dataclass(frozen=True)
class NewVolume:
    """A volume to create: blank, or from a snapshot or an image."""

    #: Unique within the instance. The same name means the same volume.
    name: str
    #: In GiB. A snapshot's own size is the default for it.
    size: int | None = None
    snapshot_id: str | None = None
    image_id: str | None = None
    volume_type: str | None = None


@dataclasses.dataclass(frozen=True)
class Result:
    """What became of one volume."""

    outcome: Outcome
    instance_id: str
    volume_id: str
    #: The mapping as it now stands; ``None`` when there is none.
    mapping: BlockDeviceMapping | None = None
    #: Why the request failed or is pending.
    error: ComputeVolError | None = None
    #: The error's text, a warning, or the steps of a dry run.
    message: str | None = None
    #: The ``<disk>`` element, once the host is connected.
    disk_xml: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Plain data. Its error has a reason, retryable and a message."""
        error = self.error
        return vars(self) | {
            "outcome": self.outcome.value,
            "mapping": self.mapping and self.mapping.to_dict(),
            "error": error
            and {
                "reason": error.reason.value,
                "retryable": error.retryable,
                "message": str(error),
            },
        }


class Pending(ComputeVolError):
    """The request is recorded. The same call, or ``recover``, goes on."""

    reason = Reason.PENDING
    retryable = True

    #: Where the request stands.
    result: Result


@dataclasses.dataclass(frozen=True)
class Event:
    """Something that happened during a request."""

    #: ``attach``, ``detach``, ``repair``... the name of the method.
    operation: str
    #: ``start``, ``step``, ``progress``, and then ``end`` or ``error``.
    phase: str
    instance_id: str
    volume_id: str
    host: str
    request_id: str
    force_detach: bool = False
    outcome: Outcome | None = None
    #: The name of the step that has just been taken.
    step: str | None = None
    #: How long the step or the whole operation took.
    seconds: float | None = None
    message: str | None = None
    #: With the ``progress`` of a swap: the bytes copied, and those in all.
    done: int | None = None
    total: int | None = None


@dataclasses.dataclass(frozen=True)
class Finding:
    """A volume on which the four places disagree, or an unreadable place."""

    #: The finding's name, such as ``attachment-gone``.
    name: str
    instance_id: str | None
    volume_id: str | None
    host: str | None
    #: ``data``, ``stuck``, ``leak`` or ``unknown``.
    risk: str
    message: str
    #: What the ``store``, the ``guest``, the ``host`` and ``cinder`` say.
    places: Mapping[str, str]
    #: What to run next, on ``host``: ours, ``openstack``'s or ``virsh``'s. If
    #: it may do harm, it has ``--dry-run`` or starts with ``echo``.
    next_command: str | None = None
    #: What ``repair`` does about it, in words; ``None`` if it leaves it.
    remedy: Remedy | None = dataclasses.field(
        default=Remedy.UNKNOWN, compare=False
    )

    def to_dict(self) -> dict[str, Any]:
        """Plain data."""
        remedy = self.remedy and self.remedy.value
        return vars(self) | {"places": dict(self.places), "remedy": remedy}

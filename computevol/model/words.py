"""Ids, and the words that callers see."""

from __future__ import annotations

import enum
import re
import uuid

#: Stands for an instance that nobody can name.
NOBODY = "00000000-0000-0000-0000-000000000000"

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.I)
_USUAL = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def as_uuid(value: object) -> str | None:
    """The usual form of a UUID; None if the value is not one."""
    if type(value) is str and _USUAL.fullmatch(value):
        return value
    given = str(value).strip() if isinstance(value, (str, uuid.UUID)) else ""
    return str(uuid.UUID(given)) if _UUID.fullmatch(given) else None


class Word(str, enum.Enum):
    """A member prints as its value."""

    def __str__(self) -> str:
        return str(self.value)


class Goal(Word):
    """Who should hold the volume once the last request is done."""

    GONE = "gone"
    RESERVED = "reserved"
    CONNECTED = "connected"
    ATTACHED = "attached"


class State(Word):
    """Where a mapping stands. At rest it has the name of its goal."""

    RESERVED = "reserved"
    CONNECTED = "connected"
    ATTACHED = "attached"
    ATTACHING = "attaching"
    DETACHING = "detaching"
    RELEASING = "releasing"


class Outcome(Word):
    """How a request ended. Later releases may add values."""

    ATTACHED = "attached"
    ALREADY_ATTACHED = "already-attached"
    ATTACH_PENDING = "attach-pending"
    DETACHED = "detached"
    ALREADY_DETACHED = "already-detached"
    DETACH_PENDING = "detach-pending"
    RELEASE_PENDING = "release-pending"
    FAILED = "failed"
    DONE = "done"
    ALREADY_DONE = "already-done"
    PENDING = "pending"
    PLANNED = "planned"


class Reason(Word):
    """Why a request failed. Later releases may add values."""

    ERROR = "error"
    PENDING = "pending"
    INVALID_REQUEST = "invalid-request"

    CONFIGURATION = "configuration"
    UNAUTHENTICATED = "unauthenticated"
    FORBIDDEN = "forbidden"

    NOT_FOUND = "not-found"
    INSTANCE_NOT_FOUND = "instance-not-found"
    VOLUME_NOT_FOUND = "volume-not-found"
    NOT_ATTACHED = "not-attached"
    ATTACHMENT_NOT_FOUND = "attachment-not-found"

    CONFLICT = "conflict"
    OVER_QUOTA = "over-quota"
    VOLUME_NOT_AVAILABLE = "volume-not-available"
    DEVICE_IN_USE = "device-in-use"
    NO_FREE_SLOT = "no-free-slot"
    ZONE_MISMATCH = "zone-mismatch"
    ROOT_DISK = "root-disk"
    INSTANCE_STATE = "instance-state"
    INSTANCE_BUSY = "instance-busy"
    UNSUPPORTED = "unsupported"

    UNAVAILABLE = "unavailable"
    LOCKED = "locked"
    TIMED_OUT = "timed-out"
    CANCELLED = "cancelled"


class Remedy(Word):
    """What repair does about a finding."""

    FINISH = "finish what was asked"
    RESTORE = "make all four places hold the volume"
    REBUILD = "rebuild the mapping from the guest and Cinder"
    RELEASE = "release the volume"
    REFRESH = "get a new attachment and new connection info"
    EXTEND = "show the guest the new size"
    CLEAR = "leave nothing on this host, and the volume with the instance"
    CORRECT = "correct what Nova or Cinder has on record"
    #: The finding does not say, so repair looks for itself.
    UNKNOWN = "unknown"

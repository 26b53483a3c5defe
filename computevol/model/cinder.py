"""What Cinder says of volumes, attachments and callers."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from computevol.model import limits
from computevol.model.errors import Conflict

GIB = 1024**3
#: The statuses in which a volume should not stay.
STUCK = ("attaching", "detaching", "reserved")


@dataclasses.dataclass(frozen=True)
class Project:
    """Where a volume lives: only there does a 404 prove anything."""

    #: Cinder's URL, without a project id.
    endpoint: str
    project_id: str | None


@dataclasses.dataclass(frozen=True)
class Caller:
    """What Keystone and Cinder say of an end user's token."""

    project_id: str | None
    #: In lower case. None in a cloud with no Keystone.
    roles: frozenset[str] | None
    #: Whether Cinder shows the volume to it. None if Cinder is down.
    sees_volume: bool | None


@dataclasses.dataclass(frozen=True)
class ConnectionInfo:
    """Cinder's connection info. It holds passwords, so repr hides it."""

    #: ``driver_volume_type``.
    protocol: str
    data: Mapping[str, Any] = dataclasses.field(repr=False)

    @property
    def encrypted(self) -> bool:
        return bool(self.data.get("encrypted"))

    @functools.cached_property
    def key(self) -> str:
        """Equal for equal connection info, and no secret."""
        text = json.dumps([self.protocol, dict(self.data)], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()

    @property
    def oversized(self) -> bool:
        lists = (v for v in self.data.values() if isinstance(v, list))
        text = json.dumps([self.protocol, dict(self.data)], default=str)
        return len(text) > limits.CONNECTION_INFO or any(
            len(each) > limits.PATHS for each in lists
        )

    def check_size(self) -> None:
        if self.oversized:
            raise Conflict(
                "Cinder's connection info is larger than "
                f"{limits.CONNECTION_INFO >> 10} KiB, or has more than "
                f"{limits.PATHS} paths; check its backend"
            )


@dataclasses.dataclass(frozen=True)
class Attachment:
    """Cinder's record of one volume for one instance."""

    id: str
    volume_id: str
    instance_id: str | None
    #: ``reserved``, ``attaching``, ``attached``...
    status: str
    connection: ConnectionInfo | None = None
    #: Whether it is connected to this host; None if Cinder will not say.
    here: bool | None = None
    #: The host that it is connected to, when known.
    host: str | None = None

    @property
    def connected(self) -> bool:
        """Whether deleting it makes the array drop an export."""
        return self.status != "reserved"

    @property
    def may_be_here(self) -> bool:
        """Whether it is connected, and not known to be another host's."""
        return self.connected and self.here is not False


@dataclasses.dataclass(frozen=True)
class Volume:
    id: str
    project: Project
    #: In GiB.
    size: int
    #: For reports, and for volumes that we create. Never for an attach.
    status: str
    #: Opaque. It changes when Cinder reserves a volume that nobody held.
    revision: str = ""
    #: In seconds since the epoch.
    updated_at: float = 0.0
    zone: str | None = None
    volume_type: str | None = None
    multiattach: bool = False
    encrypted: bool = False
    read_only: bool = False
    shared_targets: bool | None = False
    service_uuid: str | None = None
    name: str | None = None
    user_id: str | None = None
    #: Only an admin sees it. A retype's new volume has ``target:OLD``.
    migration_status: str | None = None
    #: Only the completed ones, and without connection info.
    attachments: tuple[Attachment, ...] = ()

    @property
    def migrating(self) -> bool:
        return self.migration_status in ("starting", "migrating", "completing")

    @property
    def target_of(self) -> str | None:
        """The volume that Cinder is migrating to this one."""
        kind, _, old_id = (self.migration_status or "").partition(":")
        return old_id if kind == "target" else None


@dataclasses.dataclass(frozen=True)
class Encryption:
    provider: str
    key_id: str
    #: Such as ``aes-xts-plain64``, with a key of this many bits.
    cipher: str | None = None
    key_size: int | None = None

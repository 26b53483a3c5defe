"""Cinder: its records, its rules, and its sharp edges."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import math
from collections.abc import Callable, Iterator

from computevol.model import ConnectionInfo, Reason
from computevol.model.errors import (
    Conflict,
    InvalidRequest,
    NotFound,
    Refused,
    Unavailable,
)
from computevol.model.explanation import FAILED, Happening
from computevol.testing._array import PROTOCOLS, Array, Storage
from computevol.testing._clock import FakeClock
from computevol.testing._faults import Fault, Gate, Rule, Trouble

# What the volume's status becomes, by the first that an attachment has.
_STATUSES = {
    "attached": "in-use",
    "attaching": "attaching",
    "reserved": "reserved",
}


@dataclasses.dataclass(eq=False)
class FakeAttachment:
    id: str
    volume_id: str
    instance_id: str
    #: ``reserved``, ``attaching`` or ``attached``.
    status: str = "reserved"
    #: The host of its connector.
    host: str | None = None
    read_only: bool = False
    connection: ConnectionInfo | None = None


@dataclasses.dataclass(eq=False)
class VolumeRecord:
    id: str
    storage: Storage
    multiattach: bool
    read_only: bool
    zone: str
    volume_type: str | None = None
    name: str | None = None
    status: str = "available"
    #: When the status last changed, in whole seconds.
    changed: int = 0
    #: Oldest first.
    attachments: list[FakeAttachment] = dataclasses.field(default_factory=list)
    mark: str | None = None
    #: The volume that it is being migrated to.
    migrating_to: str | None = None
    #: The volume that is being migrated to it.
    target_of: str | None = None


class FakeCinder:
    """What an operator sees of Cinder, and can do to it.

    The methods with an underscore are the service's side of its API.
    """

    def __init__(
        self, clock: FakeClock, gate: Gate, new_id: Callable[[], str]
    ) -> None:
        #: The protocol of the volumes that a ``NewVolume`` makes.
        self.default_protocol = "iscsi"
        #: How long such a volume takes to become ready.
        self.creation_time = 0.3
        #: The snapshots and images from which no volume can be made.
        self.broken_sources: set[str] = set()
        self._clock = clock
        self._gate = gate
        self._new_id = new_id
        self._array = Array()
        self._volumes: dict[str, VolumeRecord] = {}
        self._attachments: dict[str, FakeAttachment] = {}
        self._messages: list[Happening] = []
        self._snapshots: dict[str, tuple[int, object]] = {}

    def create_volume(
        self,
        protocol: str | None = None,
        *,
        size: int = 1,
        multiattach: bool = False,
        encrypted: bool = False,
        read_only: bool = False,
        zone: str = "nova",
        name: str | None = None,
    ) -> str:
        """Returns its id.

        :param protocol: ``local``, ``rbd``, ``iscsi``, ``fibre_channel``,
            ``nvmeof`` or ``nfs``.
        """
        protocol = protocol or self.default_protocol
        if protocol not in PROTOCOLS:
            raise InvalidRequest(f"use one of {', '.join(PROTOCOLS)}")
        new = self._new_id()
        self._volumes[new] = VolumeRecord(
            id=new,
            storage=self._array.create(
                Storage(new, protocol, size, encrypted)
            ),
            multiattach=multiattach,
            read_only=read_only,
            zone=zone,
            name=name,
        )
        return new

    def create_snapshot(self, volume_id: str) -> str:
        storage, new = self._volume(volume_id).storage, self._new_id()
        self._snapshots[new] = (storage.size, storage.data)
        return new

    def volumes(self) -> list[str]:
        return list(self._volumes)

    def status(self, volume_id: str) -> str:
        """``deleted`` if there is no such volume."""
        volume = self._volumes.get(volume_id)
        return volume.status if volume else "deleted"

    def attachments(self, volume_id: str) -> list[FakeAttachment]:
        """Oldest first."""
        volume = self._volumes.get(volume_id)
        return list(volume.attachments) if volume else []

    def exports(self, volume_id: str) -> list[str]:
        """The hosts that the array lets reach the volume."""
        volume = self._volumes.get(volume_id)
        storage = volume.storage if volume else self._array.storage[volume_id]
        return sorted(storage.exports)

    def extend(self, volume_id: str, size: int) -> None:
        self._volume(volume_id).storage.size = size

    def reset_status(self, volume_id: str, status: str) -> None:
        """Leaves attachments and exports as they are."""
        self._set_status(self._volume(volume_id), status)

    def move_monitors(self, *addresses: str) -> None:
        """New RBD connection info names these."""
        self._array.monitors = list(addresses)

    def start_migration(
        self, volume_id: str, protocol: str | None = None
    ) -> str:
        """Begin a retype. Returns the volume that Cinder would swap to."""
        old = self._volume(volume_id)
        old.migrating_to = self.create_volume(
            protocol or old.storage.protocol,
            size=old.storage.size,
            multiattach=old.multiattach,
            zone=old.zone,
        )
        self._volume(old.migrating_to).target_of = old.id
        self._set_status(old, "retyping")
        return old.migrating_to

    def create_attachment(
        self, volume_id: str, instance_id: str, host: str | None = None
    ) -> str:
        """As somebody else would: bare, or connected to a host."""
        made = self._reserve(volume_id, instance_id, read_only=False)
        if host is not None:
            self._connect(made, host)
        return made.id

    def delete_attachment(
        self, attachment_id: str, *, keep_export: bool = False
    ) -> None:
        """As somebody else would. A status reset keeps the export."""
        if keep_export:
            self._drop(self._attachment(attachment_id))
        else:
            self._delete(attachment_id)

    def delete_volume(self, volume_id: str) -> None:
        """As an administrator's forced delete does, it keeps the exports."""
        for attachment in self._volume(volume_id).attachments:
            del self._attachments[attachment.id]
        del self._volumes[volume_id]

    @contextlib.contextmanager
    def outage(self) -> Iterator[None]:
        """Every call to Cinder and Keystone fails meanwhile."""
        rule = Rule("cinder.*", Trouble(Fault.ERROR), math.inf)
        self._gate.rules.append(rule)
        try:
            yield
        finally:
            rule.times = 0

    def _volume(self, volume_id: str) -> VolumeRecord:
        if volume_id not in self._volumes:
            raise NotFound(
                f"Cinder has no volume {volume_id}; check the id",
                reason=Reason.VOLUME_NOT_FOUND,
            )
        return self._volumes[volume_id]

    def _attachment(self, attachment_id: str) -> FakeAttachment:
        if attachment_id not in self._attachments:
            raise NotFound(f"Cinder has no attachment {attachment_id}")
        return self._attachments[attachment_id]

    def _set_status(self, volume: VolumeRecord, status: str) -> None:
        if status != volume.status:
            volume.status, volume.changed = status, int(self._clock.time())

    def _derive_status(self, volume: VolumeRecord) -> None:
        if volume.attachments or not volume.migrating_to:
            held = {each.status for each in volume.attachments}
            found = (v for k, v in _STATUSES.items() if k in held)
            self._set_status(volume, next(found, "available"))

    def _reserve(
        self, volume_id: str, instance_id: str, *, read_only: bool
    ) -> FakeAttachment:
        volume = self._volume(volume_id)
        status = volume.status
        if status in ("available", "downloading") or (
            status == "in-use" and volume.multiattach
        ):
            self._set_status(volume, "reserved")
        elif status not in ("in-use", "reserved") or all(
            each.instance_id != instance_id for each in volume.attachments
        ):
            raise Refused(
                f"volume {volume_id} must be available or downloading to "
                f"reserve, but the current status is {status}"
            )
        made = FakeAttachment(self._new_id(), volume_id, instance_id)
        made.read_only = read_only or volume.read_only
        volume.attachments.append(made)
        self._attachments[made.id] = made
        return made

    def _update(self, attachment_id: str, host: str) -> FakeAttachment:
        attachment = self._attachment(attachment_id)
        volume = self._volume(attachment.volume_id)
        if "error" in volume.status:
            raise Conflict(f"volume {volume.id} is in an error state")
        if len(volume.attachments) > 1 and not volume.multiattach:
            if any(each.connection for each in volume.attachments):
                raise Conflict(
                    f"duplicate connectors detected on volume {volume.id}"
                )
        return self._connect(attachment, host)

    def _connect(
        self, attachment: FakeAttachment, host: str
    ) -> FakeAttachment:
        volume = self._volume(attachment.volume_id)
        storage = volume.storage

        def record() -> FakeAttachment:
            if attachment.id not in self._attachments:
                raise Unavailable("the attachment was deleted meanwhile")
            common = {
                "attachment_id": attachment.id,
                "access_mode": "ro" if volume.read_only else "rw",
                "encrypted": storage.encrypted,
            }
            attachment.status, attachment.host = "attaching", host
            attachment.connection = self._array.connection(
                storage, host, common
            )
            self._set_status(volume, "attaching")
            return attachment

        return self._gate.through_driver(
            lambda: self._array.export(storage, host), record
        )

    def _fail_extend(self, volume_id: str) -> None:
        """Unlike a failed connect, it leaves a message for the owner."""
        self._set_status(self._volume(volume_id), "error_extending")
        utc = datetime.timezone.utc
        at = datetime.datetime.fromtimestamp(self._clock.time(), utc)
        self._messages.append(
            Happening(
                at, "cinder", "extend volume", FAILED, volume_id=volume_id
            )
        )

    def _complete(self, attachment_id: str) -> None:
        attachment = self._attachment(attachment_id)
        attachment.status = "attached"
        self._set_status(self._volume(attachment.volume_id), "in-use")

    def _delete(self, attachment_id: str) -> None:
        attachment = self._attachment(attachment_id)
        volume, host = self._volume(attachment.volume_id), attachment.host
        storage = volume.storage
        if host is None:
            self._drop(attachment)  # the driver is not called
            return
        # The driver decides on what it is handed when the call starts.
        shared = self._shares(volume, host)
        self._gate.through_driver(
            lambda: None if shared else self._array.unexport(storage, host),
            lambda: self._drop(attachment),
        )

    def _shares(self, volume: VolumeRecord, host: str) -> bool:
        """Only for a multiattach volume does the driver count the users."""
        users = [each for each in volume.attachments if each.host == host]
        return volume.multiattach and len(users) > 1

    def _drop(self, attachment: FakeAttachment) -> None:
        volume = self._volume(attachment.volume_id)
        if self._attachments.pop(attachment.id, None):
            volume.attachments.remove(attachment)
        self._derive_status(volume)

    def _terminate(
        self, volume_id: str, host: str, then: Callable[[], None] | None = None
    ) -> None:
        volume = self._volume(volume_id)
        storage, shared = volume.storage, self._shares(volume, host)

        def unreserve() -> None:
            if volume.status == "attaching":
                used = "in-use" if volume.attachments else "available"
                self._set_status(volume, used)
            if then is not None:
                then()

        self._gate.through_driver(
            lambda: None if shared else self._array.unexport(storage, host),
            unreserve,
        )

    def _force_detach(
        self, volume_id: str, attachment_id: str | None, host: str
    ) -> None:
        volume = self._volume(volume_id)

        def detach() -> None:
            if attachment_id is not None:
                found = self._attachments.get(attachment_id)
            elif len(volume.attachments) > 1:
                raise Conflict("more than one attachment, but no id given")
            else:
                found = next(iter(volume.attachments), None)
            if found is not None:
                if volume.storage.protocol == "iscsi":
                    self._array.unexport_all(volume.storage)  # the target
                owner = self._volume(found.volume_id)
                owner.attachments.remove(self._attachments.pop(found.id))
            self._derive_status(volume)

        self._terminate(volume_id, host, detach)

    def _finish_migration(self, old_id: str, new_id: str, failed: bool) -> str:
        old, new = self._volume(old_id), self._volume(new_id)
        migrating = old.migrating_to == new_id
        if not failed:
            # What the old volume has goes, and its export stays.
            for attachment in list(old.attachments):
                self._drop(attachment)
        if not migrating:
            return new_id
        old.migrating_to = None
        if not failed:
            old.storage, new.storage = new.storage, old.storage
            old.attachments, new.attachments = new.attachments, []
            for attachment in old.attachments:
                attachment.volume_id = old_id
        self._derive_status(old)
        self.delete_volume(new_id)
        return old_id

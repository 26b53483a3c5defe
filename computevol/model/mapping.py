"""The store's record: one volume of one instance on one host.

It has a small record for the request and one for each place, which together
hold all that is needed to finish the work, or to undo it.
"""

from __future__ import annotations

import datetime
import enum
from dataclasses import dataclass

from computevol.model.cinder import ConnectionInfo, Project
from computevol.model.copying import replace
from computevol.model.errors import Conflict
from computevol.model.host import Device, Location
from computevol.model.public import BlockDeviceMapping, NewVolume
from computevol.model.words import NOBODY, Goal, State


class UnansweredCreate(enum.Enum):
    """Which attachments Cinder may have for us whose ids we do not know."""

    #: One, made without a connector.
    RESERVE = enum.auto()
    #: One, made with this host's connector.
    CONNECT = enum.auto()
    #: All of the instance's that are not another host's.
    ANY = enum.auto()


class TimedOutCall(enum.Enum):
    """A call to Cinder that timed out, and may still have its effect."""

    #: It may make an attachment, an export or a volume.
    CONNECT = enum.auto()
    #: It may remove this host's export.
    DELETE = enum.auto()


class DeleteVolume(enum.Enum):
    """Whether the volume itself is deleted after its release."""

    #: An instance that was evacuated has no say over its volumes here.
    IF_STILL_ATTACHED = enum.auto()
    YES = enum.auto()


@dataclass(frozen=True)
class Fence:
    """A host that the caller says is down, and the attachments that it had
    then. It may come back, and any that it makes later are its own."""

    host: str
    attachment_ids: tuple[str, ...] = ()


@dataclass(frozen=True)
class Request:
    """What was asked, beside the goal."""

    #: The goal to go back to if an attach fails. None: stay pending.
    rollback_to: Goal | None = None
    #: Whether a missing attachment may be made, or made again.
    may_create_attachment: bool = False
    force: bool = False
    #: Another host has taken over, on the word that this one is down.
    fenced: bool = False
    #: The host whose attachments are yet to be taken over.
    fence: Fence | None = None
    #: Cinder has refused the caller, so only a new request goes on with it.
    forbidden: bool = False
    moving_from: str | None = None
    availability_zone: str | None = None
    extend: bool = False
    #: It lets go only to get new connection info.
    refresh: bool = False
    delete_volume: DeleteVolume | None = None


@dataclass(frozen=True)
class Swap:
    """The new volume's part in a swap."""

    #: The volume whose disk this one is to take, until the pivot is recorded.
    old_volume_id: str | None = None
    #: That disk's target, whose name the old mapping keeps until then.
    target: str | None = None
    #: The volume that Cinder is migrating to this one, until Cinder is told.
    migrating_volume_id: str | None = None
    #: This volume has all that the guest has written, and will go on to.
    copied: bool = False


@dataclass(frozen=True)
class Move:
    """An instance's move, as one of its two hosts has it on record."""

    id: str
    source: str
    destination: str
    #: Each volume that moves, and the source's attachment of it.
    volumes: tuple[tuple[str, str | None], ...] = ()
    #: The guest ran on the source, whose definition only a migration removes.
    live: bool = False
    #: The source is down, and the destination deletes its attachments.
    evacuation: bool = False
    #: The source has yet to finish its open requests.
    unready: bool = False
    #: The agent's last call: the host's boot id, and the seconds since then.
    boot: str = ""
    uptime: float = 0.0


@dataclass(frozen=True)
class VolumeInfo:
    project: Project | None = None
    size: int | None = None
    type: str | None = None
    multiattach: bool = False
    read_only: bool = False
    #: The backend's service id, if its shared targets need os-brick's lock.
    shared_targets_lock: str | None = None
    #: The disk's earlier volume id, by which a repeated request finds it.
    former_id: str | None = None
    delete_on_termination: bool = False


@dataclass(frozen=True)
class Origin:
    """Where the volume comes from, in the words of Nova's mappings."""

    source_type: str = "volume"
    destination_type: str = "volume"
    snapshot_id: str | None = None
    image_id: str | None = None
    name: str | None = None
    #: Until the volume exists, the mapping's volume id is a stand-in.
    to_create: NewVolume | None = None
    #: It exists, and Cinder has yet to make it available.
    creating: bool = False
    #: No caller has been given it, and no guest: it goes with the mapping.
    unused: bool = False


@dataclass(frozen=True)
class InCinder:
    attachment_id: str | None = None
    #: Attachments to delete, beside that one.
    extra_attachment_ids: tuple[str, ...] = ()
    #: Cinder has lost that attachment, and a reconnect has said so.
    attachment_lost: bool = False
    unanswered_create: UnansweredCreate | None = None
    #: The attachments that were there before that create, if we listed them...
    attachment_ids_before: tuple[str, ...] | None = None
    #: ...and otherwise the volume's revision.
    volume_revision: str | None = None
    #: The array may have an export that no attachment delete would remove.
    export_may_remain: bool = False
    timed_out_call: TimedOutCall | None = None
    #: When that call is taken to be over, in seconds since the epoch.
    in_doubt_until: float | None = None
    #: The clock that said so: the host's boot id, and its time at that boot.
    clock: tuple[str, float] | None = None

    @property
    def attachment_ids(self) -> tuple[str, ...]:
        """Every attachment that the mapping owns."""
        own = (self.attachment_id,) if self.attachment_id else ()
        return self.extra_attachment_ids + own

    def answered(self) -> InCinder:
        return replace(
            self,
            unanswered_create=None,
            attachment_ids_before=None,
            volume_revision=None,
        )

    def out_of_doubt(self) -> InCinder:
        return replace(
            self, timed_out_call=None, in_doubt_until=None, clock=None
        )

    def without(self, attachment_id: str | None) -> InCinder:
        if self.attachment_id == attachment_id:
            return replace(self, attachment_id=None)
        rest = (i for i in self.extra_attachment_ids if i != attachment_id)
        return replace(self, extra_attachment_ids=tuple(rest))


@dataclass(frozen=True)
class OnHost:
    connection: ConnectionInfo | None = None
    #: None if there is no connection info, or none that this host can use.
    location: Location | None = None
    device: Device | None = None

    @classmethod
    def before_connect(
        cls, connection: ConnectionInfo, location: Location
    ) -> OnHost:
        device = Device(location.source) if location.source else None
        return cls(connection, location, device)

    @property
    def encrypted(self) -> bool:
        return self.connection is not None and self.connection.encrypted

    @property
    def has_connect(self) -> bool:
        """Whether a connect makes something on the host: a LUN or a mount."""
        return self.location is not None and self.location.shared is not None


@dataclass(frozen=True)
class InGuest:
    device_name: str | None = None
    bus: str = "virtio"
    device_type: str = "disk"
    serial: str | None = None
    alias: str | None = None
    boot_index: int | None = None
    tag: str | None = None
    read_only: bool = False
    #: The UUID of the LUKS secret, once libvirt has its value.
    secret: str | None = None
    #: The disk's address and XML in the persistent definition, for as long as
    #: it is out of there and is to be put back.
    address: tuple[tuple[str, str], ...] = ()
    xml: str | None = None
    #: A detach has taken it out of there, and is waiting for the guest.
    left_definition: bool = False
    #: When the guest was last known to have a request to let go of it.
    unplug_asked_at: float | None = None
    #: A swap has shown the guest only a slice of the volume.
    sliced: bool = False


@dataclass(frozen=True)
class InNova:
    """The rows of Nova's table that a mapping was taken from."""

    #: The live ones, the best first...
    ids: tuple[int, ...] = ()
    #: ...and the attachment that each of them names.
    attachment_ids: tuple[str | None, ...] = ()
    #: Whether Nova got as far as giving the guest the disk.
    finished: bool = False
    #: Deleted rows, each the trace of an attach that failed.
    failed_ids: tuple[int, ...] = ()


@dataclass(frozen=True)
class Mapping:
    uuid: str
    instance_id: str
    volume_id: str
    host: str
    goal: Goal
    state: State
    since: datetime.datetime
    generation: int = 0
    #: It was rebuilt from what the other places showed.
    adopted: bool = False
    #: Only some of its row could be read. The rest is unknown, not absent.
    damaged: bool = False
    request: Request = Request()
    swap: Swap = Swap()
    volume: VolumeInfo = VolumeInfo()
    origin: Origin = Origin()
    cinder: InCinder = InCinder()
    on_host: OnHost = OnHost()
    disk: InGuest = InGuest()
    nova: InNova | None = None
    move: Move | None = None

    @property
    def is_of_a_move(self) -> bool:
        """A move is recorded for the whole instance, which may have no volume,
        as a pending release of none."""
        return self.volume_id == NOBODY and self.instance_id != NOBODY

    @property
    def attachment_ids(self) -> tuple[str, ...]:
        return self.cinder.attachment_ids

    @property
    def release_pending(self) -> bool:
        """Whether nothing is left of it but what Cinder holds."""
        return self.goal is Goal.GONE and self.state is State.RELEASING

    @property
    def at_rest(self) -> bool:
        return self.state.value == self.goal.value

    @property
    def has_work(self) -> bool:
        """Whether a request is open, leaving aside a call in doubt."""
        return not self.at_rest or bool(
            self.request.extend or self.swap.migrating_volume_id or self.nova
        )

    @property
    def unfinished(self) -> bool:
        """Whether ``recover`` has anything to do for it."""
        return self.has_work or self.cinder.timed_out_call is not None

    @property
    def host_is_clean(self) -> bool:
        return self.state in (State.RESERVED, State.RELEASING)

    @property
    def holds_host(self) -> bool:
        """Whether it has, or may have, a use for the host's connection."""
        may_have = self.damaged or self.on_host.location is not None
        return may_have and not self.host_is_clean

    def check_whole(self) -> None:
        if self.damaged:
            raise Conflict(
                f"the store's row of volume {self.volume_id} is damaged, or "
                f"is a newer release's; on {self.host}, rebuild it with: "
                f"computevol repair {self.instance_id} "
                f"--volume {self.volume_id}"
            )

    def asked_again(self) -> Mapping:
        """A new request has new rights."""
        return replace(self, request=replace(self.request, forbidden=False))

    def with_export_in_doubt(self, may_remain: bool = True) -> Mapping:
        cinder = replace(self.cinder, export_may_remain=may_remain)
        return replace(self, cinder=cinder)

    def in_use(self) -> Mapping:
        """A volume that we created is the caller's from now on."""
        if not self.origin.unused:
            return self
        return replace(self, origin=replace(self.origin, unused=False))

    def named(self, device_name: str | None) -> Mapping:
        return replace(self, disk=replace(self.disk, device_name=device_name))

    def public(self) -> BlockDeviceMapping:
        disk, volume, origin = self.disk, self.volume, self.origin
        return BlockDeviceMapping(
            uuid=self.uuid,
            instance_id=self.instance_id,
            volume_id=self.volume_id,
            host=self.host,
            goal=self.goal,
            state=self.state,
            since=self.since,
            generation=self.generation,
            attachment_id=self.cinder.attachment_id,
            device_name=disk.device_name,
            disk_bus=disk.bus,
            device_type=disk.device_type,
            serial=disk.serial,
            alias=disk.alias,
            boot_index=disk.boot_index,
            tag=disk.tag,
            read_only=disk.read_only,
            multiattach=volume.multiattach,
            delete_on_termination=volume.delete_on_termination,
            source_type=origin.source_type,
            destination_type=origin.destination_type,
            snapshot_id=origin.snapshot_id,
            image_id=origin.image_id,
            volume_name=origin.name,
            volume_size=volume.size,
            volume_type=volume.type,
        )

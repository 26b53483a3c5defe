"""What the planner is told, and what it can answer."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from computevol.model.cinder import Attachment
from computevol.model.copying import replace
from computevol.model.errors import ComputeVolError
from computevol.model.guest import Disk, Domain, DomainMigration
from computevol.model.mapping import Mapping


class Step(enum.Enum):
    """One thing to do. The value says it to an operator."""

    LOOK_AT_GUEST = "read the domain"
    LOOK_AT_HOST = "look for the device on the host"
    LOOK_AT_CINDER = "list the volume's attachments"
    LOOK_AT_NEIGHBOURS = "see who else on this host has the volume"
    LOOK_AT_MIGRATION = "see how far Cinder's migration has come"
    LOOK_AT_MOVE = "see where the instance is"
    LOOK_FOR_VOLUME = "look for the volume that was to be created"

    CREATE_VOLUME = "create the volume"
    AWAIT_VOLUME = "wait until the new volume is ready"
    RESERVE = "reserve the volume in Cinder"
    CREATE = "create the attachment, connected to this host"
    EXPORT = "connect the attachment to this host"
    CONNECT = "connect the host"
    UNLOCK = "give libvirt the volume's key"
    FENCE = "take over the attachments of the fenced host"
    PLUG = "plug the disk into the running guest"
    DEFINE = "add the disk to the saved definition"
    COMPLETE = "complete the attachment"
    GROW = "show the guest the new size"

    COPY = "start to copy the disk"
    AWAIT_COPY = "wait for the copy"
    RECORD_COPY = "record which volume has the guest's data"
    PIVOT = "switch the disk to the new volume"
    ABORT_COPY = "drop the copy"
    HAND_OVER = "record the new volume as the disk's"
    RELEASE_OLD_VOLUME = "release the old volume"
    FINISH_MIGRATION = "tell Cinder how its migration ended"

    UNDEFINE = "remove the disk from the saved definition"
    UNPLUG = "unplug the disk from the running guest"
    CONFIRM_CLOSED = "make sure that QEMU has closed the disk"
    DISCONNECT = "disconnect the host, unless another guest shares the device"
    UPDATE_NOVA = "take the old attachment out of Nova's record"
    RETIRE = "mark the attachment as one to replace"
    UNEXPORT = "have the array drop this host's export"
    DELETE = "delete the attachment"
    FORCE_DETACH = "force-detach with this host's connector"
    DELETE_VOLUME = "delete the volume, unless it has snapshots or a group"

    STAY = "record that the instance lives on this host"
    LEAVE = "record that the instance lives on the other host"

    TURN_BACK = "set the goal back"
    GIVE_UP = "give up, as the attachment is gone"
    START_OVER = "let go of the old connection first"
    CALL_OFF = "call off the refresh, as the guest was started"
    SETTLE = "record the new state"
    HAND_BACK = "update Nova's record"
    FORGET = "remove the mapping"

    AWAIT_GUEST = "wait until the guest can let go"
    AWAIT_MOVE = "wait until it is known where the instance lives"
    AWAIT_LATE = "wait for a call that timed out"
    REFUSE_GUEST = "refuse: the domain cannot take the disk"
    REFUSE_ELSEWHERE = "refuse: the instance has the volume on another host"
    REFUSE_LOST = "refuse: the attachment is gone"
    REFUSE_FORBIDDEN = "refuse: Cinder has refused the caller"
    REFUSE_IN_USE = "refuse: somebody else would be cut off"
    STOP = "stop, and leave the rest for later"
    DONE = "done"

    @property
    def looks(self) -> bool:
        return self.name.startswith("LOOK")


@dataclass(frozen=True)
class Veto:
    """The planner's answer when the next step must not be taken."""

    step: Step
    error: ComputeVolError


class Fact(enum.Enum):
    """An error or a timeout gives UNKNOWN, never ABSENT."""

    PRESENT = "present"
    ABSENT = "absent"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class GuestView:
    """A domain, as far as one mapping is concerned."""

    #: None: libvirt has no such domain.
    domain: Domain | None
    #: Our disk in the live and the persistent definition, and in the image of
    #: a managed save.
    live: Disk | None = None
    saved: Disk | None = None
    image: Disk | None = None
    #: A disk that is not proven ours, yet reads our volume.
    foreign_disk: Disk | None = None
    #: In a swap, the live disk that is to be copied to our volume...
    original: Disk | None = None
    #: ...and the disk that is being copied there now.
    copying: Disk | None = None

    @property
    def running(self) -> bool:
        return self.domain is not None and self.domain.running

    @property
    def uses(self) -> bool:
        """Whether the guest has data in flight that needs the volume."""
        return bool(self.live or self.image)

    @property
    def has_disk(self) -> bool:
        """Whether the guest has the disk now, or will when it starts."""
        return self.uses or bool(self.saved and not self.running)

    @property
    def names_disk(self) -> bool:
        """Whether any of its definitions has the disk."""
        return self.uses or self.saved is not None

    @property
    def definition_lacks_disk(self) -> bool:
        return bool(self.domain and self.domain.persistent and not self.saved)


@dataclass(frozen=True)
class Neighbours:
    """Who else may need this host's export of the volume."""

    #: The volume's other mappings, on any host.
    mappings: tuple[Mapping, ...] = ()
    #: The domains that may be reading it.
    guests: tuple[str, ...] = ()
    #: When this was read, in seconds since the epoch.
    read_at: float = 0.0


@dataclass(frozen=True)
class Migration:
    """Cinder's migration of a swap's old volume to the new one."""

    old_attachments: tuple[Attachment, ...] = ()
    #: The new id goes once Cinder has ended the migration.
    new_id_exists: bool = True
    read_at: float = 0.0


@dataclass(frozen=True)
class MoveView:
    """What one host can see of an instance that is moving."""

    domain: Domain | None
    migration: DomainMigration
    #: Whether the agent has been silent for ``move_grace_time``.
    abandoned: bool
    #: The instance's attachments of the volumes that move, if they matter.
    attachments: tuple[Attachment, ...] = ()


@dataclass(frozen=True)
class Observation:
    """What this run knows. None and UNKNOWN mean that it has to look."""

    guest: GuestView | None = None
    #: This run has unplugged the disk. A definition alone proves no device.
    had_disk: bool = False
    #: QEMU is known to have closed the disk.
    closed: bool = False
    #: libvirt is known to have the volume's key.
    unlocked: bool = False
    #: This run has started a copy.
    copied: bool = False
    #: An extend has found something to do.
    grown: bool = False
    #: It could not, as the running guest has only a slice of the volume.
    still_sliced: bool = False

    #: While attaching: whether the recorded source leads to the volume.
    #: While letting go: whether a device is left that nobody else uses.
    host: Fact = Fact.UNKNOWN
    #: The host's connection was left to somebody else.
    left_connected: bool = False
    neighbours: Neighbours | None = None

    #: The volume's attachments, whoever owns them.
    attachments: tuple[Attachment, ...] | None = None
    #: When Cinder's own list was last read, in seconds since the epoch.
    read_at: float | None = None
    #: An attachment on record has turned out to be gone already.
    attachment_was_gone: bool = False
    #: The array has dropped this host's export since Cinder was last read.
    unexported: bool = False
    #: Cinder has refused to reserve the volume for a forced detach.
    reserve_refused: bool = False
    #: Cinder has no such volume, and so no attachment can be made.
    volume_deleted: bool = False
    #: The volume that we were to create.
    new_volume: Fact = Fact.UNKNOWN
    #: Whether a swap's old volume is yet to be released.
    old_volume: Fact = Fact.UNKNOWN
    migration: Migration | None = None

    move: MoveView | None = None
    #: The host on which the caller says that a moving instance is to live.
    move_ends_on: str | None = None
    #: This host had no such move on record when the caller said that.
    move_was_over: bool = False

    #: The step that has failed, and is not worth repeating now.
    failed: Step | None = None
    #: That failure is one to report, not one to wait out.
    failed_for_good: bool = False
    #: Something to report even if the run comes to its end.
    problem: ComputeVolError | None = None

    def find(self, attachment_id: str | None) -> Attachment | None:
        for attachment in self.attachments or ():
            if attachment.id == attachment_id:
                return attachment
        return None

    def with_attachment(self, new: Attachment) -> Observation:
        rest = tuple(a for a in self.attachments or () if a.id != new.id)
        return replace(self, attachments=(new, *rest))

    def without_lock(self) -> Observation:
        """Less what holds only for as long as the volume's lock is held."""
        return replace(
            self,
            attachments=None,
            host=Fact.UNKNOWN,
            neighbours=None,
            migration=None,
        )

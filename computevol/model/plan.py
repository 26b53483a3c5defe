"""What the planner is told, and what it can answer."""

from __future__ import annotations

import dataclasses
import enum
from typing import Any

from computevol.model.copying import changed
from computevol.model.world import Attachment, Disk, Domain


class Fact(enum.Enum):
    """An error or a timeout gives UNKNOWN, never ABSENT."""

    PRESENT = "present"
    ABSENT = "absent"
    UNKNOWN = "unknown"


@dataclasses.dataclass(frozen=True, kw_only=True)
class GuestView:
    """A domain, as far as one row is concerned."""

    #: None: libvirt has no such domain.
    domain: Domain | None
    #: Our disk in the running domain, its definition and its save image.
    live: Disk | None = None
    saved: Disk | None = None
    image: Disk | None = None
    #: A disk that is not ours, yet reads our volume.
    intruder: Disk | None = None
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


class Step(enum.Enum):
    """One thing to do. The value says it to an operator."""

    LOOK_AT_GUEST = "read the domain"
    LOOK_AT_HOST = "look for the device on the host"
    LOOK_AT_CINDER = "list the volume's attachments"
    LOOK_FOR_VOLUME = "look for the volume that was to be created"

    CREATE_VOLUME = "create the volume"
    AWAIT_VOLUME = "wait until the new volume is ready"
    RESERVE = "reserve the volume in Cinder"
    CREATE = "create the attachment, connected to this host"
    EXPORT = "connect the attachment to this host"
    CONNECT = "connect the host"
    UNLOCK = "give libvirt the volume's key"
    PLUG = "plug the disk into the running guest"
    DEFINE = "add the disk to the saved definition"
    COMPLETE = "complete the attachment"
    ROLL_DETACHING = "set the volume back from detaching to in-use"
    FENCE = "take over the attachments of the fenced host"
    GROW = "show the guest the new size"

    COPY = "start to copy the disk"
    AWAIT_COPY = "wait for the copy"
    PIVOT = "switch the disk to the new volume"
    ABORT_COPY = "drop the copy"
    HAND_OVER = "record the new volume as the disk's"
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
    DELETE_VOLUME = "delete the volume"

    TURN_BACK = "set the goal back"
    GIVE_UP = "give up, as the attachment is gone"
    START_OVER = "let go of the old connection first"
    CALL_OFF = "call off the refresh, as the guest was started"
    SETTLE = "record the new state"
    HAND_BACK = "update Nova's record"
    FORGET = "remove the mapping"

    AWAIT_GUEST = "wait until the guest can let go"
    AWAIT_LATE = "wait for a call that timed out"
    REFUSE_GUEST = "refuse: the domain cannot take the disk"
    REFUSE_ELSEWHERE = "refuse: the instance has the volume on another host"
    REFUSE_LOST = "refuse: the attachment is gone"
    REFUSE_FORBIDDEN = "refuse: Cinder has refused the caller"
    STOP = "stop, and leave the rest for later"
    DONE = "done"

    @property
    def looks(self) -> bool:
        return self.name.startswith("LOOK")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Observation:
    """What this run knows. None and UNKNOWN mean that it has to look."""

    guest: GuestView | None = None
    #: QEMU is known to have closed the disk.
    closed: bool = False
    #: On the way up: whether the recorded source leads to the volume.
    #: On the way down: whether a device is left that nobody else uses.
    host: Fact = Fact.UNKNOWN
    #: A disconnect has left the device, as Cinder could not say whose it is.
    device_in_doubt: bool = False
    #: libvirt is known to have the volume's key.
    unlocked: bool = False
    #: The volume's attachments, whoever owns them.
    attachments: tuple[Attachment, ...] | None = None
    #: The volume that we were to create.
    volume: Fact = Fact.UNKNOWN
    #: The settle time had passed before Cinder was last read.
    due: bool = False
    #: The array has dropped this host's export since Cinder was last read.
    unexported: bool = False
    #: Cinder has refused to reserve the volume for a forced detach.
    refused: bool = False
    #: The volume's status, if a repair is to bring it back to ``in-use``.
    stuck_status: str | None = None
    #: This run has started a copy.
    copied: bool = False
    #: The step that has failed, and is not worth repeating now.
    failed: Step | None = None
    #: That failure is one to report, not one to wait out.
    hopeless: bool = False

    def but(self, **changes: Any) -> Observation:
        return changed(self, changes)

    def find(self, attachment_id: str | None) -> Attachment | None:
        for attachment in self.attachments or ():
            if attachment.id == attachment_id:
                return attachment
        return None

"""The store's record: a mapping, and all that is needed to undo it."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Mapping
from typing import Any

from computevol.model.copying import changed
from computevol.model.public import (
    PUBLIC_FIELDS,
    BlockDeviceMapping,
    Goal,
    NewVolume,
    State,
)
from computevol.model.world import Connection, Device, Home, Link

#: The goals from the lowest up.
LADDER = (Goal.GONE, Goal.RESERVED, Goal.CONNECTED, Goal.ATTACHED)


class Asked(enum.StrEnum):
    """Which attachments Cinder may have for us whose ids we do not know."""

    RESERVE = "reserve"  # one, made without a connector
    CONNECT = "connect"  # one, made with this host's connector
    ANY = "any"  # all of the instance's that are not another host's


class Late(enum.StrEnum):
    """A call that timed out, and may still land."""

    CONNECT = "connect"  # may make an attachment, an export or a volume
    DELETE = "delete"  # may remove this host's export


class Doom(enum.StrEnum):
    """Whether the volume itself is deleted after its release."""

    # An instance that was evacuated no longer has a say over its volumes.
    IF_HELD = "if-held"
    YES = "yes"


@dataclasses.dataclass(frozen=True)
class Fence:
    """A host that the caller says is down, and its attachments on record."""

    host: str
    attachment_ids: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Row(BlockDeviceMapping):
    # What was asked, beside the goal.
    #: The goal to go back to if the way up fails. None: stay pending.
    fallback: Goal | None = None
    #: Whether a missing attachment may be made, or made again.
    renew: bool = False
    force: bool = False
    #: Another host has taken over, on the word that this row's is down.
    fenced: bool = False
    #: The host whose attachments are yet to be taken over.
    fence: Fence | None = None
    #: Cinder has refused the caller, so only a new request goes on with it.
    forbidden: bool = False
    moving_from: str | None = None
    #: The instance's availability zone, if the caller named it.
    zone: str | None = None
    growing: bool = False
    #: It is on its way down only to get new connection details.
    refreshing: bool = False
    doom: Doom | None = None
    #: The volume whose disk this one is to take, until the pivot is recorded.
    replaces: str | None = None
    #: The name of that disk, which the old row keeps until then.
    swap_target: str | None = None
    #: The volume that Cinder is migrating to this one, until Cinder is told.
    migration: str | None = None

    # A volume that we create. Until it exists, volume_id is a stand-in.
    recipe: NewVolume | None = None
    #: No caller has been given it, and no guest: it goes with the row.
    unused: bool = False
    unready: bool = False
    #: The disk's earlier volume id, by which a repeated request finds it.
    former_id: str | None = None

    # Cinder.
    home: Home | None = None
    write_protected: bool = False
    #: The backend's id, if its shared targets need os-brick's lock.
    guard: str | None = None
    #: Attachments to delete, beside attachment_id.
    surplus: tuple[str, ...] = ()
    asked: Asked | None = None
    #: The attachments that were there before we asked, if we listed them...
    others: tuple[str, ...] | None = None
    #: ...and otherwise the volume's revision.
    revision: str | None = None
    #: The array may have an export that no delete would remove.
    stray: bool = False
    late: Late | None = None
    #: When the late call is taken to be over, in seconds since the epoch.
    settle_at: float | None = None

    # The host and the guest.
    connection: Connection | None = None
    link: Link | None = None
    device: Device | None = None
    #: The UUID of the LUKS secret, once libvirt has its value.
    secret: str | None = None
    #: Where the disk sat in the saved definition, to put it back there.
    address: tuple[tuple[str, str], ...] = ()
    #: Its XML there, for as long as it is out.
    disk_xml: str | None = None
    #: A detach has taken it out, and is waiting for the guest.
    left_definition: bool = False

    #: The row was rebuilt from what the other places showed.
    adopted: bool = False
    #: The rows of Nova's table that this one was taken from.
    nova: Mapping[str, Any] | None = None

    def but(self, **changes: Any) -> Row:
        return changed(self, changes)

    def public(self) -> BlockDeviceMapping:
        return BlockDeviceMapping(
            **{name: getattr(self, name) for name in PUBLIC_FIELDS}
        )

    @property
    def is_debt(self) -> bool:
        return self.goal is Goal.GONE and self.state is State.RELEASING

    @property
    def at_rest(self) -> bool:
        return self.state.value == self.goal.value

    @property
    def unfinished(self) -> bool:
        """Whether ``recover`` has anything to do for it."""
        return not self.at_rest or bool(
            self.late or self.growing or self.migration or self.nova
        )

    @property
    def held(self) -> tuple[str, ...]:
        """Every attachment that the row owns."""
        own = (self.attachment_id,) if self.attachment_id else ()
        return self.surplus + own

    @property
    def holds_host(self) -> bool:
        """Whether it has, or may have, a use for the host's connection."""
        clean = self.state in (State.RESERVED, State.RELEASING)
        return self.link is not None and not clean

    def lowered(self, goal: Goal) -> Row:
        """The row once a goal of ``gone`` or ``reserved`` is asked for."""
        clean = self.state in (State.RESERVED, State.RELEASING)
        unwanted = goal is Goal.GONE and self.unused
        return self.but(
            goal=goal,
            state=State.RELEASING if clean else State.DETACHING,
            fallback=None,
            renew=goal is not Goal.GONE,
            growing=False,
            refreshing=False,
            fence=None,
            forbidden=False,
            disk_xml=None,
            doom=Doom.YES if unwanted else self.doom,
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class NovaInstance:
    """What Nova's database says of an instance."""

    id: str
    #: None while it is shelved, or not yet scheduled.
    host: str | None
    deleted: bool = False
    #: Why Nova may be at work on it, in words; None if it is not.
    busy: str | None = None
    #: Its last volume action that never ended is a detach. Nova does not
    #: record of which volume.
    began_detach: bool = False
    #: One for each volume, however many rows Nova has for it.
    rows: tuple[Row, ...] = ()
    #: Debts: exports to its host that Nova's failed attaches may have left.
    strays: tuple[Row, ...] = ()

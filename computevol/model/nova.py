"""What Nova's database says of an instance."""

from __future__ import annotations

import datetime
from dataclasses import dataclass

from computevol.model.mapping import Mapping


@dataclass(frozen=True)
class Age:
    """How long ago something last moved."""

    since: datetime.datetime
    seconds: float
    #: Whether that is more than ``[nova] grace_time``, and ``stale_time``.
    past_grace: bool
    stale: bool


@dataclass(frozen=True)
class NovaMigration:
    id: int
    status: str
    age: Age
    #: ``live-migration``, ``migration``, ``resize`` or ``evacuation``.
    type: str | None = None
    source: str | None = None
    destination: str | None = None
    #: Nova has been asked to start the guest since the migration began.
    restarted: bool = False


@dataclass(frozen=True)
class VolumeAction:
    """One that has not ended. Nova does not record of which volume it is."""

    #: Such as ``detach_volume``.
    name: str
    age: Age
    #: No volume action and no start of the guest has begun since.
    last: bool = False


@dataclass(frozen=True)
class NovaInstance:
    id: str
    #: None while it is shelved, or not yet scheduled.
    host: str | None
    age: Age
    deleted: bool = False
    #: It is the other cell's copy, in a resize across cells.
    hidden: bool = False
    vm_state: str | None = None
    task_state: str | None = None
    #: Whether it has ever been started.
    launched: bool = True
    #: Oldest first.
    migrations: tuple[NovaMigration, ...] = ()
    actions: tuple[VolumeAction, ...] = ()
    #: The names of those, and of the volume actions and the rebuilds that
    #: have ended badly.
    failed_actions: tuple[str, ...] = ()
    #: One for each volume, however many rows Nova has for it.
    mappings: tuple[Mapping, ...] = ()
    #: Pending releases of the exports that its failed attaches may have left.
    failed_attaches: tuple[Mapping, ...] = ()

    def mapping_of(self, volume_id: str) -> Mapping | None:
        found = (m for m in self.mappings if m.volume_id == volume_id)
        return next(found, None)


@dataclass(frozen=True)
class ComputeHosts:
    """Those of a cell."""

    names: frozenset[str] = frozenset()
    #: An administrator has told Nova that these are down for certain.
    forced_down: frozenset[str] = frozenset()
    #: If Nova's services cannot be read, only hosts with instances are known.
    complete: bool = True

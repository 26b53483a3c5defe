"""What repair does in one call.

Each is whole or not at all, and the next diagnosis shows which. So, unlike
the planner's steps, they need no record. ``str`` says it to an operator.
"""

from __future__ import annotations

from dataclasses import dataclass

from computevol.model.cinder import Volume
from computevol.model.guest import Disk
from computevol.model.mapping import Mapping
from computevol.model.nova import NovaInstance, NovaMigration


class Correction:
    pass


@dataclass(frozen=True)
class SetStatus(Correction):
    """By a reset, for want of a call that undoes the cause."""

    volume: Volume
    status: str

    def __str__(self) -> str:
        return f"set the volume from {self.volume.status} to {self.status}"


@dataclass(frozen=True)
class RollDetaching(SetStatus):
    pass


@dataclass(frozen=True)
class CompleteAgain(SetStatus):
    attachment_id: str


@dataclass(frozen=True)
class FailRetype(Correction):
    old_id: str
    new_id: str

    def __str__(self) -> str:
        return f"have Cinder end the retype, and delete {self.new_id}"


@dataclass(frozen=True)
class AttachAgain(Correction):
    volume_id: str

    def __str__(self) -> str:
        return f"make the attachment of {self.volume_id} again"


@dataclass(frozen=True)
class AbortCopy(Correction):
    disk: Disk

    def __str__(self) -> str:
        return f"drop the copy of {self.disk.target}"


@dataclass(frozen=True)
class DefineDomain(Correction):
    def __str__(self) -> str:
        return "define the domain as it runs"


@dataclass(frozen=True)
class SaveRow(Correction):
    row: Mapping

    def __str__(self) -> str:
        row = self.row
        return f"record {row.volume_id}, {row.volume.size} GiB, in Nova's row"


@dataclass(frozen=True)
class ClearTask(Correction):
    instance: NovaInstance

    def __str__(self) -> str:
        return f"clear the task_state {self.instance.task_state}"


@dataclass(frozen=True)
class EndMigration(Correction):
    migration: NovaMigration
    status: str

    def __str__(self) -> str:
        was = self.migration
        return f"set migration {was.id} from {was.status} to {self.status}"


@dataclass(frozen=True)
class MoveInstance(EndMigration):
    instance: NovaInstance

    def __str__(self) -> str:
        old, new = self.instance.host, self.migration.destination
        return f"set the instance's host from {old} to {new}"

"""Nova's database against Cinder, for a whole cell. No host is read."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator

from computevol.audit.kinds import KINDS, RISKS
from computevol.audit.survey import STUCK
from computevol.intents import nova
from computevol.job import Job
from computevol.model import Attachment, Finding, NovaInstance, Row
from computevol.model.errors import (
    ComputeVolError,
    ConfigurationError,
    NotFound,
)
from computevol.ports import Nova


def audit(
    job: Job, instance_id: str | None, volume_id: str | None
) -> list[Finding]:
    tables = job.parts.nova
    if tables is None:
        raise ConfigurationError(
            "--all-hosts reads Nova's database; set [nova] database_connection"
        )

    def look() -> dict[object, Finding]:
        found = _Cell(job, tables, instance_id, volume_id).findings()
        return {
            (each.name, each.instance_id, each.volume_id): each
            for each in found
            if volume_id in (None, each.volume_id)
        }

    try:
        found = job.patiently(look)
        if found:  # what is only in progress has moved on by a second look
            again = job.patiently(look)
            found = {key: again[key] for key in found if key in again}
    except ComputeVolError as error:
        return [_finding("unreadable", None, None, str(error))]
    return list(found.values())


class _Cell:
    def __init__(
        self,
        job: Job,
        tables: Nova,
        instance_id: str | None,
        volume_id: str | None,
    ) -> None:
        self.job, self.tables = job, tables
        self.instance_id, self.volume_id = instance_id, volume_id
        cinder = job.parts.cinder
        self.listed = collections.defaultdict(list)
        self.holders: collections.Counter[str] = collections.Counter()
        for each in cinder.all_attachments(job.call, volume_id=volume_id):
            self.listed[each.instance_id].append(each)
            self.holders[each.volume_id] += 1
        self.stuck = {
            volume.id: volume.status
            for status in STUCK
            for volume in cinder.all_volumes(job.call, status=status)
        }

    def findings(self) -> Iterator[Finding]:
        unheld = {v: s for v, s in self.stuck.items() if not self.holders[v]}
        for instance in self._instances():
            for row in instance.rows:
                unheld.pop(row.volume_id, None)
            if why := nova.at_work(instance, None):
                self.job.note(f"instance {instance.id} is not judged: {why}")
            else:
                yield from self._of(instance)
        for volume_id, status in () if self.instance_id else unheld.items():
            detail = f"it is {status}, with no attachment"
            command = f"audit --volume {volume_id}"
            yield _finding("volume-stuck", None, volume_id, detail, command)

    def _instances(self) -> Iterator[NovaInstance]:
        rest = {self.instance_id} if self.instance_id else set(self.listed)
        for each in () if self.instance_id else self.tables.instances(None):
            rest.discard(each.id)
            yield each
        # Deleted ones. One that Nova has never had may be another cell's.
        yield from filter(None, map(self.tables.instance, filter(None, rest)))

    def _of(self, instance: NovaInstance) -> Iterator[Finding]:
        listed = collections.defaultdict(list)
        for each in self.listed.get(instance.id, ()):
            listed[each.volume_id].append(each)
        rows = {row.volume_id: row for row in instance.rows}
        strays = [row.volume_id for row in instance.strays]
        for volume_id in dict.fromkeys([*rows, *listed, *strays]):
            row, theirs = rows.get(volume_id), listed[volume_id]
            mend = f"repair {instance.id} --volume {volume_id}"
            detach = f"volume-detach {instance.id} {volume_id}"
            spare = [a for a in theirs if row is None or a.id not in row.held]
            if row and not instance.deleted:
                name = self._mapped(instance, row, theirs)
            elif row or theirs:
                name = "domain-gone" if row else "unmapped-attachment"
            else:
                name = "stray-export" if self._exists(volume_id) else None
                mend = f"{detach} --force"
            if name is None:
                continue
            if name in ("unmapped-attachment", "duplicate-attachment"):
                if bare := [each.id for each in spare if not each.connected]:
                    mend = f"{detach} --attachment {bare[0]}"
            yield self._describe(name, instance, volume_id, theirs, mend)

    def _mapped(
        self, instance: NovaInstance, row: Row, theirs: list[Attachment]
    ) -> str | None:
        assert row.nova is not None
        status = self.stuck.get(row.volume_id)
        mine = [a for a in theirs if a.id in row.held or not row.held]
        if instance.host and not row.nova["finished"]:
            return "interrupted"
        if not mine:
            return "attachment-gone"
        if len(theirs) > 1:
            return "duplicate-attachment"
        if len(row.nova["ids"]) > 1:
            return "duplicate-mapping"
        if instance.host is None:
            return None  # a shelved instance rightly keeps a reservation
        if mine[0].status != "attached":
            return "volume-stuck"
        # With several holders, the status may be of another one's making.
        if status == "detaching" and self.holders[row.volume_id] == 1:
            return "interrupted"
        return None

    def _exists(self, volume_id: str) -> bool:
        if self.volume_id in (None, volume_id):
            with contextlib.suppress(NotFound):
                self.job.parts.cinder.volume(self.job.call, volume_id)
                return True
        return False

    def _describe(
        self,
        name: str,
        instance: NovaInstance,
        volume_id: str,
        theirs: list[Attachment],
        command: str,
    ) -> Finding:
        status = self.stuck.get(volume_id)
        cinder = ", ".join(f"{each.id} {each.status}" for each in theirs)
        mapped = nova.row_of(instance, volume_id)
        places = {
            "store": "Nova's row" if mapped else "no row",
            "cinder": (f"volume {status}; " if status else "")
            + (cinder or "no attachment"),
        }
        if instance.host:
            detail = f"run the command on {instance.host}"
        elif instance.deleted:
            detail = "run the command on any compute host"
        else:
            detail, command = "the instance is on no host; ask Nova", ""
        return _finding(name, instance, volume_id, detail, command, places)


def _finding(
    name: str,
    instance: NovaInstance | None,
    volume_id: str | None,
    detail: str,
    command: str = "",
    places: dict[str, str] | None = None,
) -> Finding:
    kind = KINDS[name]
    return Finding(
        name=name,
        instance_id=instance.id if instance else None,
        volume_id=volume_id,
        host=instance.host if instance else None,
        risk=kind.risk,
        message=f"{kind.meaning}; {detail}. Risk: {RISKS[kind.risk]}",
        places=places or {},
        next_command=f"computevol {command}" if command else None,
    )

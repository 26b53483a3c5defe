"""The whole cloud's records, each noted in a few words as it passes."""

from __future__ import annotations

import collections
import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from computevol.model import (
    Attachment,
    ComputeHosts,
    ConnectionInfo,
    NovaInstance,
    Volume,
    replace,
)
from computevol.model.fleet import Doubts, HostRecord, Questions, Records
from computevol.policy.diagnosis import sieve
from computevol.policy.fleet import addresses


def mark(record: NovaInstance | Volume) -> str:
    facts: object
    if isinstance(record, Volume):
        facts = record.revision, sorted(a.id for a in record.attachments)
    else:
        facts = (
            (record.host, record.vm_state, record.task_state),
            record.age.since.timestamp(),
            sorted((m.volume_id, m.attachment_ids) for m in record.mappings),
            [each.status for each in record.migrations],
        )
    return hashlib.blake2b(repr(facts).encode(), digest_size=6).hexdigest()


class _Use(NamedTuple):
    """A row of Nova's, or an attachment."""

    instance_id: str | None
    volume_id: str
    attachment_id: str | None
    address: str | None
    where: int | None


def _use(
    instance_id: str | None,
    volume_id: str,
    attachment_id: str | None,
    info: ConnectionInfo | None,
) -> _Use:
    ids = (instance_id, volume_id, attachment_id)
    if info is None:
        return _Use(*ids, None, None)
    return _Use(*ids, addresses.address(info), addresses.where(info))


class _Instance(NamedTuple):
    cell: str
    host: str | None
    rows: tuple[_Use, ...]


class Tally:
    """Give it the attachments, then ``sift`` the rest, then ``place`` what
    is ``unplaced``."""

    def __init__(self, run: str, hosts: Iterable[str]) -> None:
        self._run = run
        #: The hosts that are asked, and the cell of each.
        self._cell_of: dict[str, str | None] = dict.fromkeys(hosts)
        self._cells: list[str] = []
        self._instances: dict[str, _Instance] = {}
        self._attachments: dict[str, _Use] = {}
        self._hosts: dict[str, str] = {}
        self._unsettled: list[Attachment] = []
        self._marks: dict[str, str] = {}
        #: By volume, the least size that a row has, and whose row that is.
        self._sizes: dict[str, tuple[tuple[int, str], ...]] = {}
        self._to_measure: set[str] = set()
        self._suspects: set[str] = set()
        self._loose: set[str] = set()

    def attachments(self, listed: Iterable[Attachment]) -> None:
        for each in listed:
            self._attachments[each.id] = _use(
                each.instance_id, each.volume_id, each.id, each.connection
            )
            if each.status != "attached":
                self._unsettled.append(replace(each, connection=None))

    def cell(self, name: str, hosts: ComputeHosts) -> None:
        self._cells.append(name)
        self._cell_of |= dict.fromkeys(hosts.names, name)

    def sift(
        self,
        instances: Iterable[tuple[str, NovaInstance]],
        volumes: Iterable[Volume],
    ) -> None:
        """Each instance comes with its cell."""
        self._suspects, self._loose = sieve.suspects(
            (self._instance(*each) for each in instances),
            self._unsettled,
            map(self._volume, volumes),
            ComputeHosts(frozenset(self._cell_of)),
        )

    def _instance(self, cell: str, instance: NovaInstance) -> NovaInstance:
        rows = []
        for row in instance.mappings:
            ids = (instance.id, row.volume_id, row.cinder.attachment_id)
            rows.append(_use(*ids, row.on_host.connection))
            if size := row.volume.size:
                known = self._sizes.get(row.volume_id, ())
                self._sizes[row.volume_id] = (*known, (size, instance.id))
        self._instances[instance.id] = _Instance(
            cell, instance.host, tuple(rows)
        )
        self._marks[instance.id] = mark(instance)
        if "extend_volume" in instance.failed_actions:
            self._to_measure.add(instance.id)
        return instance

    def _volume(self, volume: Volume) -> Volume:
        self._marks[volume.id] = mark(volume)
        for each in volume.attachments:
            if each.host:
                self._hosts[each.id] = each.host
        for size, instance_id in self._sizes.pop(volume.id, ()):
            if size < volume.size:
                self._to_measure.add(instance_id)
        return volume

    def unplaced(self) -> Iterator[tuple[str, str]]:
        """Cinder names the host of a half-made attachment only when it is
        guessed. These are a host and a status to ask about, the likeliest
        first, for as long as such an attachment has no host."""
        half_made = [each for each in self._unsettled if each.connected]
        for status in sorted({each.status for each in half_made}):
            some = [each for each in half_made if each.status == status]
            owners = (self._instances.get(a.instance_id or "") for a in some)
            likely = [each.host for each in owners if each and each.host]
            for host in dict.fromkeys([*likely, *self._cell_of]):
                if any(each.id not in self._hosts for each in some):
                    yield host, status

    def place(self, host: str, listed: Iterable[Attachment]) -> None:
        self._hosts |= {each.id: host for each in listed}

    def _agreed(self) -> dict[str, dict[str, tuple[str, ...]]]:
        """By instance and volume, the addresses that the host must confirm.
        Guests that share a volume on one host are judged together."""
        shared = collections.Counter(
            (each.host, row.volume_id)
            for each in self._instances.values()
            for row in each.rows
        )
        doubted = self._loose | {a.volume_id for a in self._unsettled}
        agreed = {}
        for instance_id, each in self._instances.items():
            found = {}
            for row in each.rows:
                own = self._attachments.get(row.attachment_id or "")
                if not (
                    (own and own.address and row.address)
                    and own.where == row.where
                    and shared[each.host, row.volume_id] == 1
                    and row.volume_id not in doubted
                ):
                    break
                found[row.volume_id] = tuple({own.address, row.address})
            else:
                agreed[instance_id] = found
        for instance_id in self._suspects | self._to_measure:
            agreed.pop(instance_id, None)
        return agreed

    def results(self) -> tuple[Records, list[Questions]]:
        agreed = self._agreed()
        of_host: dict[str | None, list[str]] = collections.defaultdict(list)
        for instance_id, instance in self._instances.items():
            of_host[instance.host].append(instance_id)
        others: dict[str | None, list[_Use]] = collections.defaultdict(list)
        for attachment_id, use in self._attachments.items():
            if use.volume_id not in agreed.get(use.instance_id or "", ()):
                others[self._hosts.get(attachment_id)].append(use)
        hosts, questions = {}, []
        for host, cell in sorted(self._cell_of.items()):
            here = of_host[host]
            doubted = frozenset(here).difference(agreed.keys() & here)
            rows = [row for i in doubted for row in self._instances[i].rows]
            volumes = {
                r.volume_id for i in here for r in self._instances[i].rows
            }
            attached = frozenset(each.volume_id for each in others[host])
            hosts[host] = HostRecord(
                cell, len(volumes | attached), Doubts(doubted, attached)
            )
            asked = {each.address for each in rows + others[host]}
            questions.append(
                Questions(
                    self._run,
                    host,
                    {each: agreed[each] for each in here if each in agreed},
                    tuple(filter(None, asked)),
                    doubted & self._to_measure,
                )
            )
        cells = self._of_cells()
        return Records(self._run, hosts, cells, marks=self._marks), questions

    def _of_cells(self) -> dict[str, Doubts]:
        """An instance that no cell has listed may be a deleted one of any. A
        volume with no row goes to the cell of its host, or to the first."""
        rowless = self._loose.difference(
            row.volume_id for i in self._instances.values() for row in i.rows
        )
        cell_of = {
            use.volume_id: self._cell_of.get(self._hosts.get(key, ""))
            for key, use in self._attachments.items()
            if use.volume_id in rowless
        }
        known = self._instances
        return {
            cell: Doubts(
                frozenset(
                    each
                    for each in self._suspects
                    if each not in known or known[each].cell == cell
                ),
                frozenset(
                    each
                    for each in rowless
                    if (cell_of.get(each) or self._cells[0]) == cell
                ),
            )
            for cell in self._cells
        }

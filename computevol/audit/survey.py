"""Reading the four places, in a number of calls that grows with pages."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import TypeVar

from computevol import ownership
from computevol.intents import adoption, nova
from computevol.job import Job
from computevol.model import (
    Attachment,
    Connection,
    Device,
    Disk,
    Domain,
    Footprint,
    GuestView,
    NovaInstance,
    Row,
    Source,
    Volume,
)
from computevol.model.errors import ComputeVolError, NotFound
from computevol.policy import naming
from computevol.policy.identity import bears

T = TypeVar("T")
STUCK = ("attaching", "detaching", "reserved")


@dataclasses.dataclass(frozen=True)
class Pivot:
    """A disk that Nova has switched to a volume that its row does not name."""

    disk: Disk
    old_id: str
    new_id: str


@dataclasses.dataclass
class Pair:
    """All that the places hold for one instance and one volume."""

    instance_id: str
    volume_id: str
    #: Our rows, debts included; failing those, Nova's.
    rows: list[Row] = dataclasses.field(default_factory=list)
    #: The guest, as the live row sees it.
    view: GuestView | None = None
    #: Its disks that no row owns.
    disks: list[Disk] = dataclasses.field(default_factory=list)
    attachments: list[Attachment] = dataclasses.field(default_factory=list)
    #: Whether ``rows`` are Nova's, and not in our store.
    novas: bool = False
    #: Whether an attach of Nova's failed, and may have left an export.
    stray: bool = False
    pivot: Pivot | None = None

    @property
    def row(self) -> Row | None:
        return next((row for row in self.rows if not row.is_debt), None)


class Survey:
    def __init__(
        self, job: Job, instance_id: str | None, volume_id: str | None
    ) -> None:
        self.job = job.onlooker()
        self.parts, self.host = self.job.parts, self.job.parts.host
        self.instance_id, self.volume_id = instance_id, volume_id
        #: Why each place that could not be read could not.
        self.unread: dict[str, str] = {}
        self.pairs: dict[tuple[str, str], Pair] = {}
        self.domains: dict[str, Domain] = {}
        self.nova: dict[str, NovaInstance | None] = {}
        #: Every attachment of the volumes that matter here.
        self.attachments: dict[str, list[Attachment]] = {}
        #: Those of them that are stuck, or that a finding may turn on.
        self.volumes: dict[str, Volume] = {}
        self.devices: list[tuple[Connection, Footprint]] = []
        #: This host's attachments, whoever's they are.
        self.here: dict[str, Attachment] = {}
        self._read("store", self._read_store)
        self._read("guest", self._read_guests)
        self._read("cinder", self._read_attachments_here)
        self._read("host", self._read_host)
        self._read("cinder", self._read_cinder)
        self._read("store", self._read_owners)
        self._read("cinder", self._read_stopped_swaps)

    def _read(self, place: str, read: Callable[[], None]) -> None:
        if place not in self.unread:
            try:
                self.job.patiently(read)
            except ComputeVolError as error:
                self.unread[place] = str(error)

    def pair(self, instance_id: str, volume_id: str) -> Pair:
        key = (instance_id, volume_id)
        return self.pairs.setdefault(key, Pair(*key))

    def _read_store(self) -> None:
        parts = self.parts
        rows = parts.store.rows(host=parts.host_name)
        instances = parts.nova.instances(parts.host_name) if parts.nova else ()
        self.nova = {each.id: each for each in instances}
        for row in rows:
            self.pair(row.instance_id, row.volume_id).rows.append(row)
        for instance in filter(None, self.nova.values()):
            for row in instance.rows:
                pair = self.pair(row.instance_id, row.volume_id)
                if not pair.rows:
                    pair.rows, pair.novas = [row], True
            for row in instance.strays:
                self.pair(row.instance_id, row.volume_id).stray = True

    def _read_guests(self) -> None:
        self.domains = {d.id: d for d in self.parts.guest.domains()}

    def _read_attachments_here(self) -> None:
        # Under another volume's serial, a swapped disk is known by these.
        found = self.parts.cinder.all_attachments(
            self.job.call, instance_id=self.instance_id, here=True
        )
        self.here = {each.id: each for each in found}

    def _read_host(self) -> None:
        self.devices = self.host.inventory()
        owned: set[tuple[str, Disk | None]] = set()
        for pair in self.pairs.values():
            domain = self.domains.get(pair.instance_id)
            if row := pair.row:
                if pair.novas:
                    row = pair.rows[0] = self._completed(row, domain)
                view = pair.view = ownership.view(self.host, row, domain)
                disks = (view.live, view.saved, view.image)
                owned.update((row.instance_id, disk) for disk in disks)
        leads = collections.defaultdict(list)
        for each in self.here.values():
            for path in ownership.paths_of(self.host, each):
                leads[each.instance_id, path].append(each.volume_id)
        for domain in self.domains.values():
            for disk in domain.disks:
                named = naming.volume_named_by(disk)
                if named and (domain.id, disk) not in owned:
                    path = self.host.resolve(disk.source)
                    self._place(domain, disk, named, leads[domain.id, path])

    def _place(
        self, domain: Domain, disk: Disk, named: str, attached_as: list[str]
    ) -> None:
        """Give a disk that no row owns to the volume that it reads."""
        swapped = attached_as and named not in attached_as
        reads = attached_as[0] if swapped else named
        self.pair(domain.id, reads).disks.append(disk)
        instance = self.nova.get(domain.id)
        if instance and named in adoption.recorded_as(disk, instance.rows):
            if not attached_as:
                reads = naming.volume_in(disk.source) or named
            if reads != named:
                pivot = Pivot(disk, named, reads)
                for each in (named, reads):
                    self.pair(domain.id, each).pivot = pivot

    def _completed(self, row: Row, domain: Domain | None) -> Row:
        """Nova's row, with what Nova had not saved and what it never does."""
        mine = [self.here[each] for each in row.held if each in self.here]
        disks = list(domain.disks) if domain else []
        with contextlib.suppress(ComputeVolError):
            instance = self.nova.get(row.instance_id)
            return nova.rebuild(
                self.job, row, domain, disks, mine, instance
            ).row
        # Nova knows protocols that we do not. The serial has to do.
        for disk in disks:
            if bears(disk, row.volume_id):
                source = Source(kind=disk.kind, name=disk.source)
                return row.but(device=Device(source))
        return row

    def _read_cinder(self) -> None:
        cinder, call = self.parts.cinder, self.job.call
        instances = {*self.domains, *self.nova, self.instance_id}
        volumes = {volume_id for _, volume_id in self.pairs}
        volumes |= {each.volume_id for each in self.here.values()}
        found = collections.defaultdict(list)
        for each in cinder.all_attachments(call, volume_id=self.volume_id):
            local = each.instance_id and each.instance_id in instances
            if self.volume_id or local or each.volume_id in volumes:
                away = dataclasses.replace(each, here=False)
                found[each.volume_id].append(
                    self.here.get(each.id, away) if each.connected else each
                )
        self.attachments = dict(found)
        self._read_volumes(volumes | set(found))
        for listed in found.values():
            for each in listed:
                named = self.volume_id and not each.connected
                key = (each.instance_id or "", each.volume_id)
                ours = each.instance_id in instances or key in self.pairs
                if each.instance_id and (each.here or ours or named):
                    self.pair(*key).attachments.append(each)

    def _read_volumes(self, wanted: set[str]) -> None:
        cinder, call = self.parts.cinder, self.job.call
        if self.volume_id:
            with contextlib.suppress(NotFound):
                self.volumes[self.volume_id] = cinder.volume(
                    call, self.volume_id
                )
            return
        statuses: Iterable[str | None] = STUCK if wanted else ()
        if any(self._doubtful(pair) for pair in self.pairs.values()):
            statuses = [None]  # all of them
        for status in statuses:
            for volume in cinder.all_volumes(call, status=status):
                if volume.id in wanted:
                    self.volumes[volume.id] = volume
        for each in {p.volume_id for p in self.in_scope() if p.stray}:
            with contextlib.suppress(NotFound):
                self.volumes[each] = cinder.volume(call, each)

    def _doubtful(self, pair: Pair) -> bool:
        """Whether it matters if the volume exists, or is multiattach."""
        listed = self.attachments.get(pair.volume_id, [])
        holders = {each.instance_id for each in listed}
        if pair.row is None or pair.pivot:
            return bool(pair.disks or pair.pivot)
        shared = len(holders) > 1 and not pair.row.multiattach
        return shared or pair.row.attachment_id not in {a.id for a in listed}

    def _read_owners(self) -> None:
        """Nova may have, on another host or on none, what looks orphaned."""
        if tables := self.parts.nova:
            known = (instance_id for instance_id, _ in self.pairs)
            for instance_id in {*known, *self.domains} - set(self.nova):
                self.nova[instance_id] = tables.instance(instance_id)

    def _read_stopped_swaps(self) -> None:
        """After a host's reboot no path shows whether a swap had pivoted."""
        for pair in list(self.pairs.values()):
            instance, view = self.nova.get(pair.instance_id), pair.view
            if not (instance and view and view.saved) or view.running:
                continue
            disk, recorded = view.saved, {r.volume_id for r in instance.rows}
            mine = [
                a for a in self.here.values() if a.instance_id == instance.id
            ]
            if {each.volume_id for each in mine} <= recorded or any(
                self.host.resolve(disk.source)
                in ownership.paths_of(self.host, each)
                for each in mine
            ):
                continue
            if not self.attachments.get(pair.volume_id):
                continue
            volume = self.parts.cinder.volume(self.job.call, pair.volume_id)
            self.volumes[volume.id] = volume
            attached = (each.volume_id for each in mine)
            if new := adoption.swapped_for(volume, attached, instance.rows):
                pair.pivot = Pivot(disk, volume.id, new)
                self.pair(instance.id, new).pivot = pair.pivot

    def in_scope(self) -> list[Pair]:
        return [
            pair
            for pair in self.pairs.values()
            if self.instance_id in (None, pair.instance_id)
            and self.volume_id in (None, pair.volume_id)
        ]

    @functools.cached_property
    def guests_of(self) -> dict[str, set[str]]:
        """For each volume, the instances that use it or are connected."""
        users = collections.defaultdict(set)
        for pair in self.pairs.values():
            view = pair.view
            if pair.disks or (view and (view.uses or view.saved)):
                users[pair.volume_id].add(pair.instance_id)
        for volume_id, listed in self.attachments.items():
            users[volume_id] |= {
                a.instance_id for a in listed if a.instance_id and a.connected
            }
        return users

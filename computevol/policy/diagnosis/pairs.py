"""A snapshot, sorted into what it holds for each instance and volume."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from computevol.model import (
    STUCK,
    Attachment,
    Device,
    Disk,
    Domain,
    Evidence,
    GuestView,
    Mapping,
    NovaInstance,
    OnHost,
    Snapshot,
    Source,
    State,
    Volume,
    replace,
)
from computevol.model.errors import Conflict
from computevol.policy import adoption, attachments, naming, usage
from computevol.policy.diagnosis import scope
from computevol.policy.identity import bears


@dataclass(frozen=True)
class Pivot:
    """A disk that Nova has switched to a volume that its row does not name."""

    disk: Disk
    old_id: str
    new_id: str


@dataclass(eq=False)
class Pair:
    """All that the places hold for one instance and one volume."""

    pairs: Pairs = field(repr=False)
    instance_id: str
    volume_id: str
    #: Our mappings, pending releases included; failing those, Nova's.
    mappings: tuple[Mapping, ...] = ()
    from_nova: bool = False
    #: The guest, as the mapping sees it.
    guest: GuestView = GuestView(None)  # noqa: RUF009
    #: Its disks of this volume that no mapping owns.
    disks: tuple[Disk, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    #: An attach of Nova's has failed, and may have left an export.
    failed_attach: bool = False
    pivot: Pivot | None = None

    @property
    def snapshot(self) -> Snapshot:
        return self.pairs.snapshot

    @property
    def from_afar(self) -> bool:
        """Whether only Nova's database and Cinder were read."""
        return self.snapshot.host_name is None

    @property
    def instance(self) -> NovaInstance | None:
        return self.snapshot.instances.get(self.instance_id)

    @property
    def instance_deleted(self) -> bool:
        return self.instance is not None and self.instance.deleted

    @property
    def instance_is_novas(self) -> bool:
        return self.instance is not None and not self.instance.deleted

    @property
    def instance_is_away(self) -> bool:
        """Whether Nova has it on another host than this, or on none."""
        instance = self.instance
        if instance is None or instance.deleted or self.from_afar:
            return False
        return instance.host != self.snapshot.host_name

    @property
    def volume(self) -> Volume | None:
        return self.snapshot.volumes.get(self.volume_id)

    @property
    def stuck_status(self) -> str | None:
        volume = self.volume
        return volume.status if volume and volume.status in STUCK else None

    @property
    def all_attachments(self) -> Sequence[Attachment]:
        """The volume's, whoever owns them."""
        return self.snapshot.attachments.get(self.volume_id, ())

    @property
    def recorded(self) -> Mapping | None:
        return next((m for m in self.mappings if not m.release_pending), None)

    @property
    def mapping(self) -> Mapping | None:
        """The same, if every place could be read."""
        return None if self.snapshot.unread else self.recorded

    @property
    def local_mapping(self) -> Mapping | None:
        """The same, if it can be held against the guest and the host. Ours
        has a state, and so needs no word of Cinder for that."""
        unread = self.snapshot.unread.keys()
        blind = unread if self.from_nova else unread & {"guest", "host"}
        return None if blind or self.from_afar else self.recorded

    @property
    def unmapped(self) -> bool:
        return not (self.snapshot.unread or self.recorded)

    @property
    def own_attachment(self) -> Attachment | None:
        named = self.recorded and self.recorded.cinder.attachment_id
        for each in self.attachments:
            # Nova's oldest rows name no attachment.
            any_will_do = self.from_nova and not named
            if each.id == named or (
                any_will_do and (each.connected or self.from_afar)
            ):
                return each
        return None

    @property
    def unowned_attachments(self) -> list[Attachment]:
        """Those that no mapping holds, on any host."""
        owners = [*self.mappings, *self.pairs.other_hosts[self.volume_id]]
        if self.instance and not self.instance.deleted:
            owners += self.instance.mappings
        return attachments.unowned(self.attachments, owners)

    @property
    def nova_will_define(self) -> bool:
        """Nova writes a stopped guest's whole definition anew at its start."""
        nova = self.recorded and self.recorded.nova
        stopped = self.guest.domain and not self.guest.running
        finished = self.from_nova and nova and nova.finished
        return bool(stopped and finished and self.own_attachment)

    @property
    def expects_disk(self) -> bool:
        mapping = self.local_mapping
        attached = mapping is not None and mapping.state is State.ATTACHED
        return attached and not self.nova_will_define

    @property
    def lacks_disk(self) -> bool:
        """Whether the domain is there, with no trace of that disk."""
        there = self.guest.names_disk or self.disks
        return self.expects_disk and bool(self.guest.domain) and not there

    @property
    def detaching_alone(self) -> bool:
        """Whether Nova's volume is ``detaching``, with no other holder."""
        alone = len(self.all_attachments) <= 1
        return self.from_nova and self.stuck_status == "detaching" and alone


class Pairs:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.all: dict[tuple[str, str], Pair] = {}
        self.other_hosts = collections.defaultdict(list)
        for mapping in snapshot.other_hosts:
            self.other_hosts[mapping.volume_id].append(mapping)
        self._attached_here = collections.defaultdict(list)
        for attachment in snapshot.attached_here:
            self._attached_here[attachment.instance_id].append(attachment)
        self._add_mappings()
        if snapshot.host_name and "host" not in snapshot.unread:
            self._add_guests()
        self._add_attachments()
        #: For each volume, the instances that use it or are connected to it.
        self.guests_of: dict[str, set[str]] = collections.defaultdict(set)
        if snapshot.host_name:
            self._add_users()

    def in_scope(self) -> list[Pair]:
        return [
            pair
            for pair in self.all.values()
            if self.snapshot.instance_id in (None, pair.instance_id)
            and self.snapshot.volume_id in (None, pair.volume_id)
        ]

    def _pair(self, instance_id: str, volume_id: str) -> Pair:
        key = (instance_id, volume_id)
        if key not in self.all:
            self.all[key] = Pair(self, *key)
        return self.all[key]

    def _add_mappings(self) -> None:
        for mapping in self.snapshot.mappings:
            pair = self._pair(mapping.instance_id, mapping.volume_id)
            pair.mappings += (mapping,)
        for instance in scope.instances_here(self.snapshot):
            for mapping in instance.mappings:
                pair = self._pair(instance.id, mapping.volume_id)
                if not pair.mappings:
                    pair.mappings, pair.from_nova = (mapping,), True
            for mapping in instance.failed_attaches:
                self._pair(instance.id, mapping.volume_id).failed_attach = True

    def _add_guests(self) -> None:
        snapshot = self.snapshot
        owned: set[tuple[str, Disk | None]] = set()
        for pair in self.all.values():
            domain = snapshot.domains.get(pair.instance_id)
            if mapping := pair.recorded:
                if pair.from_nova:
                    mapping = self._adopted(pair, mapping, domain)
                    pair.mappings = (mapping,)
                guest = pair.guest = usage.view(mapping, domain, snapshot.host)
                disks = (guest.live, guest.saved, guest.image)
                owned.update((pair.instance_id, disk) for disk in disks)
        for domain in snapshot.domains.values():
            for disk in domain.disks:
                named = naming.volume_named_by(disk)
                if named and (domain.id, disk) not in owned:
                    self._add_disk(domain, disk, named)

    def _adopted(
        self, pair: Pair, mapping: Mapping, domain: Domain | None
    ) -> Mapping:
        """Nova's row, with what Nova had not saved and what it never does."""
        here = self._attached_here[pair.instance_id]
        evidence = Evidence(
            domain,
            pair.instance,
            volume=pair.volume,
            host=self.snapshot.host,
            attached_here=tuple(here),
            on_this_host=self.snapshot.mappings,
        )
        mine = [each for each in here if each.id in mapping.attachment_ids]
        with contextlib.suppress(Conflict):
            return adoption.adopt(mapping, evidence, mine).mapping
        # Nova knows protocols that we do not. The serial has to do.
        for disk in domain.disks if domain else ():
            if bears(disk, mapping.volume_id):
                device = Device(Source(kind=disk.kind, name=disk.source))
                on_host = OnHost(mapping.on_host.connection, device=device)
                return replace(mapping, on_host=on_host)
        return mapping

    def _add_disk(self, domain: Domain, disk: Disk, named: str) -> None:
        """Give a disk that no mapping owns to the volume that it reads."""
        host, here = self.snapshot.host, self._attached_here[domain.id]
        path = host.resolve(disk.source)
        leads = [
            a.volume_id for a in here if path in host.at(a.connection).paths
        ]
        reads = leads[0] if leads and named not in leads else named
        self._pair(domain.id, reads).disks += (disk,)
        instance = self.snapshot.instances.get(domain.id)
        if named not in adoption.recorded_as(disk, instance):
            return
        if not leads:  # as after a reboot of the host
            volume = self.snapshot.volumes.get(named)
            begun = adoption.swapped_for(volume, here, instance)
            reads = naming.volume_in(disk.source) or begun or named
        if reads != named:
            for each in (named, reads):
                self._pair(domain.id, each).pivot = Pivot(disk, named, reads)

    def _add_attachments(self) -> None:
        snapshot = self.snapshot
        local = scope.local_instances(snapshot)
        for listed in snapshot.attachments.values():
            for each in listed:
                key = (each.instance_id or "", each.volume_id)
                known = key[0] in local or key in self.all
                if key[0] and (known or scope.is_this_hosts(snapshot, each)):
                    self._pair(*key).attachments += (each,)

    def _add_users(self) -> None:
        for pair in self.all.values():
            if pair.disks or pair.guest.names_disk:
                self.guests_of[pair.volume_id].add(pair.instance_id)
        for volume_id, listed in self.snapshot.attachments.items():
            self.guests_of[volume_id] |= {
                a.instance_id for a in listed if a.instance_id and a.connected
            }

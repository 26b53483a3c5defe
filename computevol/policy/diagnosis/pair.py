"""All that the places hold for one instance and one volume."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from dataclasses import dataclass, field

from computevol.model import (
    Attachment,
    Disk,
    Domain,
    GuestView,
    Location,
    Mapping,
    NovaInstance,
    Snapshot,
    State,
    Volume,
)
from computevol.policy import attachments, statuses
from computevol.policy.diagnosis import scope
from computevol.policy.identity import bears


@dataclass(frozen=True)
class Pivot:
    """A disk that Nova has switched to a volume that its row does not name."""

    #: None if the domain has gone since.
    disk: Disk | None
    old_id: str
    new_id: str
    proven: bool = True


class Index:
    """A snapshot's pairs, by which each finds its neighbours."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.all: dict[tuple[str, str], Pair] = {}
        self.of_instance = collections.defaultdict[str, list["Pair"]](list)
        self.of_volume = collections.defaultdict[str, list["Pair"]](list)
        self.other_hosts = collections.defaultdict(list)
        for mapping in snapshot.other_hosts:
            self.other_hosts[mapping.volume_id].append(mapping)

    def pair(self, instance_id: str, volume_id: str) -> Pair:
        key = (instance_id, volume_id)
        if key not in self.all:
            new = self.all[key] = Pair(self, *key)
            self.of_instance[instance_id].append(new)
            self.of_volume[volume_id].append(new)
        return self.all[key]


@dataclass(eq=False)
class Pair:
    index: Index = field(repr=False)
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
        return self.index.snapshot

    @property
    def from_afar(self) -> bool:
        """Whether only Nova's database and Cinder were read."""
        return self.snapshot.host_name is None

    def beside(self, volume_id: str) -> Pair:
        """The instance's pair with that volume, even if it holds nothing."""
        key = (self.instance_id, volume_id)
        return self.index.all.get(key) or Pair(self.index, *key)

    @property
    def siblings(self) -> list[Pair]:
        """The instance's pairs with other volumes."""
        found = self.index.of_instance[self.instance_id]
        return [each for each in found if each is not self]

    @property
    def sharers(self) -> list[Pair]:
        """The volume's pairs with other instances, on any host."""
        ids = {each.instance_id for each in self.all_attachments}
        ids |= {p.instance_id for p in self.index.of_volume[self.volume_id]}
        keys = [
            (i, self.volume_id) for i in ids if i and i != self.instance_id
        ]
        known = self.index.all
        return [known.get(k) or Pair(self.index, *k) for k in sorted(keys)]

    def may_be_with(self, domain_ids: set[str]) -> list[str]:
        """Those of these domains that may have the volume."""
        holders = (self, *self.sharers) if domain_ids else ()
        return [p.instance_id for p in holders if p.instance_id in domain_ids]

    @property
    def unknown_guests(self) -> list[str]:
        """The domains that could not be read, and may have the volume."""
        if not self.snapshot.unread_domains:
            return []
        return self.may_be_with(scope.unknown_domains(self.snapshot))

    @property
    def users(self) -> set[str]:
        """The instances that use the volume, or are connected to it."""
        here = self.index.of_volume[self.volume_id]
        listed = self.all_attachments
        return {
            p.instance_id for p in here if p.disks or p.guest.names_disk
        } | {a.instance_id for a in listed if a.instance_id and a.connected}

    @property
    def domain(self) -> Domain | None:
        return self.snapshot.domains.get(self.instance_id)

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
    def host_is_down(self) -> bool:
        """Whether the instance's host is forced down, and is not this one."""
        host = self.instance and self.instance.host
        down = self.snapshot.compute_hosts.forced_down
        return host in down and host != self.snapshot.host_name

    @property
    def host_is_up(self) -> bool:
        has_one = self.instance is not None and self.instance.host is not None
        return has_one and not self.host_is_down

    @property
    def detach_failed(self) -> bool:
        """Whether any of Nova's detaches from the instance went wrong."""
        failed = self.instance.failed_actions if self.instance else ()
        return "detach_volume" in failed

    @property
    def row(self) -> Mapping | None:
        """Nova's, as it is written, whichever host the instance is on."""
        instance = self.instance
        return instance.mapping_of(self.volume_id) if instance else None

    @property
    def volume(self) -> Volume | None:
        return self.snapshot.volumes.get(self.volume_id)

    @property
    def wrong_status(self) -> str | None:
        volume = self.volume
        wrong = volume and statuses.is_wrong(volume, self.all_attachments)
        return volume.status if volume and wrong else None

    @property
    def all_attachments(self) -> Sequence[Attachment]:
        """The volume's, whoever owns them."""
        return self.snapshot.attachments.get(self.volume_id, ())

    @property
    def elsewhere(self) -> Attachment | None:
        """An attachment on another host than the one that Nova names."""
        instance = self.instance
        for each in self.attachments if instance else ():
            assert instance is not None
            # The old API's attachments are completed, and have no host.
            placed = each.host is not None or each.status != "attached"
            if self.from_afar:
                # Ironic's and VMware's connectors name no compute host.
                known = each.host in self.snapshot.compute_hosts.names or any(
                    each.host in (m.source, m.destination)
                    for m in instance.migrations
                )
                away = known and each.host not in (None, instance.host)
                away |= instance.host is None
            else:
                away = each.here is False
            if each.connected and placed and away:
                return each
        return None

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
    def attachment_in_use(self) -> Attachment | None:
        """The one that leads to the running guest's disk, its own first."""
        host, live = (
            self.snapshot.host,
            self.domain.live if self.domain else (),
        )
        disks = [d for d in (self.guest.live, *self.disks) if d and d in live]
        paths = {host.resolve(each.source) for each in disks}
        for each in (self.own_attachment, *self.attachments):
            if each and each.here and paths & host.at(each.connection).paths:
                return each
        return None

    @property
    def reads_unknown_device(self) -> bool:
        """Whether Nova's running guest has the disk on a block device to
        which neither its row nor an attachment leads."""
        guest, row, host = self.guest, self.row, self.snapshot.host
        disk = (guest.live or guest.saved) if guest.running else None
        if not (self.from_nova and row and disk and disk.kind == "block"):
            return False
        infos = [row.on_host.connection]
        infos += [each.connection for each in self.attachments if each.here]
        known = [
            each
            for each in filter(None, infos)
            if isinstance(host.locations.get(each.key), Location)
        ]
        path = host.resolve(disk.source)
        return bool(known) and all(path not in host.at(i).paths for i in known)

    @property
    def definition_leads_elsewhere(self) -> bool:
        """Whether the host has the volume, and the stopped guest's disk is on
        another device."""
        disk, host = self.guest.saved, self.snapshot.host
        found = [host.at(a.connection) for a in self.attachments if a.here]
        paths = {path for at in found if at.connected for path in at.paths}
        return bool(disk and paths and host.resolve(disk.source) not in paths)

    @property
    def disk_known_by_path(self) -> Disk | None:
        """A disk with no mapping, which only its path ties to the volume."""
        for disk in self.disks[:1]:
            if not (
                bears(disk, self.volume_id) or self.volume_id in disk.source
            ):
                return disk
        return None

    @property
    def is_copying(self) -> bool:
        return (
            any(d.mirror for d in self.domain.live) if self.domain else False
        )

    @property
    def unowned_attachments(self) -> list[Attachment]:
        """Those that no mapping holds, on any host."""
        owners = [*self.mappings, *self.index.other_hosts[self.volume_id]]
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
        return self.from_nova and self.wrong_status == "detaching" and alone

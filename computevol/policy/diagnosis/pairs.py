"""A snapshot, sorted into what it holds for each instance and volume."""

from __future__ import annotations

import collections
import contextlib

from computevol.model import (
    Device,
    Disk,
    Domain,
    Evidence,
    Mapping,
    OnHost,
    Snapshot,
    Source,
    replace,
)
from computevol.model.errors import Conflict
from computevol.policy import adoption, naming, usage
from computevol.policy.diagnosis import scope
from computevol.policy.diagnosis.pair import Index, Pair, Pivot
from computevol.policy.identity import bears


class Pairs(Index):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._attached_here = collections.defaultdict(list)
        for attachment in snapshot.attached_here:
            self._attached_here[attachment.instance_id].append(attachment)
        self._add_mappings()
        if snapshot.host_name and "host" not in snapshot.unread:
            self._add_guests()
        self._add_attachments()
        if snapshot.host_name:
            self._add_pivots_of_lost_domains()

    def in_scope(self) -> list[Pair]:
        return [
            pair
            for pair in self.all.values()
            if self.snapshot.instance_id in (None, pair.instance_id)
            and self.snapshot.volume_id in (None, pair.volume_id)
        ]

    def _add_mappings(self) -> None:
        for mapping in self.snapshot.mappings:
            pair = self.pair(mapping.instance_id, mapping.volume_id)
            pair.mappings += (mapping,)
        for instance in scope.instances_here(self.snapshot):
            for mapping in instance.mappings:
                pair = self.pair(instance.id, mapping.volume_id)
                if not pair.mappings:
                    pair.mappings, pair.from_nova = (mapping,), True
            for mapping in instance.failed_attaches:
                self.pair(instance.id, mapping.volume_id).failed_attach = True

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
        if not (domain.running or domain.id in self.snapshot.instances):
            # A stale path may lead to a volume that has a disk of its own.
            pairs = (self.pair(domain.id, each) for each in leads)
            leads = [p.volume_id for p in pairs if not p.guest.names_disk]
        reads = leads[0] if leads and named not in leads else named
        if self.pair(domain.id, reads).guest.names_disk:
            reads = (
                named  # that volume has a disk, so this one's path is stale
            )
        self.pair(domain.id, reads).disks += (disk,)
        instance = self.snapshot.instances.get(domain.id)
        rows = adoption.recorded_as(disk, instance)
        if instance is None or instance.host != self.snapshot.host_name:
            return
        volumes = self.snapshot.volumes
        if not leads and named in rows:  # as after a reboot of the host
            begun = adoption.swapped_for(volumes.get(named), here, instance)
            reads = naming.volume_in(disk.source) or begun or named
        # A swapped disk keeps its first serial, through any number of swaps.
        if rows and reads != named and not instance.mapping_of(reads):
            old = self.pair(domain.id, named if named in rows else min(rows))
            # Any other path may have gone to that volume by chance.
            proven = reads in disk.source or bool(
                leads and disk in domain.live and self._swapped(old, reads)
            )
            self._add_pivot(old, Pivot(disk, old.volume_id, reads, proven))

    def _add_pivots_of_lost_domains(self) -> None:
        """Nova completes the new attachment only after the pivot."""
        for old in [
            p
            for p in self.all.values()
            if p.from_nova and not (p.domain or p.instance_deleted)
        ]:
            for new in old.siblings:
                done = any(
                    a.here and a.status == "attached" for a in new.attachments
                )
                if done and not new.row and self._swapped(old, new.volume_id):
                    proven = old.volume is not None and old.volume.migrating
                    pivot = Pivot(None, old.volume_id, new.volume_id, proven)
                    self._add_pivot(old, pivot)

    def _swapped(self, old: Pair, new_id: str) -> bool:
        """Whether Cinder or Nova has on record that such a swap began."""
        new, listed = (
            self.snapshot.volumes.get(new_id),
            self.snapshot.attachments,
        )
        if new and new.target_of:
            return new.target_of == old.volume_id
        failed = old.instance.failed_actions if old.instance else ()
        detaching = old.volume is not None and old.volume.status == "detaching"
        released = not listed.get(old.volume_id)
        return detaching or (released and "swap_volume" in failed)

    def _add_pivot(self, old: Pair, pivot: Pivot) -> None:
        if pivot.new_id in self.snapshot.volumes:
            old.pivot = self.pair(old.instance_id, pivot.new_id).pivot = pivot

    def _add_attachments(self) -> None:
        snapshot = self.snapshot
        local = scope.local_instances(snapshot)
        for listed in snapshot.attachments.values():
            for each in listed:
                key = (each.instance_id or "", each.volume_id)
                known = key[0] in local or key in self.all
                if key[0] and (
                    known or scope.is_judged_anyway(snapshot, each)
                ):
                    self.pair(*key).attachments += (each,)

"""The base of iSCSI and Fibre Channel: LUNs, and multipath maps over them."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from computevol.adapters.host.block import Block, Found, Record, volume_named
from computevol.adapters.host.driver import Details
from computevol.model import Device, Location
from computevol.model.errors import Conflict, Unavailable

#: Seconds for multipathd to build a map, after os-brick's own ten.
_MAP_WAIT = 30
#: Unless told otherwise, tgt makes a WWID of the target's id and the LUN.
#: Every tgtd counts its targets from 1, and gives a free id out again.
_COUNTED = re.compile(r"naa\.60{16}e0{6}[0-9a-f]{8}")


@dataclasses.dataclass(frozen=True, order=True)
class Address:
    """One way to a volume. The array may give it to another one later."""

    #: An IQN or a WWPN.
    target: str
    #: As the kernel numbers it.
    lun: int
    portal: str = ""
    #: The portal as open-iscsi has it. os-brick compares that as text.
    spelling: str = dataclasses.field(default="", compare=False)

    def owner(self, wwid: str) -> str:
        """What tells its volume from others with this WWID, if anything."""
        named = volume_named(self.target).get("volume_id")
        return named or (self.target if _COUNTED.fullmatch(wwid) else "")

    def is_reused(self, before: str, now: str) -> bool:
        """Whether this change of WWID shows that another volume is here."""
        if not (before and now) or before == now:
            return False
        # A tgtd that restarts may give a volume's own target another id.
        counted = _COUNTED.fullmatch(before) and _COUNTED.fullmatch(now)
        return not (counted and volume_named(self.target))


class _Index(NamedTuple):
    addresses: dict[str, Address]
    wwids: dict[str, str]
    #: The disks that have an address, or a WWID.
    having: dict[Address | str, list[str]]

    def owner(self, disk: str) -> str:
        return self.addresses[disk].owner(self.wwids[disk])

    def contested(self, wwid: str) -> list[str]:
        """The disks with this WWID, if they are of more than one volume."""
        disks = self.having.get(wwid, []) if wwid else []
        return disks if len(set(map(self.owner, disks))) > 1 else []


class SCSI(Block):
    @abc.abstractmethod
    def addresses(self, data: Details) -> list[Address]:
        """Those that the details name."""

    @abc.abstractmethod
    def present(self) -> dict[str, Address]:
        """Every disk of this transport that the host has."""

    @abc.abstractmethod
    def details(self, addresses: Sequence[Address]) -> dict[str, Any]:
        """Undo ``addresses``."""

    def discovers(self, data: Details) -> bool:
        """Whether a connect may find paths that the details do not name."""
        return False

    @property
    def multipath(self) -> bool:
        return bool(self.conf.libvirt.volume_use_multipath)

    def options(self) -> dict[str, Any]:
        return super().options() | {"use_multipath": self.multipath}

    def describe(self, data: Details) -> Location:
        # A target's name is unique, and its portals come in any order.
        first = min(self.addresses(data))
        name = f"{first.target} LUN {first.lun}"
        return Location(target=name, shared=name)

    def _index(self) -> _Index:
        present = self.present()
        wwids = {disk: self.disks.wwid(disk) for disk in present}
        having: dict[Address | str, list[str]] = {}
        for disk, address in present.items():
            for key in (address, wwids[disk]):
                having.setdefault(key, []).append(disk)
        return _Index(present, wwids, having)

    def contested(self) -> Iterable[str]:
        index = self.system.scan(self._index)
        wwids = set(index.wwids.values())
        return [disk for wwid in wwids for disk in index.contested(wwid)]

    def find(self, data: Details, record: Record) -> Found:
        index = self.system.scan(self._index)
        named, recorded = self.addresses(data), record.get("wwid", "")
        disks = [
            disk
            for address in dict.fromkeys(named)
            for disk in index.having.get(address, ())
            if not address.is_reused(recorded, index.wwids[disk])
        ]
        wwids = sorted({index.wwids[d] for d in disks} - {""}) or [recorded]
        owners = {address.owner(w) for address in named for w in wwids}
        alike = [
            disk
            for wwid in filter(None, wwids)
            for disk in index.having.get(wwid, ())
            if disk not in disks
        ]
        strangers = [d for d in alike if index.owner(d) not in owners]
        disks += [
            disk
            for disk in alike
            if disk not in strangers
            and self._discovered(data, record, index.addresses[disk])
        ]
        twins = [disk for disk in alike if disk not in disks + strangers]
        contested = [disk for w in wwids for disk in index.contested(w)]

        maps = self.disks.maps_over(disks)
        mixed = [m for m in self.disks.maps_over(strangers) if m in maps]
        twins += [m for m in self.disks.maps_over(twins) if m not in maps]
        map_id = record.get("multipath_id")
        old = self.disks.find_map(map_id) if map_id else None
        # One that has a path belongs to that path's volume.
        leaked = (old,) if old and not self.disks.members(old) else ()
        return Found(
            disks=tuple(disks),
            connected=bool(disks or leaked),
            maps=tuple(m for m in maps if m not in mixed),
            leaked=leaked,
            twins=tuple(twins),
            strangers=tuple(strangers),
            mixed=tuple(mixed),
            contested=tuple(contested if disks or twins else ()),
        )

    def _discovered(
        self, data: Details, record: Record, address: Address
    ) -> bool:
        """Whether a connect with these details can have made this path."""
        if not self.discovers(data):
            return False
        named = self.addresses(data)[0]
        # Only for multipath does os-brick log in to other targets.
        multipath = self.multipath or bool(record.get("multipath_id"))
        return address.lun == named.lun and (
            multipath or address.target == named.target
        )

    def connect(self, data: Details) -> Device:
        if self.multipath:
            self.brick.require("multipath", "multipathd")
        self._drop_stale(data)
        new = not self.find(data, {}).disks
        try:
            return super().connect(data)
        except Conflict:
            if new:  # At once: a guest may be writing through the map.
                self.disconnect(data, None, force=True)
            raise

    def device(self, data: Details, path: str) -> Device:
        self._refuse_to_share_a_map(self.find(data, {}))
        # On a busy host os-brick stops waiting for the map, and returns one
        # path. The guest would then lose its disk with that path.
        deadline = time.monotonic() + (_MAP_WAIT if self.multipath else 0)
        while time.monotonic() < deadline:
            found = self.find(data, {})
            if found.maps or len(found.disks) < 2:
                break
            time.sleep(0.2)
        return super().device(data, path)

    def _refuse_to_share_a_map(self, found: Found) -> None:
        if not found.strangers:
            return
        maps = self.disks.maps_over(found.strangers)
        if self.multipath or (maps and self.opener(maps, writing=False)):
            raise Conflict(
                f"/dev/{found.strangers[0]} is another volume with the same "
                "WWID, and multipathd would send the writes of one to the "
                "other; have the backend give each volume a WWID of its own"
            )

    def stable_path(self, disk: str, found: Found) -> str | None:
        if found.maps:
            return self.disks.stable_path(disk)
        shared = found.contested or found.twins
        if shared or _COUNTED.fullmatch(self.disks.wwid(disk)):
            return self.disks.address_path(disk)
        return self.disks.stable_path(disk)

    def ours(self, data: Details, record: Record) -> list[Address]:
        """The volume's addresses, less those that another one now has."""
        present, disks = self.present(), self.find(data, record).disks
        taken = {a for disk, a in present.items() if disk not in disks}
        found = {present[disk] for disk in disks if disk in present}
        return sorted((found | set(self.addresses(data))) - taken)

    def rescan(self, data: Details, record: Record, found: Found) -> None:
        self.brick.require("lsscsi")
        present = self.present()
        paths = self.details([present[disk] for disk in found.disks])
        self.call("extend_volume", paths, use_multipath=bool(found.maps))

    def inventory(self) -> Iterator[Details]:
        index = self.system.scan(self._index)
        for disks in _volumes(index):
            if not self.disks.host_use(disks):
                addresses = sorted({index.addresses[disk] for disk in disks})
                yield {
                    **self.details(addresses),
                    **volume_named(addresses[0].target),
                    "wwid": index.wwids[disks[0]],
                }

    def _drop_stale(self, data: Details) -> None:
        """Remove a leftover disk whose address has gone to this volume.

        os-brick would hand it out with the old volume's identity, size and
        multipath map, and whoever has it open would reach the new volume.
        """
        found, present = self.find(data, {}), self.present()
        stale, maps = set(), set()
        for disk in found.disks:
            folder = f"/sys/class/block/{disk}/device"
            before = self.disks.wwid(disk)
            if before and self.disks.state(disk) == "running":
                self.brick.run("tee", f"{folder}/rescan", process_input="1")
                if present[disk].is_reused(before, self.disks.wwid(disk)):
                    stale.add(disk)
                    maps.update(self.disks.maps_over([disk]))
                    self.brick.run(
                        "tee", f"{folder}/delete", process_input="1"
                    )
        for name in maps:
            # With a path left, it still serves the old volume.
            if stale.issuperset(self.disks.members(name)):
                # multipathd removes it by itself if nobody has it open.
                with contextlib.suppress(Unavailable):
                    self.remove_map(name, force=True)


def _volumes(index: _Index) -> Iterator[list[str]]:
    """The disks, grouped into the paths of one connection each."""
    alike: dict[tuple[str, str], list[str]] = {}
    for disk, wwid in index.wwids.items():
        alike.setdefault((wwid or disk, index.owner(disk)), []).append(disk)
    for disks in alike.values():
        at = [index.addresses[disk] for disk in disks]
        # A connection may have another LUN at each port, but not two at one.
        if len(set(at)) == len({(a.target, a.portal) for a in at}):
            yield disks
        else:
            for lun in sorted({address.lun for address in at}):
                yield [d for d in disks if index.addresses[d].lun == lun]


def kernel_lun(lun: Any, data: Details) -> int:
    """The number that Linux shows for a LUN, by the array's addressing."""
    number, mode = int(lun), data.get("addressing_mode")
    if number < 0:
        raise ValueError("the LUN is negative")
    flat = mode == "SAM3-flat" or (mode == "SAM2" and number >= 256)
    return number + 0x4000 if flat else number

"""The base of iSCSI and Fibre Channel: LUNs, and multipath maps over them."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from computevol.exceptions import Unavailable
from computevol.host.block import Block, Found, Record, volume_named
from computevol.host.driver import Details
from computevol.model import Device, Link

#: Seconds for multipathd to build a map, after os-brick's own ten.
_MAP_WAIT = 30


@dataclasses.dataclass(frozen=True, order=True)
class Address:
    """One way to a volume. The array may give it to another one later."""

    #: An IQN or a WWPN.
    target: str
    #: As the kernel numbers it.
    lun: int
    portal: str = ""


class _Index(NamedTuple):
    addresses: dict[str, Address]
    wwids: dict[str, str]
    #: The disks that have an address, or a WWID.
    having: dict[Address | str, list[str]]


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

    def describe(self, data: Details) -> Link:
        # A target's name is unique, and its portals come in any order.
        first = min(self.addresses(data))
        name = f"{first.target} LUN {first.lun}"
        return Link(target=name, shared=name)

    def _index(self) -> _Index:
        present = self.present()
        wwids = {disk: self.disks.wwid(disk) for disk in present}
        having: dict[Address | str, list[str]] = {}
        for disk, address in present.items():
            for key in (address, wwids[disk]):
                having.setdefault(key, []).append(disk)
        return _Index(present, wwids, having)

    def find(self, data: Details, record: Record) -> Found:
        present, wwids, having = self.system.scan(self._index)
        named, wwid = self.addresses(data), record.get("wwid")
        disks = [
            disk
            for address in dict.fromkeys(named)
            for disk in having.get(address, ())
            if not wwid or wwids[disk] in ("", wwid)
        ]
        same = ({wwid} if wwid else {wwids[disk] for disk in disks}) - {""}
        twins = [d for w in same for d in having.get(w, ()) if d not in disks]
        if self.discovers(data):
            disks += [d for d in twins if present[d].lun == named[0].lun]
            twins = [disk for disk in twins if disk not in disks]
        maps = self.disks.maps_over(disks)
        twins += [m for m in self.disks.maps_over(twins) if m not in maps]
        map_id = record.get("multipath_id")
        old = self.disks.find_map(map_id) if map_id else None
        # Without an identity to compare, any path may be the volume's.
        leaked = (
            old
            and old not in maps + twins
            and (wwid or not self.disks.members(old))
        )
        return Found(
            disks=tuple(disks),
            connected=bool(disks or leaked),
            maps=tuple(maps),
            leaked=(old,) if old and leaked else (),
            twins=tuple(twins),
        )

    def connect(self, data: Details) -> Device:
        if self.multipath:
            self.brick.require("multipath", "multipathd")
        self._drop_stale(data)
        return super().connect(data)

    def device(self, data: Details, path: str) -> Device:
        # On a busy host os-brick stops waiting for the map, and returns one
        # path. The guest would then lose its disk with that path.
        deadline = time.monotonic() + (_MAP_WAIT if self.multipath else 0)
        while time.monotonic() < deadline:
            found = self.find(data, {})
            if found.maps or len(found.disks) < 2:
                break
            time.sleep(0.2)
        return super().device(data, path)

    def ours(self, data: Details, record: Record) -> list[Address]:
        """The volume's addresses, less those that another one now has."""
        present, disks = self.present(), self.find(data, record).disks
        taken = {a for disk, a in present.items() if disk not in disks}
        found = {present[disk] for disk in disks if disk in present}
        return sorted((set(self.addresses(data)) | found) - taken)

    def rescan(self, data: Details, record: Record, found: Found) -> None:
        self.brick.require("lsscsi")
        present = self.present()
        paths = self.details([present[disk] for disk in found.disks])
        self.call("extend_volume", paths, use_multipath=bool(found.maps))

    def inventory(self) -> Iterator[Details]:
        present = self.present()
        volumes: dict[str, list[str]] = {}
        for disk in present:
            volumes.setdefault(self.disks.wwid(disk) or disk, []).append(disk)
        for disks in volumes.values():
            if not self.disks.host_use(disks):
                addresses = sorted({present[disk] for disk in disks})
                yield {
                    **self.details(addresses),
                    **volume_named(addresses[0].target),
                    "wwid": self.disks.wwid(disks[0]),
                }

    def _drop_stale(self, data: Details) -> None:
        """Remove a leftover disk whose address has gone to this volume.

        os-brick would hand it out with the old volume's identity, size and
        multipath map, and whoever has it open would reach the new volume.
        """
        found, stale = self.find(data, {}), []
        for disk in found.disks:
            folder = f"/sys/class/block/{disk}/device"
            before = self.disks.wwid(disk)
            if before and self.disks.state(disk) == "running":
                self.brick.run("tee", f"{folder}/rescan", process_input="1")
                if self.disks.wwid(disk) not in ("", before):
                    stale += self.disks.maps_over([disk])
                    self.brick.run(
                        "tee", f"{folder}/delete", process_input="1"
                    )
        for name in set(stale):
            # multipathd removes it by itself if nobody has it open.
            with contextlib.suppress(Unavailable):
                self.remove_map(name, force=True)


def kernel_lun(lun: Any, data: Details) -> int:
    """The number that Linux shows for a LUN, by the array's addressing."""
    number, mode = int(lun), data.get("addressing_mode")
    if number < 0:
        raise ValueError("the LUN is negative")
    flat = mode == "SAM3-flat" or (mode == "SAM2" and number >= 256)
    return number + 0x4000 if flat else number

"""Block devices by their kernel names, such as ``sda``, read from sysfs."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable

from computevol.adapters.host.system import System
from computevol.model.errors import Unavailable

BY_ID = "/dev/disk/by-id"
BY_PATH = "/dev/disk/by-path"
#: How the links in ``by-id`` begin that disks with one WWID compete for.
WWID_LINKS = ("wwn-", "scsi-", "nvme-")
#: How the link begins that os-brick makes for an encrypted volume.
BRICK_LINK = "os-brick+"
_BLOCK = "/sys/class/block"
#: Seconds for udev to make a link.
_LINK_WAIT = 30


class Disks:
    def __init__(self, system: System) -> None:
        self._system = system

    def named(self, path: str) -> str | None:
        """The disk that a path leads to now."""
        folder, name = os.path.split(self._system.resolve(path))
        there = folder == "/dev" and self._system.exists(f"{_BLOCK}/{name}")
        return name if there else None

    def wwid(self, disk: str) -> str:
        """As the kernel last read it; empty if there is none."""
        return self._read(disk, "device/wwid") or self._read(disk, "wwid")

    def size(self, disk: str) -> int:
        return int(self._read(disk, "size")) * 512

    def state(self, disk: str) -> str:
        return self._read(disk, "device/state")

    def map_id(self, disk: str) -> str | None:
        """A multipath map's WWID; None for any other disk."""
        kind, _, wwid = self._read(disk, "dm/uuid").partition("-")
        return wwid if kind == "mpath" else None

    def map_name(self, disk: str) -> str:
        return self._read(disk, "dm/name")

    def maps_over(self, disks: Iterable[str]) -> list[str]:
        holders = {h for disk in disks for h in self._list(disk, "holders")}
        return sorted(holder for holder in holders if self.map_id(holder))

    def decrypting(self, disks: Iterable[str], *, any_name: bool) -> list[str]:
        """The dm-crypt mappings that os-brick has opened over the disks.

        Since Yoga their names say so. Before, they could be any link's.
        """
        holders = {h for disk in disks for h in self._list(disk, "holders")}
        return sorted(
            holder
            for holder in holders
            if self._read(holder, "dm/uuid").startswith("CRYPT-")
            if any_name or BRICK_LINK in self.map_name(holder)
        )

    def find_map(self, wwid: str) -> str | None:
        return self._system.scan(self._maps).get(wwid)

    def _maps(self) -> dict[str | None, str]:
        disks = self._system.names(_BLOCK)
        return {self.map_id(d): d for d in disks if d.startswith("dm-")}

    def members(self, disk: str) -> list[str]:
        return self._list(disk, "slaves")

    def _uses(self) -> dict[str, str]:
        """By a device's number or path."""
        uses = {}
        for mount in self._system.mounts():
            uses[mount.number] = f"mounted on {mount.point}"
            if mount.source.startswith("/dev/"):  # btrfs has no real number
                uses[self._system.resolve(mount.source)] = uses[mount.number]
        for line in self._system.read("/proc/swaps").splitlines()[1:]:
            uses[line.split()[0]] = "used as swap"
        return uses

    def host_use(
        self, disks: Iterable[str], *, encrypted: bool = False
    ) -> str | None:
        """How the host itself uses one of them, or a part of one."""
        uses, queue = self._system.scan(self._uses), list(disks)
        while queue:
            disk = queue.pop()
            for key in (self._read(disk, "dev"), f"/dev/{disk}"):
                if key in uses:
                    return f"/dev/{disk} is {uses[key]}"
            queue += [n for n in self._list(disk, "") if n.startswith(disk)]
            novas = self.decrypting([disk], any_name=encrypted)
            for holder in self._list(disk, "holders"):
                uuid = self._read(holder, "dm/uuid")
                if not (
                    uuid.startswith(("mpath-", "part")) or holder in novas
                ):
                    name = self.map_name(holder) or holder
                    return f"/dev/{disk} is held by {name}"
                queue.append(holder)
        return None

    def links(
        self,
        prefix: str | tuple[str, ...],
        disks: Iterable[str],
        folder: str = BY_ID,
    ) -> list[str]:
        """The folder's links with this prefix that lead to the disks."""
        names = self._system.scan(self._links, folder)
        return sorted(
            f"{folder}/{name}"
            for disk in set(disks)
            for name in names.get(disk, ())
            if name.startswith(prefix)
        )

    def _links(self, folder: str) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self._system.names(folder):
            disk = os.path.basename(
                self._system.link(f"{folder}/{name}") or ""
            )
            found.setdefault(disk, []).append(name)
        return found

    def matching(self, pattern: str) -> str | None:
        """The first disk that a pattern finds, in sysfs or among links."""
        for path in self._system.glob(pattern):
            if path.startswith("/sys/"):
                return os.path.basename(path)
            if disk := self.named(path):
                return disk
        return None

    def stable_path(self, disk: str) -> str | None:
        """A link named after the disk's WWID, once udev has made it."""
        wwid = self.wwid(disk)
        if self.map_id(disk):
            prefix = "dm-uuid-mpath-"
        elif not wwid:
            return None
        elif disk.startswith("nvme"):
            prefix = f"nvme-{wwid.partition('.')[0]}."
        else:
            prefix = "wwn-" if wwid.startswith("naa.") else "scsi-"
        return self._await_link(prefix, disk, BY_ID)

    def address_path(self, disk: str) -> str | None:
        """A link named after a SCSI disk's target and LUN."""
        return self._await_link("", disk, BY_PATH)

    def _await_link(self, prefix: str, disk: str, folder: str) -> str | None:
        """None only on a host that has no udev."""
        deadline = time.monotonic() + _LINK_WAIT
        while not (links := self.links(prefix, [disk], folder)):
            if not self._system.exists("/run/udev/control"):
                return None
            if time.monotonic() >= deadline:
                # After a reboot, the kernel's name may be another volume's.
                raise Unavailable(
                    f"udev has made no link to /dev/{disk} in {folder}; see "
                    "udev's log"
                )
            time.sleep(0.05)
        return links[0]

    def _read(self, disk: str, name: str) -> str:
        return self._system.read(f"{_BLOCK}/{disk}/{name}")

    def _list(self, disk: str, name: str) -> list[str]:
        return self._system.names(f"{_BLOCK}/{disk}/{name}")

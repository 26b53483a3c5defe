"""The base of the protocols for which os-brick makes a block device."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from computevol.adapters.host.disks import BRICK_LINK, BY_ID, WWID_LINKS, Disks
from computevol.adapters.host.driver import Details, Driver
from computevol.model import Device, HostPaths, Reason, Source
from computevol.model.errors import Conflict, Unavailable

#: What a connect recorded; empty if it was cut short.
Record = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Found:
    """What the host has of one connection. Disks go by kernel name."""

    #: The volume's paths.
    disks: tuple[str, ...] = ()
    #: Whether a disconnect would remove anything.
    connected: bool = False
    #: The multipath maps over the paths.
    maps: tuple[str, ...] = ()
    #: A map that has outlived its paths.
    leaked: tuple[str, ...] = ()
    #: Disks of another connection, which only their WWID ties to the volume.
    twins: tuple[str, ...] = ()
    #: Other volumes' disks that have its WWID.
    strangers: tuple[str, ...] = ()
    #: Maps in which multipathd has joined its paths with a stranger's.
    mixed: tuple[str, ...] = ()
    #: The disks, its own too, that compete for the links of that WWID.
    contested: tuple[str, ...] = ()

    @property
    def top(self) -> tuple[str, ...]:
        """The disks that a guest writes to."""
        return self.maps or self.disks


class Block(Driver):
    #: The class in ``os_brick.initiator.connectors``.
    brick_class: ClassVar[str]
    #: The programs that it runs.
    tools: ClassVar[tuple[str, ...]] = ()
    #: Whether QEMU's I/O mode is ``native``.
    native: ClassVar[bool] = True

    @abc.abstractmethod
    def find(self, data: Details, record: Record) -> Found:
        """Look by identity, never by a path in the record."""

    def remove(self, data: Details, record: Record, force: bool) -> None:
        """Remove the paths, which are flushed and have no map."""
        if self.find(data, record).connected:
            self.call("disconnect_volume", data, dict(record), force, force)

    def options(self) -> dict[str, Any]:
        """For the connector's constructor."""
        return {
            "device_scan_attempts": self.conf.libvirt.num_volume_scan_tries
        }

    def locks(self, data: Details) -> Iterable[str]:
        """The names of the connector's own lock files."""
        return ()

    def disowned(self, data: Details, record: Record) -> bool:
        """Whether the storage is up, and no longer serves the volume."""
        return False

    @functools.cached_property
    def disks(self) -> Disks:
        return Disks(self.system)

    def behind(self, links: Iterable[str]) -> tuple[str, ...]:
        """The disks that these links lead to."""
        return tuple(sorted(filter(None, set(map(self.disks.named, links)))))

    def call(
        self, method: str, data: Details, *args: Any, **options: Any
    ) -> Any:
        self.brick.require(*self.tools)
        kind = self.brick.connector(self.brick_class)
        connector = kind(root_helper=None, **self.options() | options)
        # QEMU decrypts, so os-brick's link for a host encryptor is unwanted.
        properties = {**data, "encrypted": False}
        properties.pop("device_path", None)
        if self.conf.libvirt.volume_enforce_multipath:
            properties["enforce_multipath"] = True
        return self.brick.call(
            connector, method, properties, *args, locks=self.locks(data)
        )

    def connect(self, data: Details) -> Device:
        path = str(self.call("connect_volume", data)["path"])
        return self.device(data, path)

    def device(self, data: Details, path: str) -> Device:
        """What to record of the path that os-brick has returned."""
        found = self.find(data, {"path": path})
        disk = self.disks.named(path)
        if disk not in found.disks + found.maps + found.mixed:
            raise Unavailable(
                f"os-brick gave {path}, which does not lead to the volume; "
                "see the kernel's log"
            )
        top = disk if disk in found.top else found.top[0]
        kernels = path if top == disk else f"/dev/{top}"
        source = Source(
            kind="block",
            name=self.stable_path(top, found) or kernels,
            io=self.native_io() if self.native else None,
        )
        record = {
            "path": path,
            "wwid": self.disks.wwid(found.disks[0]),
            "multipath_id": self.disks.map_id(top),
        }
        return Device(source, {k: v for k, v in record.items() if v})

    def stable_path(self, disk: str, found: Found) -> str | None:
        """A link that leads to this volume or nowhere."""
        return None if found.contested else self.disks.stable_path(disk)

    def look(self, data: Details, device: Device | None) -> HostPaths:
        found = self.find(data, _record(data, device))
        ambiguous = {f"/dev/{name}" for name in found.twins + found.mixed}
        if found.contested:
            rivals = [*found.contested, *self.disks.maps_over(found.contested)]
            ambiguous.update(self.disks.links(WWID_LINKS, rivals))
        layers = found.disks + found.maps + self._decrypting(data, found)
        own = {f"/dev/{name}" for name in layers}
        return HostPaths(
            connected=found.connected,
            paths=frozenset(own | ambiguous),
            ambiguous=frozenset(ambiguous),
        )

    def disconnect(
        self, data: Details, device: Device | None, force: bool
    ) -> None:
        record = _record(data, device)
        found = self.find(data, record)
        decrypting = self._decrypting(data, found)
        if found.disks and not force:
            self._refuse_if_used(data, found, decrypting)
        for disk in decrypting:
            self._close(self.disks.map_name(disk))
        if found.disks and not force:
            self.flush(data, record, found)
        # Maps go first. Once its paths have gone, nothing but the record
        # ties a map to the volume.
        for name in found.maps + found.leaked:
            record = {**record, "multipath_id": self.disks.map_id(name)}
            self.remove_map(name, force)
        if found.mixed:
            self._leave_maps(found.disks)
        self._remove_links(data, found)
        self.remove(data, record, force)
        # multipathd may have built it again in between.
        for name in self.find(data, record).leaked:
            self.remove_map(name, force)

    def extend(self, data: Details, device: Device) -> int | None:
        record = _record(data, device)
        found = self.find(data, record)
        if not found.disks:
            raise Unavailable("the host has no device; reconnect the instance")
        if self._decrypting(data, found):
            raise Conflict(
                "the host decrypts it with dm-crypt, which only Nova resizes; "
                "hard-reboot the server",
                reason=Reason.UNSUPPORTED,
            )
        self.rescan(data, record, found)
        return self.disks.size(found.top[0])

    def rescan(self, data: Details, record: Record, found: Found) -> None:
        """Make the kernel read the volume's size again."""
        self.call("extend_volume", data)

    def remove_map(self, disk: str, force: bool) -> None:
        self.brick.require("multipath")
        name = self.disks.map_name(disk)
        # I/O that waits for a path would hold the map open for ever. But a
        # writer holds it anyway, and may be another volume's guest.
        if force and not self.opener([disk], writing=True):
            with contextlib.suppress(Unavailable):
                self.brick.run("multipathd", "disablequeueing", "map", name)
        try:
            self.brick.run("multipath", "-f", name, attempts=3, timeout=60)
        except Unavailable as error:
            if self.disks.map_name(disk) == name:
                raise Unavailable(
                    f"the multipath map {name} is open or has I/O waiting "
                    f"({error}); close it or mend a path, and try again"
                ) from None

    def _leave_maps(self, disks: Sequence[str]) -> None:
        """os-brick would remove the map, which another volume needs."""
        self.brick.require("multipathd")
        for disk in disks:
            if self.disks.maps_over([disk]):
                self.brick.run("multipathd", "del", "path", disk)
        if maps := self.disks.maps_over(disks):
            raise Unavailable(
                f"the multipath map {self.disks.map_name(maps[0])} has its "
                "paths and another volume's; see multipathd's log"
            )

    def _decrypting(self, data: Details, found: Found) -> tuple[str, ...]:
        """Nova gives the guest a dm-crypt mapping, for luks2 and plain."""
        disks, encrypted = found.disks + found.maps, data.get("encrypted")
        return tuple(self.disks.decrypting(disks, any_name=bool(encrypted)))

    def _close(self, name: str) -> None:
        """The link goes first: afterwards nothing ties it to the volume."""
        self.brick.require("cryptsetup")
        if links := self.disks.links(BRICK_LINK, [name]):
            self.brick.run("rm", "-f", "--", *links)
        self.brick.run("cryptsetup", "close", name, attempts=3, timeout=60)

    def _refuse_if_used(
        self, data: Details, found: Found, decrypting: tuple[str, ...]
    ) -> None:
        # os-brick would take a single path from under whoever uses it.
        use = self.disks.host_use(
            found.disks, encrypted=bool(data.get("encrypted"))
        ) or self.opener(found.disks + found.maps + decrypting, writing=True)
        if use:
            raise Unavailable(f"{use}; end that, or force the detach")

    def opener(self, disks: Sequence[str], *, writing: bool) -> str | None:
        """Says which process has one of them open."""
        folders = [
            f"/proc/{pid}/fd"
            for pid in self.system.names("/proc")
            if pid.isdigit()
        ]
        tests = [
            word for disk in disks for word in ("-o", "-lname", f"/dev/{disk}")
        ]
        mode = ("-perm", "-u+w") if writing else ()
        out = self.brick.run(
            *("find", *folders, "-maxdepth", "1"),
            *("(", *tests[1:], ")", *mode, "-printf", r"%h %l\n"),
            check_exit_code=False,  # Processes come and go.
        )
        if match := re.match(r"/proc/(\d+)/fd (\S+)", out):
            how = " for writing" if writing else ""
            return f"process {match[1]} has {match[2]} open{how}"
        return None

    def flush(self, data: Details, record: Record, found: Found) -> None:
        for disk in found.top:
            try:
                self.brick.run(
                    "blockdev", "--flushbufs", f"/dev/{disk}", timeout=60
                )
            except Unavailable as error:
                if not self.disowned(data, record):
                    raise Unavailable(
                        f"the flush of /dev/{disk} failed ({error}); mend "
                        "the path to the storage, or force the detach"
                    ) from None

    def _remove_links(self, data: Details, found: Found) -> None:
        """Nova's connect of an encrypted volume leaves a link to the kernel's
        name, which the next volume may get."""
        links = self.disks.links(BRICK_LINK, found.disks + found.maps)
        old = str(data.get("device_path"))
        if (
            old.startswith(f"{BY_ID}/{BRICK_LINK}")
            and old.count("/") == BY_ID.count("/") + 1
            and self.system.link(old)
            and not self.system.exists(old)
        ):
            links.append(old)
        if links:
            self.brick.run("rm", "-f", "--", *links)


def _record(data: Details, device: Device | None) -> Record:
    # The inventory, and Nova, keep what they know in the details.
    known = {k: data[k] for k in ("wwid", "multipath_id") if data.get(k)}
    return {**known, **(device.info if device else {})}


def volume_named(target: str) -> dict[str, str]:
    """The volume's id, if Cinder has named the target after it."""
    uuid = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    match = re.search(rf"(?:volume|subsystem-\d+)-({uuid})$", target)
    return {"volume_id": match[1]} if match else {}

"""``ports.Host``: a kernel's block devices and mounts."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

from computevol.model import (
    GIB,
    ConnectionInfo,
    Device,
    Encryption,
    HostPaths,
    Location,
    Reason,
    Source,
)
from computevol.model.errors import Conflict, Unavailable
from computevol.testing._array import PROTOCOLS, SHARE, Array, Storage

BLOCK = ("iscsi", "fibre_channel", "nvmeof")
_MOUNTS = "/var/lib/computevol/mnt"
MOUNT = f"{_MOUNTS}/cinder"


@dataclasses.dataclass(eq=False)
class BlockDevice:
    """It reads whatever the array has at its address now."""

    path: str
    address: tuple[str, int]
    #: What was there when the kernel read its identity and its size.
    storage: Storage
    size: int
    wwid: str
    #: It came from a scan, and nobody has asked for it since.
    unasked: bool = False


class Kernel:
    def __init__(self, name: str, array: Array) -> None:
        self.name = name
        self.array = array
        self.devices: dict[str, BlockDevice] = {}
        self.mounted = False
        #: Other shares that are mounted beside Cinder's, by their exports.
        self.shares: set[str] = set()
        #: Flushing a device fails, so that only force removes it.
        self.paths_down = False

    def reaches(self, source: str) -> Storage | None:
        """What a process that opens this source would read."""
        if device := self.devices.get(source):
            return self.array.at(self.name, device.address)
        if source.startswith(MOUNT) and not self.mounted:
            return None
        return self.array.named(self.name, source)

    def stands_for(self, source: str) -> Storage | None:
        """What a source is a name of, whether or not it can be reached."""
        if device := self.devices.get(source):
            return device.storage
        return self.array.storage.get(source.rpartition("volume-")[2])

    def reboot(self) -> None:
        self.devices.clear()
        self.shares.clear()
        self.mounted = False

    def scan(self, protocols: tuple[str, ...] = BLOCK) -> None:
        """Make a device of every LUN that the array shows this host."""
        for storage in self.array.storage.values():
            if self.name in storage.exports and storage.protocol in protocols:
                if self._at(storage.address(self.name)) is None:
                    self._add(storage).unasked = True

    def connector(self) -> Mapping[str, Any]:
        return {"host": self.name, "initiator": f"iqn.invalid:{self.name}"}

    def needs_guard(self, shared_targets: bool | None) -> bool:
        return shared_targets is not False

    def snapshot(self) -> Kernel:
        return self

    def describe(self, connection: ConnectionInfo) -> Location:
        connection.check_size()
        protocol, data = connection.protocol, connection.data
        if protocol not in PROTOCOLS:
            raise Conflict(
                f"volumes of the type {protocol!r} cannot be attached",
                reason=Reason.UNSUPPORTED,
            )
        try:
            if protocol in BLOCK:
                name = f"{data['target']} LUN {data['target_lun']}"
                return Location(target=name, shared=name)
            if protocol == "nfs" and "mount_name" in data:
                return Location(target=data["export"], shared=data["export"])
            source = _fixed_source(protocol, data)
            shared = data["export"] if protocol == "nfs" else None
            return Location(target=source.name, shared=shared, source=source)
        except KeyError as error:
            raise Conflict(f"the details lack {error}") from None

    def connect(self, connection: ConnectionInfo) -> Device:
        location = self.describe(connection)
        if location.source is None:
            return self._connect_block(connection)
        self.mounted |= connection.protocol == "nfs"
        if connection.protocol != "rbd" and not self.reaches(
            location.source.name
        ):
            raise Unavailable(f"{location.source.name} does not exist")
        return Device(location.source)

    def _connect_block(self, connection: ConnectionInfo) -> Device:
        address = _address(connection)
        storage = self.array.at(self.name, address)
        if storage is None:
            raise Unavailable(f"the array shows no volume at {address}")
        device = self._at(address)
        if device and device.storage is not storage:
            del self.devices[device.path]  # its address has been reused
            device = None
        device = device or self._add(storage)
        device.unasked = False
        if connection.protocol == "nvmeof":
            self.scan(("nvmeof",))  # a subsystem shows all its namespaces
        source = Source(kind="block", name=device.path, io="native")
        return Device(source, {"wwid": device.wwid})

    def disconnect(
        self, connection: ConnectionInfo, device: Device | None, *, force: bool
    ) -> None:
        if _other_share(connection):
            self.shares.discard(connection.data["export"])
        elif connection.protocol == "nfs":
            self.mounted = False
        elif found := self._find(connection, device):
            if self.paths_down and not force:
                raise Unavailable(
                    f"the flush of {found.path} failed; mend the path to the "
                    "storage, or force the detach"
                )
            del self.devices[found.path]

    def look(
        self, connection: ConnectionInfo, device: Device | None
    ) -> HostPaths:
        if connection.protocol in BLOCK:
            found = self._find(connection, device)
            if found is None:
                return HostPaths()
            return HostPaths(connected=True, paths=frozenset({found.path}))
        if _other_share(connection):
            return HostPaths(
                connected=connection.data["export"] in self.shares,
                mount=f"{_MOUNTS}/{connection.data['mount_name']}",
            )
        source = self.describe(connection).source
        paths = frozenset({source.name} if source else ())
        if connection.protocol != "nfs":
            return HostPaths(paths=paths)
        if not self.mounted:
            return HostPaths(mount=MOUNT)
        return HostPaths(connected=True, paths=paths, mount=MOUNT)

    def resolve(self, source: str) -> str:
        return source

    def extend(self, connection: ConnectionInfo, device: Device) -> int | None:
        if connection.protocol == "rbd":
            return None
        found = self._find(connection, device)
        storage = self.reaches(found.path if found else device.source.name)
        if storage is None or (connection.protocol in BLOCK and not found):
            raise Unavailable("the host has no device; reconnect the instance")
        if found:
            found.size = storage.size
        return storage.size * GIB

    def format_blank(
        self, device: Device, encryption: Encryption, passphrase: bytes
    ) -> None:
        """The fake array makes no volume without its header."""

    def inventory(self) -> list[tuple[ConnectionInfo, HostPaths]]:
        found = []
        for device in self.devices.values():
            storage, (target, lun) = device.storage, device.address
            data = {"target": target, "target_lun": lun, "wwid": device.wwid}
            if storage.name in target:
                data["volume_id"] = storage.id
            found.append(ConnectionInfo(storage.protocol, data))
        if self.mounted:
            share = {"export": SHARE, "mount_name": "cinder"}
            found.append(ConnectionInfo("nfs", share))
        for export in sorted(self.shares):
            share = {"export": export, "mount_name": export.split("/")[-1]}
            found.append(ConnectionInfo("nfs", share))
        return [(each, self.look(each, None)) for each in found]

    def _find(
        self, connection: ConnectionInfo, device: Device | None
    ) -> BlockDevice | None:
        if connection.protocol not in BLOCK:
            return None
        found = self._at(_address(connection))
        known = device.info.get("wwid") if device else None
        wwid = known or connection.data.get("wwid")
        return found if found and wwid in (None, found.wwid) else None

    def _at(self, address: tuple[str, int]) -> BlockDevice | None:
        for device in self.devices.values():
            if device.address == address:
                return device
        return None

    def _add(self, storage: Storage) -> BlockDevice:
        """The lowest free name, whatever had it before."""
        paths = (f"/dev/disk{number}" for number in itertools.count())
        path = next(each for each in paths if each not in self.devices)
        address = storage.address(self.name)
        wwid = self.array.wwid(storage, address)
        device = BlockDevice(path, address, storage, storage.size, wwid)
        self.devices[path] = device
        return device


def _other_share(connection: ConnectionInfo) -> bool:
    return connection.protocol == "nfs" and connection.data["export"] != SHARE


def _address(connection: ConnectionInfo) -> tuple[str, int]:
    return connection.data["target"], connection.data["target_lun"]


def _fixed_source(protocol: str, data: Mapping[str, Any]) -> Source:
    if protocol == "local":
        return Source(kind="file", name=data["device_path"])
    if protocol == "nfs":
        return Source(kind="file", name=f"{MOUNT}/{data['name']}", io="native")
    return Source(
        kind="network",
        name=data["name"],
        protocol="rbd",
        hosts=tuple(zip(data["hosts"], data["ports"])),
    )

"""NVMe over TCP or RDMA.

A host cannot drop one namespace, only a whole controller. So a namespace that
shares its controller with others counts as not connected: it is flushed, and
leaves when the array withdraws it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from computevol.adapters.host.block import Block, Found, Record, volume_named
from computevol.adapters.host.driver import Details, text
from computevol.model import Device, Location

#: The details that name a namespace, best first, and their files in sysfs.
_IDS = {"vol_uuid": "uuid", "volume_nguid": "nguid", "ns_id": "nsid"}
_BY_UUID = "/dev/disk/by-uuid"
_OLD = ("nqn", "target_portal", "target_port", "transport_type")


@dataclasses.dataclass(frozen=True, eq=False)
class Controller:
    name: str
    nqn: str
    #: Its namespaces' disks, and their folders in sysfs.
    disks: Mapping[str, str]


class NVMeOF(Block):
    protocol = "nvmeof"
    brick_class = "nvmeof.NVMeOFConnector"
    tools = ("nvme",)
    native = False

    def options(self) -> dict[str, Any]:
        return {
            "use_multipath": self.conf.libvirt.volume_use_multipath,
            "device_scan_attempts": self.conf.libvirt.num_nvme_discover_tries,
        }

    def initiator(self) -> Mapping[str, Any]:
        found: dict[str, Any] = {}
        for key, path in (
            ("nqn", "/etc/nvme/hostnqn"),
            ("nvme_hostid", "/etc/nvme/hostid"),
            ("system uuid", "/sys/class/dmi/id/product_uuid"),
        ):
            with contextlib.suppress(PermissionError):
                if value := self.system.read(path):
                    found[key] = value
        if root := self._root_uuid():
            found["uuid"] = root
        native = self.system.read("/sys/module/nvme_core/parameters/multipath")
        return found | {"nvme_native_multipath": native == "Y"}

    def _root_uuid(self) -> str | None:
        """Some arrays know a host by the UUID of its root file system."""
        roots = [m.source for m in self.system.mounts() if m.point == "/"]
        if not roots or not roots[-1].startswith("/dev/"):
            return None  # as in a container
        device = self.system.resolve(roots[-1])
        for name in self.system.names(_BY_UUID):
            if self.system.resolve(f"{_BY_UUID}/{name}") == device:
                return name
        return None

    def describe(self, data: Details) -> Location:
        data = _modern(data)
        ids = [data[key] for key in _IDS if key in data]
        name = " namespace ".join([data["target_nqn"], *ids[:1]])
        return Location(target=name, shared=name)

    def find(self, data: Details, record: Record) -> Found:
        disks, spare = self._survey(data, record)
        rivals = self.system.scan(self._rivals)
        return Found(
            disks=tuple(disks),
            connected=bool(spare),
            contested=tuple(r for disk in disks for r in rivals.get(disk, ())),
        )

    def contested(self) -> Iterable[str]:
        return self.system.scan(self._rivals)

    def connect(self, data: Details) -> Device:
        # Yoga's os-brick needs the older shape's keys, if Cinder gave those.
        data = {k: data[k] for k in _OLD if k in data} | dict(_modern(data))
        if not any(key in data for key in _IDS):
            # os-brick would wait for a new namespace, and miss this one.
            for disk in self.find(data, {}).disks:
                nsid = self.system.read(f"/sys/class/block/{disk}/nsid")
                data = {**data, "ns_id": nsid}
        return super().connect(data)

    def remove(self, data: Details, record: Record, force: bool) -> None:
        # os-brick's disconnect trusts a stored path, and leaves a controller
        # whose namespace has gone. nvme-cli opens every namespace first, and
        # so waits for ever behind udev if one has no path.
        if self._survey(data, record)[1]:
            with self.brick.exclusive():
                for name in self._survey(data, record)[1]:
                    file = f"/sys/class/nvme/{name}/delete_controller"
                    self.brick.run("tee", file, process_input="1")

    def flush(self, data: Details, record: Record, found: Found) -> None:
        # With no path, a flush waits for ever behind any read, such as
        # udev's. Nobody has the disk open for writing, so nothing is lost.
        if self._live(found):
            super().flush(data, record, found)

    def rescan(self, data: Details, record: Record, found: Found) -> None:
        for name in self._live(found):
            self.brick.run("nvme", "ns-rescan", f"/dev/{name}")
        nsid = self.system.read(f"/sys/class/block/{found.disks[0]}/nsid")
        self.call("extend_volume", {"ns_id": nsid, **_modern(data)})

    def inventory(self) -> Iterator[Details]:
        found: dict[str, dict[str, Any]] = {}
        for controller in self._controllers():
            folder = f"/sys/class/nvme/{controller.name}"
            address = self.system.read(f"{folder}/address")
            fields = dict(re.findall(r"(\w+)=([^,]*)", address))
            transport = self.system.read(f"{folder}/transport")
            portal = [fields.get("traddr"), fields.get("trsvcid"), transport]
            for disk, path in controller.disks.items():
                ids = {
                    key: self.system.read(f"{path}/{name}")
                    for key, name in _IDS.items()
                }
                details = {
                    "target_nqn": controller.nqn,
                    "portals": [],
                    "wwid": self.disks.wwid(disk),
                    **{key: value for key, value in ids.items() if value},
                    **volume_named(controller.nqn),
                }
                found.setdefault(disk, details)["portals"].append(portal)
        return (d for n, d in found.items() if not self.disks.host_use([n]))

    def _live(self, found: Found) -> list[str]:
        """The controllers through which the volume can be reached."""
        return [
            each.name
            for each in self._controllers()
            if found.disks[0] in each.disks
            and self.system.read(f"/sys/class/nvme/{each.name}/state")
            == "live"
        ]

    def _survey(
        self, data: Details, record: Record
    ) -> tuple[list[str], list[str]]:
        """The volume's disks, and the controllers that serve no other."""
        data, wwid = _modern(data), record.get("wwid")
        key = next((key for key in _IDS if key in data), None)
        disks, spare = set(), []
        subsystems = self.system.scan(self._subsystems)
        for controller in subsystems.get(data["target_nqn"], ()):
            if key:
                having = self.system.scan(self._by_id, controller, _IDS[key])
                named = having.get(data[key], [])
            else:
                sure = wwid or len(controller.disks) == 1
                named = list(controller.disks) if sure else []
            ours = [
                disk
                for disk in named
                if not wwid or self.disks.wwid(disk) in ("", wwid)
            ]
            disks.update(ours)
            if len(ours) == len(controller.disks):
                spare.append(controller.name)
        return sorted(disks), spare

    def _rivals(self) -> dict[str, list[str]]:
        """For a disk whose WWID another subsystem has too, all that do."""
        having: dict[str, dict[str, str]] = {}
        for controller in self._controllers():
            for disk in controller.disks:
                if wwid := self.disks.wwid(disk):
                    having.setdefault(wwid, {})[disk] = controller.nqn
        return {
            disk: list(nqns)
            for nqns in having.values()
            if len(set(nqns.values())) > 1
            for disk in nqns
        }

    def _by_id(
        self, controller: Controller, file: str
    ) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for disk, path in controller.disks.items():
            found.setdefault(self.system.read(f"{path}/{file}"), []).append(
                disk
            )
        return found

    def _subsystems(self) -> dict[str, list[Controller]]:
        found: dict[str, list[Controller]] = {}
        for controller in self._controllers():
            found.setdefault(controller.nqn, []).append(controller)
        return found

    def _controllers(self) -> Iterator[Controller]:
        for name in self.system.names("/sys/class/nvme"):
            folder = f"/sys/class/nvme/{name}"
            if self.system.read(f"{folder}/transport") in ("tcp", "rdma"):
                # With native multipath, nvme0c3n1 is a path of nvme0n1.
                disks = {
                    match[1] + match[2]: f"{folder}/{entry}"
                    for entry in self.system.names(folder)
                    if (
                        match := re.fullmatch(
                            r"(nvme\d+)(?:c\d+)?(n\d+)", entry
                        )
                    )
                }
                nqn = self.system.read(f"{folder}/subsysnqn")
                yield Controller(name, nqn, disks)


def _modern(data: Details) -> Details:
    """The details in the newer of their two shapes, with ids as in sysfs."""
    if data.get("volume_replicas"):
        raise ValueError("replicas that the host mirrors are not supported")
    dropped = (*_OLD, *_IDS, "volume_replicas")
    new = {key: value for key, value in data.items() if key not in dropped}
    if "target_nqn" not in data:
        new["target_nqn"] = data["nqn"]
        new["portals"] = [[data[key] for key in _OLD[1:]]]
    elif data.get("vol_uuid"):  # In the old shape it is not the namespace's.
        new["vol_uuid"] = str(uuid.UUID(data["vol_uuid"]))
    if data.get("volume_nguid"):
        new["volume_nguid"] = str(uuid.UUID(data["volume_nguid"]))
    if data.get("ns_id"):
        new["ns_id"] = str(int(data["ns_id"]))
    text(new, "target_nqn")
    if not new["portals"] or any(len(p) != 3 for p in new["portals"]):
        raise ValueError("a portal is not an address, a port and a transport")
    return new

"""The storage behind Cinder: the bytes, and which hosts can reach them."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any

from computevol.model import ConnectionInfo

PROTOCOLS = ("local", "rbd", "iscsi", "fibre_channel", "nvmeof", "nfs")
SHARE = "nfs.invalid:/cinder"
#: The one target that all Fibre Channel volumes are LUNs of.
WWPN = "500a098280feeba5"
NQN = "nqn.2014-08.invalid.array"
IQN = "iqn.2010-10.org.openstack:"


@dataclasses.dataclass(eq=False)
class Storage:
    """One volume's bytes. A migration gives them to another volume id."""

    #: The id of the volume that it was made for.
    id: str
    protocol: str
    #: In GiB.
    size: int
    encrypted: bool = False
    #: The LUN by which each host reaches it.
    exports: dict[str, int] = dataclasses.field(default_factory=dict)
    data: object = None

    @property
    def name(self) -> str:
        return f"volume-{self.id}"

    @property
    def passphrase(self) -> bytes:
        return self.id.encode().hex().encode()

    def address(self, host: str) -> tuple[str, int]:
        """Where a host that has an export finds the block device."""
        if self.protocol == "fibre_channel":
            return WWPN, self.exports[host]
        return (IQN if self.protocol == "iscsi" else NQN) + self.name, 1


class Array:
    def __init__(self) -> None:
        self.storage: dict[str, Storage] = {}
        #: Ceph's, which connection info names.
        self.monitors = ["192.0.2.1"]
        #: A LUN's WWID comes of its address, as with LVM and tgt.
        self.reuses_wwids = False
        self._luns: dict[tuple[str, tuple[str, int]], Storage] = {}

    def create(self, storage: Storage) -> Storage:
        self.storage[storage.id] = storage
        return storage

    def export(self, storage: Storage, host: str) -> None:
        """A LUN that has been given up goes to the next volume."""
        if host not in storage.exports:
            free = (
                lun
                for lun in itertools.count(1)
                if (host, (WWPN, lun)) not in self._luns
            )
            storage.exports[host] = next(free)
            self._luns[host, storage.address(host)] = storage

    def unexport(self, storage: Storage, host: str) -> None:
        if host in storage.exports:
            del self._luns[host, storage.address(host)]
            del storage.exports[host]

    def unexport_all(self, storage: Storage) -> None:
        for host in list(storage.exports):
            self.unexport(storage, host)

    def wwid(self, storage: Storage, address: tuple[str, int]) -> str:
        return f"{address}" if self.reuses_wwids else storage.id

    def at(self, host: str, address: tuple[str, int]) -> Storage | None:
        """What the host reaches at that address now."""
        return self._luns.get((host, address))

    def named(self, host: str, name: str) -> Storage | None:
        """What the host reaches by a path or an image's name."""
        found = self.storage.get(name.rpartition("volume-")[2])
        return found if found and host in found.exports else None

    def connection(
        self, storage: Storage, host: str, common: dict[str, Any]
    ) -> ConnectionInfo:
        name, data = storage.name, dict(common)
        target, lun = storage.address(host)
        if storage.protocol == "local":
            data["device_path"] = f"/var/lib/cinder/volumes/{name}"
        elif storage.protocol == "rbd":
            data["name"] = f"volumes/{name}"
            data["hosts"] = list(self.monitors)
            data["ports"] = ["6789"] * len(self.monitors)
        elif storage.protocol == "nfs":
            data |= {"export": SHARE, "name": name}
        else:
            data |= {"target": target, "target_lun": lun}
            data["auth_password"] = "not-for-logs"
        return ConnectionInfo(storage.protocol, data)

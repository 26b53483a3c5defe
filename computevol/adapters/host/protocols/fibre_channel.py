"""Fibre Channel."""

from __future__ import annotations

import platform
from collections.abc import Mapping, Sequence
from typing import Any

from computevol.adapters.host.block import Record
from computevol.adapters.host.driver import Details
from computevol.adapters.host.scsi import SCSI, Address, kernel_lun
from computevol.model import Device
from computevol.model.errors import ConfigurationError

_BY_MACHINE = {
    "s390x": "fibre_channel_s390x.FibreChannelConnectorS390X",
    "ppc64": "fibre_channel_ppc64.FibreChannelConnectorPPC64",
    "ppc64le": "fibre_channel_ppc64.FibreChannelConnectorPPC64",
}


class FibreChannel(SCSI):
    protocol = "fibre_channel"
    brick_class = _BY_MACHINE.get(
        platform.machine(), "fibre_channel.FibreChannelConnector"
    )

    def initiator(self) -> Mapping[str, Any]:
        ports = [
            folder
            for folder in self.system.glob("/sys/class/fc_host/*")
            if self.system.read(f"{folder}/port_state") == "Online"
        ]
        if not ports:
            return {}
        return {
            key: [_wwn(self.system.read(f"{port}/{name}")) for port in ports]
            for key, name in (("wwpns", "port_name"), ("wwnns", "node_name"))
        }

    def addresses(self, data: Details) -> list[Address]:
        wwns = data.get("target_wwns") or data["target_wwn"]
        wwns = [wwns] if isinstance(wwns, str) else wwns
        luns = data.get("target_luns") or [data.get("target_lun", 0)]
        if len(luns) == 1:
            luns = list(luns) * len(wwns)
        if not wwns or len(wwns) != len(luns):
            raise ValueError("the ports and the LUNs do not pair up")
        return [
            Address(_wwn(wwn), _zfcp(kernel_lun(lun, data)))
            for wwn, lun in zip(wwns, luns)
        ]

    def present(self) -> dict[str, Address]:
        found = {}
        for target in self.system.glob("/sys/class/fc_transport/target*"):
            wwn = _wwn(self.system.read(f"{target}/port_name"))
            for path in self.system.glob(f"{target}/device/*/block/*"):
                *_, hctl, _, disk = path.split("/")
                found[disk] = Address(wwn, int(hctl.rpartition(":")[2]))
        return found

    def details(self, addresses: Sequence[Address]) -> dict[str, Any]:
        unique = sorted(set(addresses))  # Each adapter sees the same port.
        return {
            "target_wwns": [address.target for address in unique],
            "target_luns": [_zfcp(address.lun) for address in unique],
        }

    def connect(self, data: Details) -> Device:
        if not self.system.names("/sys/class/fc_host"):
            raise ConfigurationError(
                "this host has no Fibre Channel adapter; use another backend"
            )
        return super().connect(data)

    def remove(self, data: Details, record: Record, force: bool) -> None:
        addresses = self.ours(data, record)
        if addresses and self.find(data, record).disks:
            # With multipath, os-brick would wait for the map to appear.
            self.call(
                "disconnect_volume",
                self.details(addresses),
                *(None, force, force),
                use_multipath=False,
            )


def _zfcp(lun: int) -> int:
    """On s390x a long LUN has two levels, and Linux puts the first one in
    the low half. The same swap leads back."""
    if platform.machine() != "s390x" or not 0xFFFF < lun <= 0xFFFFFFFF:
        return lun
    return lun >> 16 | (lun & 0xFFFF) << 16


def _wwn(name: str) -> str:
    return name.lower().removeprefix("0x").replace(":", "")

"""iSCSI, and iSER, which is iSCSI over RDMA."""

from __future__ import annotations

import contextlib
import dataclasses
import ipaddress
import logging
import socket
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from computevol.adapters.host.block import Found, Record
from computevol.adapters.host.driver import Details
from computevol.adapters.host.scsi import SCSI, Address, kernel_lun
from computevol.model.errors import ConfigurationError

LOG = logging.getLogger(__name__)

_NAME_FILE = "/etc/iscsi/initiatorname.iscsi"


@dataclasses.dataclass(frozen=True)
class Session:
    iqn: str
    portal: str
    spelling: str
    #: Its disks, and their LUNs.
    disks: Mapping[str, int]


class ISCSI(SCSI):
    protocol = "iscsi"
    brick_class = "iscsi.ISCSIConnector"
    tools = ("iscsiadm",)

    def options(self) -> dict[str, Any]:
        transport = self.conf.libvirt.iscsi_iface or "default"
        return super().options() | {"transport": transport}

    def initiator(self) -> Mapping[str, Any]:
        try:
            content = self.system.read(_NAME_FILE)
        except PermissionError:
            try:
                content = self.brick.run("cat", _NAME_FILE)
            except ConfigurationError as error:
                LOG.warning("iSCSI volumes cannot be attached: %s", error)
                return {}
        for line in content.splitlines():
            key, _, value = line.partition("=")
            if key.strip() == "InitiatorName" and value.strip():
                return {"initiator": value.strip()}
        return {}

    def addresses(self, data: Details) -> list[Address]:
        found = [
            Address(iqn, kernel_lun(lun, data), *_portal(*_split(portal)))
            for portal, iqn, lun in self._targets(data)
        ]
        if not found or not all(a.target.strip() for a in found):
            raise ValueError("they name no target")
        return found

    def discovers(self, data: Details) -> bool:
        return not ("target_portals" in data and "target_iqns" in data)

    def present(self) -> dict[str, Address]:
        return {
            disk: Address(session.iqn, lun, session.portal, session.spelling)
            for session in self._sessions()
            for disk, lun in session.disks.items()
        }

    def details(self, addresses: Sequence[Address]) -> dict[str, Any]:
        return {
            "target_portal": addresses[0].spelling,
            "target_iqn": addresses[0].target,
            "target_lun": addresses[0].lun,
            "target_portals": [address.spelling for address in addresses],
            "target_iqns": [address.target for address in addresses],
            "target_luns": [address.lun for address in addresses],
        }

    def locks(self, data: Details) -> Iterable[str]:
        return [
            f"connect_to_iscsi_portal-{portal.split(',')[0]}-{iqn}"
            for portal, iqn, _ in self._targets(data)
        ]

    def find(self, data: Details, record: Record) -> Found:
        found = super().find(data, record)
        if not found.connected and self._idle(data):
            return dataclasses.replace(found, connected=True)
        return found

    def remove(self, data: Details, record: Record, force: bool) -> None:
        addresses = sorted({*self._idle(data), *self.ours(data, record)})
        connected = self.find(data, record).connected
        try:
            # Even with no session there may be a node record, which holds
            # the password and logs in again at boot.
            if addresses:
                paths = self.details(addresses)
                self.call("disconnect_volume", paths, None, force, force)
        except ConfigurationError:
            if connected:
                raise

    def disowned(self, data: Details, record: Record) -> bool:
        # The disk is offline, yet its portal answers: the login is refused.
        present = self.present()
        for disk in self.find(data, record).disks:
            if self.disks.state(disk) != "running":
                portal = _split(present[disk].portal)
                with (
                    contextlib.suppress(OSError),
                    socket.create_connection(portal, timeout=3),
                ):
                    return True
        return False

    def _targets(self, data: Details) -> list[tuple[str, str, Any]]:
        if self.discovers(data):
            lun = data.get("target_lun", 0)
            return [(data["target_portal"], data["target_iqn"], lun)]
        portals, iqns = data["target_portals"], data["target_iqns"]
        luns = data.get("target_luns") or [data["target_lun"]] * len(iqns)
        return list(zip(portals, iqns, luns))

    def _idle(self, data: Details) -> list[Address]:
        """Logins to the volume's targets that have no disk."""
        idle = self.system.scan(self._idle_sessions)
        return [
            Address(address.target, address.lun, each.portal, each.spelling)
            for address in self.addresses(data)
            for each in idle.get(address.target, ())
            if each.portal == address.portal or self.discovers(data)
        ]

    def _idle_sessions(self) -> dict[str, list[Session]]:
        found: dict[str, list[Session]] = {}
        for session in self._sessions():
            if not session.disks:
                found.setdefault(session.iqn, []).append(session)
        return found

    def _sessions(self) -> Iterator[Session]:
        read = self.system.read
        for name in self.system.names("/sys/class/iscsi_session"):
            folder = f"/sys/class/iscsi_session/{name}"
            number = name.removeprefix("session")
            link = f"/sys/class/iscsi_connection/connection{number}:0"
            # Unlike "address", these can be read while the path is down.
            host = read(f"{link}/persistent_address")
            port = read(f"{link}/persistent_port")
            if not (host and port):
                continue
            disks = {}
            for path in self.system.glob(f"{folder}/device/target*/*/block/*"):
                *_, hctl, _, disk = path.split("/")
                disks[disk] = int(hctl.rpartition(":")[2])
            portal = _portal(host, int(port))
            yield Session(read(f"{folder}/targetname"), *portal, disks)


class ISER(ISCSI):
    protocol = "iser"

    @property
    def multipath(self) -> bool:
        return bool(self.conf.libvirt.iser_use_multipath)

    def options(self) -> dict[str, Any]:
        return super().options() | {"transport": "iser"}

    def initiator(self) -> Mapping[str, Any]:
        return {}

    def inventory(self) -> Iterator[Details]:
        """Its sessions are listed with iSCSI's, and end in the same way."""
        return iter(())


def _split(portal: str) -> tuple[str, int]:
    """The host and the port of ``host[:port][,group]``."""
    portal = portal.partition(",")[0]
    host, colon, port = portal.rpartition(":")
    if not colon or portal.endswith("]"):
        host, port = portal, "3260"
    if not host:
        raise ValueError("a portal has no address")
    return host.strip("[]"), int(port)


def _portal(host: str, port: int) -> tuple[str, str]:
    """In its one right spelling, and as it was given."""

    def join(host: str) -> str:
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    with contextlib.suppress(ValueError):
        return join(str(ipaddress.ip_address(host))), join(host)
    return join(host), join(host)

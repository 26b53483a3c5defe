"""Lightbits. Its discovery client connects to what a folder of files lists.

The namespace leaves only when Cinder withdraws it, so a connection is the
volume's file in that folder.
"""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from typing import Any

from computevol.adapters.host.block import Block, Found, Record
from computevol.adapters.host.driver import Details, text
from computevol.model import Location

_FOLDER = "/etc/discovery-client/discovery.d"


class LightOS(Block):
    protocol = "lightos"
    brick_class = "lightos.LightOSConnector"
    native = False

    @property
    def _folder(self) -> str:
        return self.conf.os_brick.lightos_discovery_client_dir_path or _FOLDER

    def initiator(self) -> Mapping[str, Any]:
        # os-brick would ask the client over HTTP, with no timeout.
        if not self.system.exists(self._folder):
            return {}
        kind = self.brick.connector(self.brick_class)
        if not hasattr(kind, "get_ip_addresses"):  # an older os-brick
            return {"found_dsc": "found"}
        return {"found_dsc": "found", "host_ips": kind.get_ip_addresses()}

    def describe(self, data: Details) -> Location:
        namespace = uuid.UUID(text(data, "uuid"))
        name = f"{text(data, 'subsysnqn')} namespace {namespace}"
        return Location(target=name, shared=name)

    def find(self, data: Details, record: Record) -> Found:
        disks = tuple(
            disk
            for disk in self.system.names("/sys/class/block")
            if disk.startswith("nvme")
            and "c" not in disk
            and self.disks.wwid(disk) == f"uuid.{data['uuid']}"
        )
        listed = self.system.exists(f"{self._folder}/{data['uuid']}.conf")
        return Found(disks, connected=listed)

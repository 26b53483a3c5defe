"""StorPool."""

from __future__ import annotations

import glob

from computevol.adapters.host.block import Block, Found, Record
from computevol.adapters.host.driver import Details, text
from computevol.model import Location


class StorPool(Block):
    protocol = "storpool"
    brick_class = "storpool.StorPoolConnector"

    def describe(self, data: Details) -> Location:
        name = f"StorPool volume {text(data, 'volume')}"
        return Location(target=name, shared=name)

    def find(self, data: Details, record: Record) -> Found:
        disks = self.behind(self._links(data, record))
        return Found(disks, connected=bool(disks))

    def remove(self, data: Details, record: Record, force: bool) -> None:
        # os-brick learns the volume's name from the link.
        for link in self._links(data, record)[:1]:
            self.call("disconnect_volume", data, {"path": link}, force, force)

    def _links(self, data: Details, record: Record) -> list[str]:
        name = glob.escape(data["volume"])
        links = self.system.glob(f"/dev/storpool/*--volume-{name}")
        # This one bears the volume's global id, so it is never reused.
        if record.get("path", "").startswith("/dev/storpool-byid/"):
            links.insert(0, record["path"])
        return [link for link in links if self.disks.named(link)]

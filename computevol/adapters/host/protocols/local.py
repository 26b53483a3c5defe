"""A file or a block device that the host has already."""

from __future__ import annotations

import os
import stat

from computevol.adapters.host.driver import Details, Driver, text
from computevol.model import Device, HostPaths, Location, Source
from computevol.model.errors import Unavailable


class Local(Driver):
    protocol = "local"

    def describe(self, data: Details) -> Location:
        source = self._source(data)
        return Location(target=source.name, source=source)

    def connect(self, data: Details) -> Device:
        source = self._source(data)
        try:
            mode = os.stat(source.name).st_mode
        except (FileNotFoundError, NotADirectoryError):
            raise Unavailable(
                "it does not exist on this host; a local volume can be "
                "attached only where Cinder keeps it"
            ) from None
        if not (stat.S_ISREG(mode) or stat.S_ISBLK(mode)):
            raise Unavailable(
                "it is neither a file nor a block device; check Cinder's "
                "backend"
            )
        kind = "block" if stat.S_ISBLK(mode) else "file"
        return Device(Source(kind=kind, name=source.name))

    def look(self, data: Details, device: Device | None) -> HostPaths:
        path = self.system.resolve(data["device_path"])
        return HostPaths(paths=frozenset({path}))

    def extend(self, data: Details, device: Device) -> int | None:
        if device.source.kind == "file":
            return os.stat(device.source.name).st_size
        number = os.stat(device.source.name).st_rdev
        folder = f"/sys/dev/block/{os.major(number)}:{os.minor(number)}"
        return int(self.system.read(f"{folder}/size")) * 512

    def _source(self, data: Details) -> Source:
        path = text(data, "device_path")
        if not os.path.isabs(path):
            raise ValueError("device_path is not absolute")
        real = self.system.resolve(path)
        block = real.startswith("/dev/") and not real.startswith("/dev/shm/")
        return Source(kind="block" if block else "file", name=path)

"""Files on an NFS share. Each export has one mount, where Nova has it."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shlex
from collections.abc import Iterator

from computevol.adapters import _ownership
from computevol.adapters.host.driver import Details, Driver, text
from computevol.model import Device, HostPaths, Location, Source
from computevol.model.errors import Conflict, Unavailable

_DIGEST = re.compile(r"[0-9a-f]{32}")
_VOLUME_FILE = "volume-" + "-".join("[0-9a-f]" * n for n in (8, 4, 4, 4, 12))
#: Seconds for all shares together to show their files.
_LISTING_WAIT = 3


class NFS(Driver):
    protocol = "nfs"

    def describe(self, data: Details) -> Location:
        export = text(data, "export")
        if export.startswith("-") or ":" not in export:
            raise ValueError("export is not server:/path")
        shared = f"NFS mount {self._digest(data)}"
        if "mount_name" in data and "name" not in data:
            return Location(target=export, shared=shared)
        source = self._source(data)
        target = f"{export.rstrip('/')}/{os.path.normpath(data['name'])}"
        return Location(target=target, shared=shared, source=source)

    def connect(self, data: Details) -> Device:
        source, point = self._source(data), self._point(data)
        if not self._mounted(point):
            self._mount(data, point)
        real = os.path.realpath(source.name)
        if not real.startswith(point + "/"):
            raise Conflict("its file is a link that leaves the share")
        try:
            os.stat(real)
        except FileNotFoundError:
            raise Unavailable(
                "the share has no such file; check Cinder's backend"
            ) from None
        return Device(source)

    def look(self, data: Details, device: Device | None) -> HostPaths:
        point = self._point(data)
        if not self._mounted(point):
            return HostPaths(mount=point)
        names = [data["name"]] if "name" in data else []
        paths = frozenset(os.path.normpath(f"{point}/{n}") for n in names)
        return HostPaths(connected=True, paths=paths, mount=point)

    def disconnect(
        self, data: Details, device: Device | None, force: bool
    ) -> None:
        point = self._point(data)
        if self._mounted(point):
            # Never --force: it fails the I/O of the server's other mounts.
            # And the path is not looked at, as the server may be down.
            lazy = ["--lazy"] if force else []
            try:
                self.brick.run("umount", "-c", "-i", *lazy, point, timeout=15)
            except Unavailable:
                # With the mount gone, it still waits to tell a dead server.
                if self._mounted(point):
                    raise
        with contextlib.suppress(OSError):
            os.rmdir(point)

    def extend(self, data: Details, device: Device) -> int | None:
        if device.source.format != "raw":
            return None
        # Opening makes the client ask the server, and not its cache.
        with contextlib.suppress(PermissionError):
            os.close(os.open(device.source.name, os.O_RDONLY))
        return os.stat(device.source.name).st_size

    def inventory(self) -> Iterator[Details]:
        base = self.system.resolve(self._base)
        exports = {
            mount.point: mount.source
            for mount in self.system.mounts()
            if mount.type in ("nfs", "nfs4")
            and os.path.dirname(mount.point) == base
            and _DIGEST.fullmatch(os.path.basename(mount.point))
        }
        # Nova mounts Manila's shares here too, and names them alike.
        for point in self.system.holding(exports, _VOLUME_FILE, _LISTING_WAIT):
            # The kernel may spell the export otherwise than Cinder did.
            name = os.path.basename(point)
            yield {"export": exports[point], "mount_name": name}

    @property
    def _base(self) -> str:
        return os.path.abspath(str(self.conf.libvirt.nfs_mount_point_base))

    def _digest(self, data: Details) -> str:
        if "mount_name" not in data:
            export = data["export"].encode()
            return hashlib.md5(export, usedforsecurity=False).hexdigest()
        if not _DIGEST.fullmatch(data["mount_name"]):
            raise ValueError("mount_name is not a digest")
        return str(data["mount_name"])

    def _point(self, data: Details) -> str:
        """The mount point, as the kernel lists it."""
        return f"{self.system.resolve(self._base)}/{self._digest(data)}"

    def _source(self, data: Details) -> Source:
        name = text(data, "name")
        if name[0] == "/" or ".." in name.split("/") or not name.strip("./"):
            raise ValueError("name is not a file inside the share")
        kind = data.get("format") or "raw"
        if kind not in ("raw", "qcow2"):
            raise ValueError("format is neither raw nor qcow2")
        path = os.path.normpath(f"{self._base}/{self._digest(data)}/{name}")
        return Source(kind="file", name=path, format=kind, io=self.native_io())

    def _mounted(self, point: str) -> bool:
        return any(mount.point == point for mount in self.system.mounts())

    def _mount(self, data: Details, point: str) -> None:
        self.brick.require("mount.nfs")
        ours = self.conf.libvirt.nfs_mount_options
        options = ["-o", ours] if ours else []
        options += shlex.split(data.get("options") or "")
        _ownership.make_folder(point)
        try:
            self.brick.run(
                *("mount", "-t", "nfs", *options, data["export"], point),
                timeout=180,
            )
        except Exception:
            if not self._mounted(point):  # Nova may have been quicker.
                with contextlib.suppress(OSError):
                    os.rmdir(point)
                raise

"""``ports.Host``: hands each request to the driver of its protocol."""

from __future__ import annotations

import copy
import functools
import logging
import os
import platform
import sys
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from computevol.adapters.host import luks, protocols
from computevol.adapters.host.brick import Brick
from computevol.adapters.host.disks import BY_ID, BY_PATH, WWID_LINKS, Disks
from computevol.adapters.host.driver import Driver
from computevol.adapters.host.errors import mask, translated
from computevol.adapters.host.plugin import PlugInFailed
from computevol.adapters.host.system import System
from computevol.model import (
    ConnectionInfo,
    Device,
    Encryption,
    HostPaths,
    Location,
    Reason,
)
from computevol.model.errors import Conflict, Unavailable

if TYPE_CHECKING:
    from oslo_config import cfg

LOG = logging.getLogger(__name__)
_WWID_LINKS = tuple(f"{BY_ID}/{prefix}" for prefix in WWID_LINKS)


class BrickHost:
    """This machine. ``root`` is where its ``/sys`` and ``/dev`` are."""

    def __init__(
        self, conf: cfg.ConfigOpts, *, root: str = "/", snapshot: bool = False
    ) -> None:
        self._conf, self._root, self._is_snapshot = conf, root, snapshot
        self._system = System(root, snapshot=snapshot)
        self._disks = Disks(self._system)
        self._brick = Brick(conf)
        self._connector: dict[str, Any] | None = None
        self._lock = threading.Lock()
        #: The number of the kernel's last event, and what held after it.
        self._last_contested: tuple[str, set[str]] = ("", set())

    @functools.cached_property
    def _drivers(self) -> dict[str, Driver]:
        return {
            name: driver(self._conf, self._system, self._brick)
            for name, driver in protocols.drivers().items()
        }

    def snapshot(self) -> BrickHost:
        if self._is_snapshot:
            return self
        return BrickHost(self._conf, root=self._root, snapshot=True)

    def connector(self) -> Mapping[str, Any]:
        with self._lock, translated("read this host's storage identity"):
            if self._connector is None:
                connector, is_whole = self._identify()
                if not is_whole:
                    return connector
                self._connector = connector
            return copy.deepcopy(self._connector)

    def needs_guard(self, shared_targets: bool | None) -> bool:
        if shared_targets is None:
            return True
        return shared_targets and not self._scans_manually

    def describe(self, connection: ConnectionInfo) -> Location:
        connection.check_size()
        driver = self._drivers.get(str(connection.protocol).lower())
        if driver is None:
            raise Conflict(
                f"volumes of the type {connection.protocol!r} cannot be "
                f"attached; use one of {', '.join(sorted(self._drivers))}",
                reason=Reason.UNSUPPORTED,
            )
        with translated("read the connection info", connection.data):
            try:
                return driver.describe(connection.data)
            except KeyError as error:
                reason = f"{error} is missing"
            except (
                AttributeError,
                IndexError,
                TypeError,
                ValueError,
            ) as error:
                reason = str(error)
        raise Conflict(
            f"Cinder's {driver.protocol} connection info is unusable: "
            f"{mask(reason, connection.data)}; check its backend"
        )

    def connect(self, connection: ConnectionInfo) -> Device:
        driver, name = self._driver(connection)
        with translated(f"connect {name}", connection.data):
            return driver.connect(connection.data)

    def disconnect(
        self, connection: ConnectionInfo, device: Device | None, *, force: bool
    ) -> None:
        driver, name = self._driver(connection)
        with translated(f"disconnect {name}", connection.data):
            driver.disconnect(connection.data, device, force)
            left = driver.look(connection.data, device)
        if left.connected:
            what = left.mount or ", ".join(sorted(left.paths)) or "a part"
            raise Unavailable(
                f"the host still has {what} of {name} after the disconnect; "
                "see what holds it open, and try again"
            )

    def look(
        self, connection: ConnectionInfo, device: Device | None
    ) -> HostPaths:
        driver, name = self._driver(connection)
        with translated(f"look for {name}", connection.data):
            return driver.look(connection.data, device)

    def resolve(self, source: str) -> str:
        if not source.startswith("/"):
            return source
        with translated(f"resolve {source}"):
            return self._system.scan(self._resolve, source)

    def extend(self, connection: ConnectionInfo, device: Device) -> int | None:
        driver, name = self._driver(connection)
        with translated(f"read the new size of {name}", connection.data):
            return driver.extend(connection.data, device)

    def format_blank(
        self, device: Device, encryption: Encryption, passphrase: bytes
    ) -> None:
        # Cinder formats the files and images that it makes.
        if device.source.kind == "block":
            path = device.source.name
            with translated(f"format {path}"):
                luks.format_blank(self._brick, path, encryption, passphrase)

    def inventory(self) -> list[tuple[ConnectionInfo, HostPaths]]:
        with translated("list the host's devices"):
            return [
                (ConnectionInfo(name, data), driver.look(data, None))
                for name, driver in self.snapshot()._drivers.items()
                for data in driver.inventory()
            ]

    def _resolve(self, source: str) -> str:
        if "*" in source and source.startswith((BY_PATH, "/sys/")):
            disk = self._disks.matching(source)
            return f"/dev/{disk}" if disk else source
        path = self._system.resolve(source)
        if source.startswith(_WWID_LINKS):
            # It may have led to another disk when the guest opened it.
            disk = os.path.basename(path)
            contested = self._system.scan(self._contested)
            if contested & {disk, *self._disks.members(disk)}:
                return source
        return path

    def _contested(self) -> set[str]:
        """It reads every disk, so it is kept until one comes or goes."""
        event = self._system.read("/sys/kernel/uevent_seqnum")
        known, disks = self._last_contested
        if not event or event != known:
            drivers = self._drivers.values()
            disks = {disk for each in drivers for disk in each.contested()}
            self._last_contested = event, disks
        return disks

    def _driver(self, connection: ConnectionInfo) -> tuple[Driver, str]:
        """The driver, and the volume's name for messages."""
        target = self.describe(connection).target
        return self._drivers[connection.protocol.lower()], target

    def _identify(self) -> tuple[dict[str, Any], bool]:
        """A plug-in that fails spoils only its own part of the connector."""
        conf, is_whole = self._conf, True
        connector = {
            "host": conf.host,
            "ip": conf.my_block_storage_ip or conf.my_ip or _address(),
            "platform": platform.machine(),
            "os_type": sys.platform,
            "multipath": conf.libvirt.volume_use_multipath,
            "enforce_multipath": conf.libvirt.volume_enforce_multipath,
        }
        for driver in self._drivers.values():
            try:
                connector.update(driver.initiator())
            except PlugInFailed as error:
                is_whole = False
                LOG.warning("%s, so its volumes may fail to attach", error)
        return connector, is_whole

    @functools.cached_property
    def _scans_manually(self) -> bool:
        """Whether open-iscsi can be told to leave scanning to os-brick."""
        try:
            return "node.session.scan" in self._system.read("/sbin/iscsiadm")
        except OSError:
            return False


def _address() -> str:
    """Nova's default for ``my_ip``."""
    from oslo_utils import netutils

    address: str = netutils.get_my_ipv4()
    if address.startswith("127."):
        LOG.warning(
            "this host has no IPv4 default route, so Cinder is told that its "
            "address is %s; set my_block_storage_ip",
            address,
        )
    return address

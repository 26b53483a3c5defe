"""The user's cloud, of which the suite touches only what it has made.

Each volume and domain bears the id in the suite's own folder, by which the
next run finds what a killed one has left.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import pathlib
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import libvirt

from computevol.adapters.cinder import CinderApi
from computevol.adapters.guest.connection import Connections
from computevol.adapters.locks import FileLocks
from computevol.adapters.store import SqlStore
from computevol.api import VolumeManager
from computevol.config import assembly, files
from computevol.conformance._wire import Wire
from computevol.model import Domain
from computevol.model.errors import (
    ComputeVolError,
    ConfigurationError,
    NotFound,
)
from computevol.ports import Call

T = TypeVar("T")
_MARK = "computevol_conformance"
#: For a real array to make, grow or delete a volume, or to export one.
PATIENCE = 600.0


def eventually(condition: Callable[[], T]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Cinder was not done in {PATIENCE:.0f} s")
        time.sleep(0.1)
    return value


@dataclasses.dataclass(frozen=True)
class Places:
    """What each place holds of one volume for one instance."""

    #: The states of the mappings.
    store: tuple[str, ...] = ()
    #: Whether the domain, or its definition, has the disk.
    guest: bool = False
    #: Whether the host has a device that was connected for it.
    host: bool = False
    #: The statuses of the instance's attachments.
    cinder: tuple[str, ...] = ()


class Site:
    def __init__(self, config_files: Sequence[str]) -> None:
        self._conf = files.load(config_files, ())
        self._folder = pathlib.Path(self._conf.state_path, "conformance")
        self._stack = contextlib.ExitStack()
        self._libvirt = Connections(
            self._conf.libvirt.connection_uri or "qemu:///system"
        )
        self._stack.callback(self._libvirt.close)
        self.wire = Wire()
        self.manager = self.new_manager(wire=self.wire)
        #: Its calls to Cinder meet no fault.
        self._outsider = self.new_manager()
        self._parts = self._outsider._parts
        self._call = Call(f"req-{uuid.uuid4()}", lambda: PATIENCE)
        self._connected: dict[str, Any] = {}

    def open(self) -> None:
        """One run at a time, as each removes what it takes for leftovers."""
        lock = self._parts.locks.hold("computevol-conformance", 0)
        self._stack.enter_context(lock)
        self._parts.cinder.check(self._call, admin=True)
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            (self._folder / "id").symlink_to(str(uuid.uuid4()))
        self._id = os.readlink(self._folder / "id")

    def close(self) -> None:
        self._stack.close()

    def new_manager(
        self, host: str | None = None, wire: Wire | None = None
    ) -> VolumeManager:
        """On a store of the suite's own. Another ``host`` may only reserve."""
        parts = assembly.build(self._conf)
        store = SqlStore(f"sqlite:///{self._folder}/{host or 'here'}.sqlite")
        if wire and isinstance(parts.cinder, CinderApi):
            wire.tap(parts.cinder._credentials.base.session)
        if host:
            locks = FileLocks(str(self._folder / host))
            parts = dataclasses.replace(parts, locks=locks, host_name=host)
        parts = dataclasses.replace(
            parts,
            store=store,
            nova=None,
            trail=None,
            listeners=(),
            cross_az_attach=True,
        )
        return self._stack.enter_context(VolumeManager(parts))

    def cinder(
        self, method: str, path: str, body: Any = None, **query: str
    ) -> dict[str, Any]:
        api = self._parts.cinder
        assert isinstance(api, CinderApi)
        return api._request(self._call, method, path, body, query={**query})

    def act(self, volume_id: str, action: str, **body: object) -> None:
        self.cinder("POST", f"/volumes/{volume_id}/action", {action: body})

    def volume(self, volume_id: str) -> dict[str, Any]:
        """With the status ``deleted`` if there is none."""
        try:
            return dict(self.cinder("GET", f"/volumes/{volume_id}")["volume"])
        except NotFound:
            return {"status": "deleted"}

    def status(self, volume_id: str) -> str:
        return str(self.volume(volume_id)["status"])

    def create_volume(self, volume_type: str | None) -> str:
        wanted = {"name": "computevol-conformance", "size": 1}
        wanted |= {"metadata": {_MARK: self._id}, "volume_type": volume_type}
        body = {key: value for key, value in wanted.items() if value}
        made = str(
            self.cinder("POST", "/volumes", {"volume": body})["volume"]["id"]
        )
        eventually(lambda: self.status(made) != "creating")
        if (status := self.status(made)) != "available":
            raise ConfigurationError(
                f"a new volume is {status}; check the volume type's backend"
            )
        return made

    def delete_volume(self, volume_id: str) -> None:
        self._parts.cinder.delete_volume(self._call, volume_id)
        eventually(lambda: self.status(volume_id) != "deleting")

    def delete_attachment(self, attachment_id: str | None) -> None:
        self.cinder("DELETE", f"/attachments/{attachment_id}")

    def attachments(self, volume_id: str) -> list[Any]:
        listing = self._parts.cinder.all_attachments
        return list(listing(self._call, volume_id=volume_id))

    def define_guest(self) -> str:
        """A domain that is never started."""
        instance_id = str(uuid.uuid4())
        with self._libvirt.use("define a domain") as connection:
            connection.defineXML(
                f"<domain type='qemu'><uuid>{instance_id}</uuid>"
                f"<name>conformance-{self._id}-{instance_id[:8]}</name>"
                "<memory unit='MiB'>64</memory><os><type>hvm</type></os>"
                "</domain>"
            )
        return instance_id

    def domain(self, instance: str) -> Domain | None:
        return self._parts.guest.look(instance)

    def capacity(self, instance_id: str, volume_id: str) -> int:
        domain = self.domain(instance_id)
        assert domain is not None
        (disk,) = (each for each in domain.live if each.serial == volume_id)
        return self._parts.guest.capacity(instance_id, disk)

    def remember(self, volume_id: str) -> None:
        """What the host has connected for it, to look for that afterwards."""
        for row in self._parts.store.rows(volume_id=volume_id):
            if row.on_host.has_connect:
                self._connected[volume_id] = row.on_host

    def places(self, instance_id: str, volume_id: str) -> Places:
        self.remember(volume_id)
        domain, known = (
            self.domain(instance_id),
            self._connected.get(volume_id),
        )
        found = known and self._parts.host.look(known.connection, known.device)
        rows = self._outsider.mappings(
            instance_id, volume_id=volume_id, debts=True
        )
        return Places(
            store=tuple(str(each.state) for each in rows),
            guest=any(d.serial == volume_id for d in domain.disks)
            if domain
            else False,
            # Others may need a mount.
            host=bool(found and found.connected and not found.mount),
            cinder=tuple(
                each.status
                for each in self.attachments(volume_id)
                if each.instance_id == instance_id
            ),
        )

    def clean_up(self) -> None:
        """The guest and the host first. A volume that a guest will not let go
        of is left, and named in the error."""
        self.wire.clear()
        managers, kept = [self._outsider], {}
        for path in self._folder.glob("conformance-*.sqlite"):
            managers.append(self.new_manager(path.stem))
        for manager in managers:
            for each in manager.mappings(debts=True)[::-1]:
                ids = each.instance_id, each.volume_id
                try:
                    manager.detach(*ids, timeout=PATIENCE)
                except ComputeVolError as error:
                    kept[each.volume_id] = error
        self._undefine_domains()
        marked = str({_MARK: self._id})
        for volume in self.cinder("GET", "/volumes/detail", metadata=marked)[
            "volumes"
        ]:
            # Cinder ignores a filter that its operator has not allowed.
            if (
                volume["metadata"].get(_MARK) == self._id
                and volume["id"] not in kept
            ):
                self._remove(volume["id"])
        for volume_id, why in kept.items():
            raise ConfigurationError(
                f"volume {volume_id} is left: {why}. Run the suite again"
            )

    def _undefine_domains(self) -> None:
        with self._libvirt.use("remove a domain") as connection:
            stopped = libvirt.VIR_CONNECT_LIST_DOMAINS_INACTIVE
            for domain in connection.listAllDomains(stopped):
                if domain.name().startswith(f"conformance-{self._id}-"):
                    domain.undefine()

    def _remove(self, volume_id: str) -> None:
        eventually(
            lambda: self.status(volume_id) not in ("creating", "extending")
        )
        for each in self.attachments(volume_id):
            self.delete_attachment(each.id)
        if self.status(volume_id) not in ("available", "deleting", "deleted"):
            self.act(volume_id, "os-reset_status", status="available")
        self.delete_volume(volume_id)

"""Another package's protocol, as a ``Driver``."""

from __future__ import annotations

import abc
import contextlib
import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from computevol.adapters.host.driver import Details, Driver
from computevol.adapters.host.errors import mask
from computevol.model import Device, HostPaths, Location, Source
from computevol.model.errors import Unavailable


class Protocol(abc.ABC):
    """A storage protocol that gives the host a block device or a file.

    Name a subclass in the entry point group ``computevol.protocols``, under
    Cinder's ``driver_volume_type``. ``info`` is Cinder's connection info. Any
    exception fails the step, and the request can be made again. Methods are
    called from several threads, but never two changes of one connection.
    """

    @abc.abstractmethod
    def name(self, info: Mapping[str, Any]) -> str:
        """What the connection leads to, such as a target and a LUN. It does
        no I/O, has no secret, and differs for different volumes."""

    @abc.abstractmethod
    def connect(self, info: Mapping[str, Any]) -> str:
        """Returns the path for QEMU. It must be safe to repeat."""

    @abc.abstractmethod
    def find(self, info: Mapping[str, Any]) -> Iterable[str]:
        """The paths that lead to this volume now; none if it is not connected.

        Go by the volume's identity, as a path may since have gone to another.
        """

    @abc.abstractmethod
    def disconnect(self, info: Mapping[str, Any], *, force: bool) -> None:
        """It must be safe to repeat. ``force`` allows the loss of writes that
        cannot be flushed."""

    def extend(self, info: Mapping[str, Any]) -> int | None:
        """Have the host see a grown volume. Returns its bytes, if known."""
        return None

    def connector(self) -> Mapping[str, Any]:
        """What Cinder's driver needs to know of this host."""
        return {}


class PlugInFailed(Unavailable):
    pass


class Plugged(Driver):
    theirs: Protocol

    @contextlib.contextmanager
    def _asking(self, data: Details) -> Iterator[Details]:
        try:
            yield copy.deepcopy(data)
        except Exception as error:
            said = mask(f"{type(error).__name__}: {error}", data)
            raise PlugInFailed(
                f"the plug-in for {self.protocol} failed with {said}"
            ) from None

    def describe(self, data: Details) -> Location:
        try:
            name = f"{self.protocol} {self.theirs.name(copy.deepcopy(data))}"
        except Exception as error:
            raise ValueError(f"{type(error).__name__}: {error}") from None
        return Location(target=name, shared=name)

    def connect(self, data: Details) -> Device:
        with self._asking(data) as info:
            path = self.theirs.connect(info)
            real = self.system.resolve(path)
        if real not in self.look(data, None).paths:
            raise Unavailable(f"the plug-in connected {path}, and finds none")
        block = real.startswith("/dev/") and not real.startswith("/dev/shm/")
        return Device(Source("block" if block else "file", path))

    def look(self, data: Details, device: Device | None) -> HostPaths:
        with self._asking(data) as info:
            paths = frozenset(map(self.system.resolve, self.theirs.find(info)))
        return HostPaths(connected=bool(paths), paths=paths)

    def disconnect(
        self, data: Details, device: Device | None, force: bool
    ) -> None:
        with self._asking(data) as info:
            self.theirs.disconnect(info, force=force)

    def extend(self, data: Details, device: Device) -> int | None:
        with self._asking(data) as info:
            return self.theirs.extend(info)

    def initiator(self) -> Mapping[str, Any]:
        with self._asking({}):
            return dict(self.theirs.connector())


def as_driver(name: str, found: Any) -> type[Driver]:
    if issubclass(found, Driver):
        return found  # type: ignore[no-any-return]
    if not issubclass(found, Protocol):
        raise TypeError("it is no subclass of computevol.protocols.Protocol")
    return type(name, (Plugged,), {"protocol": name, "theirs": found()})

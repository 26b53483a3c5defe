"""What a protocol has to say about itself."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from computevol.adapters.host.brick import Brick
from computevol.adapters.host.system import System
from computevol.model import Device, HostPaths, Location

if TYPE_CHECKING:
    from oslo_config import cfg

#: Cinder's connection info.
Details = Mapping[str, Any]


class Driver(abc.ABC):
    """One protocol. The methods mean what they do in ``ports.Host``.

    ``describe`` is called before any other method is given the same details.
    It may raise any error for unusable ones, if the text holds no password.
    """

    #: Cinder's ``driver_volume_type``.
    protocol: ClassVar[str]

    def __init__(
        self, conf: cfg.ConfigOpts, system: System, brick: Brick
    ) -> None:
        self.conf = conf
        self.system = system
        self.brick = brick

    @abc.abstractmethod
    def describe(self, data: Details) -> Location: ...

    @abc.abstractmethod
    def connect(self, data: Details) -> Device: ...

    @abc.abstractmethod
    def look(self, data: Details, device: Device | None) -> HostPaths: ...

    def disconnect(
        self, data: Details, device: Device | None, force: bool
    ) -> None:
        """The adapter looks afterwards, to see that it has worked."""
        return None

    def extend(self, data: Details, device: Device) -> int | None:
        return None

    def inventory(self) -> Iterator[Details]:
        """Details for each thing of this protocol that the host has."""
        return iter(())

    def contested(self) -> Iterable[str]:
        """The disks whose WWID more than one volume of this host has."""
        return ()

    def initiator(self) -> Mapping[str, Any]:
        """This protocol's part of the connector."""
        return {}

    def native_io(self) -> str | None:
        default = self.conf.libvirt.use_default_aio_mode_for_volumes
        return None if default else "native"


def text(data: Details, key: str) -> str:
    """A detail that must be there, as printable text."""
    value = data[key]
    if not isinstance(value, str) or not value or not value.isprintable():
        raise ValueError(f"{key} is not a name")
    return value

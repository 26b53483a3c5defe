"""``ports.Guest`` on a machine that lacks libvirt's Python module."""

from __future__ import annotations

from typing import Any, NoReturn

from computevol.model.errors import NoLibvirt


class NoGuests:
    def close(self) -> None:
        """There is no connection to close."""

    def __getattr__(self, name: str) -> Any:
        return _refuse


def _refuse(*_: object, **__: object) -> NoReturn:
    raise NoLibvirt(
        "libvirt's Python module cannot be imported; run this on a compute "
        "host, or install libvirt-python"
    )

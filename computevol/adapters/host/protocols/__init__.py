"""One module for each protocol. A new one is found by being here."""

from __future__ import annotations

import functools
import importlib
import pkgutil

from computevol.adapters.host.driver import Driver


@functools.cache
def drivers() -> dict[str, type[Driver]]:
    """Every driver, by ``driver_volume_type``."""
    found = {}
    for module in pkgutil.iter_modules(__path__, __name__ + "."):
        for item in vars(importlib.import_module(module.name)).values():
            if (
                isinstance(item, type)
                and item.__module__ == module.name
                and issubclass(item, Driver)
            ):
                found[item.protocol] = item
    return found

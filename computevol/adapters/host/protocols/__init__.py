"""One module for each protocol, and one entry point in ``setup.cfg``."""

from __future__ import annotations

import functools
import logging
from importlib import metadata

from computevol.adapters.host import plugin
from computevol.adapters.host.driver import Driver
from computevol.model.errors import ConfigurationError

LOG = logging.getLogger(__name__)
_GROUP = "computevol.protocols"


@functools.cache
def drivers() -> dict[str, type[Driver]]:
    """Every driver, by ``driver_volume_type``. Another package's takes the
    place of ours, and one that cannot be loaded hinders no other."""
    points = {
        (each.value.startswith(__name__), each.name.lower(), each.value): each
        for package in metadata.distributions()
        for each in package.entry_points
        if each.group == _GROUP
    }
    found: dict[str, type[Driver]] = {}
    for (_, name, value), point in sorted(points.items()):
        try:
            if name not in found:
                found[name] = plugin.as_driver(name, point.load())
        except Exception as error:
            LOG.warning("cannot load protocol %s (%s): %r", name, value, error)
    if not found:
        raise ConfigurationError(
            f"there is no entry point in {_GROUP}; install computevol with "
            "pip, or run computevol.pyz"
        )
    return found

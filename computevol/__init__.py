"""Attach Cinder volumes to libvirt guests, and take them away again.

The names listed here and ``computevol.testing`` are public. Every other module
is private.
"""

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from computevol.exceptions import (
        ComputeVolError,
        ConfigurationError,
        Conflict,
        InvalidRequest,
        NotFound,
        Pending,
        Unavailable,
        VolumeAttachmentNotFound,
    )
    from computevol.guest.xml import with_disks
    from computevol.manager import VolumeManager
    from computevol.model import (
        BlockDeviceMapping,
        Event,
        Finding,
        Goal,
        NewVolume,
        Outcome,
        Result,
        State,
    )
else:

    def __getattr__(name):
        # On demand, so that the command's --help loads none of it.
        if name in __all__:
            for home in ("exceptions", "model", "guest.xml", "manager"):
                module = importlib.import_module(f"{__name__}.{home}")
                if hasattr(module, name):
                    return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__


__all__ = [
    "BlockDeviceMapping",
    "ComputeVolError",
    "ConfigurationError",
    "Conflict",
    "Event",
    "Finding",
    "Goal",
    "InvalidRequest",
    "NewVolume",
    "NotFound",
    "Outcome",
    "Pending",
    "Result",
    "State",
    "Unavailable",
    "VolumeAttachmentNotFound",
    "VolumeManager",
    "with_disks",
]

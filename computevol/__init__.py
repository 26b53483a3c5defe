"""Attach Cinder volumes to libvirt guests, and take them away again.

The names listed here, ``computevol.protocols`` and ``computevol.testing`` are
public. Every other module is private.
"""

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from computevol.adapters.guest.xml import with_disks
    from computevol.api import VolumeManager
    from computevol.awaiting import awaited
    from computevol.model import (
        BlockDeviceMapping,
        Event,
        Finding,
        Goal,
        NewVolume,
        Outcome,
        Pending,
        Reason,
        Result,
        State,
    )
    from computevol.model.errors import (
        ComputeVolError,
        ConfigurationError,
        Conflict,
        InvalidRequest,
        NotFound,
        Unavailable,
        VolumeAttachmentNotFound,
    )
    from computevol.model.explanation import Entry, Explanation, Happening
else:

    def __getattr__(name):
        # On demand, so that the command's --help loads none of it.
        if name in __all__:
            models = ("model.errors", "model", "model.explanation")
            for home in (*models, "adapters.guest.xml", "api", "awaiting"):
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
    "Entry",
    "Event",
    "Explanation",
    "Finding",
    "Goal",
    "Happening",
    "InvalidRequest",
    "NewVolume",
    "NotFound",
    "Outcome",
    "Pending",
    "Reason",
    "Result",
    "State",
    "Unavailable",
    "VolumeAttachmentNotFound",
    "VolumeManager",
    "awaited",
    "with_disks",
]

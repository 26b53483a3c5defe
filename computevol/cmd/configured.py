"""A command that reads options which the manager does not keep."""

from __future__ import annotations

import contextlib
import functools
from typing import TYPE_CHECKING, Any

from computevol.cmd.base import Command

if TYPE_CHECKING:
    from computevol import VolumeManager
    from computevol.config.lines import Configuration


class Configured(Command):
    @functools.cached_property
    def conf(self) -> Configuration:
        """Read once, as a file may be a pipe."""
        from computevol.config import files

        options: Any = self.app_args
        return files.load(options.config_file, options.config_dir)

    def open(self) -> VolumeManager:
        from computevol.api import VolumeManager
        from computevol.config import assembly

        with contextlib.suppress(ImportError):  # as on a controller
            import libvirt

            # Each error is handled, or reported in our own words.
            libvirt.registerErrorHandler(lambda *_: None, None)
        return VolumeManager(assembly.build(self.conf, on_event=self.on_event))

"""os-brick, loaded when it is first needed."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oslo_config import cfg


class Brick:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf

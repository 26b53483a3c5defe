"""From a controller's configuration to ``ports.fleet.Cloud``."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import cast

from oslo_config import cfg

from computevol.adapters.cinder import CinderApi, whole
from computevol.adapters.nova import NovaTables, cells
from computevol.config import values
from computevol.config.lines import Configuration
from computevol.model import Attachment
from computevol.ports import Call, Parts

#: The one cell of ``[nova] database_connection``, if no list is configured.
_ONLY = "cell"


class ConfiguredCloud:
    def __init__(self, conf: Configuration, parts: Parts) -> None:
        self._conf, self._cinder = conf, cast(CinderApi, parts.cinder)
        option = cfg.StrOpt("connection", secret=True)
        groups = ("api_database", "database")
        values.checked(
            conf, lambda: [conf.register_opt(option, g) for g in groups]
        )
        self._opened: dict[str, NovaTables] = {}

    @functools.cached_property
    def _urls(self) -> dict[str, str]:
        conf = self._conf
        if api := conf.api_database.connection:
            return cells.urls(
                api, conf.database.connection, conf.store.timeout
            )
        only = conf.nova.database_connection
        return {_ONLY: only} if only else {}

    def cells(self) -> dict[str, NovaTables]:
        conf = self._conf
        self._opened = self._opened or {
            name: NovaTables(
                url,
                grace_time=conf.nova.grace_time,
                stale_time=conf.nova.stale_time,
                timeout=conf.store.timeout,
            )
            for name, url in self._urls.items()
        }
        return self._opened

    def config_of(self, cell: str) -> str:
        """The text with which ``repair`` works in that cell, as the audit
        did. It has a password."""
        nova = self._conf.nova
        return (
            "[nova]\n"
            f"database_connection = {self._urls[cell].replace('$', '$$')}\n"
            f"grace_time = {nova.grace_time}\n"
            f"stale_time = {nova.stale_time}\n"
        )

    def attachments(self, call: Call) -> Iterator[Attachment]:
        return whole.attachments(self._cinder, call)

    def cinder_of(self, host: str) -> CinderApi:
        return whole.seen_from(self._cinder, host)

    def close(self) -> None:
        for each in self._opened.values():
            each.close()

"""Cinder, for a controller that reads on behalf of every host."""

from __future__ import annotations

import copy
from collections.abc import Iterator

from computevol.adapters.cinder import parse
from computevol.adapters.cinder.adapter import CinderApi
from computevol.model import Attachment
from computevol.ports import Call


def attachments(cinder: CinderApi, call: Call) -> Iterator[Attachment]:
    pages = cinder._pages(call, cinder._admin(call), "/attachments/detail")
    return map(parse.attachment, pages)


def seen_from(cinder: CinderApi, host: str) -> CinderApi:
    """It shares the token and the connections."""
    other = copy.copy(cinder)
    other._host = host
    return other

"""The cells' databases, as Nova's API database lists them."""

from __future__ import annotations

import urllib.parse

import sqlalchemy as sa

from computevol.adapters.nova.database import Database
from computevol.model.errors import ComputeVolError, ConfigurationError

_CELLS = sa.table(
    "cell_mappings", sa.column("uuid"), sa.column("database_connection")
)
_OPTION = "[nova] database_connection"


def urls(api_url: str, base: str | None, timeout: float) -> dict[str, str]:
    """By UUID, with cell0 last. ``base`` fills in a URL that is a template."""
    query = sa.select(_CELLS).order_by(_CELLS.c.uuid.desc())
    try:
        database = Database(api_url, timeout)
        try:
            rows = database.run(lambda c: c.execute(query).all())
        finally:
            database.close()
    except ComputeVolError as error:
        text = str(error).partition(f"; {_OPTION} must name")[0]
        raise type(error)(
            "the list of cells: "
            + text.replace(_OPTION, "[api_database] connection"),
            patience=error._patience,
        ) from None
    return {uuid: _filled(uuid, url, base) for uuid, url in rows}


def _filled(cell: str, template: str, base: str | None) -> str:
    if "{" not in template:
        return template
    try:
        url = urllib.parse.urlsplit(base or "")
        names = "scheme username password hostname port query fragment"
        parts = {name: getattr(url, name) for name in names.split()}
        if base:
            return template.format(path=url.path.lstrip("/"), **parts)
    except (AttributeError, LookupError, ValueError):
        pass
    raise ConfigurationError(
        f"the database URL of cell {cell} is a template that [database] "
        "connection does not fill in; give the controller's nova.conf"
    )

"""The tagged devices that Nova's metadata service lists for a guest."""

from __future__ import annotations

import json
import logging

import sqlalchemy as sa

from computevol.adapters.nova.database import Database
from computevol.model import Mapping
from computevol.model.errors import ComputeVolError

LOG = logging.getLogger(__name__)

_EXTRA = sa.table(
    "instance_extra", *map(sa.column, ("instance_uuid", "device_metadata"))
)
_MAPPINGS = sa.table(
    "block_device_mapping",
    *map(sa.column, ("instance_uuid", "volume_id", "deleted")),
)


def forget(database: Database, mapping: Mapping) -> None:
    """Take a detached volume off the list. A failure spoils no detach."""
    of_instance = _EXTRA.c.instance_uuid == mapping.instance_id
    listed = sa.select(_EXTRA.c.device_metadata).where(of_instance)
    attached_again = sa.select(_MAPPINGS.c.volume_id).where(
        _MAPPINGS.c.instance_uuid == mapping.instance_id,
        _MAPPINGS.c.volume_id == mapping.volume_id,
        _MAPPINGS.c.deleted == 0,
    )

    def work(connection: sa.Connection) -> None:
        old = connection.scalar(listed.with_for_update())
        new = _without(old, mapping.volume_id)
        if new and not connection.scalar(attached_again):
            update = _EXTRA.update().where(of_instance)
            connection.execute(update.values(device_metadata=new))

    try:
        if mapping.disk.tag:
            database.run(work)
    except ComputeVolError as error:
        LOG.warning(
            "%s: Nova's device metadata lists its tag until the next hard "
            "reboot, as instance_extra could not be changed: %s",
            *(mapping.volume_id, error),
        )


def _without(text: str | None, volume_id: str) -> str | None:
    """None if it lists no such disk, or is in a form that we do not know."""
    try:
        whole = json.loads(text or "")
        fields = whole["nova_object.data"]
        kept = [
            each
            for each in fields["devices"]
            if each["nova_object.data"].get("serial") != volume_id
        ]
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
    if len(kept) == len(fields["devices"]):
        return None
    fields["devices"] = kept
    return json.dumps(whole)

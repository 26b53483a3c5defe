"""Making and changing the store's mappings, for tests of the private parts."""

import dataclasses
import datetime
import uuid

from computevol.model import Goal, Mapping, State


def edit(record, **changes):
    """Like ``dataclasses.replace``. A dict changes the record inside."""
    for name, value in changes.items():
        if isinstance(value, dict):
            changes[name] = edit(getattr(record, name), **value)
    return dataclasses.replace(record, **changes)


def new_mapping(**changes):
    usual = Mapping(
        uuid=str(uuid.uuid4()),
        instance_id="i",
        volume_id=str(uuid.uuid4()),
        host="h",
        goal=Goal.ATTACHED,
        state=State.ATTACHED,
        since=datetime.datetime.now(datetime.timezone.utc),
    )
    return edit(usual, **changes)

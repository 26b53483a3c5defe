"""The stored format: each key and each word, and what it is in the code.

The keys and the words are on hosts' disks, and never change; the attributes
and members beside them may. A missing key takes its default and an unknown
one is ignored, so a private field comes and goes without a migration.
"""

from __future__ import annotations

import datetime
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from computevol.model import (
    Asked,
    Connection,
    Device,
    Doom,
    Fence,
    Goal,
    Home,
    Late,
    Link,
    NewVolume,
    Row,
    Source,
    State,
)


class Form(NamedTuple):
    """How a value that is not plain data is stored."""

    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]
    optional: bool = False


class Keys:
    """Each stored key's attribute, with its form unless it is plain data."""

    def __init__(self, **keys: str | tuple[str, Form]) -> None:
        self.attributes = {
            key: to if isinstance(to, str) else to[0]
            for key, to in keys.items()
        }
        self.forms = [
            (key, to[0], *to[1])
            for key, to in keys.items()
            if not isinstance(to, str)
        ]

    def dump(self, record: Any) -> dict[str, Any]:
        data = {k: getattr(record, a) for k, a in self.attributes.items()}
        for key, _, dump, _, optional in self.forms:
            if data[key] is not None or not optional:
                data[key] = dump(data[key])
        return data

    def load(self, data: Mapping[str, Any]) -> dict[str, Any]:
        """The value of each attribute whose key is there."""
        there, names = data.keys(), self.attributes
        values = {names[key]: data[key] for key in there if key in names}
        for _, name, _, load, optional in self.forms:
            if name in values and (values[name] is not None or not optional):
                values[name] = load(values[name])
        return values


def _record(cls: type, /, **keys: str | tuple[str, Form]) -> Form:
    table = Keys(**keys)
    return Form(table.dump, lambda data: cls(**table.load(data)))


def _words(members: Mapping[str, Any]) -> Form:
    words = {member: word for word, member in members.items()}
    return Form(words.__getitem__, members.__getitem__)


def _optional(form: Form) -> Form:
    return form._replace(optional=True)


_LIST = Form(list, tuple)
_PAIRS = Form(list, lambda data: tuple((a, b) for a, b in data))
_MAPPING = Form(dict, lambda data: {**data})
_UTC = Form(
    lambda when: when.astimezone(datetime.UTC).replace(tzinfo=None),
    lambda when: when.replace(tzinfo=datetime.UTC),
)

_GOAL = _words(
    {
        "gone": Goal.GONE,
        "reserved": Goal.RESERVED,
        "connected": Goal.CONNECTED,
        "attached": Goal.ATTACHED,
    }
)
_STATE = _words(
    {
        "reserved": State.RESERVED,
        "connected": State.CONNECTED,
        "attached": State.ATTACHED,
        "attaching": State.ATTACHING,
        "detaching": State.DETACHING,
        "releasing": State.RELEASING,
    }
)
_ASKED = _words(
    {"reserve": Asked.RESERVE, "connect": Asked.CONNECT, "any": Asked.ANY}
)
_LATE = _words({"connect": Late.CONNECT, "delete": Late.DELETE})
_DOOM = _words({"if-held": Doom.IF_HELD, "yes": Doom.YES})

_RECIPE = _record(
    NewVolume,
    name="name",
    size="size",
    snapshot_id="snapshot_id",
    image_id="image_id",
    volume_type="volume_type",
)
_HOME = _record(Home, endpoint="endpoint", project_id="project_id")
_FENCE = _record(Fence, host="host", attachment_ids=("attachment_ids", _LIST))
_CONNECTION = _record(Connection, protocol="protocol", data=("data", _MAPPING))
_SOURCE = _record(
    Source,
    kind="kind",
    name="name",
    format="format",
    io="io",
    protocol="protocol",
    hosts=("hosts", _PAIRS),
    auth_user="auth_user",
    auth_secret="auth_secret",
)
_LINK = _record(
    Link,
    target="target",
    shared="shared",
    source=("source", _optional(_SOURCE)),
)
_DEVICE = _record(Device, source=("source", _SOURCE), info=("info", _MAPPING))

#: What has a column of its own.
_COLUMNS = Keys(
    uuid="uuid",
    instance_uuid="instance_id",
    volume_id="volume_id",
    host="host",
    goal=("goal", _GOAL),
    state=("state", _STATE),
    since=("since", _UTC),
    generation="generation",
    attachment_id="attachment_id",
    device_name="device_name",
    disk_bus="disk_bus",
    device_type="device_type",
    serial="serial",
    alias="alias",
    boot_index="boot_index",
    tag="tag",
    read_only="read_only",
    multiattach="multiattach",
    delete_on_termination="delete_on_termination",
    source_type="source_type",
    destination_type="destination_type",
    snapshot_id="snapshot_id",
    image_id="image_id",
    volume_name="volume_name",
    volume_size="volume_size",
    volume_type="volume_type",
)

#: What is JSON in the column ``details``.
_DETAILS = Keys(
    fallback=("fallback", _optional(_GOAL)),
    renew="renew",
    force="force",
    fenced="fenced",
    moving_from="moving_from",
    zone="zone",
    growing="growing",
    refreshing="refreshing",
    doom=("doom", _optional(_DOOM)),
    replaces="replaces",
    swap_target="swap_target",
    migration="migration",
    recipe=("recipe", _optional(_RECIPE)),
    unused="unused",
    unready="unready",
    former_id="former_id",
    home=("home", _optional(_HOME)),
    write_protected="write_protected",
    guard="guard",
    surplus=("surplus", _LIST),
    asked=("asked", _optional(_ASKED)),
    others=("others", _optional(_LIST)),
    revision="revision",
    stray="stray",
    late=("late", _optional(_LATE)),
    settle_at="settle_at",
    connection=("connection", _optional(_CONNECTION)),
    link=("link", _optional(_LINK)),
    device=("device", _optional(_DEVICE)),
    secret="secret",
    address=("address", _PAIRS),
    adopted="adopted",
    nova=("nova", _optional(_MAPPING)),
    fence=("fence", _optional(_FENCE)),
    forbidden="forbidden",
    disk_xml="disk_xml",
    left_definition="left_definition",
)

_to_json = json.JSONEncoder(separators=(",", ":")).encode


def encode(row: Row) -> dict[str, Any]:
    return _COLUMNS.dump(row) | {"details": _to_json(_DETAILS.dump(row))}


def decode(columns: Mapping[str, Any]) -> Row:
    details = json.loads(columns["details"])
    return Row(**_COLUMNS.load(columns) | _DETAILS.load(details))

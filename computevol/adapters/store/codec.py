"""The stored format: each key and each word, and what it is in the code.

The keys and the words are on hosts' disks, and never change; the attributes
and members beside them may. A missing key takes its default and an unknown
one is ignored, so a private field comes and goes without a migration.
"""

from __future__ import annotations

import datetime
import json
from collections import abc
from collections.abc import Callable
from typing import Any, NamedTuple

from computevol.model import (
    ConnectionInfo,
    DeleteVolume,
    Device,
    Fence,
    Goal,
    InCinder,
    InGuest,
    InNova,
    Location,
    Mapping,
    Move,
    NewVolume,
    OnHost,
    Origin,
    Project,
    Request,
    Source,
    State,
    Swap,
    TimedOutCall,
    UnansweredCreate,
    VolumeInfo,
    limits,
)

#: What reading a damaged row raises. Its text may hold a password.
DAMAGE = (AttributeError, KeyError, RecursionError, TypeError, ValueError)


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

    def load(self, data: abc.Mapping[str, Any]) -> dict[str, Any]:
        """The value of each attribute whose key is there."""
        there, names = data.keys(), self.attributes
        values = {
            name: data[key] for key, name in names.items() if key in there
        }
        for _, name, _, load, optional in self.forms:
            if name in values and (values[name] is not None or not optional):
                values[name] = load(values[name])
        return values


def _record(cls: type, /, **keys: str | tuple[str, Form]) -> Form:
    table = Keys(**keys)
    return Form(table.dump, lambda data: _typed(cls(**table.load(data))))


def _typed(record: Any) -> Any:
    if limits.mistyped(record):
        raise TypeError
    return record


def _words(members: abc.Mapping[str, Any]) -> Form:
    words = {member: word for word, member in members.items()}
    return Form(words.__getitem__, members.__getitem__)


def _optional(form: Form) -> Form:
    return form._replace(optional=True)


def _items(data: Any) -> tuple[Any, ...]:
    plain = all(
        isinstance(each, (str, int, float, type(None))) for each in data
    )
    if not (isinstance(data, list) and plain):
        raise TypeError
    return tuple(data)


def _utc(when: datetime.datetime | str) -> datetime.datetime:
    if isinstance(when, str):  # as SQLite has it
        when = datetime.datetime.fromisoformat(when)
    return when.replace(tzinfo=datetime.timezone.utc)


_LIST = Form(list, _items)
_PAIRS = Form(list, lambda data: tuple((a, b) for a, b in data))
_MAPPING = Form(dict, lambda data: {**data})
_UTC = Form(
    lambda when: when.astimezone(datetime.timezone.utc).replace(tzinfo=None),
    _utc,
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
    {
        "reserve": UnansweredCreate.RESERVE,
        "connect": UnansweredCreate.CONNECT,
        "any": UnansweredCreate.ANY,
    }
)
_LATE = _words(
    {"connect": TimedOutCall.CONNECT, "delete": TimedOutCall.DELETE}
)
_DOOM = _words(
    {"if-held": DeleteVolume.IF_STILL_ATTACHED, "yes": DeleteVolume.YES}
)

_RECIPE = _record(
    NewVolume,
    name="name",
    size="size",
    snapshot_id="snapshot_id",
    image_id="image_id",
    volume_type="volume_type",
)
_PROJECT = _record(Project, endpoint="endpoint", project_id="project_id")
_FENCE = _record(Fence, host="host", attachment_ids=("attachment_ids", _LIST))
_CONNECTION = _record(
    ConnectionInfo, protocol="protocol", data=("data", _MAPPING)
)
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
_LOCATION = _record(
    Location,
    target="target",
    shared="shared",
    source=("source", _optional(_SOURCE)),
)
_DEVICE = _record(Device, source=("source", _SOURCE), info=("info", _MAPPING))

_NOVA = _record(
    InNova,
    ids=("ids", _LIST),
    attachments=("attachment_ids", _LIST),
    finished="finished",
    failed=("failed_ids", _LIST),
)
_MOVE = _record(
    Move,
    id="id",
    source="source",
    destination="destination",
    volumes=("volumes", _PAIRS),
    live="live",
    evacuation="evacuation",
    unready="unready",
    boot="boot",
    uptime="uptime",
)


class Part(NamedTuple):
    """One of a mapping's records, or with no name the mapping itself."""

    name: str
    cls: type
    #: What has a column of its own, and what is JSON in ``details``.
    columns: Keys
    details: Keys


_ITSELF = Part(
    "",
    Mapping,
    Keys(
        uuid="uuid",
        instance_uuid="instance_id",
        volume_id="volume_id",
        host="host",
        goal=("goal", _GOAL),
        state=("state", _STATE),
        since=("since", _UTC),
        generation="generation",
    ),
    Keys(
        adopted="adopted",
        nova=("nova", _optional(_NOVA)),
        move=("move", _optional(_MOVE)),
    ),
)
_PARTS = (
    Part(
        "request",
        Request,
        Keys(),
        Keys(
            fallback=("rollback_to", _optional(_GOAL)),
            renew="may_create_attachment",
            force="force",
            fenced="fenced",
            fence=("fence", _optional(_FENCE)),
            forbidden="forbidden",
            moving_from="moving_from",
            zone="availability_zone",
            growing="extend",
            refreshing="refresh",
            doom=("delete_volume", _optional(_DOOM)),
        ),
    ),
    Part(
        "swap",
        Swap,
        Keys(),
        Keys(
            replaces="old_volume_id",
            swap_target="target",
            migration="migrating_volume_id",
            swap_copied="copied",
        ),
    ),
    Part(
        "volume",
        VolumeInfo,
        Keys(
            multiattach="multiattach",
            delete_on_termination="delete_on_termination",
            volume_size="size",
            volume_type="type",
        ),
        Keys(
            former_id="former_id",
            home=("project", _optional(_PROJECT)),
            write_protected="read_only",
            guard="shared_targets_lock",
        ),
    ),
    Part(
        "origin",
        Origin,
        Keys(
            source_type="source_type",
            destination_type="destination_type",
            snapshot_id="snapshot_id",
            image_id="image_id",
            volume_name="name",
        ),
        Keys(
            recipe=("to_create", _optional(_RECIPE)),
            unused="unused",
            unready="creating",
        ),
    ),
    Part(
        "cinder",
        InCinder,
        Keys(attachment_id="attachment_id"),
        Keys(
            surplus=("extra_attachment_ids", _LIST),
            attachment_lost="attachment_lost",
            asked=("unanswered_create", _optional(_ASKED)),
            others=("attachment_ids_before", _optional(_LIST)),
            revision="volume_revision",
            stray="export_may_remain",
            late=("timed_out_call", _optional(_LATE)),
            settle_at="in_doubt_until",
            settle_clock=("clock", _optional(_LIST)),
        ),
    ),
    Part(
        "on_host",
        OnHost,
        Keys(),
        Keys(
            connection=("connection", _optional(_CONNECTION)),
            link=("location", _optional(_LOCATION)),
            device=("device", _optional(_DEVICE)),
        ),
    ),
    Part(
        "disk",
        InGuest,
        Keys(
            device_name="device_name",
            disk_bus="bus",
            device_type="device_type",
            serial="serial",
            alias="alias",
            boot_index="boot_index",
            tag="tag",
            read_only="read_only",
        ),
        Keys(
            secret="secret",
            address=("address", _PAIRS),
            disk_xml="xml",
            left_definition="left_definition",
            unplug_asked_at="unplug_asked_at",
            sliced="sliced",
        ),
    ),
)

_to_json = json.JSONEncoder(separators=(",", ":")).encode


def encode(mapping: Mapping) -> dict[str, Any]:
    columns = _ITSELF.columns.dump(mapping)
    details = _ITSELF.details.dump(mapping)
    for part in _PARTS:
        record = getattr(mapping, part.name)
        columns |= part.columns.dump(record)
        details |= part.details.dump(record)
    return columns | {"details": _to_json(details)}


def decode(columns: abc.Mapping[str, Any]) -> Mapping:
    if len(columns["details"]) > limits.ROW:
        raise ValueError
    columns, details = dict(columns), {**json.loads(columns["details"])}

    def load(part: Part, **records: Any) -> Any:
        values = part.columns.load(columns) | part.details.load(details)
        return _typed(part.cls(**values, **records))

    mapping: Mapping = load(
        _ITSELF, **{part.name: load(part) for part in _PARTS}
    )
    if "device" not in details and not mapping.host_is_clean:
        raise KeyError  # A detach would take it that the guest has no disk.
    return mapping

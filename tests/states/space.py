"""The states: their dimensions, their names, and which of them can be.

A state is of one instance and one volume. ``home`` is the host on which Nova
has the instance, or last had it, and ``away`` is the other.
"""

from __future__ import annotations

import dataclasses
import itertools
import random
import typing

SIDES = ("home", "away")


class Guest(typing.NamedTuple):
    """A domain, and which volume its disk is in each definition."""

    running: bool
    live: str | None
    saved: str | None
    mirror: bool = False
    persistent: bool = True


GUESTS = {
    "none": None,
    "running": Guest(True, "old", "old"),
    "running-without": Guest(True, None, None),
    "live-only": Guest(True, "old", None),
    "saved-only": Guest(True, None, "old"),
    "stopped": Guest(False, None, "old"),
    "stopped-without": Guest(False, None, None),
    "mirroring": Guest(True, "old", "old", mirror=True),
    "pivoted": Guest(True, "new", "new"),
    "pivoted-stopped": Guest(False, None, "new"),
    # Nova undefines a domain while it copies a disk.
    "mirroring-transient": Guest(True, "old", None, True, persistent=False),
    "pivoted-transient": Guest(True, "new", None, persistent=False),
}
_SWAPPING = tuple(g for g in GUESTS if g.startswith(("mirroring", "pivoted")))
_PLAIN = tuple(g for g in GUESTS if g not in _SWAPPING)
_ONE = ("bare", "home", "home-attaching", "away", "away-attaching")
_TWO = (
    "bare+bare",
    "home+bare",
    "home+home",
    "away+bare",
    "home+away",
    "home+away-attaching",
    "away+home-attaching",
)
_TYPES = ("live-migration", "migration", "resize", "evacuation")
_DEVICES = ("usual", "missing", "extra", "unexported")

#: The first value of each is the healthy one.
DIMENSIONS = {
    # The attachment that Nova's row names. An unfinished row has no
    # connection info, and names the first attachment if there is one. A new
    # row is that of a swap's new volume.
    "row": ("home", "none", "away", "bare", "deleted", "unfinished", "new"),
    "disk": ("data", "root"),
    # An unlaunched instance is in error, and its build never ended well.
    "server": (
        *("active", "stopped", "error", "shelved", "offloaded", "deleted"),
        *("unlaunched", "building"),
    ),
    "task": ("none", "stale"),
    # A volume action of Nova's that has never ended.
    "action": ("none", "detach"),
    "placed": ("yes", "no"),
    # A dead host is powered off, and its service is forced down.
    "dead": ("none", *SIDES),
    # Each is from home to away, or back.
    "migration": (
        "none",
        *map(
            ":".join,
            itertools.product(_TYPES, ("failed", "stale"), ("out", "in")),
        ),
    ),
    # The right status is the one that Cinder derives from the attachments.
    "status": (
        *("right", "available", "error", "reserved", "attaching"),
        *("detaching", "in-use", "retyping"),
    ),
    "attachments": ("home", "none", "bare", *_ONE[2:], *_TWO),
    # The new volume of a swap or a retype, and its attachment.
    "target": ("none", "unattached", "bare", "attaching", "attached"),
    "size": ("same", "grown"),
    "home": ("running", "none", *tuple(GUESTS)[2:]),
    "away": tuple(GUESTS),
    # A host usually has a device, and an export, if it has an attachment or a
    # guest that reads the volume. An unexported device has lost its export.
    "home_device": _DEVICES,
    "away_device": _DEVICES,
    # The name of home, which decides whose advice is followed first.
    "on": ("a", "b"),
    # Where the operator audits first.
    "start": ("hosts", "controller"),
    "protocol": ("iscsi", "fibre_channel", "rbd"),
    # Nova gives its disks an alias since 2024.1.
    "alias": ("no", "yes"),
}
#: These are no faults. Each state of a family has them by lot.
_BY_LOT = ("disk", "on", "start", "protocol", "alias")


@dataclasses.dataclass(frozen=True)
class State:
    row: str = "home"
    disk: str = "data"
    server: str = "active"
    task: str = "none"
    action: str = "none"
    placed: str = "yes"
    dead: str = "none"
    migration: str = "none"
    status: str = "right"
    attachments: str = "home"
    target: str = "none"
    size: str = "same"
    home: str = "running"
    away: str = "none"
    home_device: str = "usual"
    away_device: str = "usual"
    on: str = "a"
    start: str = "hosts"
    protocol: str = "iscsi"
    alias: str = "no"

    @classmethod
    def named(cls, name):
        pairs = [] if name == "healthy" else name.split(",")
        values = dict(each.partition("=")[::2] for each in pairs)
        for key, value in values.items():
            if key not in DIMENSIONS:
                raise ValueError(f"use {', '.join(DIMENSIONS)}, not {key!r}")
            if value not in DIMENSIONS[key]:
                known = ", ".join(DIMENSIONS[key])
                raise ValueError(f"{key} is one of {known}, not {value!r}")
        state = cls(**values)
        if why := impossible(state):
            raise ValueError(f"there is no such state: {why}")
        return state

    def __str__(self):
        return ",".join(map("=".join, self.faults.items())) or "healthy"

    @property
    def faults(self):
        """How it differs from the healthy state."""
        return {k: v for k, v in vars(self).items() if v != DIMENSIONS[k][0]}

    @property
    def is_simple(self):
        return len(self.faults.keys() - _BY_LOT) <= 2

    @property
    def held(self):
        """Each attachment's side, or ``bare``, and its status."""
        found = []
        for word in self.attachments.split("+"):
            side, _, status = word.partition("-")
            usual = "reserved" if side == "bare" else "attached"
            found += [] if side == "none" else [(side, status or usual)]
        return found

    @property
    def derived_status(self):
        statuses = {status for _, status in self.held}
        if "attached" in statuses:
            return "in-use"
        return min(statuses, default="available")

    def guest(self, side):
        return GUESTS[getattr(self, side)]

    def device(self, side):
        return getattr(self, f"{side}_device")

    def runs(self, side):
        return bool(self.guest(side) and self.guest(side).running)

    def attached(self, side):
        return any(side == where for where, _ in self.held)

    def reads(self, side):
        return self.runs(side) and self.guest(side).live == "old"

    def usually_connected(self, side):
        return side != self.dead and (self.attached(side) or self.reads(side))

    @property
    def has_moved(self):
        """Whether the guest in use is away, and Nova has not recorded it. In
        a cold migration, Nova changes the host before the guest starts."""
        kind = self.migration.partition(":")[0]
        return (
            kind in ("live-migration", "evacuation")
            and self.migration.endswith(":out")
            and self.runs("away")
            and not self.runs("home")
        )

    @property
    def swapping(self):
        """The sides whose guest has had the new volume open."""
        return [side for side in SIDES if getattr(self, side) in _SWAPPING]


def impossible(state):
    """Why no cloud can be in this state, or None."""
    s = state
    if s.row in (*SIDES, "bare") and not s.attached(s.row):
        return "a row that names no attachment of Cinder's is row=deleted"
    if s.row == "new" and (s.target != "attached" or s.status == "retyping"):
        return (
            "Nova writes the new volume in its row last of all, and never "
            "the id of a retype's"
        )
    if s.placed == "no" and s.server in ("stopped", "shelved"):
        return (
            "only a host stops or shelves an instance, and Nova clears the "
            "host only of one that is offloaded or has failed"
        )
    if (s.server, s.placed, s.task) == ("offloaded", "yes", "none"):
        if s.home != "none":
            return "only an unshelve's task gives such an instance a domain"
    if s.server in ("unlaunched", "building") and s.migration != "none":
        return "Nova moves no instance that has never been launched"
    if s.dead != "none" and (s.runs(s.dead) or s.device(s.dead) != "usual"):
        return "a host that is powered off has no process and no device"
    if s.status == "retyping" and s.target == "none":
        return "Cinder makes the new volume before it asks Nova to swap"
    if s.swapping and s.target in ("none", "bare"):
        return "QEMU cannot open a volume that was never exported"
    if len(s.swapping) > 1:
        return "one swap happens on one host"
    for side in SIDES:
        if s.protocol == "rbd" and s.device(side) != "usual":
            return "QEMU reaches Ceph with no device on the host"
        if s.device(side) == "unexported" and s.attached(side):
            return "the array drops an export only with its attachment"
    return None


def is_unknowable(s):
    """Whether no place says which volume the guest was switched to: its host
    is dead, or it reads a block device whose attachment is gone."""
    nameless = s.protocol != "rbd" and s.target == "unattached"
    return any(
        not s.guest(side).mirror and (nameless or side == s.dead)
        for side in s.swapping
    )


def _has_another_name(s):
    """Whether a value says nothing that the healthy one would not."""
    return (
        s.status == s.derived_status
        or (s.row == "none" and s.disk == "root")
        or any(
            s.device(side) == ("extra", "missing")[not usual]
            for side in SIDES
            for usual in [s.usually_connected(side)]
        )
    )


def _product(**varied):
    """Of these values; of all of its values, for a dimension given ``...``."""
    axes = [DIMENSIONS[k] if v is ... else v for k, v in varied.items()]
    return [dict(zip(varied, values)) for values in itertools.product(*axes)]


_RECORDS = _product(row=DIMENSIONS["row"][:-1], attachments=...)
#: Those that Nova's own failures leave most often.
_USUAL = [
    {"row": row, "attachments": attachments}
    for row, some in {
        "home": ("home", "home+away"),
        "away": ("away", "home+away"),
        "bare": ("bare",),
        "deleted": ("none",),
        "none": ("home", "none"),
    }.items()
    for attachments in some
]
_DOMAINS = ("running", "none", "stopped")
_STATUSES = DIMENSIONS["status"][:-1]

#: Each is the full product of some records, and of the dimensions that bear on
#: one another there.
FAMILIES = {
    "guest": (_RECORDS, _product(home=_PLAIN)),
    "status": (_RECORDS, _product(status=_STATUSES, home=_DOMAINS[:2])),
    "status and guest": (_USUAL, _product(status=_STATUSES, home=_PLAIN)),
    "other host": (_RECORDS, _product(home=_DOMAINS[:2], away=_DOMAINS)),
    "two guests": (_USUAL, _product(home=_PLAIN, away=_PLAIN)),
    "devices": (
        _USUAL,
        _product(home=_DOMAINS, home_device=..., away_device=...),
    ),
    "instance": (
        _USUAL,
        _product(server=..., task=..., placed=..., home=_DOMAINS),
    ),
    "instance and status": (
        _USUAL,
        _product(
            server=("offloaded", "deleted"),
            placed=...,
            status=_STATUSES,
            home=["none"],
        ),
    ),
    "dead host": (_RECORDS, _product(dead=SIDES, home=_DOMAINS[::2])),
    "dead host and instance": (
        _USUAL,
        _product(dead=SIDES, server=..., home=["none"]),
    ),
    "migration": (
        _USUAL[:4],
        _product(migration=..., home=_DOMAINS, away=_DOMAINS),
    ),
    "swap": (
        _product(row=("home", "new"), attachments=("home", "none")),
        _product(
            status=("right", "detaching", "retyping"),
            target=DIMENSIONS["target"][1:],
            home=(*_DOMAINS, *_SWAPPING),
            server=("active", "deleted"),
        ),
    ),
    "detach": (
        _USUAL,
        _product(action=["detach"], status=["detaching"], home=_PLAIN),
    ),
    "size": (_USUAL, _product(size=["grown"], home=_PLAIN)),
}


def _family(name):
    dice = random.Random(name)
    for records, others in itertools.product(*FAMILIES[name]):
        state = State(**records, **others)
        if is_listed(state):
            for key in _BY_LOT:
                value = dice.choice(DIMENSIONS[key])
                other = dataclasses.replace(state, **{key: value})
                state = other if is_listed(other) else state
            yield state


def _drawn(seed):
    """Faults of any dimensions together, a few at a time."""
    dice = random.Random(seed)
    while True:
        keys = dice.sample(list(DIMENSIONS), dice.randint(4, 10))
        state = State(**{key: dice.choice(DIMENSIONS[key]) for key in keys})
        if is_listed(state):
            yield state


def is_listed(state):
    return not (
        impossible(state) or _has_another_name(state) or is_unknowable(state)
    )


def states(drawn=300, seed=0):
    """The families, and so many more that are drawn from the whole space.
    Those with the fewest faults come first."""
    found = [state for name in FAMILIES for state in _family(name)]
    found += itertools.islice(_drawn(seed), drawn)
    return sorted(dict.fromkeys(found), key=lambda each: len(each.faults))

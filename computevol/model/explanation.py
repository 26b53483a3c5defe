"""What ``explain`` reads beside a snapshot, and what it says."""

from __future__ import annotations

import datetime
from collections import abc
from dataclasses import dataclass, field

from computevol.model.public import Finding
from computevol.model.snapshot import Snapshot

#: How what Nova or Cinder did has ended.
DONE, FAILED, UNFINISHED = "done", "failed", "unfinished"
#: The verdicts, in the order in which they are shown.
VERDICTS = WRONG, BUSY, PARTLY_SEEN, HEALTHY = (
    "wrong",
    "busy",
    "partly-seen",
    "healthy",
)


@dataclass(frozen=True)
class Happening:
    """An action or a migration of Nova's, a message of Cinder's, or a change
    that computevol made."""

    #: In UTC. For Nova's, when it began.
    at: datetime.datetime
    #: ``nova``, ``cinder`` or ``computevol``.
    source: str
    action: str
    #: Such as ``done``, ``failed`` or ``unfinished``, or an :class:`Outcome`.
    outcome: str
    instance_id: str | None = None
    #: Nova does not record which volume an action was about.
    volume_id: str | None = None
    host: str | None = None
    #: A Keystone user's id, or the account that ran computevol.
    who: str | None = None
    request_id: str | None = None
    detail: str | None = None
    #: What the places held before a change of computevol's.
    before: abc.Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Server:
    """An instance of Nova's, as a person knows it."""

    id: str
    name: str | None = None
    project_id: str | None = None
    user_id: str | None = None
    vm_state: str | None = None


@dataclass(frozen=True)
class Reading:
    """A snapshot, and what was read with it that no finding turns on."""

    #: The machine that read it.
    machine: str
    at: datetime.datetime
    snapshot: Snapshot
    #: The instances and volumes whose findings did not stand a second look.
    changing: tuple[tuple[str | None, str | None], ...] = ()
    servers: abc.Mapping[str, Server] = field(default_factory=dict)
    #: The instances and volumes whose past was asked for.
    traced: frozenset[str] = frozenset()
    happenings: tuple[Happening, ...] = ()
    #: Why each source of names or of the past could not be read.
    unread: abc.Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Entry:
    """One volume of one instance, or either of them alone."""

    instance_id: str | None
    volume_id: str | None
    #: ``wrong``, ``busy``, ``partly-seen`` or ``healthy``.
    verdict: str
    message: str
    #: The machine that read the places, and when.
    seen_from: str
    seen_at: datetime.datetime
    #: As ``audit`` has it, with the risk, the next command and its host.
    finding: Finding | None = None
    #: What the ``store``, ``cinder``, the ``host`` and the ``guest`` say.
    places: abc.Mapping[str, str] = field(default_factory=dict)
    #: Whether each has the volume for the instance; None if it cannot say.
    has_it: abc.Mapping[str, bool | None] = field(default_factory=dict)
    #: Those of them that are at odds with the rest.
    disagree: tuple[str, ...] = ()
    #: Why each place, or source of the history, could not be seen.
    unseen: abc.Mapping[str, str] = field(default_factory=dict)
    instance_name: str | None = None
    instance_state: str | None = None
    instance_host: str | None = None
    volume_name: str | None = None
    project_id: str | None = None
    user_id: str | None = None
    #: What most likely happened, and when.
    cause: str | None = None
    #: Oldest first.
    history: tuple[Happening, ...] = ()

    @property
    def is_of_a_place(self) -> bool:
        """Whether it only says that a whole place could not be read."""
        named = self.instance_id or self.volume_id
        return self.verdict == PARTLY_SEEN and not named


@dataclass(frozen=True)
class Explanation:
    """What :meth:`VolumeManager.explain` returns."""

    #: The worst first.
    entries: tuple[Entry, ...] = ()
    # What they were made from, with no secret, for ``--save``.
    _readings: tuple[Reading, ...] = field(
        default=(), repr=False, compare=False
    )

    @property
    def findings(self) -> list[Finding]:
        return [each.finding for each in self.entries if each.finding]

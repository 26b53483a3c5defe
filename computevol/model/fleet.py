"""What passes between the three steps of a fleet's audit.

None of it holds a secret. Connection info travels as an *address*: the JSON
text of only those details that say where the volume is.
"""

from __future__ import annotations

from collections import abc
from dataclasses import dataclass, field

from computevol.model.guest import Domain
from computevol.model.snapshot import Snapshot


@dataclass(frozen=True)
class Questions:
    """From the controller to one host."""

    #: Tells this audit from any other.
    run: str
    host_name: str
    #: The instances on which Nova and Cinder agree, with the addresses that
    #: they have for each volume.
    expected: abc.Mapping[str, abc.Mapping[str, tuple[str, ...]]] = field(
        default_factory=dict
    )
    #: Those of the host's other rows and attachments.
    addresses: tuple[str, ...] = ()
    #: The instances that may have missed an extend.
    to_measure: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Answers:
    """From a host to the controller."""

    run: str
    #: Its guests, devices and mappings, less what is as expected.
    snapshot: Snapshot
    #: The domains that are, without their disks.
    in_order: tuple[Domain, ...] = ()
    #: The instances that were expected, and have no domain.
    missing: frozenset[str] = frozenset()
    #: The instances of which computevol was changing a volume.
    busy: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Doubts:
    """What Nova and Cinder do not plainly agree on, in a cell or on a host."""

    instance_ids: frozenset[str] = frozenset()
    volume_ids: frozenset[str] = frozenset()


@dataclass(frozen=True)
class HostRecord:
    #: None if no cell that could be read has the host.
    cell: str | None = None
    volumes: int = 0
    doubts: Doubts = Doubts()


@dataclass(frozen=True)
class Records:
    """What the controller keeps of its reading, until the hosts answer."""

    run: str
    hosts: abc.Mapping[str, HostRecord] = field(default_factory=dict)
    cells: abc.Mapping[str, Doubts] = field(default_factory=dict)
    #: Why each cell that could not be read could not.
    unread_cells: abc.Mapping[str, str] = field(default_factory=dict)
    #: The same of Cinder, or of the list of cells. Then nothing is judged.
    unread: abc.Mapping[str, str] = field(default_factory=dict)
    #: For each instance and volume, a text that changes whenever it does.
    marks: abc.Mapping[str, str] = field(default_factory=dict)

"""What the function of a finding returns, and what its row says."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from computevol.model import Remedy
from computevol.policy.diagnosis.pairs import Pair, Pairs

#: The worst first.
RISKS = {
    "data": "the guest's data, or another tenant's, can be lost or read",
    "unknown": "a place could not be read, so anything may be wrong there",
    "stuck": "the volume cannot be used as it should be",
    "leak": "something is held that nobody uses",
}


@dataclass(frozen=True)
class Problem:
    #: The evidence, in words.
    detail: str = ""
    #: What repair does. Failing that, ``command`` is what a person runs, less
    #: the program's name. With neither, a person must choose.
    remedy: Remedy | None = None
    command: str | None = None
    #: What that person must know, as we cannot prove it. It makes the command
    #: a dry run.
    only_if: str = ""
    #: Seen from afar, it is known that the host's repair would leave it.
    for_a_person: bool = False
    #: A detach of this very volume is on record, so repair may unplug.
    detach_on_record: bool = False
    #: The status from which repair returns the volume to ``in-use``.
    stuck_status: str | None = None
    #: The volume, if the problem is of no instance.
    volume_id: str | None = None


@dataclass(frozen=True)
class Kind:
    name: str
    risk: str
    #: What is wrong, and what mends it. The manual's table shows both.
    meaning: str
    mends: str
    #: Judges one instance and one volume.
    of_pair: Callable[[Pair], Problem | None] | None = None
    #: Judges what belongs to no instance.
    of_all: Callable[[Pairs], Iterable[Problem]] | None = None
    #: Whether Nova's database and Cinder alone can show it.
    from_afar: bool = False

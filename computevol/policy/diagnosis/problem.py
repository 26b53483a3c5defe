"""What the function of a finding returns, and what its row says."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Optional

from computevol.model import Age, ConnectionInfo, Remedy
from computevol.model.corrections import Correction
from computevol.policy.diagnosis.pair import Pair
from computevol.policy.diagnosis.pairs import Pairs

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
    #: What repair does, after these corrections.
    remedy: Remedy | None = None
    corrections: tuple[Correction, ...] = ()
    #: What a person runs. By default, repair.
    command: str | None = None
    #: What that person must know, as we cannot prove it. The command is then
    #: printed in a form that changes nothing, and repair acts only when the
    #: finding is confirmed.
    only_if: str = ""
    #: What to run if that does not hold, and no other finding will say.
    otherwise: str = ""
    #: Where the command is to run, if not on the instance's host.
    host: str | None = None
    #: It needs no host.
    anywhere: bool = False
    #: The command has Nova use all of the instance's volumes.
    comes_last: bool = False
    #: The host that the command takes for fenced, as Nova has it down.
    fences: str | None = None
    #: Of the work that never ended.
    age: Age | None = None
    #: A detach of this very volume is on record, so repair may unplug.
    detach_on_record: bool = False
    #: The volume that is meant, if there is no pair or it is not the pair's.
    volume_id: str | None = None
    #: The reservation that a release means.
    attachment_id: str | None = None
    #: The device or the mount that is meant, if it is nobody's.
    device: ConnectionInfo | None = None
    #: The instance that is meant, if there is no pair.
    instance_id: str | None = None
    #: The volumes of a swap, all of which repair goes on with. The
    #: command names the first, which Nova's row has.
    related: tuple[str, ...] = ()


OfPair = Callable[[Pair], Optional[Problem]]
OfAll = Callable[[Pairs], Iterable[Problem]]


@dataclass(frozen=True)
class Kind:
    name: str
    risk: str
    #: What is wrong, and what mends it. The manual's table shows both.
    meaning: str
    mends: str
    #: Judges one instance and one volume.
    of_pair: OfPair | None = None
    #: Judges what belongs to no instance.
    of_all: OfAll | None = None
    #: Whether Nova's database and Cinder alone can show it.
    from_afar: bool = False


class Table(list[Kind]):
    def row(
        self,
        name: str,
        risk: str,
        meaning: str,
        mends: str,
        *,
        of_all: OfAll | None = None,
        from_afar: bool = False,
    ) -> Callable[[OfPair], OfPair]:
        def add(judge: OfPair) -> OfPair:
            self.append(
                Kind(name, risk, meaning, mends, judge, of_all, from_afar)
            )
            return judge

        return add

"""An instance, a volume or both, as one reading has them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Optional

from computevol.model import Domain, Finding, NovaInstance, Snapshot, Volume
from computevol.model.explanation import (
    BUSY,
    HEALTHY,
    PARTLY_SEEN,
    WRONG,
    Reading,
)
from computevol.policy import instances, statuses
from computevol.policy.diagnosis.pair import Pair
from computevol.policy.explanation import sides

Ids = tuple[Optional[str], Optional[str]]


@dataclass(frozen=True)
class View:
    reading: Reading
    ids: Ids
    #: None unless a place has that volume for that instance.
    pair: Pair | None = None

    @property
    def snapshot(self) -> Snapshot:
        return self.reading.snapshot

    @property
    def instance(self) -> NovaInstance | None:
        return self.snapshot.instances.get(self.ids[0] or "")

    @property
    def domain(self) -> Domain | None:
        return self.snapshot.domains.get(self.ids[0] or "")

    @property
    def volume(self) -> Volume | None:
        return self.snapshot.volumes.get(self.ids[1] or "")

    @property
    def home(self) -> str | None:
        """The host that should have the guest, as far as is known."""
        if instance := self.instance:
            return None if instance.deleted else instance.host
        if self.domain or (self.pair and self.pair.mappings):
            return self.snapshot.host_name
        completed = self.volume.attachments if self.volume else ()
        hosts = (
            a.host for a in completed if self.ids[0] in (a.instance_id, None)
        )
        return next(hosts, None)

    def worth(self) -> tuple[bool, bool, bool, float]:
        """The guest's own host sees the most, and the cell the next most."""
        host = self.snapshot.host_name
        at_home = host is not None and host == self.home
        return (
            self.pair is not None,
            at_home,
            host is None,
            self.snapshot.taken_at,
        )

    def state(self) -> str | None:
        if instance := self.instance:
            if instance.deleted:
                return "deleted"
            states = filter(None, (instance.vm_state, instance.task_state))
            return ", ".join(states) or None
        if domain := self.domain:
            return "running" if domain.running else "shut off"
        return None

    def sides(self) -> sides.Sides:
        if self.pair:
            return sides.of_pair(self.pair, self.volume)
        volume_id = self.ids[1]
        return sides.of_volume(self.snapshot, volume_id) if volume_id else {}

    def unseen(self) -> dict[str, str]:
        found, home = dict(self.snapshot.unread), self.home
        if home and home != self.snapshot.host_name:
            why = f"only {home} can read it"
            # Another host's view has places of those names.
            local = self.pair is not None and not self.pair.from_afar
            places = [f"the guest on {home}"] if local else ["host", "guest"]
            found |= dict.fromkeys(places, why)
        return found

    def verdict(
        self, finding: Finding | None, shared: str | None
    ) -> tuple[str, str]:
        """And the same in words."""
        if finding:
            known = finding.risk != "unknown"
            return WRONG if known else PARTLY_SEEN, finding.message
        if shared:
            return BUSY, f"it is not judged until {shared} is mended"
        if work := self._work():
            return BUSY, f"{work}. It is not judged until that is over"
        if unread := " and ".join(self.snapshot.unread):
            return PARTLY_SEEN, f"it is not judged, with the {unread} unknown"
        pair, home = self.pair, self.home
        if self.unseen():
            return PARTLY_SEEN, (
                f"nothing is wrong in what {self.reading.machine} can see; "
                f"only {home} can show the guest and the host"
            )
        if pair is None:
            return self._verdict_alone()
        if pair.recorded is None:
            return PARTLY_SEEN, "no mapping here owns it, so it is not judged"
        if pair.from_afar or not home:
            return HEALTHY, "it is kept for an instance that is on no host"
        return HEALTHY, "all four places agree"

    def _verdict_alone(self) -> tuple[str, str]:
        volume_id, volume = self.ids[1], self.volume
        if volume_id is None:
            return HEALTHY, "it has no volume in any place"
        if self.snapshot.attachments.get(volume_id):
            return PARTLY_SEEN, "its holder is not an instance known here"
        if volume and volume.status != "available":
            return PARTLY_SEEN, (
                f"no instance has it, and Cinder's log says why it is "
                f"{volume.status}"
            )
        return HEALTHY, "no instance has it"

    def _work(self) -> str | None:
        instance, volume = self.instance, self.volume
        if instance and (why := instances.at_work(instance, self.domain)):
            return f"Nova is at work on the instance: {why}"
        if self.ids in self.reading.changing:
            return "something was changing it while it was read"
        if volume and statuses.has_job(volume):
            job = "migrating" if volume.migrating else volume.status
            return f"Cinder is at work on the volume, which is {job}"
        if volume and volume.status in ("attaching", "detaching"):
            return f"the volume is {volume.status}, and may be about to settle"
        return None

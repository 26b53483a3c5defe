"""A detach that finds no mapping: what may it take?"""

from __future__ import annotations

from computevol import rows
from computevol.intents import adoption, common, fencing, nova
from computevol.job import Job
from computevol.model import (
    NOBODY,
    Asked,
    Attachment,
    Goal,
    Row,
    State,
    Volume,
)
from computevol.model.errors import (
    Conflict,
    InvalidRequest,
    NotFound,
    Unavailable,
)
from computevol.runner import Run

# Cinder names the host of an attachment only once it is completed.
_UNNAMED = "another host"


def root_disk(*, novas: bool = False) -> Conflict:
    if novas:
        return Conflict(
            "this is the instance's root disk, without which Nova cannot "
            "start it; stop the guest and run volume-refresh, or delete the "
            "instance through Nova"
        )
    return Conflict(
        "this is the instance's root disk; remove the domain first, and then "
        "run instance-teardown"
    )


def claim(
    job: Job, siblings: list[Row], named: str | None, fenced: str | None
) -> Run | str | None:
    """A run that cleans up, or else perhaps a warning.

    ``named`` is the attachment that the caller means.
    """
    for row in siblings:
        if job.volume_id in row.held:
            raise adoption.not_a_volume(job, row.volume_id)
    scene = _Scene(job, siblings, named, fenced)
    if named and not scene.is_current(named):
        if scene.outage:
            raise scene.outage
        return _stray(job, scene.blank, scene.free, named)
    found = scene.rebuild()
    here = scene.connected_here()
    traces = bool(here or found.disk or found.row.nova or found.row.connection)
    scene.refuse_a_guess(found)
    take = scene.to_release(found, here, traces)
    row = scene.with_attachments(found, take)
    forced = job.force and scene.listed is not None
    if not (traces or row.held or forced or scene.on_fenced_host):
        return scene.warning()
    taken = {other.device_name for other in siblings if not other.is_debt}
    name = None if row.device_name in taken else row.device_name
    row = row.but(goal=Goal.GONE, state=State.DETACHING, device_name=name)
    return Run(job, None, row)


class _Scene:
    """What the guest, Nova, Cinder and the other hosts' rows show."""

    def __init__(
        self,
        job: Job,
        siblings: list[Row],
        named: str | None,
        fenced: str | None,
    ) -> None:
        self.job, self.siblings = job, siblings
        self.named, self.fenced = named, fenced
        self.domain = common.domain_of(job)
        self.instance = nova.consult(job, self.domain)
        blank = rows.new_row(job.parts, job.instance_id, job.volume_id)
        row = nova.leftover(self.instance, job.volume_id) or blank
        self.row = row.but(uuid=blank.uuid, host=blank.host, force=job.force)
        #: The volume's attachments. None if ``trouble`` says why not.
        self.listed: tuple[Attachment, ...] | None = None
        self.volume: Volume | None = None
        #: Whether the fenced host has anything of the instance's volume.
        self.on_fenced_host = False
        self.trouble: NotFound | Unavailable | None = None
        job.share(job.volume_id, None)
        try:
            self._read_cinder()
        except (NotFound, Unavailable) as error:
            self.trouble = error
        self.blank = blank.but(home=self.row.home)
        self.everywhere = job.parts.store.rows(volume_id=job.volume_id)
        owned = {each for other in self.everywhere for each in other.held}
        listed: tuple[Attachment, ...] = self.listed or ()
        #: The instance's attachments that no row holds.
        self.free = [
            each
            for each in listed
            if each.instance_id == job.instance_id and each.id not in owned
        ]

    def _read_cinder(self) -> None:
        self.volume = volume = adoption.volume_of(self.job)
        self.row = rows.with_volume(self.job.parts, self.row, volume)
        self.listed = adoption.listing(self.job, self.row)
        if not self.listed and nova.half_way(self.job, self.row, volume):
            self.row = self.row.but(force=True)

    @property
    def outage(self) -> Unavailable | None:
        return self.trouble if isinstance(self.trouble, Unavailable) else None

    def is_current(self, named: str) -> bool:
        """Whether it is that attachment, and no newer one, that is used."""
        if named in self.row.held:
            return True
        newer = self.row.nova or common.live_row(self.job, self.everywhere)
        return not newer and any(each.id == named for each in self.free)

    def connected_here(self) -> list[Attachment]:
        """Those tied to this host first, then those that may be its own."""
        connected = [
            a for a in self.free if a.connected and a.here is not False
        ]
        tied = [a for a in connected if a.here or a.id in self.row.held]
        if not (self.domain or self.named or self.row.nova):
            return tied
        return tied + [
            each
            for each in connected
            if each.here is None and each not in tied
        ]

    def rebuild(self) -> adoption.Found:
        disks = adoption.unclaimed(self.job, self.domain, self.siblings)
        here = None if self.outage else self.connected_here()
        # Its export is to go, or the caller has said that it is nobody's.
        any_device = (
            self.job.force
            or self.row.stray
            or self.job.instance_id == NOBODY
            or any(not each.connected for each in self.free)
        )
        found = nova.rebuild(
            *(self.job, self.row, self.domain, disks, here, self.instance),
            any_device=any_device,
            volume=self.volume,
        )
        novas = self.instance is not None and not self.instance.deleted
        if found.row.boot_index == 0 and (found.disk or novas):
            raise root_disk(novas=novas)
        return found

    def to_release(
        self, found: adoption.Found, here: list[Attachment], traces: bool
    ) -> list[Attachment]:
        """Refuses if the request seems to be meant for another host."""
        away = self._away(here)
        if away is None:
            self._refuse_unplaced(here)
            return here + self._bare()
        meant_here = traces and self.named in (None, *(a.id for a in here))
        if not meant_here or self._nova_needs_its_row(found):
            raise Conflict(
                f"the instance has this volume on {away}; run the command "
                f"there, or add --fenced {away.replace(_UNNAMED, 'HOST')} "
                "if that host is down for certain"
            )
        return here

    def _nova_needs_its_row(self, found: adoption.Found) -> bool:
        """Whether the guest may be running on the other host, as after a
        live migration that failed late."""
        if not self.row.nova or not self.row.nova["ids"]:
            return False
        if self.domain is None:
            return True
        return found.disk not in self.domain.live and any(
            each.here is False
            for each in self.free
            if each.id in self.row.held
        )

    def _refuse_unplaced(self, here: list[Attachment]) -> None:
        """With no domain here, only Cinder can show where the guest is."""
        if self.domain or self.named or self.fenced:
            return
        alive = self.instance is not None and not self.instance.deleted
        if self.outage and alive:
            raise self.outage
        for each in here:
            if each.here is None and alive:
                raise Conflict(
                    "there is no domain here, and Cinder does not say which "
                    "host has the volume; if the guest runs nowhere, add "
                    f"--attachment {each.id}"
                )

    def _away(self, here: list[Attachment]) -> str | None:
        """Another host on which the instance may be using the volume."""
        job, fenced = self.job, self.fenced
        hosts = [
            other.host
            for other in self.everywhere
            if other.instance_id == job.instance_id
            and other.host != job.parts.host_name
            and not other.fenced
            # A debt may have yet to find the attachment that it asked for.
            and (other.asked is Asked.CONNECT or not other.is_debt)
        ]
        others = [a for a in self.free if a.connected and a not in here]
        if fenced and any(each.host is None for each in others):
            named = adoption.listing(job, self.row, fenced)
            others = [a for a in named if a.id in {o.id for o in others}]
        hosts += [each.host or _UNNAMED for each in others]
        self.on_fenced_host = fenced is not None and (
            fenced in hosts
            or any(
                (r.host, r.instance_id) == (fenced, job.instance_id)
                and not r.fenced
                for r in self.everywhere
            )
        )
        return next((host for host in hosts if host != fenced), None)

    def _bare(self) -> list[Attachment]:
        """Reservations, which Cinder ties to no host."""
        bare = [each for each in self.free if not each.connected]
        sure = self.named or self.fenced or self.row.nova or self.job.force
        if bare and not (self.domain or sure):
            raise Conflict(
                "the volume is reserved for the instance, which has no domain "
                "here and may be shelved or on its way to another host; to "
                f"release it all the same, add --attachment {bare[0].id}"
            )
        return bare

    def with_attachments(
        self, found: adoption.Found, take: list[Attachment]
    ) -> Row:
        row = found.row
        if self.fenced:
            row = row.but(fence=fencing.fence(self.job, row, self.fenced))
        if self.trouble and (found.disk or row.nova):
            # Cinder's part is found out when it is due.
            return row.but(asked=Asked.ANY, attachment_id=None, surplus=())
        return adoption.holding(row, take)

    def refuse_a_guess(self, found: adoption.Found) -> None:
        row = found.row
        if disk := found.doubtful:
            why = f" ({self.trouble})" if self.trouble else ""
            raise Conflict(
                f"the guest's disk {disk.target} has the serial {disk.serial} "
                f"and the source {disk.source}, and so cannot be tied to this "
                f"volume, nor ruled out{why}; run audit {row.instance_id}, "
                "and remove the disk by hand if it is this volume"
            )
        if self.outage and not (found.disk or row.nova):
            raise self.outage

    def warning(self) -> str | None:
        job = self.job
        if self.listed is None:
            look = job.parts.guest.look
            if not self.domain and job.patiently(lambda: look(job.volume_id)):
                raise InvalidRequest(
                    f"{job.volume_id} is a domain, and no volume; give the "
                    "instance first"
                )
            return (
                f"nobody knows volume {job.volume_id}: it may have been "
                "deleted, or the id is wrong or another project's"
            )
        if holders := sorted({str(each.instance_id) for each in self.listed}):
            return f"the volume is attached to {', '.join(holders)}"
        if self.domain is None:
            return f"there is no domain {job.instance_id} here"
        return None


def _stray(
    job: Job, row: Row, free: list[Attachment], named: str
) -> Run | str:
    """The named attachment is not the one that the instance uses here."""
    found = next((each for each in free if each.id == named), None)
    if found is None:
        return (
            f"attachment {named} is gone, or is not this instance's of this "
            "volume on this host; nothing else was touched"
        )
    if found.connected:
        raise Conflict(
            f"attachment {named} is connected, and deleting it could cut off "
            "the one in use; detach the volume altogether"
        )
    debt = row.but(state=State.RELEASING, attachment_id=named)
    return Run(job, None, debt)

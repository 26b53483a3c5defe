"""reserve, connect and attach."""

from __future__ import annotations

import dataclasses
from typing import Any

from computevol import ownership, results, rows
from computevol.intents import adoption, common, fencing, nova, rights
from computevol.job import Job
from computevol.model import (
    LADDER,
    Asked,
    BlockDeviceMapping,
    Domain,
    Goal,
    NewVolume,
    Observation,
    Result,
    Row,
    State,
    Step,
    Volume,
)
from computevol.model.errors import (
    ComputeVolError,
    Conflict,
    NotFound,
    Taken,
    Unavailable,
)
from computevol.policy import naming
from computevol.runner import Run

# In these the volume has attachments that its own record does not list.
_UNLISTED = ("reserved", "attaching")
# What a mapping keeps when its instance moves to another host.
_CARRIED = (
    "device_name",
    "disk_bus",
    "serial",
    "alias",
    "boot_index",
    "tag",
    "volume_name",
    "read_only",
    "delete_on_termination",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Wish:
    goal: Goal
    #: The fields of the mapping that the caller has given a value.
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    zone: str | None = None
    recipe: NewVolume | None = None
    moving_from: str | None = None
    carried: BlockDeviceMapping | None = None
    fenced: bool = False
    #: In a call for many volumes: this one's name, and the names of the rest.
    suggested: str | None = None
    spoken_for: frozenset[str] = frozenset()


def rise(job: Job, wish: Wish) -> Result:
    parts = job.parts
    home = job.patiently(lambda: parts.cinder.check(job.call))
    everywhere = common.pay_debts(job)
    siblings = common.instance_rows(job)
    if wish.recipe:
        for made in siblings:
            whole = not (
                made.recipe or made.replaces or made.goal is Goal.GONE
            )
            if whole and made.volume_name == wish.recipe.name:
                job.unlock()
                job.volume_id = made.volume_id
                return rise(job, dataclasses.replace(wish, recipe=None))
    domain = common.domain_of(job)
    if domain is None and wish.goal is Goal.ATTACHED:
        raise NotFound(
            f"there is no domain {job.instance_id} on {parts.host_name}; "
            "check the id, and the host"
        )
    nova.refuse_if_owned(job, domain)
    common.refuse_mid_swap(job, siblings)
    if row := common.live_row(job, siblings):
        rights.check(job, row.home, None if row.recipe else row.volume_id)
        return _resume(job, wish, row, domain, everywhere)

    row = rows.new_row(parts, job.instance_id, job.volume_id).but(
        goal=wish.goal,
        fallback=Goal.GONE,
        renew=True,
        home=home,
        zone=wish.zone,
    )
    seen = Observation()
    if wish.recipe:
        rights.check(job, home, None)
        row = _to_create(row, wish.recipe)
    else:
        volume = adoption.volume_of(job)
        rights.check(job, volume.home, None)
        check_volume(job, wish, volume, everywhere)
        row = rows.with_volume(parts, row, volume)
        if adoption.may_exist(job, volume, domain):
            row = adoption.for_attach(job, row, domain, siblings)
            _refuse_other_options(row if row.device_name else None, wish)
        elif wish.goal is not Goal.RESERVED and not (
            wish.moving_from or volume.status in _UNLISTED
        ):
            # Enough is known to find a lost reply's attachment afterwards.
            row = row.but(asked=Asked.CONNECT, revision=volume.revision)
            seen = seen.but(attachments=volume.attachments)
        if row.device_name is None:
            alias = naming.free_alias(row.volume_id, domain, siblings)
            row = row.but(alias=alias)
    row = _moved(job, wish, row, everywhere).but(**wish.options)
    seen = seen.but(guest=ownership.view(parts.host, row, domain))
    run = _record_with_name(Run(job, None, row, seen), wish, domain, siblings)
    return results.conclude(run.go(), wish.goal, results.words_for(wish.goal))


def plan_names(
    job: Job, ids: list[str], options: dict[str, Any]
) -> dict[str, str]:
    """A name for each new volume, so that they come in the order asked."""
    if len(ids) < 2:
        return {}
    try:
        siblings = common.instance_rows(job)
        domain = job.parts.guest.look(job.instance_id)
    except ComputeVolError:
        return {}  # each volume's own job retries, and reports
    taken = naming.names_in_use(domain, siblings)
    free = naming.free_names(options.get("disk_bus", "virtio"), taken)
    known = {row.volume_id for row in siblings if not row.is_debt}
    return {volume: next(free) for volume in ids if volume not in known}


def _to_create(row: Row, recipe: NewVolume) -> Row:
    copied = "snapshot" if recipe.snapshot_id else recipe.image_id and "image"
    return row.but(
        recipe=recipe,
        unused=True,
        volume_name=recipe.name,
        source_type=copied or "blank",
        snapshot_id=recipe.snapshot_id,
        image_id=recipe.image_id,
    )


def check_volume(
    job: Job, wish: Wish, volume: Volume, everywhere: list[Row]
) -> None:
    """The checks that Cinder does not make."""
    zone = wish.zone or job.parts.zone
    if not job.parts.cross_az_attach and volume.zone != zone:
        raise Conflict(
            f"the volume is in availability zone {volume.zone} and the "
            f"instance in {zone}; use a volume of the instance's zone, or set "
            "[cinder] cross_az_attach"
        )
    _check_holders(job, wish, volume.multiattach, everywhere)


def _check_holders(
    job: Job, wish: Wish, multiattach: bool, everywhere: list[Row]
) -> None:
    for other in everywhere:
        if other.fenced:
            continue
        if other.is_debt:
            _refuse_beside_force(job, other)
        elif other.instance_id != job.instance_id:
            if not multiattach:
                raise Conflict(
                    f"instance {other.instance_id} on {other.host} has this "
                    "volume, which is not multiattach; detach it there first"
                )
        elif other.host not in (job.parts.host_name, wish.moving_from):
            raise Conflict(
                f"the instance has this volume on {other.host}; detach it "
                "there, or pass moving_from if the instance is moving"
            )


def _refuse_beside_force(job: Job, debt: Row) -> None:
    """A forced detach can drop the whole target. Its attachment keeps other
    instances off until then, but not its own on another host."""
    away = debt.host != job.parts.host_name
    if debt.force and away and debt.instance_id == job.instance_id:
        raise Unavailable(
            f"a forced detach of this volume on {debt.host} must end first; "
            "run recover there or, if that host is down for certain, run "
            f"volume-detach --fenced {debt.host} here"
        )


def _moved(job: Job, wish: Wish, row: Row, everywhere: list[Row]) -> Row:
    """The row of an instance that comes from another host."""
    if wish.moving_from is None:
        return row
    source = wish.carried or next(
        (
            other
            for other in reversed(everywhere)
            if (other.host, other.instance_id)
            == (wish.moving_from, job.instance_id)
        ),
        None,
    )
    row = row.but(moving_from=wish.moving_from)
    if source and row.generation == 0 and row.device_name is None:
        row = row.but(**{name: getattr(source, name) for name in _CARRIED})
    if wish.fenced:
        fence = fencing.fence(job, row, wish.moving_from, wish.carried)
        row = row.but(fence=fence)
    return row


def _record_with_name(
    run: Run, wish: Wish, domain: Domain | None, siblings: list[Row]
) -> Run:
    """The store lets one row have a name; the loser takes the next."""
    row = run.row
    named = row.device_name
    others = [each for each in siblings if each.uuid != row.uuid]
    taken = naming.names_in_use(domain, others)
    guest = run.seen.guest
    ours = guest and (guest.live or guest.saved or guest.image)
    in_use = Conflict(
        f"the instance already has a disk at {named}; choose another device "
        "name, or leave it out"
    )
    arrived = domain and any(d.serial == row.serial for d in domain.disks)
    if named in taken and not (ours or arrived):
        raise in_use
    while True:
        if named is None:
            root = row.boot_index == 0
            first = wish.suggested if wish.suggested not in taken else None
            free = naming.free_names(
                row.disk_bus, taken | wish.spoken_for, root=root
            )
            run.row = row.but(device_name=first or next(free))
        try:
            return common.record(run)
        except Taken:
            now = common.instance_rows(run.job)
            if named or common.live_row(run.job, now) not in (
                None,
                run.stored,
            ):
                raise in_use from None
            taken |= naming.names_in_use(None, now) | {
                str(run.row.device_name)
            }


def _refuse_other_options(row: Row | None, wish: Wish) -> None:
    for name, value in wish.options.items():
        if row is None or (row.adopted and name in _UNSEEN):
            continue
        if getattr(row, name) != value:
            raise Conflict(
                f"the instance has this volume with {name}="
                f"{getattr(row, name)!r}, not {value!r}; repeat the first "
                "request, or detach the volume first"
            )


# A disk that is found in a guest does not show these.
_UNSEEN = ("tag", "delete_on_termination")


def _resume(
    job: Job,
    wish: Wish,
    row: Row,
    domain: Domain | None,
    everywhere: list[Row],
) -> Result:
    """The instance has a mapping: go on with it, raise it, or check it."""
    parts, words = job.parts, results.words_for(wish.goal)
    higher = LADDER.index(wish.goal) > LADDER.index(row.goal)
    if not (higher and row.goal is Goal.RESERVED):
        _refuse_other_options(row, wish)
    elif row.read_only and wish.options.get("read_only") is False:
        _refuse_other_options(row, wish)  # Cinder's attachment says so too
    if wish.goal is Goal.RESERVED and row.goal is not Goal.RESERVED:
        if row.attachment_id and not wish.fenced:
            return results.result(job, words.already, row)
    new = row.but(
        state=State.ATTACHING if row.at_rest else row.state,
        renew=True,
        forbidden=False,
    )
    if higher:
        new = new.but(goal=wish.goal, fallback=row.fallback or row.goal)
    elif domain is None and row.goal is Goal.ATTACHED and row.at_rest:
        new = new.but(goal=Goal.CONNECTED)  # it is about to be defined anew
    if higher and row.goal is Goal.RESERVED:
        moving_from = wish.moving_from or row.moving_from
        moving = dataclasses.replace(
            wish, moving_from=moving_from, zone=wish.zone or row.zone
        )
        if parts.cross_az_attach or row.recipe:
            _check_holders(job, moving, row.multiattach, everywhere)
        else:
            check_volume(job, moving, adoption.volume_of(job), everywhere)
        new = _moved(job, wish, new, everywhere)
        # The name was a guess, made before the domain or its bus was known.
        bus = wish.options.get("disk_bus", row.disk_bus)
        clash = domain and any(
            naming.device_name(disk.target) == row.device_name
            and disk.serial != row.serial
            for disk in domain.disks
        )
        if bus != row.disk_bus or clash:
            new = new.but(device_name=None, address=())
        new = new.but(zone=moving.zone, **wish.options)
    elif wish.fenced:
        new = _moved(job, wish, new, everywhere)
    guest = ownership.view(parts.host, new, domain)
    run = Run(job, row, new, Observation(guest=guest))
    if higher and row.goal is Goal.RESERVED:
        _record_with_name(run, wish, domain, common.instance_rows(job))
    elif higher or wish.fenced:
        common.record(run)
    run.go()
    blind = run.seen.failed is Step.LOOK_AT_CINDER and not run.recorded
    if blind and row.state is State.ATTACHED and guest.has_disk:
        note = f"the guest has the disk; Cinder was not checked: {run.error}"
        return results.result(job, words.already, row, message=note)
    return results.conclude(run, new.goal, words, was=row)

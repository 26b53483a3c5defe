"""What a survey shows to be wrong, and how it is mended."""

from __future__ import annotations

import dataclasses
import enum
import shlex
from collections.abc import Iterator

from computevol import ownership
from computevol.audit.survey import STUCK, Pair, Survey
from computevol.intents import nova
from computevol.model import NOBODY, Attachment, Goal, Row, State
from computevol.model.errors import ComputeVolError
from computevol.policy.identity import bears

_MAY_LOSE_DISK = "the running guest is to lose the disk"
_NOBODY_USES = (
    "no other cell or service, such as Zun or cinder-backup, uses it"
)
# What says where a volume is, beside the link's target.
_WHERE = ("hosts", "ports", "auth_username", "secret_uuid")


class Remedy(enum.Enum):
    """What repair does. Each one starts the planner from another row."""

    FINISH = "finish what was asked"
    RESTORE = "make all four places hold the volume"
    REBUILD = "rebuild the mapping from the guest and Cinder"
    RELEASE = "release the volume"


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    pair: Pair | None = None
    remedy: Remedy | None = None
    #: What a person runs when there is no remedy, less the program's name.
    command: str | None = None
    detail: str = ""
    volume_id: str | None = None
    #: What a person must know that we cannot prove. The command is a dry run.
    only_if: str = ""
    #: Whether a detach of this very volume is on record.
    on_record: bool = False
    #: The status from which the volume is to return to ``in-use``.
    stuck_status: str | None = None


def cases(survey: Survey) -> Iterator[Case]:
    for place, why in survey.unread.items():
        yield Case("unreadable", detail=f"the {place} is unknown: {why}")
    blind = "store" not in survey.unread and [
        domain.id
        for domain in survey.domains.values()
        if survey.instance_id in (None, domain.id)
        and domain.nova_owned
        and survey.nova.get(domain.id) is None
    ]
    if blind:
        yield Case(
            "unreadable",
            detail=f"the store of Nova's instances, such as {blind[0]}, is "
            "unknown; set [nova] database_connection to their cell's",
        )
    for pair in survey.in_scope():
        instance = survey.nova.get(pair.instance_id)
        domain = survey.domains.get(pair.instance_id)
        if instance and (work := nova.at_work(instance, domain)):
            survey.job.note(f"instance {instance.id} is not judged: {work}")
            continue
        if (blind and not pair.rows) or "store" in survey.unread:
            continue
        if case := _judge(survey, pair):
            yield case
    if not survey.unread and not blind:
        yield from _ownerless(survey)


def _detach(pair: Pair, flags: str = "") -> str:
    return f"volume-detach {pair.instance_id} {pair.volume_id} {flags}".strip()


def _to_detach(name: str, pair: Pair, detail: str = "") -> Case:
    """Only a person takes a disk from a running guest."""
    running = pair.disks or (pair.view and pair.view.uses)
    only_if = _MAY_LOSE_DISK if running else ""
    return Case(name, pair, None, _detach(pair), detail, only_if=only_if)


def _pivoted(survey: Survey, pair: Pair) -> Case | None:
    if (pivot := pair.pivot) is None:
        return None
    volumes = filter(
        None, map(survey.volumes.get, (pivot.old_id, pivot.new_id))
    )
    retype = any(v.migration_status not in (None, "success") for v in volumes)
    running = survey.domains[pair.instance_id].running
    detail = (
        f"the guest's {pivot.disk.target} {'reads' if running else 'may read'}"
        f" volume {pivot.new_id} and has its latest data there, while Nova "
        f"names {pivot.old_id}; do not detach either, nor hard-reboot the "
        "instance"
    )
    name = "unfinished-retype" if retype else "unfinished-swap"
    return Case(name, pair, detail=detail)


def _outlived(survey: Survey, pair: Pair) -> Case | None:
    instance, view = survey.nova.get(pair.instance_id), pair.view
    has_disk = pair.disks or (view and (view.uses or view.saved))
    asked = pair.rows and all(row.goal is Goal.GONE for row in pair.rows)
    if instance and instance.deleted and has_disk and not asked:
        detail = "nova-compute destroys such a domain when it runs again"
        return _to_detach("guest-outlived-instance", pair, detail)
    return None


def _judge(survey: Survey, pair: Pair) -> Case | None:
    if case := _pivoted(survey, pair) or _outlived(survey, pair):
        return case
    guests = survey.guests_of[pair.volume_id]
    volume = survey.volumes.get(pair.volume_id)
    shared = volume or pair.row
    if pair.instance_id in guests and len(guests) > 1:
        if shared is not None and not shared.multiattach:
            detail = f"they are {', '.join(sorted(guests))}"
            return Case("two-guests", pair, detail=detail)
    if not pair.novas:
        for row in pair.rows:
            if row.but(late=None).unfinished:
                detail = f"it is {row.state}, on its way to {row.goal}"
                if row.forbidden:
                    detail += ", and Cinder has refused its caller"
                    return Case("interrupted", pair, detail=detail)
                return Case("interrupted", pair, Remedy.FINISH, detail=detail)
    if survey.unread.keys() & {"guest", "host"}:
        return None
    if pair.row is None:
        return None if survey.unread else _unmapped(survey, pair)
    return _mapped(survey, pair, pair.row)


def _mapped(survey: Survey, pair: Pair, row: Row) -> Case | None:
    assert pair.view is not None
    if pair.novas:
        return None if survey.unread else _novas(survey, pair, row)
    return (
        _in_guest(survey, pair, row)
        or (None if survey.unread else _in_cinder(survey, pair, row))
        or _on_host(survey, pair, row)
    )


def _novas(survey: Survey, pair: Pair, row: Row) -> Case | None:
    """Nova's row has no state, so the other places tell how far it got."""
    assert pair.view is not None and row.nova is not None
    view, mine = pair.view, _mine(pair, row)
    volume = survey.volumes.get(pair.volume_id)
    if volume and volume.status == "detaching" and not pair.disks:
        if len(survey.attachments.get(volume.id, ())) <= 1:
            if case := _detaching(survey, pair, row):
                return case
    if volume and volume.status in STUCK and view.uses:
        if not survey.attachments.get(volume.id):
            # Cinder would refuse a new attachment.
            detail = f"it is {volume.status}, with no attachment"
            return _to_detach("volume-stuck", pair, detail)
    finished = row.nova["finished"]
    if view.domain and not view.running and finished and mine:
        # Nova writes the whole definition anew at each start.
        if not (view.uses or view.saved or mine.status == "attached"):
            detail = f"its attachment is {mine.status}"
            return Case("volume-stuck", pair, None, _refresh(pair), detail)
        case = None
    else:
        case = _in_guest(survey, pair, row)
    if case and case.name == "disk-gone" and not finished:
        if row.boot_index != 0:
            detail = "Nova began to attach it, and the guest has no disk"
            return Case("interrupted", pair, Remedy.RELEASE, detail=detail)
    case = case or _in_cinder(survey, pair, row) or _on_host(survey, pair, row)
    if case is None and len(row.nova["ids"]) > 1:
        return Case("duplicate-mapping", pair, Remedy.RESTORE)
    return case


def _detaching(survey: Survey, pair: Pair, row: Row) -> Case | None:
    """The status is also a swap's, or an administrator's. A detach is on
    record only if Nova has begun one, and this disk shows its first step."""
    view, instance = pair.view, survey.nova.get(pair.instance_id)
    assert view is not None and instance is not None
    mine = _mine(pair, row)
    if view.domain is None or (mine and mine.here is False):
        return None
    began = instance.began_detach and view.domain.persistent and not view.saved
    if row.boot_index != 0 and (began or (view.running and not view.live)):
        detail = "Nova began to detach it"
        return Case(
            "interrupted", pair, Remedy.RELEASE, detail=detail, on_record=began
        )
    if mine and (view.uses or view.saved):
        return _wrong_status(pair, "detaching")
    return None


def _wrong_status(pair: Pair, status: str) -> Case:
    detail = f"it is {status}, and no detach is on record"
    return Case(
        "volume-stuck",
        pair,
        Remedy.RESTORE,
        detail=detail,
        stuck_status=status,
    )


def _refresh(pair: Pair) -> str:
    return f"volume-refresh {pair.instance_id} {pair.volume_id}"


def _in_guest(survey: Survey, pair: Pair, row: Row) -> Case | None:
    view = pair.view
    if view is None or row.state is not State.ATTACHED:
        return None
    if pair.disks and not (view.uses or view.saved):
        detail = f"the guest's {pair.disks[0].target} reads another source"
        return Case("connection-mismatch", pair, detail=detail)
    if view.domain is None:
        instance = survey.nova.get(pair.instance_id)
        if instance and not instance.deleted:
            detail = "Nova defines it again at a hard reboot"
            if any(each.here is False for each in pair.attachments):
                detail = (
                    "the instance has an attachment on another host, where "
                    "its guest may be running; look there before anything "
                    "starts it here, as two guests would write to the volume"
                )
            return Case("domain-gone", pair, detail=detail)
        return Case("domain-gone", pair, Remedy.RELEASE)
    if not (view.uses or view.saved):
        remedy = Remedy.RESTORE if row.boot_index == 0 else Remedy.RELEASE
        return Case("disk-gone", pair, remedy)
    if "cinder" not in survey.unread and _mine(pair, row) is None:
        return None  # which is worse
    if view.uses and view.domain.persistent and not view.saved:
        return Case("live-only", pair, Remedy.RESTORE)
    if view.running and not view.live:
        return Case("saved-only", pair, Remedy.RESTORE)
    return None


def _mine(pair: Pair, row: Row) -> Attachment | None:
    for each in pair.attachments:
        # Nova's oldest rows name no attachment.
        unnamed = pair.novas and row.attachment_id is None
        if each.id == row.attachment_id or (unnamed and each.connected):
            return each
    return None


def _in_cinder(survey: Survey, pair: Pair, row: Row) -> Case | None:
    assert pair.view is not None
    volume = survey.volumes.get(pair.volume_id)
    listed = survey.attachments.get(pair.volume_id, [])
    mine = _mine(pair, row)
    if mine is None and volume is None:
        if _of_another_cloud(survey, row):
            detail = f"the mapping is of another Cinder, {row.home}"
            return Case("unreadable", pair, detail=detail)
        if pair.view.uses or (row.boot_index == 0 and pair.view.domain):
            return Case("volume-gone", pair, command=_detach(pair))
        return Case("volume-gone", pair, Remedy.RELEASE)
    if mine is None:
        if any(
            (each.connected and each.here is False)
            if each.instance_id == pair.instance_id
            else not row.multiattach
            for each in listed
        ):
            detail = "the volume is held elsewhere now"
            return _to_detach("attachment-gone", pair, detail)
        return Case("attachment-gone", pair, Remedy.RESTORE)
    if _differ(survey, row, mine):
        detail = "stop the guest first" if pair.view.uses else ""
        return Case("connection-mismatch", pair, None, _refresh(pair), detail)
    if row.state is not State.RESERVED and mine.status != "attached":
        detail = f"its attachment is {mine.status}"
        return Case("volume-stuck", pair, Remedy.RESTORE, detail=detail)
    for extra in _unowned(survey, pair):
        if extra is not mine and extra.here is not False:
            flags = f"--attachment {extra.id}"
            command = None if extra.connected else _detach(pair, flags)
            detail = f"it is {extra.id}"
            return Case("duplicate-attachment", pair, None, command, detail)
    if volume is None or volume.status not in STUCK:
        return None
    if any(each.status != "attached" for each in listed):
        return None
    # With several holders, it may be another one's detach that has failed.
    if volume.status == "detaching" and not all(
        (other := survey.pairs.get((each.instance_id or "", volume.id)))
        and other.view
        and (other is pair or (other.view.has_disk and other.view.saved))
        for each in listed
    ):
        return None
    if pair.view.uses or pair.view.saved or not pair.novas:
        return _wrong_status(pair, volume.status)
    return Case("volume-stuck", pair, detail=f"it is {volume.status}")


def _of_another_cloud(survey: Survey, row: Row) -> bool:
    try:
        here = survey.parts.cinder.check(survey.job.call)
    except ComputeVolError:
        return True
    return row.home is not None and row.home.endpoint != here.endpoint


def _differ(survey: Survey, row: Row, mine: Attachment) -> bool:
    ours, theirs = row.connection, mine.connection
    if mine.here is False and row.attachment_id:  # or else it has no host
        return True
    if ours is None or theirs is None or row.link is None:
        return False
    try:
        target = survey.host.describe(theirs).target
    except ComputeVolError:
        return True
    return target != row.link.target or any(
        ours.data.get(key) != theirs.data.get(key) for key in _WHERE
    )


def _on_host(survey: Survey, pair: Pair, row: Row) -> Case | None:
    if not (row.link and row.link.shared and row.device and pair.view):
        return None
    paths = ownership.footprint(survey.host, row).paths
    if survey.host.resolve(row.device.source.name) in paths:
        return None
    if pair.view.live:
        return Case("device-gone", pair, detail="stop the guest, and repair")
    if pair.novas:
        return None  # Nova connects again whenever it starts a guest
    return Case("device-gone", pair, Remedy.RESTORE)


def _unowned(survey: Survey, pair: Pair) -> list[Attachment]:
    """The pair's attachments that no row holds, on any host."""
    held = {each for row in pair.rows for each in row.held}
    if any(each.id not in held for each in pair.attachments):
        rows = survey.parts.store.rows(volume_id=pair.volume_id)
        instance = survey.nova.get(pair.instance_id)
        rows += instance.rows if instance and not instance.deleted else ()
        held |= {each for row in rows for each in row.held}
    return [each for each in pair.attachments if each.id not in held]


def _unmapped(survey: Survey, pair: Pair) -> Case | None:
    instance = survey.nova.get(pair.instance_id)
    novas = instance is not None and not instance.deleted
    away = novas and instance and instance.host != survey.parts.host_name
    here = [each for each in pair.attachments if each.here]
    if pair.disks:
        disk = pair.disks[0]
        known = pair.volume_id in survey.volumes or bool(here)
        named = pair.volume_id in disk.source
        tied = named or (bool(here) and bears(disk, pair.volume_id))
        elsewhere = any(each.here is False for each in pair.attachments)
        detail = f"it is {disk.target}"
        if known and tied and not novas and not (elsewhere and not here):
            return Case("unmapped-disk", pair, Remedy.REBUILD, detail=detail)
        if not (known or tied):
            return None  # a serial that only looks like a volume's id
        if away or not (named or bears(disk, pair.volume_id)):
            detail += f", with the serial {disk.serial}"
            return Case("unmapped-disk", pair, detail=detail)
        return _to_detach("unmapped-disk", pair, detail)
    stranger = instance is None and pair.instance_id not in survey.domains
    for each in _unowned(survey, pair):
        detail = f"it is {each.id}, {each.status}"
        if each.here and not stranger:
            remedy = None if away else Remedy.RELEASE
            return Case("unmapped-attachment", pair, remedy, detail=detail)
        if each.here or not (each.connected or away):
            command = _detach(pair, f"--attachment {each.id}")
            if stranger:
                detail += ", of an instance that is not known here"
            return Case(
                *("unmapped-attachment", pair, None, command, detail),
                only_if=_NOBODY_USES if stranger else "",
            )
    if pair.stray and pair.volume_id in survey.volumes:
        listed = survey.attachments.get(pair.volume_id, ())
        if not any(each.here for each in listed):
            return Case(
                *("stray-export", pair, None, _detach(pair, "--force")),
                only_if=_if_connected(survey, pair.volume_id),
            )
    return None


def _if_connected(survey: Survey, volume_id: str) -> str:
    """A forced detach would cut off whoever has the volume's device."""
    volume = survey.volumes[volume_id]
    at_work = volume.status not in ("available", "in-use", *STUCK)
    named = (c.data.get("volume_id") for c, _ in survey.devices)
    return _NOBODY_USES if at_work or volume_id in named else ""


def _ownerless(survey: Survey) -> Iterator[Case]:
    """What names no instance: stuck volumes, and devices."""
    for volume in survey.volumes.values():
        if volume.status in STUCK and not survey.attachments.get(volume.id):
            known = any(v == volume.id for _, v in survey.pairs)
            if survey.volume_id and not known:
                pair = Pair(survey.instance_id or NOBODY, volume.id)
                yield Case(
                    "volume-stuck",
                    command=_detach(pair, "--force"),
                    detail=f"it is {volume.status}, with no attachment",
                    volume_id=volume.id,
                    only_if=_if_connected(survey, volume.id),
                )
    if survey.instance_id or not survey.devices:
        return
    used = _paths_in_use(survey)
    for connection, found in survey.devices:
        named = connection.data.get("volume_id")
        if survey.volume_id not in (None, named):
            continue
        if found.paths & used or (
            found.mount
            and (found.mount in used or any(map(found.serves, used)))
        ):
            continue
        detail = f"it is {found.mount or ', '.join(sorted(found.paths))}"
        if found.mount:
            detail += (
                f"; if nothing uses it: umount {shlex.quote(found.mount)}"
            )
        yield Case(
            "orphan-device",
            command=named and _detach(Pair(NOBODY, named)),
            detail=detail,
            volume_id=named,
            only_if=_NOBODY_USES,
        )


def _paths_in_use(survey: Survey) -> set[str]:
    """What a guest reads, or another finding or a mapping accounts for."""
    host = survey.host
    used = {
        host.resolve(source)
        for domain in survey.domains.values()
        for sources in (
            domain.other_sources,
            *(d.sources for d in domain.disks),
        )
        for source in sources
    }
    for each in survey.here.values():
        if each.instance_id is None:  # as Glance's are
            used |= ownership.paths_of(host, each)
    for pair in survey.pairs.values():
        found = [ownership.footprint(host, row) for row in pair.rows]
        for each in pair.attachments:
            if each.connection and (pair.novas or not pair.rows):
                found.append(host.look(each.connection, None))
        for footprint in found:
            used |= footprint.paths | {footprint.mount or ""}
    return used

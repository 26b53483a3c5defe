"""What most likely happened, from what Nova, Cinder and the trail record."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable, Sequence

from computevol.model.explanation import DONE, FAILED, UNFINISHED, Happening
from computevol.policy.diagnosis.pair import Pair
from computevol.policy.diagnosis.wording import duration

#: Failures this close together are taken for one.
_TOGETHER = datetime.timedelta(minutes=10)
#: A failure of one of these leaves the volumes as they were.
_HARMLESS = re.compile(
    "changePassword|create(Backup|Image)|(un)?(lock|pause)|.*_interface"
    "|trigger_crash_dump"
)
_VOLUME = re.compile(
    r"[Vv]olume[ :'\"-]+(?:id )?([0-9a-f]{8}-[0-9a-f-]{27})",
)
_WHOSE = {"nova": "Nova's", "cinder": "Cinder's", "computevol": "computevol's"}


def when(at: datetime.datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S} UTC"


def concerning(
    happenings: Iterable[Happening],
    instance_id: str | None,
    volume_id: str | None,
) -> tuple[Happening, ...]:
    """Oldest first. Nova's database has a copy of the trail's lines."""
    found = {
        (each.at, each.source, each.action, each.volume_id, each.request_id): (
            each
        )
        for each in happenings
        if (
            each.volume_id == volume_id
            if each.volume_id and volume_id
            else instance_id and each.instance_id == instance_id
        )
    }
    return tuple(sorted(found.values(), key=lambda each: each.at))


def likely(
    history: Sequence[Happening],
    pair: Pair | None,
    now: datetime.datetime,
    *,
    complete: bool,
) -> str | None:
    """``complete``: every source of the history was read."""
    if troubles := _troubles(history, pair):
        last = troubles[-1]
        near = [each for each in troubles if last.at - each.at <= _TOGETHER]
        latest = {(each.source, each.action): each for each in near}
        told = sorted(latest.values(), key=lambda each: each.at)[-3:]
        first, *rest = told
        lead = f"{_ago(now - first.at)}, at {when(first.at)}, {_did(first)}"
        return ". ".join([lead, *map(_did, rest)])
    for mapping in pair.mappings if pair and not pair.from_nova else ():
        if mapping.has_work:
            return (
                f"{_ago(now - mapping.since)}, at {when(mapping.since)}, a "
                f"request to computevol stopped at {mapping.state}"
            )
    if not complete:
        return None
    novas = pair is not None and pair.instance is not None
    return (
        f"{'Nova, Cinder' if novas else 'Cinder'} and computevol record no "
        "failure that fits. Most likely another program stopped half way, or "
        "somebody made a change by hand, as with reset-state or virsh"
    )


def _troubles(
    history: Sequence[Happening], pair: Pair | None
) -> list[Happening]:
    """Those that fit what is seen, and that nothing has mended since."""
    found: list[Happening] = []
    for each in history:
        if each.outcome in (FAILED, UNFINISHED) or "pending" in each.outcome:
            if _fits(each, pair):
                found.append(each)
        elif each.source == "computevol":
            # One repair may leave a second finding of the same failure.
            mended = each.action != "repair"
            found = [
                t for t in found if not mended and t.source != each.source
            ]
        elif each.outcome == DONE and not each.action.endswith("_volume"):
            found = [t for t in found if not _repeats(each, t)]
    return found


def _repeats(later: Happening, trouble: Happening) -> bool:
    """A move that failed may leave a trace that a later one does not mend."""
    return later.action == trouble.action and later.action in (
        "reboot",
        "start",
        "stop",
    )


def _fits(trouble: Happening, pair: Pair | None) -> bool:
    if trouble.source != "nova":
        return True
    if _HARMLESS.fullmatch(trouble.action):
        return False
    if pair is None:
        return True
    named = _VOLUME.findall(trouble.detail or "")
    if named and trouble.action != "swap_volume":
        return pair.volume_id in named
    # Nova does not record the volume. One that is whole was not the one.
    row, own = pair.recorded, pair.own_attachment
    attached = own is not None and own.status == "attached"
    if trouble.action == "attach_volume":
        finished = row is not None and bool(row.nova and row.nova.finished)
        return not (finished and attached and len(pair.attachments) == 1)
    if trouble.action == "detach_volume":
        has_disk = pair.guest.has_disk and pair.guest.saved
        whole = attached if pair.from_afar else has_disk
        return pair.wrong_status == "detaching" or not (row and whole)
    return True


def _did(trouble: Happening) -> str:
    where = f" on {trouble.host}" if trouble.host else ""
    ended = "failed" if trouble.outcome == FAILED else "began, and never ended"
    whose = _WHOSE.get(trouble.source, trouble.source)
    detail = f" ({trouble.detail.rstrip('.')})" if trouble.detail else ""
    return f"{whose} {trouble.action}{where} {ended}{detail}"


def _ago(age: datetime.timedelta) -> str:
    seconds = age.total_seconds()
    return f"{duration(seconds)} ago" if seconds >= 120 else "Just now"

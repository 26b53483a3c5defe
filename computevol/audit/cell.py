"""Nova's database against Cinder, for a whole cell."""

from __future__ import annotations

import collections

from computevol.audit.kinds import KINDS, RISKS
from computevol.audit.survey import STUCK
from computevol.exceptions import ComputeVolError, ConfigurationError
from computevol.job import Job
from computevol.model import Attachment, Finding, NovaInstance, Row


def audit(
    job: Job, instance_id: str | None, volume_id: str | None
) -> list[Finding]:
    if job.parts.nova is None:
        raise ConfigurationError(
            "--all-hosts reads Nova's database; set [nova] database_connection"
        )
    try:
        found = job.patiently(lambda: _look(job, instance_id, volume_id))
        if found:  # what is only in progress has moved on by a second look
            again = job.patiently(lambda: _look(job, instance_id, volume_id))
            found = {key: found[key] for key in found if key in again}
    except ComputeVolError as error:
        return [_finding("unreadable", None, None, str(error))]
    return list(found.values())


def _look(
    job: Job, instance_id: str | None, volume_id: str | None
) -> dict[object, Finding]:
    cinder, nova = job.parts.cinder, job.parts.nova
    assert nova is not None
    listed = collections.defaultdict(list)
    for each in cinder.all_attachments(
        job.call, instance_id=instance_id, volume_id=volume_id
    ):
        listed[each.instance_id].append(each)
    stuck = {
        volume.id: volume.status
        for status in STUCK
        for volume in cinder.all_volumes(job.call, status=status)
    }
    holders = collections.Counter(
        each.volume_id for some in listed.values() for each in some
    )
    found = []
    for instance in nova.instances(None):
        if instance_id not in (None, instance.id):
            continue
        attachments = listed.pop(instance.id, [])
        holders.update(
            row.volume_id for row in instance.rows if not attachments
        )
        if not instance.busy:
            found += _compare(instance, attachments, stuck, holders)
    for orphan_id, attachments in listed.items():
        # An instance that Nova has never had may be another cell's.
        if gone := orphan_id and nova.instance(orphan_id):
            found += _compare(gone, attachments, stuck, holders)
    found += [
        _finding("volume-stuck", None, each, f"it is {status}, unattached")
        for each, status in stuck.items()
        if not holders[each] and not instance_id
    ]
    return {
        (f.name, f.instance_id, f.volume_id): f
        for f in found
        if volume_id in (None, f.volume_id)
    }


def _compare(
    instance: NovaInstance,
    attachments: list[Attachment],
    stuck: dict[str, str],
    holders: collections.Counter[str],
) -> list[Finding]:
    rows: dict[str, Row | None] = {a.volume_id: None for a in attachments}
    rows |= {row.volume_id: row for row in instance.rows}
    found = []
    for volume_id, row in rows.items():
        theirs = [a for a in attachments if a.volume_id == volume_id]
        status = stuck.get(volume_id)
        # A shelved instance rightly keeps its volume reserved.
        resting = status == "reserved" and instance.host is None
        if row is None or instance.deleted:
            name = "unmapped-attachment" if theirs else "domain-gone"
        elif not any(row.attachment_id in (None, a.id) for a in theirs):
            name = "attachment-gone"
        elif len(theirs) > 1:
            name = "duplicate-attachment"
        elif status and not resting and holders[volume_id] == 1:
            name = "volume-stuck"
        else:
            continue
        cinder = ", ".join(f"{a.id} {a.status}" for a in theirs)
        places = {
            "store": "Nova's row" if row else "no row",
            "cinder": cinder or "no attachment",
        }
        found.append(_finding(name, instance, volume_id, "", places))
    return found


def _finding(
    name: str,
    instance: NovaInstance | None,
    volume_id: str | None,
    detail: str,
    places: dict[str, str] | None = None,
) -> Finding:
    kind, host = KINDS[name], instance.host if instance else None
    command = None
    if instance and host:
        command = f"computevol repair {instance.id} --volume {volume_id}"
        detail = f"run the repair on {host}"
    elif volume_id:
        command = f"computevol audit --volume {volume_id}"
    said = "; ".join(filter(None, [kind.meaning, detail]))
    return Finding(
        name=name,
        instance_id=instance.id if instance else None,
        volume_id=volume_id,
        host=host,
        risk=kind.risk,
        message=f"{said}. Risk: {RISKS[kind.risk]}",
        places=places or {},
        next_command=command,
    )

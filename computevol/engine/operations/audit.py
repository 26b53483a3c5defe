"""audit, and the list of mappings. Neither changes anything."""

from __future__ import annotations

import logging

from computevol.engine import gather, survey
from computevol.engine.job import Job, lock_name
from computevol.model import Finding, Mapping, NovaInstance
from computevol.model.errors import Conflict
from computevol.policy.admission import nova
from computevol.policy.diagnosis import diagnose
from computevol.policy.diagnosis.diagnose import Case

LOG = logging.getLogger(__name__)


def mappings(
    job: Job, instance_id: str | None, volume_id: str | None
) -> list[Mapping]:
    host, tables = job.parts.host_name, job.parts.nova
    ours = job.store.rows(
        host=host, instance_id=instance_id, volume_id=volume_id
    )
    ours = [each for each in ours if not each.is_of_a_move]
    for each in ours:
        try:
            each.check_whole()
        except Conflict as error:
            LOG.warning("%s", error)
    if tables is None:
        return ours
    where = None if gather.is_controller(job) else host

    def read() -> list[NovaInstance]:
        if instance_id:
            return list(tables.by_id([instance_id]))
        if volume_id:
            return list(tables.by_id(tables.holders([volume_id])))
        return list(tables.instances(where))

    return nova.beside_ours(ours, job.patiently(read), where, volume_id)


def audit(
    job: Job,
    instance_id: str | None,
    volume_id: str | None,
    *,
    all_hosts: bool,
) -> list[Finding]:
    found = cases(job, instance_id, volume_id, all_hosts=all_hosts)
    return diagnose.worst_first(found)


def cases(
    job: Job,
    instance_id: str | None,
    volume_id: str | None,
    *,
    all_hosts: bool,
) -> list[Case]:
    def look() -> list[Case]:
        seen = survey.snapshots(
            job, instance_id, volume_id, all_hosts=all_hosts
        )
        found = diagnose.merged(seen)
        for note in (*found.notes, *diagnose.unseen_hosts(seen)):
            if note not in told:
                told.add(note)
                job.progress(note)
        return unlocked(job, found.cases)

    told: set[str] = set()
    first = look()
    if all(map(diagnose.is_unreadable, first)):
        return first
    return diagnose.confirmed(first, look())


def unlocked(job: Job, cases: list[Case]) -> list[Case]:
    """Less the volumes that a running operation has locked."""
    names = [
        lock_name(each.pair.instance_id, each.pair.volume_id)
        if each.pair and not each.pair.from_afar
        else ""
        for each in cases
    ]
    busy = (
        job.parts.locks.held(list(filter(None, names))) if any(names) else ()
    )
    return [case for case, name in zip(cases, names) if name not in busy]

"""audit, and the list of mappings. Neither changes anything."""

from __future__ import annotations

from computevol.engine import survey
from computevol.engine.job import Job, lock_name
from computevol.model import Finding, Mapping, Snapshot
from computevol.model.errors import ConfigurationError
from computevol.policy.admission import nova
from computevol.policy.diagnosis import diagnose
from computevol.policy.diagnosis.diagnose import Case


def mappings(
    job: Job, instance_id: str | None, volume_id: str | None
) -> list[Mapping]:
    host, tables = job.parts.host_name, job.parts.nova
    ours = job.store.rows(
        host=host, instance_id=instance_id, volume_id=volume_id
    )
    if tables is None:
        return ours
    instances = job.patiently(
        lambda: (
            [tables.instance(instance_id)]
            if instance_id
            else [*tables.instances(host)]
        )
    )
    return nova.beside_ours(ours, instances, host, volume_id)


def audit(
    job: Job,
    instance_id: str | None,
    volume_id: str | None,
    *,
    all_hosts: bool,
) -> list[Finding]:
    if all_hosts and job.parts.nova is None:
        raise ConfigurationError(
            "--all-hosts reads Nova's database; set [nova] database_connection"
        )
    host = None if all_hosts else job.parts.host_name
    wanted, told = Snapshot(host, instance_id, volume_id), set[str]()
    cases = _look(job, wanted, told)
    if not all(map(diagnose.is_unreadable, cases)):
        cases = diagnose.confirmed(cases, _look(job, wanted, told))
    return diagnose.worst_first(cases)


def _look(job: Job, wanted: Snapshot, told: set[str]) -> list[Case]:
    """Less the volumes that a running operation has locked."""
    found = diagnose.diagnose(survey.snapshot(job, wanted))
    for note in found.notes:
        if note not in told:
            told.add(note)
            job.progress(note)
    if wanted.host_name is None:
        return found.cases
    names = [
        lock_name(each.pair.instance_id, each.pair.volume_id)
        if each.pair
        else ""
        for each in found.cases
    ]
    busy = job.parts.locks.held([each for each in names if each])
    return [case for case, name in zip(found.cases, names) if name not in busy]

"""host-disconnect: a device or a mount that nothing accounts for."""

from __future__ import annotations

from computevol.engine import survey
from computevol.engine.job import Job
from computevol.model import OnHost, Outcome, replace
from computevol.model.errors import Conflict
from computevol.policy import repair
from computevol.policy.diagnosis.diagnose import diagnose
from computevol.policy.outcome import Report


def disconnect(path: str, job: Job) -> Report:
    def look() -> OnHost | None:
        (seen,) = survey.snapshots(job, None, None)
        return repair.orphan_at(
            job.host.resolve(path), seen, diagnose(seen).cases
        )

    if (found := look()) is None:
        return Report(Outcome.ALREADY_DONE, message=f"nothing is at {path}")
    if job.dry_run:
        return Report(Outcome.PLANNED, message=f"disconnect {path}")
    with job.lock_connection(replace(job.blank(), on_host=found)):
        # An attach may have taken the address before the lock.
        if found.connection is None or look() != found:
            raise Conflict(f"{path} has changed meanwhile; run audit")
        job.places_before = {"host": f"connected, at {path}"}
        job.host.disconnect(found.connection, None, force=False)
    return Report(Outcome.DONE, message=f"{path} is disconnected")

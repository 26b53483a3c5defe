"""What a job leaves for an operator to find afterwards."""

from __future__ import annotations

import logging

from computevol.engine.job import Job
from computevol.model import NOBODY
from computevol.model.errors import ComputeVolError
from computevol.model.explanation import Happening
from computevol.policy import trail as policy
from computevol.policy.outcome import Report

LOG = logging.getLogger(__name__)


def leave(job: Job, report: Report | None) -> None:
    """The change is made by this time, so no failure here is its failure."""
    trail, nova = job.parts.trail, job.parts.nova
    runs, places = job.endings, job.places_before
    if trail is None or report is None or job.dry_run:
        return
    if not policy.changed(job.operation, runs, places, report):
        return
    volume_id = report.mapping.volume_id if report.mapping else job.volume_id
    change = Happening(
        at=job.now(),
        source="computevol",
        action=job.operation,
        outcome=report.outcome.value,
        instance_id=None if job.instance_id == NOBODY else job.instance_id,
        volume_id=None if volume_id == NOBODY else volume_id,
        host=job.parts.host_name,
        who=trail.who(job.call.auth),
        request_id=job.call.request_id,
        detail=policy.detail(runs, report),
        before=policy.before(runs, places),
    )
    keepers = {"this machine's trail": trail.append}
    if nova and change.instance_id:
        keepers["the server's events in Nova"] = nova.history.note
    for name, keep in keepers.items():
        try:
            keep(change)
        except ComputeVolError as error:
            LOG.warning(
                "%s: the %s is not in %s: %s",
                *(volume_id, job.operation, name, error),
            )

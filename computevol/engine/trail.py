"""What a job leaves for an operator to find afterwards."""

from __future__ import annotations

import logging

from computevol.engine.job import Job
from computevol.policy.outcome import Report

LOG = logging.getLogger(__name__)


def leave(job: Job, report: Report | None) -> None:
    if report and job.endings and not job.dry_run:
        LOG.debug("%s of %s: %s", job.operation, job.volume_id, report.outcome)

"""From a name that somebody typed to an id."""

from __future__ import annotations

from computevol.engine import gather
from computevol.engine.job import Job
from computevol.model.errors import NotFound


def instance(job: Job) -> str:
    """The job has the name in the place of the instance's id."""
    domain = gather.domain(job)
    if domain is None:
        raise NotFound(
            f"{job.instance_id!r} is neither a UUID nor the name of a domain "
            f"on {job.parts.host_name}; give the instance's UUID"
        )
    return domain.id

"""explain. It changes nothing."""

from __future__ import annotations

from computevol.engine.dispatch import Dispatch
from computevol.engine.operations import audit
from computevol.model.explanation import WRONG, Entry, Explanation


def explain(call: Dispatch, given: object) -> Explanation:
    scope = call.scope(given, None)
    job = call.job()
    seen = (job.parts.host_name, job.now())
    return Explanation(
        tuple(
            Entry(f.instance_id, f.volume_id, WRONG, f.message, *seen, f)
            for f in audit.audit(job, *scope, all_hosts=False)
        )
    )

"""One round of ``repair --unattended``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from computevol.engine.dispatch import Dispatch
from computevol.engine.operations import audit, repair
from computevol.model import NOBODY, Result
from computevol.policy import unattended as policy
from computevol.policy.diagnosis.diagnose import Case


def look(
    call: Dispatch, rules: policy.Rules, earlier: Mapping[str, policy.Sighting]
) -> policy.Round:
    job = call.audit_job()
    cases = audit.cases(job, None, None, all_hosts=False)
    now, cap = job.parts.clock.time(), job.parts.max_repairs
    return policy.decide(rules, cases, earlier, now, cap)


def mend(
    call: Dispatch, rules: policy.Rules, due: Sequence[Case]
) -> list[Result]:
    tasks = []
    for case in due:
        finding, may = case.finding, partial(policy.may_mend, rules, case)
        ids = (finding.instance_id or NOBODY, finding.volume_id or NOBODY)
        work = partial(repair.mend, finding, None, None, may=may)
        tasks.append((*ids, work))
    return call.each(tasks, in_turn=True)

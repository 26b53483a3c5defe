"""explain. It changes nothing."""

from __future__ import annotations

from computevol.engine.dispatch import Dispatch
from computevol.engine.operations import audit
from computevol.model.explanation import Explanation


def explain(call: Dispatch, given: object) -> Explanation:
    scope = call.scope(given, None)
    return Explanation(tuple(audit.audit(call.job(), *scope, all_hosts=False)))

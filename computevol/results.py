"""Turning the end of a run into a result."""

from __future__ import annotations

from typing import NamedTuple

from computevol.job import Job
from computevol.model import Goal, Outcome, Result, Row, State, Step
from computevol.model.errors import ComputeVolError, Conflict, Pending
from computevol.runner import Run
from computevol.steps import guest


class Words(NamedTuple):
    done: Outcome
    already: Outcome
    pending: Outcome


ATTACH = Words(
    Outcome.ATTACHED, Outcome.ALREADY_ATTACHED, Outcome.ATTACH_PENDING
)
DETACH = Words(
    Outcome.DETACHED, Outcome.ALREADY_DETACHED, Outcome.DETACH_PENDING
)
OTHER = Words(Outcome.DONE, Outcome.ALREADY_DONE, Outcome.PENDING)

#: The plan of a dry run that has no step to take.
NOTHING = "nothing"


def words_for(goal: Goal) -> Words:
    return {Goal.ATTACHED: ATTACH, Goal.GONE: DETACH}.get(goal, OTHER)


def result(
    job: Job,
    outcome: Outcome,
    row: Row | None,
    *,
    error: ComputeVolError | None = None,
    message: str | None = None,
) -> Result:
    xml = None
    if row and row.state in (State.CONNECTED, State.ATTACHED):
        if row.connection and row.device and row.device_name:
            xml = job.parts.guest.disk_xml(guest.spec(row, None))
    made = Result(
        outcome=outcome,
        instance_id=job.instance_id,
        volume_id=row.volume_id if row else job.volume_id,
        mapping=row.public() if row else None,
        error=error,
        message=message or (str(error) if error else None),
        disk_xml=xml,
    )
    if error is not None:
        error._result = made
    if isinstance(error, Pending):
        error.result = made
    return made


def pending(
    job: Job, words: Words, row: Row | None, why: ComputeVolError | None
) -> Result:
    debt = words is DETACH and row is not None and row.is_debt
    lead = "only Cinder's release is owed" if debt else "not finished yet"
    error = Pending(
        f"{lead}: {why or 'the run was cut short'}. The request is recorded: "
        "run the same command again, or recover"
    )
    error.__cause__ = why
    outcome = Outcome.RELEASE_PENDING if debt else words.pending
    return result(job, outcome, row, error=error)


def conclude(
    run: Run, goal: Goal, words: Words, *, was: Row | None = None
) -> Result:
    """``was`` is the row as it was found, if the run may have been a check."""
    job, row = run.job, run.stored
    if job.dry_run:
        if run.error:
            return result(job, Outcome.FAILED, row, error=run.error)
        plan = "; ".join(s.value for s in run.steps if s is not Step.SETTLE)
        return result(job, Outcome.PLANNED, row, message=plan or NOTHING)
    if row is None:
        reached = goal is Goal.GONE or Step.HAND_BACK in run.steps
    else:
        owing = row.growing or row.migration or row.nova
        reached = row.at_rest and row == run.row and not owing
        reached = reached and Step.TURN_BACK not in run.steps
    if run.problem and (reached or row is None):
        return result(job, Outcome.FAILED, row, error=run.problem)
    if reached:
        idle = set(run.steps) <= {Step.SETTLE, Step.UNLOCK}
        same = idle and was is not None and was.at_rest
        same = same and was is not None and was.goal is goal
        return result(job, words.already if same else words.done, row)
    if row and row.forbidden and run.error:
        return result(job, Outcome.FAILED, row, error=run.error)
    if row and row.goal is goal and (row.unfinished or run.recorded):
        return pending(job, words, row, run.error)
    error = run.cause or run.error or Conflict("another host has taken over")
    message = str(error)
    if row and row.unfinished and Step.TURN_BACK in run.steps:
        message += (
            f". The clean-up is recorded, and recover ends it: {run.error}"
        )
    return result(job, Outcome.FAILED, row, error=error, message=message)

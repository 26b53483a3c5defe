"""The one loop: ask the planner, take the step, record what must be kept."""

from __future__ import annotations

import collections
import logging

from computevol.engine.run import Run
from computevol.engine.steps import ACTIONS, Action
from computevol.model import Reason, Step, Veto, replace
from computevol.model.errors import Busy, ComputeVolError, Unavailable, Waiting
from computevol.policy import planner, retries
from computevol.policy.outcome import Ending

LOG = logging.getLogger(__name__)

# A run that takes one step this often, and never fails, is being undone by
# someone else as fast as it works.
_FUTILE = 300


def go(run: Run) -> Ending:
    first = run.stored or run.mapping
    taken: collections.Counter[Step] = collections.Counter()
    failures: collections.Counter[Step] = collections.Counter()
    while not run.ended:
        answer = planner.next_step(run.mapping, run.seen)
        step = answer.step if isinstance(answer, Veto) else answer
        if step in (Step.DONE, Step.STOP):
            break
        try:
            if isinstance(answer, Veto):
                _obey(run, answer)
            elif taken[step] > _FUTILE and not step.looks:
                raise Busy(f"something keeps undoing: {step.value}")
            else:
                _take(run, ACTIONS[step])
                taken[step] += 1
        except ComputeVolError as error:
            failures[step] += 1
            if _try_again(run, step, error, failures[step]):
                taken.clear()
    # A check that found nothing to do, or could not look, leaves no trace.
    if not run.ended and (run.recorded or run.steps or run.error is None):
        run.write_quietly()
    end = run.ending()
    run.job.endings.append((first, end))
    return end


def _obey(run: Run, veto: Veto) -> None:
    if run.job.dry_run and isinstance(veto.error, Waiting):
        run.steps.append(veto.step)
        run.ended = True
        return
    run.write()
    raise veto.error


def _take(run: Run, action: Action) -> None:
    job, step, clock = run.job, action.step, run.job.parts.clock
    started = clock.monotonic()
    if action.locks_export:
        backend = run.mapping.volume.shared_targets_lock
        job.lock_export(run.mapping.volume_id, backend)
    elif not action.holds_backend:
        job.unlock_backend()
    for earlier in action.comes_after(run):
        action.check(run, go(earlier))
    if step.looks:
        action.take(run)
    elif job.dry_run:
        action.rehearse(run)
    else:
        if action.needs_record:
            run.write()
            run.acted = True
        action.take(run)
    run.mapping, run.seen = action.changes(run.mapping, run.seen)
    if not step.looks:
        run.steps.append(step)
    seconds = clock.monotonic() - started
    LOG.debug("%s: %s, %.3f s", _subject(run), step.value, seconds)
    job.emit("step", step=step.name.lower(), seconds=seconds)


def _subject(run: Run) -> str:
    ids = f"instance {run.mapping.instance_id}, volume {run.mapping.volume_id}"
    return f"[{run.call.request_id}] {ids}"


def _try_again(
    run: Run, step: Step, error: ComputeVolError, failures: int
) -> bool:
    LOG.debug("%s: %s: %s", _subject(run), step.value, error)
    mapping, stored, user = run.mapping, run.stored, run.job.for_user
    if kept := retries.must_record(mapping, stored, error, for_user=user):
        run.mapping = kept
        run.write_quietly()
    run.seen = retries.unsure(run.seen)
    if not run.seen.failed and run.job.pause(error, failures):
        return True
    job = run.job
    stopped = job.deadline.is_over() and not job.gate.undoing
    cancelled = stopped and job.deadline.cancelled.is_set()
    if cancelled and retries.is_undone_if_cancelled(mapping, job.operation):
        job.gate.undoing = True
        error = Unavailable("the swap was cancelled", reason=Reason.CANCELLED)
        run.seen = replace(run.seen, failed=step, failed_for_good=True)
    else:
        run.seen = retries.failed(
            run.mapping,
            run.seen,
            step,
            error,
            operation=job.operation,
            stopped=stopped,
        )
    run.cause, run.error = run.cause or error, error
    return False

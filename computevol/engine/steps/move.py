"""Steps of the record of a move."""

from __future__ import annotations

from computevol.engine import gather
from computevol.engine.run import Run
from computevol.engine.steps.action import Action
from computevol.model import Mapping, MoveView, Step, replace
from computevol.policy import moves


class LookAtMove(Action):
    step = Step.LOOK_AT_MOVE

    def take(self, run: Run) -> None:
        record, move, parts = run.mapping, run.mapping.move, run.job.parts
        assert move is not None
        domain = run.guest.look(record.instance_id)
        migration = run.guest.migration(record.instance_id)
        if domain != run.guest.look(record.instance_id):
            return  # a migration has begun or ended meanwhile, so look again
        silence = parts.clock.monotonic()
        silence -= move.uptime if move.boot == parts.clock.boot() else 0
        view = MoveView(domain, migration, silence >= parts.move_grace_time)
        if moves.needs_cinder(record, domain, run.seen.move_ends_on):
            ids = [volume_id for volume_id, _ in move.volumes]
            view = replace(view, attachments=gather.of_instance(run.job, ids))
        run.seen = replace(run.seen, move=view)


class Leave(Action):
    """The new goals and the end of the move are one write."""

    step = Step.LEAVE

    def take(self, run: Run) -> None:
        job, before = run.job, run.mapping
        job.lock(*(each.volume_id for each in gather.siblings(job)))
        changed = self.goals(run, gather.siblings(job))
        run.mapping = replace(before, move=None)
        try:
            run.write(*changed)
        except BaseException:
            run.mapping = run.stored or before  # half must never be written
            raise

    def goals(self, run: Run, siblings: tuple[Mapping, ...]) -> list[Mapping]:
        return moves.leaving(run.mapping, siblings)


class Stay(Leave):
    step = Step.STAY

    def goals(self, run: Run, siblings: tuple[Mapping, ...]) -> list[Mapping]:
        assert run.seen.move is not None
        return moves.staying(run.mapping, run.seen.move, siblings)

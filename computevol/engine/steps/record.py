"""Steps that change only records: ours, another host's, and Nova's."""

from __future__ import annotations

from computevol.engine import gather
from computevol.engine.run import Run
from computevol.engine.steps.action import Action, InMemory, Last
from computevol.model import (
    Fact,
    Goal,
    Mapping,
    Observation,
    State,
    Step,
    replace,
)
from computevol.model.errors import Conflict, Stale, Unavailable
from computevol.policy import transitions
from computevol.policy.outcome import Ending
from computevol.policy.transitions import Change


class Settle(InMemory):
    step = Step.SETTLE

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        return transitions.settled(mapping, seen)


class RollBack(InMemory):
    step = Step.TURN_BACK

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        return transitions.rolled_back(mapping, seen)


class GiveUp(InMemory):
    step = Step.GIVE_UP

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        return transitions.given_up(mapping, seen)


class StartOver(InMemory):
    step = Step.START_OVER

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        return replace(mapping, state=State.DETACHING), seen


class CallOff(InMemory):
    step = Step.CALL_OFF

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        return transitions.refresh_called_off(mapping, seen)


class Fence(Action):
    step = Step.FENCE

    def take(self, run: Run) -> None:
        mapping, fence = run.mapping, run.mapping.request.fence
        assert fence is not None
        there = run.store.rows(
            host=fence.host, instance_id=mapping.instance_id
        )
        # Cinder may have renamed the volume since that host died.
        ids = (mapping.volume_id, mapping.volume.former_id)
        theirs = [each for each in there if each.volume_id in ids]
        try:
            for each in transitions.to_fence(fence, theirs):
                run.store.save(each)
        except Stale as error:
            raise Stale(
                f"{fence.host} is still changing this mapping, so it is not "
                "down; fence it, and try again"
            ) from error

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        return transitions.took_over(mapping, seen)


class HandOver(Action):
    step = Step.HAND_OVER

    def take(self, run: Run) -> None:
        before = run.mapping
        old = run.store.rows(
            host=before.host,
            instance_id=before.instance_id,
            volume_id=before.swap.old_volume_id,
        )
        self.rehearse(run)
        try:
            run.write(*transitions.swapped_out(old))
        except BaseException:
            run.mapping = run.stored or before  # half must never be written
            raise
        run.seen = replace(run.seen, old_volume=Fact.PRESENT)

    def expects(self, mapping: Mapping, seen: Observation) -> Change:
        return transitions.handed_over(mapping), seen


class ReleaseOldVolume(Action):
    step = Step.RELEASE_OLD_VOLUME

    def comes_after(self, run: Run) -> list[Run]:
        mapping = run.mapping
        old_id = mapping.swap.migrating_volume_id or mapping.volume.former_id
        stored = run.store.rows(
            host=mapping.host,
            instance_id=mapping.instance_id,
            volume_id=old_id,
        )
        return [] if run.job.dry_run else [Run(run.job, m, m) for m in stored]

    def check(self, run: Run, earlier: Ending) -> None:
        if run.mapping.swap.migrating_volume_id and earlier.stored:
            raise Unavailable(
                f"the old volume is not released yet: {earlier.error}"
            )

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        seen = replace(seen.without_lock(), guest=None, old_volume=Fact.ABSENT)
        return mapping, seen


def _write_to_nova(run: Run) -> None:
    nova = gather.novas_database(run.job)
    (nova.remove if run.mapping.goal is Goal.GONE else nova.save)(run.mapping)


class UpdateNova(Action):
    step = Step.UPDATE_NOVA

    def take(self, run: Run) -> None:
        _write_to_nova(run)

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        assert mapping.nova is not None
        kept = () if mapping.goal is Goal.GONE else mapping.nova.ids[:1]
        named = (mapping.cinder.attachment_id,) * len(kept)
        nova = replace(mapping.nova, ids=kept, attachment_ids=named)
        return replace(mapping, nova=nova), seen


class HandBack(Last):
    """Nova's table gets the result, and our own mapping goes."""

    step = Step.HAND_BACK

    def take(self, run: Run) -> None:
        try:
            _write_to_nova(run)
        except Stale as error:
            run.seen = replace(run.seen, problem=Conflict(str(error)))
        run.remove()


class Forget(Last):
    step = Step.FORGET
    needs_record = False

    def take(self, run: Run) -> None:
        run.remove()

"""The I/O of each step. The planner's other steps only change the row."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from computevol.model import Step
from computevol.steps import attachment, guest, host, record, volume

if TYPE_CHECKING:
    from computevol.runner import Run

#: These are taken under the lock on the volume's export to this host.
SHARED: dict[Step, Callable[[Run], None]] = {
    Step.LOOK_AT_CINDER: attachment.look,
    Step.RESERVE: attachment.reserve,
    Step.CREATE: attachment.create,
    Step.EXPORT: attachment.export,
    Step.COMPLETE: attachment.complete,
    Step.ROLL_DETACHING: volume.roll_detaching,
    Step.UNEXPORT: attachment.unexport,
    Step.DELETE: attachment.delete,
    Step.FORCE_DETACH: attachment.force_detach,
    Step.DELETE_VOLUME: volume.delete,
    Step.LOOK_AT_HOST: host.look,
    Step.CONNECT: host.connect,
    Step.DISCONNECT: host.disconnect,
    Step.UNLOCK: guest.unlock,
}

ACTIONS: dict[Step, Callable[[Run], None]] = SHARED | {
    Step.AWAIT_LATE: attachment.await_late,
    Step.REFUSE_ELSEWHERE: attachment.refuse_elsewhere,
    Step.REFUSE_LOST: attachment.refuse_lost,
    Step.LOOK_FOR_VOLUME: volume.look,
    Step.CREATE_VOLUME: volume.create,
    Step.AWAIT_VOLUME: volume.await_ready,
    Step.FINISH_MIGRATION: volume.finish_migration,
    Step.GROW: volume.grow,
    Step.LOOK_AT_GUEST: guest.look,
    Step.PLUG: guest.plug,
    Step.DEFINE: guest.define,
    Step.UNDEFINE: guest.undefine,
    Step.UNPLUG: guest.unplug,
    Step.CONFIRM_CLOSED: guest.confirm_closed,
    Step.AWAIT_GUEST: guest.await_release,
    Step.REFUSE_GUEST: guest.refuse,
    Step.COPY: guest.copy,
    Step.AWAIT_COPY: guest.await_copy,
    Step.PIVOT: guest.pivot,
    Step.ABORT_COPY: guest.abort_copy,
    Step.REFUSE_FORBIDDEN: record.refuse_forbidden,
    Step.FENCE: record.fence,
    Step.UPDATE_NOVA: record.update_nova,
    Step.GIVE_UP: record.give_up,
    Step.HAND_OVER: record.hand_over,
    Step.CALL_OFF: record.call_off,
    Step.HAND_BACK: record.hand_back,
    Step.FORGET: record.forget,
}

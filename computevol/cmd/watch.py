"""``recover --watch``."""

from __future__ import annotations

import contextlib
import logging
import random

from computevol.api import VolumeManager
from computevol.model.errors import ComputeVolError, Waiting

LOG = logging.getLogger(__name__)
_SHORTEST_PAUSE = 0.1
_LONGEST_PAUSE = 300.0


def watch(manager: VolumeManager, interval: float) -> None:
    """Recover until interrupted, which is safe at any point.

    A round waits for nobody, so it holds no lock that an operator's command
    needs. A guest that lets go of a disk starts the next round at once.
    """
    interval = max(interval, _SHORTEST_PAUSE)
    longest = max(_LONGEST_PAUSE, interval)
    pause = interval
    said: set[str] = set()
    LOG.info("watching %s", manager.host)
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            lines, failed = _round(manager)
            for line in sorted(lines - said):
                LOG.warning("%s", line)
            said = lines
            pause = min(pause * 2, longest) if failed else interval
            wait = pause * random.uniform(0.8, 1)
            manager._parts.guest.wait_for_removal(wait)


def _round(manager: VolumeManager) -> tuple[set[str], bool]:
    try:
        results = manager.recover(timeout=0)
    except ComputeVolError as error:
        return {str(error)}, True
    lines = {
        f"{r.instance_id} {r.volume_id}: {r.outcome}"
        + (f": {r.message}" if r.message else "")
        for r in results
    }
    # Back off only when nothing is moving, or merely being waited for.
    return lines, bool(results) and all(
        r.error and not isinstance(r.error.__cause__, Waiting) for r in results
    )

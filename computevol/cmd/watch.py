"""``recover --watch``.

The main thread reaches no service, so it logs, and answers systemd, whatever
hangs. Each guest has rounds of its own, on a worker.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import logging
import os
import random
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from computevol.engine import tasks
from computevol.engine.deadline import GRACE, LAST_WORDS
from computevol.engine.dispatch import Dispatch
from computevol.engine.operations import recover
from computevol.model import Mapping, Result
from computevol.model.errors import Busy, ComputeVolError, Waiting
from computevol.ports import Parts

LOG = logging.getLogger(__name__)
#: For the rounds that run to end, or to record what is unanswered.
CLOSING_SECONDS = GRACE + LAST_WORDS
_SHORTEST_PAUSE = 0.1
_LONGEST_PAUSE = 300.0
_TICK = 0.25
# A call that takes this long is logged.
_SLOW_SECONDS = 2.0


def watch(parts: Parts, interval: float) -> None:
    """Recover until interrupted, which is safe at any point.

    A round waits for no guest to let go, so it holds no lock that an
    operator's command needs. A guest that does starts the next round at once.
    """
    watcher, systemd = _Watcher(parts, interval), _Systemd()
    with contextlib.suppress(KeyboardInterrupt):
        LOG.info("watching %s", parts.host_name)
        systemd.tell("READY=1")
        while True:
            watcher.tick()
            systemd.keep_alive()
            if parts.guest.wait_for_removal(min(watcher.interval, _TICK)):
                watcher.hurry()


@dataclasses.dataclass
class _Rounds:
    """One guest's, or those of the listing that finds the guests."""

    task: tasks.Task | None = None
    due: float = 0.0
    pause: float = 0.0
    said: set[str] = dataclasses.field(default_factory=set)

    def say(self, lines: set[str]) -> None:
        for line in sorted(lines - self.said):
            LOG.warning("%s", line)
        self.said = lines


class _Watcher:
    def __init__(self, parts: Parts, interval: float) -> None:
        assert parts.workers
        self._parts, self._ended = parts, parts.workers.signal()
        self.interval = max(interval, _SHORTEST_PAUSE)
        self._listing = _Rounds()
        self._guests: dict[str, _Rounds] = {}
        #: The guests that may have let go of a disk since their round began.
        self._hurried: set[str] = set()
        self._slow = _Rounds()

    def hurry(self) -> None:
        self._hurried, self._listing.due = set(self._guests), 0.0

    def tick(self) -> None:
        for instance_id, rounds in self._guests.items():
            if rounds.task and rounds.task.done:
                self._end(rounds, rounds.task)
                if instance_id in self._hurried:
                    self._listing.due = 0.0
        listing = self._listing
        if listing.task is None and time.monotonic() >= listing.due:
            pause = self.interval * random.uniform(0.8, 1)
            listing.due = time.monotonic() + pause
            self._begin(listing, lambda call: recover.to_finish(call.job()))
            self._ended.wait(_TICK)
        if listing.task and listing.task.done:
            task, listing.task = listing.task, None
            try:
                self._begin_rounds(task.result())
                listing.say(set())
            except ComputeVolError as error:
                listing.say({str(error)})
        self._slow.say(
            {
                f"waiting for {wait.who} to answer ({wait.method})"
                for wait, _ in tasks.waits(self._parts, _SLOW_SECONDS)
            }
        )

    def _begin(self, rounds: _Rounds, work: Callable[[Dispatch], Any]) -> None:
        call = Dispatch(self._parts, "recover", 0)
        rounds.task = tasks.Task(partial(work, call), None)
        self._ended.clear()
        rounds.task.start(self._parts, self._ended)

    def _begin_rounds(self, unfinished: list[Mapping]) -> None:
        found = collections.defaultdict(list)
        for mapping in unfinished:
            found[mapping.instance_id].append(mapping)
        self._guests = {
            instance_id: rounds
            for instance_id, rounds in self._guests.items()
            if rounds.task or instance_id in found
        }
        for instance_id, mappings in found.items():
            rounds = self._guests.setdefault(instance_id, _Rounds())
            due = time.monotonic() >= rounds.due
            if not rounds.task and (due or instance_id in self._hurried):
                self._hurried.discard(instance_id)
                self._begin(rounds, partial(_recover, mappings))

    def _end(self, rounds: _Rounds, task: tasks.Task) -> None:
        rounds.task, results = None, []
        # It got no worker, which the listing reports.
        with contextlib.suppress(ComputeVolError):
            results = task.result()
        rounds.say(
            {
                f"{r.instance_id} {r.volume_id}: {r.outcome}"
                + (f": {r.message}" if r.message else "")
                for r in results
            }
        )
        # Back off only when nothing is moving, or merely being waited for.
        failed = results and all(
            r.error and not isinstance(r.error.__cause__, (Waiting, Busy))
            for r in results
        )
        longer = min(2 * rounds.pause + self.interval, _LONGEST_PAUSE)
        rounds.pause = longer if failed else 0.0
        rounds.due = time.monotonic() + rounds.pause


def _recover(mappings: list[Mapping], call: Dispatch) -> list[Result]:
    return recover.finish(call, mappings)


class _Systemd:
    """``sd_notify``. It says nothing unless systemd listens."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address[:1] == "@" else address
        self._next = 0.0

    def tell(self, news: str) -> None:
        if self._address:
            with (
                contextlib.suppress(OSError),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender,
            ):
                sender.sendto(
                    news.encode(), socket.MSG_DONTWAIT, self._address
                )

    def keep_alive(self) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + 1
            self.tell("WATCHDOG=1")

"""``repair``, with ``--unattended``."""

from __future__ import annotations

import argparse
import collections
import contextlib
import os
import random
import time
from typing import TYPE_CHECKING, Any

from computevol.cmd import mending
from computevol.cmd.base import (
    DONE,
    FAILED,
    FOUND,
    LOG,
    PENDING,
    Record,
    seconds,
)
from computevol.cmd.configured import Configured
from computevol.model import limits
from computevol.model.errors import (
    ComputeVolError,
    ConfigurationError,
    InvalidRequest,
)

if TYPE_CHECKING:
    from computevol import VolumeManager
    from computevol.policy.diagnosis.diagnose import Case
    from computevol.policy.unattended import Round, Rules

ALARM = 5
#: The options that are fields of ``Rules``.
_RULES = ("kinds", "may_unplug", "sightings", "seconds")
_INTERVAL = 60.0


class Repair(Configured, mending.Repair):
    #: The last round's lines, which ``--watch`` does not repeat.
    _said: frozenset[str] = frozenset()

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        super().add_arguments(parser)
        add = parser.add_argument_group("with nobody to agree").add_argument
        add(
            "--unattended",
            action="store_true",
            help="Mend only what is allowed, and has not changed for a time. "
            "With more findings than [repair] max_repairs, mend nothing and "
            "exit with 5.",
        )
        add(
            "--allow",
            dest="kinds",
            type=lambda text: list(filter(None, text.split(","))),
            action="extend",
            metavar="FINDING,...",
            help="The findings to mend, in place of the usual ones.",
        )
        add(
            "--may-unplug",
            action="store_true",
            default=None,
            help="Finish a detach that is on record, although the guest still "
            "has the disk.",
        )
        add(
            "--sightings",
            type=int,
            metavar="COUNT",
            help="How many audits must see a finding. By default, 3.",
        )
        add(
            "--unchanged-for",
            dest="seconds",
            type=seconds,
            help="The least time from the first of them to the last. By "
            "default, 300.",
        )
        add(
            "--watch",
            action="store_true",
            default=None,
            help="Keep going until SIGTERM.",
        )
        add(
            "--interval",
            type=seconds,
            metavar="SECONDS",
            help="With --watch, the time between audits. By default, 60.",
        )
        add(
            "--textfile",
            metavar="FILE",
            help="Write the counts and the alarm there, for Prometheus's "
            "node exporter.",
        )

    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        names = (*_RULES, "watch", "interval", "textfile")
        given = {n: v for n in names if (v := getattr(args, n)) is not None}
        if not args.unattended:
            if given:
                raise InvalidRequest("one of these options needs --unattended")
            return super().act(manager, args)
        if args.instance or args.volume or args.confirm:
            raise InvalidRequest(
                "--unattended counts all of this machine's findings, so it "
                "takes no instance, no volume and no --confirm"
            )
        from computevol.policy.unattended import Rules

        rules = Rules(**{n: given[n] for n in _RULES if n in given})
        if not args.watch:
            return self._round(manager, rules, args)
        pause = min(max(given.get("interval", _INTERVAL), 0.1), limits.SECONDS)
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                try:
                    self._round(manager, rules, args)
                except (ConfigurationError, InvalidRequest):
                    raise
                except ComputeVolError as error:
                    LOG.error("computevol: %s", error)
                time.sleep(pause * random.uniform(0.8, 1))
        self.status = DONE
        return []

    def _round(
        self, manager: VolumeManager, rules: Rules, args: Any
    ) -> list[Record]:
        from computevol.adapters import sightings
        from computevol.engine.dispatch import Dispatch
        from computevol.engine.operations import unattended
        from computevol.policy.unattended import Sighting

        path = os.path.join(self.conf.state_path, "sightings.json")
        parts = manager._parts
        call = Dispatch(parts, "repair", args.timeout, dry_run=args.dry_run)
        with contextlib.ExitStack() as held:
            if not args.dry_run:
                held.enter_context(
                    parts.locks.hold("computevol-unattended", 0)
                )
            plan = unattended.look(call, rules, sightings.load(path, Sighting))
            if not args.dry_run:
                sightings.save(path, plan.sightings)
            records = self.report(unattended.mend(call, rules, plan.due))
        records += [_record(*each, "pending") for each in plan.waiting]
        records += [_record(*each, "left") for each in plan.left]
        self._tell(plan, records[len(plan.due) :])
        if args.textfile:
            _write(args.textfile, plan, records)
        return records

    def _tell(self, plan: Round, untouched: list[Record]) -> None:
        lines = frozenset(
            f"{each['volume_id'] or 'computevol'}: {each['message']}"
            for each in (() if plan.alarm else untouched)
        )
        for line in sorted(lines - self._said):
            LOG.warning("%s", line)
        self._said = lines
        if plan.alarm:
            LOG.error("computevol: ALARM: %s", plan.alarm)
            self.status = ALARM
        elif any(case.finding.risk == "unknown" for case, _ in plan.left):
            self.status = FAILED
        elif self.status == DONE and (plan.left or plan.waiting):
            self.status = FOUND if plan.left else PENDING


def _record(case: Case, why: str, outcome: str) -> Record:
    finding = case.finding
    unknown = finding.risk == "unknown"
    return {
        "instance_id": finding.instance_id,
        "volume_id": finding.volume_id,
        "outcome": outcome,
        "message": finding.message if unknown else f"{finding.name}: {why}",
    }


def _write(path: str, plan: Round, records: list[Record]) -> None:
    from computevol.cmd import gauges

    outcomes = collections.Counter(each["outcome"] for each in records)
    counts = {name: outcomes[name] for name in ("pending", "left", "failed")}
    counts["mended"] = outcomes["done"]
    gauges.write(
        path,
        "computevol_unattended",
        alarm=(
            "Whether there were too many findings to mend any.",
            (),
            {(): bool(plan.alarm)},
        ),
        findings=(
            "What became of the findings of the last round.",
            ["outcome"],
            {(name,): count for name, count in counts.items()},
        ),
    )

"""``computevol explain``."""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from computevol.adapters import snapshots
from computevol.cmd import story
from computevol.cmd.base import (
    FAILED,
    FOUND,
    LOG,
    USAGE,
    Command,
    Record,
    add_timeout,
)
from computevol.cmd.mending import Audit
from computevol.model.errors import ComputeVolError, InvalidRequest
from computevol.model.explanation import Entry, Explanation
from computevol.policy.explanation import replay
from computevol.policy.explanation.subjects import Ambiguous

if TYPE_CHECKING:
    from computevol import VolumeManager

#: Keys that are an entry's fields of the same name.
_AS_THEY_ARE = (
    "verdict",
    "cause",
    "has_it",
    "disagree",
    "unseen",
    "instance_name",
    "instance_state",
    "instance_host",
    "volume_name",
    "project_id",
    "user_id",
    "seen_from",
)
_FROM_AFAR = "No guest and no host was seen: only Nova's database and Cinder."


class Explain(Command):
    keys = brief = (*Audit.keys, *_AS_THEY_ARE, "seen_at", "history")
    _explained = False

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add(
            "subject",
            nargs="?",
            metavar="ID-OR-NAME",
            help="A volume, a server, a domain or an attachment. By default, "
            "all that this machine can see.",
        )
        add(
            "--save",
            metavar="FILE",
            help="Also write the snapshot there, with no secret in it.",
        )
        add(
            "--load",
            nargs="+",
            action="extend",
            metavar="FILE",
            help="Explain these snapshots, merged. It reads no configuration "
            "and no service. Give ID-OR-NAME first.",
        )
        add_timeout(parser)

    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        return self._records(
            lambda: manager.explain(args.subject, timeout=args.timeout), args
        )

    def take_action(
        self, parsed_args: argparse.Namespace
    ) -> tuple[Sequence[str], Iterable[Any]]:
        if not parsed_args.load:
            return super().take_action(parsed_args)
        try:
            records = self._records(lambda: _loaded(parsed_args), parsed_args)
        except ComputeVolError as error:
            LOG.error("computevol: %s", error)
            unusable = isinstance(error, InvalidRequest)
            self.status, records = USAGE if unusable else FAILED, []
        return self.keys, [[r[key] for key in self.keys] for r in records]

    def _records(
        self, explain: Callable[[], Explanation], args: Any
    ) -> list[Record]:
        try:
            found = explain()
        except Ambiguous as error:
            LOG.error("computevol: %s", error.lead)
            for each in error.candidates:
                LOG.error("  %s", each)
            self.status = USAGE
            return []
        if args.save:
            snapshots.save(args.save, found._readings)
        blind = [each for each in found.findings if each.name == "unreadable"]
        for finding in blind:
            LOG.error("computevol: %s", finding.message)
        if args.subject is None:
            if not any(each.snapshot.host_name for each in found._readings):
                LOG.info(_FROM_AFAR)
        if found.findings:
            self.status = FAILED if blind else FOUND
        self._explained = True
        return [self._record(each) for each in found.entries]

    def _record(self, entry: Entry) -> Record:
        finding = entry.finding
        return {
            "instance_id": entry.instance_id,
            "volume_id": entry.volume_id,
            "host": finding and finding.host,
            "finding": finding and finding.name,
            "risk": finding and finding.risk,
            "places": entry.places,
            "message": entry.message,
            "next_command": finding and self.again(finding.next_command),
            **{key: getattr(entry, key) for key in _AS_THEY_ARE},
            "disagree": list(entry.disagree),
            "seen_at": entry.seen_at.isoformat(),
            "history": [
                dataclasses.asdict(each) | {"at": each.at.isoformat()}
                for each in entry.history
            ],
        }

    def produce_output(
        self,
        parsed_args: argparse.Namespace,
        column_names: Sequence[str],
        data: Iterable[Sequence[Any]],
    ) -> int:
        if parsed_args.formatter != "table" or parsed_args.columns:
            return super().produce_output(parsed_args, column_names, data)
        if self._explained:
            records = [dict(zip(column_names, values)) for values in data]
            named = parsed_args.subject is not None
            lines = story.told(
                records, self.again("computevol") or "", named=named
            )
            print(*lines, sep="\n", file=self.app.stdout)
        return 0


def _loaded(args: Any) -> Explanation:
    readings = {name: snapshots.load(name) for name in args.load}
    return replay.explain(readings, args.subject)

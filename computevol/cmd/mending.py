"""The commands that find and mend."""

from __future__ import annotations

import argparse
import collections
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from computevol.cmd.base import (
    FAILED,
    FOUND,
    LOG,
    Command,
    Record,
    add_timeout,
    seconds,
)
from computevol.cmd.output import printable
from computevol.cmd.volumes import add_dry_run, add_scope
from computevol.model.errors import InvalidRequest

if TYPE_CHECKING:
    from computevol import Event, Finding, Result, VolumeManager
    from computevol.metrics import Metrics

Parser = argparse.ArgumentParser
_MOST_ALIKE = 10


class Recover(Command):
    metrics: Metrics | None = None

    def add_arguments(self, parser: Parser) -> None:
        add_timeout(parser)
        add = parser.add_argument
        add("--watch", action="store_true", help="Keep going until SIGTERM.")
        add(
            "--interval",
            type=seconds,
            default=10.0,
            metavar="SECONDS",
            help="With --watch, the time between rounds. By default, 10.",
        )
        add(
            "--metrics",
            metavar="[ADDRESS:]PORT",
            help="With --watch, serve Prometheus metrics. By default, on "
            "127.0.0.1.",
        )

    def on_event(self, event: Event) -> None:
        super().on_event(event)
        if self.metrics:
            self.metrics(event)

    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        if not args.watch:
            if args.metrics:
                raise InvalidRequest("--metrics needs --watch")
            return self.report(manager.recover(timeout=args.timeout))
        from computevol.cmd import watch

        if args.metrics:
            from computevol.metrics import Metrics

            self.metrics = Metrics(manager)
            self.metrics.serve(args.metrics)
        self.closing_seconds = watch.CLOSING_SECONDS
        watch.watch(manager._parts, args.interval)
        return []


class _Judging(Command):
    _passed_over = False

    def on_event(self, event: Event) -> None:
        super().on_event(event)
        # An audit tells of what it cannot see, or leaves to Nova or Cinder.
        if event.phase == "progress" and event.operation == "audit":
            self._passed_over = True

    def say_nothing_to_mend(self) -> None:
        in_part = " in what could be judged" if self._passed_over else ""
        LOG.info("Nothing to mend%s.", in_part)


class Audit(_Judging):
    keys = (
        "instance_id",
        "volume_id",
        "host",
        "finding",
        "risk",
        "places",
        "message",
        "next_command",
    )
    brief = keys

    def add_arguments(self, parser: Parser) -> None:
        add_scope(parser)
        parser.add_argument(
            "--all-hosts",
            action="store_true",
            help="Compare Nova's database with Cinder, for the whole cell.",
        )
        parser.add_argument(
            "--textfile",
            metavar="FILE",
            help="Write the counts there, for Prometheus's node exporter.",
        )
        add_timeout(parser)

    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        findings = manager.audit(
            args.instance,
            volume_id=args.volume,
            all_hosts=args.all_hosts,
            timeout=args.timeout,
        )
        if args.textfile:
            from computevol import metrics

            metrics.write_findings(args.textfile, findings)
        blind = [each for each in findings if each.name == "unreadable"]
        for finding in blind:
            LOG.error("computevol: %s", finding.message)
        if findings:
            self.status = FAILED if blind else FOUND
        else:
            self.say_nothing_to_mend()
        return [
            finding_record(each)
            | {"next_command": self.again(each.next_command)}
            for each in findings
        ]

    def produce_output(
        self,
        parsed_args: argparse.Namespace,
        column_names: Sequence[str],
        data: Iterable[Sequence[Any]],
    ) -> int:
        if parsed_args.formatter != "table" or parsed_args.columns:
            return super().produce_output(parsed_args, column_names, data)
        # No terminal is wide enough for a table, and commands must paste.
        for values in data:
            record = dict(zip(column_names, values))
            print(_paragraph(record), file=self.app.stdout)
        return 0


def finding_record(finding: Finding) -> Record:
    return {
        "instance_id": finding.instance_id,
        "volume_id": finding.volume_id,
        "host": finding.host,
        "finding": finding.name,
        "risk": finding.risk,
        "places": dict(finding.places),
        "message": finding.message,
        "next_command": finding.next_command,
    }


def _paragraph(record: Record) -> str:
    facts = {
        "instance": record["instance_id"],
        "volume": record["volume_id"],
        **record["places"],
        "run": record["next_command"],
    }
    head = printable(f"{record['finding']}: {record['message']}")
    lines = textwrap.wrap(head, 79, subsequent_indent="  ")
    lines += [f"    {name:9}{said}" for name, said in facts.items() if said]
    return "\n".join(map(printable, lines)) + "\n"


def _in_brief(results: Sequence[Result]) -> Iterator[tuple[str, Result]]:
    """Each with whom it is about. Many that say the same are told once."""
    alike: dict[object, list[Result]] = {}
    for each in results:
        alike.setdefault((each.outcome, each.message), []).append(each)
    for group in alike.values():
        if len(group) > _MOST_ALIKE:
            yield f"{len(group):,} volumes", group[0]
        else:
            yield from ((each.volume_id, each) for each in group)


class Repair(_Judging):
    brief = ("instance_id", "volume_id", "outcome")
    _summary = ""

    def add_arguments(self, parser: Parser) -> None:
        add_scope(parser)
        add_dry_run(parser)
        parser.add_argument("--yes", action="store_true", help="Do not ask.")
        parser.add_argument(
            "--confirm",
            metavar="FINDING",
            help="With --volume: you have checked that finding's condition.",
        )
        add_timeout(parser)

    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        self.count_time_from_now(manager)
        findings = manager.audit(
            args.instance, volume_id=args.volume, timeout=args.timeout
        )
        if not findings:
            self.say_nothing_to_mend()
        given = {
            "findings": findings,
            "volume_id": args.volume,
            "confirm": args.confirm,
            "timeout": args.timeout,
        }
        plan = manager.repair(dry_run=True, **given)
        if args.dry_run or all(each.error for each in plan):
            return self.report(plan)
        for about, each in _in_brief(plan):
            verb = "leave" if each.error else "mend"
            LOG.warning("%s %s: %s", verb, about, each.message)
        if not args.yes and not self._agreed():
            LOG.error("computevol: nothing was changed; --yes goes ahead")
            self.status = FAILED
            return []
        if not args.yes:
            self.count_time_from_now(manager)
        return self.report(manager.repair(**given))

    def tell(self, results: Sequence[Result]) -> None:
        for about, each in _in_brief(results):
            if each.message:
                say = LOG.error if each.error else LOG.warning
                say("%s: %s", about, each.message)
        counts = collections.Counter(each.outcome for each in results)
        if len(results) > 1:
            said = ", ".join(f"{n:,} {word}" for word, n in counts.items())
            self._summary = f"Of {len(results):,} findings: {said}."

    def run(self, parsed_args: argparse.Namespace) -> int:
        status = super().run(parsed_args)
        if self._summary:
            self.app.stdout.flush()
            LOG.info("%s", self._summary)
        return status

    def _agreed(self) -> bool:
        print("Go ahead? [y/N] ", end="", file=self.app.stderr, flush=True)
        answer = self.app.stdin.readline(80) if self.app.stdin else ""
        return answer.strip().lower() in ("y", "yes")

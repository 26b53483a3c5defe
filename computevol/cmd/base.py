"""What the commands share: the manager, the table and the exit code."""

from __future__ import annotations

import argparse
import contextlib
import logging
import os
import shlex
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from computevol.adapters import bundle
from computevol.cmd.main import COMMANDS, Program
from computevol.cmd.output import Listing
from computevol.model import Pending
from computevol.model.errors import (
    ComputeVolError,
    ConfigurationError,
    InvalidRequest,
)

if TYPE_CHECKING:
    from computevol import BlockDeviceMapping, Event, Result, VolumeManager

LOG = logging.getLogger(__name__)
DONE, FAILED, USAGE, PENDING, FOUND = range(5)
Record = dict[str, Any]
_INTERRUPTED = (
    "interrupted. What was begun is recorded: run the same command again, or "
    "recover"
)

#: With these, an operator says that Nova's work is dead.
_TIMES = ("OS_NOVA__GRACE_TIME", "OS_NOVA__STALE_TIME")

MAPPING = ("state", "device_name", "serial", "attachment_id", "host", "since")


def mapping_record(mapping: BlockDeviceMapping | None) -> Record:
    return mapping.to_dict() if mapping else {}


def seconds(text: str) -> float:
    try:
        if float(text) >= 0:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"give 0 or more seconds, not {text!r}")


def add_timeout(
    parser: argparse.ArgumentParser, default: float | None = 60.0
) -> None:
    usual = "no limit" if default is None else f"{default:g}"
    parser.add_argument(
        "--timeout",
        type=seconds,
        default=default,
        metavar="SECONDS",
        help=f"How long to wait and retry; 0 asks once. By default, {usual}.",
    )


def _asked(args: Any, outcome: str, why: object) -> list[Record]:
    """The output when the call as a whole gives no results."""
    return [
        {
            "instance_id": args.instance,
            "volume_id": volume,
            "outcome": outcome,
            "message": str(why),
        }
        for volume in getattr(args, "volumes", ())
    ]


def _status(error: ComputeVolError | None) -> int:
    if error is None:
        return DONE
    if isinstance(error, Pending):
        return PENDING
    unusable = isinstance(error, (ConfigurationError, InvalidRequest))
    return USAGE if unusable else FAILED


class Command(Listing):
    #: The keys of each object in the output.
    keys: ClassVar[tuple[str, ...]] = (
        "instance_id",
        "volume_id",
        "outcome",
        *MAPPING,
        "message",
    )
    #: Those that a table shows unless -c names others.
    brief: ClassVar[tuple[str, ...]] = (
        "instance_id",
        "volume_id",
        "outcome",
        "device_name",
    )
    #: The outcome of a request that is not finished.
    pending = "pending"
    status = DONE
    #: Its calls have had their margin, so the closing gets little more.
    closing_seconds = 0.2

    def get_description(self) -> str:
        return self.__doc__ or COMMANDS[self.cmd_name or ""][1]

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.allow_abbrev = False
        self.add_arguments(parser)
        return parser

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        pass

    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        raise NotImplementedError

    def open(self) -> VolumeManager:
        from computevol.api import VolumeManager

        with contextlib.suppress(ImportError):  # as on a controller
            import libvirt

            # Each error is handled, or reported in our own words.
            libvirt.registerErrorHandler(lambda *_: None, None)
        return VolumeManager.from_config(
            self.app_args.config_file,  # type: ignore[union-attr]
            config_dirs=self.app_args.config_dir,  # type: ignore[union-attr]
            on_event=self.on_event,
        )

    def count_time_from_now(self, manager: VolumeManager) -> None:
        """The calls that follow share one timeout."""
        parts = manager._parts
        if parts.workers:
            parts.underway.began = parts.workers.monotonic()

    def on_event(self, event: Event) -> None:
        subject = event.volume_id or event.operation
        if event.phase == "progress":
            LOG.info("%s: %s", subject, event.message)

    def run(self, parsed_args: argparse.Namespace) -> int:
        for column in parsed_args.columns:
            if column.lower().replace(" ", "_") not in self.keys:
                keys = ", ".join(self.keys)
                LOG.error("computevol: no column %r; use %s", column, keys)
                return USAGE
        super().run(parsed_args)
        return self.status

    def _act_and_close(self, args: argparse.Namespace) -> list[Record]:
        from computevol.engine import closing

        manager = self.open()
        try:
            return self.act(manager, args)
        finally:
            Program.leaves_threads = True  # if the closing is interrupted too
            closing.close(manager._parts, self.closing_seconds)
            Program.leaves_threads = bool(manager._parts.underway.abandoned)

    def take_action(
        self, parsed_args: argparse.Namespace
    ) -> tuple[Sequence[str], Iterable[Any]]:
        try:
            records = self._act_and_close(parsed_args)
        except ComputeVolError as error:
            LOG.error("computevol: %s", error)
            self.status = _status(error)
            records = _asked(parsed_args, "failed", error)
        except KeyboardInterrupt as interrupt:
            records = _asked(parsed_args, self.pending, _INTERRUPTED)
            if results := getattr(interrupt, "results", None):
                records = self.report(results)
            LOG.error("computevol: %s", _INTERRUPTED)
            self.status = PENDING
        table = parsed_args.formatter == "table" and not parsed_args.columns
        keys = self.brief if table else self.keys
        return keys, [[each.get(key) for key in keys] for each in records]

    def produce_output(
        self,
        parsed_args: argparse.Namespace,
        column_names: Sequence[str],
        data: Iterable[Sequence[Any]],
    ) -> int:
        if self.status != USAGE:
            super().produce_output(parsed_args, column_names, data)
        return 0

    def tell(self, results: Sequence[Result]) -> None:
        for result in results:
            if result.message:
                say = LOG.error if result.error else LOG.warning
                say("%s: %s", result.volume_id, result.message)

    def report(self, results: Sequence[Result]) -> list[Record]:
        """Say what there is to say of each result, and set the exit code."""
        self.tell(results)
        statuses = {_status(result.error) for result in results}
        if USAGE in statuses and len(statuses) > 1:
            statuses.add(FAILED)  # something may have been touched
        ranks = (FAILED, USAGE, PENDING)
        self.status = next((s for s in ranks if s in statuses), DONE)
        return [
            mapping_record(result.mapping)
            | {
                "instance_id": result.instance_id,
                "volume_id": result.volume_id,
                "outcome": result.outcome.value,
                "message": result.message,
            }
            for result in results
        ]

    def again(self, command: str | None) -> str | None:
        """A suggested command, with this run's configuration."""
        options: Any = self.app_args
        words = bundle.program()
        for path in options.config_file or ():
            words += ["--config-file", path]
        for path in options.config_dir:
            words += ["--config-dir", path]
        times = [f"{n}={os.environ[n]}" for n in _TIMES if n in os.environ]
        start = shlex.join([*times, *words])
        return command and command.replace("computevol", start, 1)

"""The commands that work on an instance's volumes."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from computevol.cmd.base import (
    MAPPING,
    Command,
    Record,
    add_timeout,
    mapping_record,
)
from computevol.model import GIB
from computevol.model.errors import ComputeVolError

if TYPE_CHECKING:
    from computevol import Event, Result, VolumeManager

Parser = argparse.ArgumentParser
_BAR = 40


def add_instance(parser: Parser, **options: Any) -> None:
    parser.add_argument(
        "instance",
        metavar="INSTANCE",
        help="A UUID, or the name of a domain or of a server of Nova's.",
        **options,
    )


def add_scope(parser: Parser) -> None:
    add_instance(parser, nargs="?")
    parser.add_argument("--volume", metavar="ID", help="Only this volume.")


def add_dry_run(parser: Parser) -> None:
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="Show the steps; change nothing.",
    )


def _add_volumes(
    parser: Parser, count: str | int, name: str = "VOLUME"
) -> None:
    parser.add_argument(
        "volumes", metavar=name, nargs=count, help="A volume's UUID."
    )


def _result_of(call: Callable[[], Result]) -> list[Result]:
    try:
        return [call()]
    except ComputeVolError as error:
        if error._result is None:
            raise
        return [error._result]


class Attach(Command):
    pending = "attach-pending"

    def add_arguments(self, parser: Parser) -> None:
        add_instance(parser)
        _add_volumes(parser, "+")
        add = parser.add_argument
        add("--device", help="Such as /dev/vdb. By default, the lowest free.")
        add(
            "--bus",
            choices=["virtio", "scsi", "sata"],
            help="By default, virtio. sata is for a guest that is shut off.",
        )
        add(
            "--device-type",
            choices=["disk", "cdrom", "lun"],
            help="By default, disk.",
        )
        add("--read-only", action="store_true", help="The guest cannot write.")
        add("--tag", help="A label, kept with the mapping.")
        add(
            "--delete-on-termination",
            action="store_const",
            const=True,
            help="Have instance-teardown delete the volume.",
        )
        add(
            "--availability-zone",
            metavar="ZONE",
            help="The instance's zone, for [cinder] cross_az_attach.",
        )
        add_timeout(parser)

    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        return self.report(
            manager.attach_many(
                args.instance,
                args.volumes,
                device=args.device,
                bus=args.bus,
                device_type=args.device_type,
                read_only=args.read_only or args.device_type == "cdrom",
                tag=args.tag,
                delete_on_termination=args.delete_on_termination,
                availability_zone=args.availability_zone,
                timeout=args.timeout,
            )
        )


class Detach(Command):
    pending = "detach-pending"

    def add_arguments(self, parser: Parser) -> None:
        add_instance(parser)
        _add_volumes(parser, "+")
        add_dry_run(parser)
        add = parser.add_argument
        add("--attachment", metavar="ID", help="Touch no other attachment.")
        add(
            "--force",
            action="store_true",
            help="Also do what needs an administrator. It never takes a "
            "device from under a guest.",
        )
        add(
            "--fenced",
            metavar="HOST",
            help="That host is down for certain: delete its attachment too.",
        )
        add(
            "--here-only",
            action="store_true",
            help="Nova has the instance on another host: take only what this "
            "host has.",
        )
        add(
            "--forget",
            action="store_true",
            help="Give up the release in Cinder if it cannot be done.",
        )
        add_timeout(parser)

    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        return self.report(
            manager.detach_many(
                args.instance,
                args.volumes,
                attachment_id=args.attachment,
                force=args.force,
                fenced=args.fenced,
                forget=args.forget,
                here_only=args.here_only,
                dry_run=args.dry_run,
                timeout=args.timeout,
            )
        )


class List(Command):
    keys = ("instance_id", "volume_id", *MAPPING, "goal", "tag")
    brief = ("instance_id", "volume_id", "state", "device_name")

    def add_arguments(self, parser: Parser) -> None:
        add_scope(parser)
        parser.add_argument(
            "--all", action="store_true", help="Add the pending releases."
        )
        add_timeout(parser, 0)

    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        found = manager.mappings(
            args.instance,
            volume_id=args.volume,
            debts=args.all,
            timeout=args.timeout,
        )
        return [mapping_record(mapping) for mapping in found]


class Extend(Command):
    def add_arguments(self, parser: Parser) -> None:
        add_instance(parser)
        _add_volumes(parser, 1)
        add_timeout(parser)

    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        ids = (args.instance, args.volumes[0])
        return self.report(
            _result_of(lambda: manager.extend(*ids, timeout=args.timeout))
        )


class Refresh(Extend):
    def add_arguments(self, parser: Parser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--fenced",
            metavar="HOST",
            help="The guest is certain not to run on that host: delete its "
            "attachment there.",
        )

    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        ids = (args.instance, args.volumes[0])
        given = {"fenced": args.fenced, "timeout": args.timeout}
        return self.report(_result_of(lambda: manager.refresh(*ids, **given)))


class Update(Extend):
    def add_arguments(self, parser: Parser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--delete-on-termination",
            action=argparse.BooleanOptionalAction,
            required=True,
            help="Whether instance-teardown deletes the volume.",
        )

    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        update = partial(
            manager.update,
            args.instance,
            args.volumes[0],
            delete_on_termination=args.delete_on_termination,
            timeout=args.timeout,
        )
        return self.report(_result_of(update))


class Swap(Command):
    _drawn = False

    def add_arguments(self, parser: Parser) -> None:
        add_instance(parser)
        parser.add_argument("old", metavar="OLD", help="The volume it has.")
        _add_volumes(parser, 1, "NEW")
        add_timeout(parser, None)

    def on_event(self, event: Event) -> None:
        """On a terminal, the copy's progress is one line that is redrawn."""
        stream, options = self.app.stderr, self.app_args
        shown = stream.isatty() and getattr(options, "verbose_level", 1)
        if shown and event.total and event.done is not None:
            filled = _BAR * event.done // event.total
            size = f"{event.done / GIB:.1f} of {event.total / GIB:.1f} GiB"
            stream.write(f"\r[{'#' * filled:{_BAR}}] {size}")
            self._drawn = True
        elif self._drawn and event.phase != "progress":
            stream.write("\r\x1b[K")
            self._drawn = False
        stream.flush()
        if not self._drawn:
            super().on_event(event)

    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        ids = (args.instance, args.old, args.volumes[0])
        return self.report(
            _result_of(lambda: manager.swap(*ids, timeout=args.timeout))
        )


class Reconnect(Command):
    def add_arguments(self, parser: Parser) -> None:
        add_instance(parser)
        add_timeout(parser)

    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        return self.report(
            manager.reconnect(args.instance, timeout=args.timeout)
        )


class ReconnectAll(Reconnect):
    def add_arguments(self, parser: Parser) -> None:
        parser.set_defaults(instance=None)
        add_timeout(parser, 600)


class FinishMove(Command):
    def add_arguments(self, parser: Parser) -> None:
        add_instance(parser)
        add_timeout(parser)

    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        return self.report(
            manager.finish_move(args.instance, timeout=args.timeout)
        )


class AbortMove(FinishMove):
    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        return self.report(
            manager.abort_move(args.instance, timeout=args.timeout)
        )


class Teardown(Command):
    def add_arguments(self, parser: Parser) -> None:
        add_instance(parser)
        add_dry_run(parser)
        add_timeout(parser)

    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        return self.report(
            manager.teardown(
                args.instance, dry_run=args.dry_run, timeout=args.timeout
            )
        )


class DisconnectOrphan(Command):
    brief = ("outcome",)

    def add_arguments(self, parser: Parser) -> None:
        parser.add_argument("path", metavar="PATH", help="As audit gives it.")
        add_dry_run(parser)
        add_timeout(parser)

    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        given = {"dry_run": args.dry_run, "timeout": args.timeout}
        return self.report(
            _result_of(lambda: manager.disconnect_orphan(args.path, **given))
        )

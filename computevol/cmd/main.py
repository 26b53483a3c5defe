"""The ``computevol`` program."""

from __future__ import annotations

import argparse
import gc
import logging
import os
import signal
import sys
from importlib import metadata
from typing import Any

from cliff import app, commandmanager

from computevol.cmd import streams
from computevol.cmd.output import BadUsage

#: Each command's class, and what it does.
COMMANDS = {
    "volume-attach": ("volumes:Attach", "Attach volumes to an instance."),
    "volume-detach": ("volumes:Detach", "Take volumes away from an instance."),
    "volume-attachments": ("volumes:List", "List this host's mappings."),
    "recover": ("mending:Recover", "Finish what was interrupted here."),
    "explain": ("explain:Explain", "Say what became of a volume or server."),
    "audit": ("mending:Audit", "Show where the four places disagree."),
    "repair": ("unattended:Repair", "Mend what audit finds."),
    "fleet": ("fleet:Fleet", "Take one step of an audit of all hosts."),
    "volume-extend": ("volumes:Extend", "Show the guest a volume's new size."),
    "volume-swap": ("volumes:Swap", "Move a live disk to another volume."),
    "volume-refresh": ("volumes:Refresh", "Get new connection info."),
    "volume-update": ("volumes:Update", "Change delete_on_termination."),
    "instance-reconnect": (
        "volumes:Reconnect",
        "Connect an instance's volumes after a host reboot.",
    ),
    "host-reconnect": (
        "volumes:ReconnectAll",
        "Connect every instance's volumes after a host reboot.",
    ),
    "move-finish": (
        "volumes:FinishMove",
        "End an agent's move: the instance is on the new host.",
    ),
    "move-abort": (
        "volumes:AbortMove",
        "End an agent's move: the instance stays on the old host.",
    ),
    "instance-teardown": (
        "volumes:Teardown",
        "Release the volumes of a deleted instance.",
    ),
    "host-disconnect": (
        "volumes:DisconnectOrphan",
        "Remove a device or a mount that nothing uses.",
    ),
    "doctor": ("doctor:Doctor", "Check this host's set-up."),
}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        print("computevol", metadata.version("computevol"))
        parser.exit()


class Program(app.App):
    NAME = "computevol"
    #: Some are in the middle of a call that hangs.
    leaves_threads = False

    def __init__(self) -> None:
        commands = commandmanager.CommandManager(None)
        for name, (path, _) in COMMANDS.items():
            commands.commands[name] = metadata.EntryPoint(
                name, f"computevol.cmd.{path}", "computevol"
            )
        super().__init__(
            "Attach Cinder volumes to libvirt guests, and take them away. "
            "Whatever failed, run the same command again.",
            None,
            commands,
            deferred_help=True,
        )

    def build_option_parser(
        self, description: Any, version: Any, argparse_kwargs: Any = None
    ) -> argparse.ArgumentParser:
        # An abbreviation here would swallow a command's own option.
        strict = {"allow_abbrev": False, "conflict_handler": "resolve"}
        parser = super().build_option_parser(description, version, strict)
        parser.add_argument(
            "--version", action=_Version, nargs=0, help="Show the version."
        )
        parser.add_argument(
            "--config-file",
            action="append",
            metavar="FILE",
            help="Read this file; later ones win. By default, "
            "/etc/computevol/computevol.conf.",
        )
        parser.add_argument(
            "--config-dir",
            action="append",
            default=[],
            metavar="DIR",
            help="Read this folder's *.conf too, after the files.",
        )
        return parser

    def configure_logging(self) -> None:
        # Other libraries log requests and command lines, with passwords.
        for handler in streams.log_handlers(
            self.options.verbose_level, self.options.log_file
        ):
            handler.addFilter(lambda r: r.name.startswith("computevol"))
            logging.getLogger().addHandler(handler)
        logging.getLogger().setLevel(logging.WARNING)
        logging.getLogger("computevol").setLevel(logging.DEBUG)
        logging.captureWarnings(True)

    def print_help_if_requested(self) -> None:
        if self.options.deferred_help:
            self._usage(self.stdout)
            self.parser.exit()

    def interact(self) -> None:
        self._usage(self.stderr)
        self.parser.exit(2)

    def _usage(self, stream: Any) -> None:
        """cliff's own help would load every command and every formatter."""
        lines = [f"  {name:20}{text}" for name, (_, text) in COMMANDS.items()]
        print(self.parser.format_help(), "commands:", file=stream, sep="\n")
        print(*lines, sep="\n", file=stream)
        print("\nFor a command's options: COMMAND --help", file=stream)

    def run_subcommand(self, argv: list[str]) -> int:
        if argv == ["help"]:
            self._usage(self.stdout)
            return 0
        if argv[0] not in self.command_manager.commands:
            near = " or ".join(self.get_fuzzy_matches(argv[0])[:3])
            self.LOG.error(
                "computevol: there is no command %r; did you mean %s?",
                *(argv[0], near),
            )
            return 2
        try:
            return super().run_subcommand(argv)
        except BadUsage:
            return 2


def main(argv: list[str] | None = None) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Most of a short run is imports, which make objects and no garbage.
    gc.set_threshold(100_000)
    Program.LOG = logging.getLogger("computevol.cmd")
    words = sys.argv[1:] if argv is None else argv
    status = streams.guarded(lambda: Program().run(words))
    status = 3 if status == 130 else status  # cliff's word for an interrupt
    if Program.leaves_threads:
        os._exit(status)  # what they hold could hang the interpreter's end
    gc.freeze()  # spares a last collection, at exit
    return status

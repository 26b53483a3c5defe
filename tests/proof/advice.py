"""A finding's ``next_command``, as the call of a manager that it makes."""

import argparse
import functools


@functools.cache
def _parser():
    parser = argparse.ArgumentParser(
        prog="computevol", argument_default=argparse.SUPPRESS
    )
    verbs = parser.add_subparsers(required=True)

    def command(name, verb):
        made = verbs.add_parser(name, argument_default=argparse.SUPPRESS)
        made.set_defaults(verb=verb)
        made.add_argument("ids", nargs="*", default=[])
        return made.add_argument

    for verb in ("audit", "repair"):
        add = command(verb, verb)
        add("--volume", dest="volume_id")
    add("--confirm")
    add("--dry-run", action="store_true")
    command("volume-refresh", "refresh")("--fenced")
    command("volume-attach", "attach")
    command("host-disconnect", "disconnect_orphan")(
        "--dry-run", action="store_true"
    )
    add = command("volume-detach", "detach")
    add("--attachment", dest="attachment_id")
    add("--fenced")
    add("--here-only", action="store_true")
    add("--force", action="store_true")
    add("--dry-run", action="store_true")
    return parser


def is_a_call(command):
    """Whether it is one of ours that may change something."""
    program, verb = command.split()[:2]
    return program == "computevol" and verb not in ("doctor", "explain")


def parse(command):
    """The method's name, its arguments and its options."""
    options = vars(_parser().parse_args(command.split()[1:]))
    return options.pop("verb"), options.pop("ids"), options

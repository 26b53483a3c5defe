"""Rows on their way to a terminal, a file or another program.

Their text comes from users, Cinder, Nova and libvirt, and stays text.
"""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterable, Sequence
from typing import Any

from cliff import lister

#: C0, DEL and C1; the marks that reorder or break a line; half characters.
_CONTROL = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"
    r"\ud800-\udfff]"
)
_FORMULA = re.compile(r"\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
#: These have escapes of their own, from which a reader gets the value back.
_EXACT = ("json", "yaml")


def printable(text: str) -> str:
    """One line, with each control character as an escape such as ``\\x1b``."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def _cell(value: Any, form: str) -> Any:
    if value is None and form == "table":
        return ""
    if form in _EXACT or value is None or isinstance(value, (int, float)):
        return value
    text = printable(str(value))
    return f"'{text}" if form == "csv" and _FORMULA.match(text) else text


class BadUsage(BaseException):
    """An older cliff would turn argparse's exit code 2 into 1."""


class Listing(lister.Lister):
    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser: Any = super().get_parser(prog_name)
        refuse = parser.error  # which quotes an unknown argument as it is

        def error(message: str) -> None:
            try:
                refuse(printable(message))
            except SystemExit:
                raise BadUsage from None

        parser.error = error
        return parser  # type: ignore[no-any-return]

    def produce_output(
        self,
        parsed_args: argparse.Namespace,
        column_names: Sequence[str],
        data: Iterable[Sequence[Any]],
    ) -> int:
        form = parsed_args.formatter
        rows = [[_cell(value, form) for value in row] for row in data]
        if rows or form != "table":
            super().produce_output(parsed_args, column_names, rows)
        return 0

"""Rows on their way to a terminal, a file or another program."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Sequence
from typing import Any

from cliff import lister


class Listing(lister.Lister):
    def produce_output(
        self,
        parsed_args: argparse.Namespace,
        column_names: Sequence[str],
        data: Iterable[Sequence[Any]],
    ) -> int:
        if parsed_args.formatter == "table":
            data = [["" if v is None else v for v in row] for row in data]
        if data or parsed_args.formatter != "table":
            super().produce_output(parsed_args, column_names, data)
        return 0

"""The files' lines: which set an option, and which only seem to."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Iterator
from typing import Any

from oslo_config import cfg, iniparser

from computevol.model import limits
from computevol.model.errors import ConfigurationError


@dataclasses.dataclass(frozen=True)
class Line:
    path: str
    number: int
    section: str
    name: str
    value: str = dataclasses.field(default="", repr=False)
    #: Why oslo.config does not take the line for this option.
    ignored: str = ""

    @property
    def variables(self) -> list[str]:
        """The options that its value names, without their groups."""
        return re.findall(r"\$(?:\{\w+\.|\{)?(\w+)", self.value)


class Configuration(cfg.ConfigOpts):
    """Options, with the lines of the files that they are read from."""

    def __init__(self, texts: Iterable[tuple[str, str]]) -> None:
        super().__init__()
        self.lines: list[Line] = []
        self._files: list[tuple[str, dict[int, Line]]] = []
        for path, text in texts:
            rows = re.split(r"\r\n?|\n", text)
            read = _read(path, rows)
            self._files.append((path, read))
            self.lines += [*read.values(), *_ignored(path, rows, read)]
        self.named: dict[str, list[Line]] = {}
        for line in self.lines:
            self.named.setdefault(line.name, []).append(line)

    def _parse_config_files(self) -> Any:
        """oslo.config would open each file itself, with no limit, in the
        locale's encoding, and fail on a byte-order mark."""
        namespace = super()._parse_config_files()
        sizes: dict[str, int] = {}
        for path, read in self._files:
            sections: dict[str, dict[str, list[str]]] = {}
            for line in read.values():
                self._expanded_size(line, sizes)
                section = sections.setdefault(line.section, {})
                section.setdefault(line.name, []).append(line.value)
            namespace._add_parsed_config_file(path, sections, sections)
        return namespace

    def _expanded_size(self, line: Line, sizes: dict[str, int]) -> int:
        """A few lines that name each other can expand to gigabytes."""
        size = 0
        for name in line.variables:
            if name not in sizes:
                sizes[name] = 0  # oslo.config refuses a circle by itself.
                named = self.named.get(name, ())
                sizes[name] = max(
                    (self._expanded_size(each, sizes) for each in named),
                    default=0,
                )
            if (size := size + sizes[name] + 1) > limits.CONFIG_VALUE:
                raise ConfigurationError(
                    f"{line.path}, line {line.number}: its $variables expand "
                    f"to more than {limits.CONFIG_VALUE >> 10} KiB"
                )
        return size + len(line.value)


class _Parser(iniparser.BaseParser):
    def __init__(self, path: str) -> None:
        self.path = path
        self.section = ""
        self.read: dict[int, Line] = {}

    def new_section(self, section: str) -> None:
        self.section = section if section == "DEFAULT" else section.lower()

    def assignment(self, key: str, value: list[str]) -> None:
        number = self.lineno - len(value)  # The parser is at the next line.
        if not self.section:
            raise iniparser.ParseError("No [section] above it", number, "")
        self.read[number] = Line(
            self.path, number, self.section, key, "\n".join(value)
        )


def _read(path: str, rows: list[str]) -> dict[int, Line]:
    parser = _Parser(path)
    try:
        parser.parse([*rows, ""])
        return parser.read
    except iniparser.ParseError as error:
        number, cause = error.lineno, error.msg
    row = rows[number - 1]
    if row.startswith((" ", "\t")):
        cause = "it is indented, but continues no value; remove the indent"
    elif not row.expandtabs().isprintable():
        cause = "it has an invisible character; save the file as plain UTF-8"
    else:
        cause = (
            f"{cause[0].lower()}{cause[1:]}; a line is either [section], "
            "name = value or # comment"
        )
    # Raised out here, with no context: that holds the line.
    raise ConfigurationError(f"{path}, line {number}: {cause}")


def _ignored(
    path: str, rows: list[str], read: dict[int, Line]
) -> Iterator[Line]:
    """The lines that a person reads otherwise than oslo.config does."""
    section, header = "", 0
    for number, row in enumerate(rows, 1):
        indented = row.startswith((" ", "\t"))
        goes_on = indented and rows[number - 2].rstrip().endswith(",")
        if goes_on or row.startswith("#"):
            continue
        seen = "".join(filter(str.isprintable, row)).strip().lower()
        if match := re.fullmatch(r"\[([\w.: -]+)\]", seen):
            name, header = match[1].strip(), number
            section = "DEFAULT" if name == "default" else name
        elif match := re.match(r"([\w-]+) *[=:]", seen):
            name = match[1].replace("-", "_")
            if indented:
                why = "it is indented, and so is part of the value above"
            elif number not in read:
                continue
            elif read[number].section != section:
                why = f"line {header} is not exactly [{section}], unindented"
            elif read[number].name != name:
                why = f"its name is not exactly {name}, in lower case"
            else:
                continue
            yield Line(path, number, section, name, ignored=why)

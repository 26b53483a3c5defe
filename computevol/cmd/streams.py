"""Standard output, standard error and the log file, which may be full."""

from __future__ import annotations

import contextlib
import io
import logging
import os
import signal
import sys
from collections.abc import Callable
from typing import Any, TextIO

from computevol.cmd.output import printable


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))

    def formatException(self, info: Any) -> str:
        lines = super().formatException(info).split("\n")
        return "\n".join(map(printable, lines))


class _Sink(io.FileIO):
    """A file that keeps the error of a write, and lets the program go on."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.failed(error)
            return len(data)

    def failed(self, error: OSError) -> None:
        self.error = error


class _LogFile(_Sink):
    def failed(self, error: OSError) -> None:
        if not self.error:
            _say(f"cannot write to the log file {self.name}: {error.strerror}")
        self.error = error


def _say(message: str) -> None:
    print("computevol:", printable(message), file=sys.stderr)


def _text(sink: _Sink, encoding: str, *, by_line: bool) -> TextIO:
    return io.TextIOWrapper(
        io.BufferedWriter(sink),
        encoding,
        errors="backslashreplace",
        line_buffering=by_line,
    )


def _at_once(path: str, flags: int) -> int:
    """Opening a pipe would wait for a reader."""
    descriptor = os.open(path, flags | os.O_NONBLOCK, 0o666)
    os.set_blocking(descriptor, True)
    return descriptor


def log_handlers(verbosity: int, path: str | None) -> list[logging.Handler]:
    """For standard error and the log file. Exits 2 if that is unusable."""
    console = logging.StreamHandler(sys.stderr)
    console.setLevel(max(logging.WARNING - 10 * verbosity, logging.DEBUG))
    console.setFormatter(_Formatter())
    if not path:
        return [console]
    try:
        sink = _LogFile(path, "a", opener=_at_once)
    except OSError as error:
        _say(f"cannot open --log-file {path}: {error.strerror}")
        sys.exit(2)
    file = logging.StreamHandler(_text(sink, "utf-8", by_line=False))
    file.setFormatter(
        _Formatter("[%(asctime)s] %(levelname)-8s %(name)s %(message)s")
    )
    return [file, console]


def guarded(program: Callable[[], int]) -> int:
    """Run it with standard streams that may be full or closed.

    No work is cut short for that. If output was lost, the exit code says so.
    """
    out, err = _sink(sys.stdout), _sink(sys.stderr)
    encoding = getattr(sys.stdout, "encoding", "utf-8")
    stdout = _text(out, encoding, by_line=out.isatty())
    with (
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(_text(err, encoding, by_line=True)),
    ):
        try:
            status = program()
        except SystemExit as ended:  # argparse's way, also after --help
            status = int(ended.code or 0)
        stdout.flush()
        if isinstance(out.error, BrokenPipeError):
            return status or 128 + signal.SIGPIPE
        if out.error:
            _say(f"cannot write the output: {out.error.strerror}")
            return status if status in (2, 3) else 1
        return status


def _sink(stream: TextIO) -> _Sink:
    return _Sink(stream.fileno(), "w", closefd=False)

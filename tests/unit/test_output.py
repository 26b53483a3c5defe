"""Text stays text, and a stream that fails prints no traceback."""

import contextlib
import csv
import json
import os
import subprocess
import sys

import pytest
import yaml

from computevol.adapters.store import SqlStore
from tests.lab.command import PROGRAM
from tests.mappings import new_mapping

CONTROLS = "\x1b[2J\x9b\x7f\r\n\t\u202e\u2066"
ESCAPED = r"\x1b[2J\x9b\x7f\r\n\t\u202e\u2066"
FORMULAS = ["=1+1", "+1", "-1", "@A1", " =1"]
TAGS = [*FORMULAS, CONTROLS, "é a=b"]


@pytest.fixture
def run(tmp_path):
    """The command, on a store that has a mapping with each of the tags."""
    url, config = f"sqlite:///{tmp_path}/store", tmp_path / "a.conf"
    config.write_text(f"[DEFAULT]\nhost = h\n[store]\nconnection = {url}\n")
    with contextlib.closing(SqlStore(url)) as store:
        for tag in TAGS:
            store.add(new_mapping(disk={"tag": tag}))

    def run(*words, shell="", stdout=subprocess.PIPE, **environment):
        command = [PROGRAM, "--config-file", config, *words]
        ended = subprocess.run(
            ["sh", "-c", f'exec "$@" {shell}', "-", *command],
            stdout=stdout,
            stderr=subprocess.PIPE,
            env=os.environ | environment,
            timeout=120,
        )
        out, err = (ended.stdout or b"").decode(), ended.stderr.decode()
        assert (out + err).replace("\n", "").isprintable()
        return ended.returncode, out, err

    return run


LIST = ("volume-attachments", "-c", "tag")


@pytest.mark.parametrize(
    ("form", "load"), [("json", json.loads), ("yaml", yaml.safe_load)]
)
def test_a_value_is_kept_exactly(run, form, load):
    _, out, _ = run(*LIST, "-f", form)
    assert [each["tag"] for each in load(out)] == TAGS


def test_csv_has_no_formula(run):
    _, out, _ = run(*LIST, "-f", "csv")
    # Python 3.9's writer does not double a backslash.
    escape = "\\" if sys.version_info >= (3, 10) else None
    rows = csv.DictReader(out.splitlines(), escapechar=escape)
    assert [each["tag"] for each in rows] == [
        *(f"'{each}" for each in FORMULAS),
        *(ESCAPED, "é a=b"),
    ]


@pytest.mark.parametrize("form", ["table", "value"])
def test_a_terminal_gets_escapes(run, form):
    _, out, _ = run(*LIST, "-f", form, PYTHONIOENCODING="ascii")
    assert ESCAPED in out and r"\xe9 a=b" in out and "'=" not in out


def test_a_message_is_one_line_of_text(run, tmp_path):
    log = tmp_path / "log"
    code, _, err = run("--log-file", log, "--config-file", CONTROLS, *LIST)

    assert code == 2
    for text in (err, log.read_text()):
        (line,) = text.splitlines()
        assert ESCAPED in line


def test_an_unknown_argument_is_text(run):
    code, _, err = run(*LIST, f"--{CONTROLS}")
    assert code == 2 and ESCAPED in err


def test_a_full_log_disk(run):
    code, _, err = run("--log-file", "/dev/full", *LIST, "--volume", "x")
    full, refusal = err.splitlines()
    assert code == 2 and "/dev/full: No space" in full and "UUID" in refusal


def test_a_log_file_that_nobody_reads(run, tmp_path):
    os.mkfifo(tmp_path / "log")
    code, _, err = run("--log-file", tmp_path / "log", *LIST)
    assert code == 2 and "--log-file" in err


@pytest.mark.parametrize(
    ("words", "shell"), [(LIST, ">/dev/full"), (["--help"], ">&-")]
)
def test_output_that_is_lost(run, words, shell):
    code, _, err = run(*words, shell=shell)
    (line,) = err.splitlines()
    assert code == 1 and "cannot write the output" in line


def test_a_reader_that_has_left(run):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        assert run(*LIST, stdout=pipe) == (141, "", "")


@pytest.mark.parametrize("shell", ["2>/dev/full", "2>&-"])
def test_messages_that_are_lost_change_no_exit_code(run, shell):
    assert run(*LIST, "--volume", "x", shell=shell) == (2, "", "")

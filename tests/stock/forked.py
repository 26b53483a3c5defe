"""Runs the command's ``main`` in a fork of a process that has its imports.

The sweep runs it hundreds of times, and most of a run is imports.
"""

import multiprocessing
import multiprocessing.connection
import os
import pathlib
import sys
import tempfile
import threading

from computevol.cmd.main import main
from tests.lab.command import Run

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [
        *(__name__, "pytest", "libvirt", "pymysql"),
        *("computevol.api", "computevol.cmd.mending"),
        *("computevol.config.assembly", "computevol.adapters.nova"),
        *("sqlalchemy.dialects.mysql", "sqlalchemy.dialects.sqlite"),
        "os_brick.initiator.connector",
    ]
)
# Starting one child reads the others' exit codes, each of which comes once.
_lock = threading.Lock()


def run(*words):
    with tempfile.TemporaryDirectory() as folder:
        files = [pathlib.Path(folder, name) for name in ("out", "err")]
        child = _forks.Process(target=_child, args=(words, files))
        with _lock:
            child.start()
        multiprocessing.connection.wait([child.sentinel])
        with _lock:
            child.join()
        done = Run(child.exitcode, *(each.read_text() for each in files))
    assert "Traceback" not in done.stderr, done.stderr
    return done


def _child(words, files):
    for number, path in enumerate(files, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), number)
    sys.exit(main([str(word) for word in words]))

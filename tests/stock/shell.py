"""The command, on the Python and the libraries that Debian's Nova uses."""

import json
import pathlib
import socket
import subprocess
import tempfile

from tests.lab.command import Run
from tests.lab.util import ROOT


class Shell:
    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(dir="/tmp")
        self._socket = f"{self._folder.name}/socket"
        program = pathlib.Path(__file__).with_name("forkserver.py")
        self._server = subprocess.Popen(
            # With -P, operator.py here does not hide Python's own.
            ["/usr/bin/python3", "-P", program, self._socket],
            env={"PYTHONPATH": str(ROOT), "PATH": "/usr/sbin:/usr/bin"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._server.stdout.readline() == b"ready\n"

    def computevol(self, *words):
        with socket.socket(socket.AF_UNIX) as server:
            server.connect(self._socket)
            server.sendall(json.dumps(list(map(str, words))).encode() + b"\n")
            with server.makefile() as reply:
                run = Run(*json.load(reply))
        assert "Traceback" not in run.stderr, run.stderr
        return run

    def close(self):
        self._server.communicate()
        self._folder.cleanup()

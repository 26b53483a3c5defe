"""Usage: forkserver.py SOCKET

Runs the command's ``main`` for each request, in a fork of this process. The
sweep runs it hundreds of times, and most of a fresh run is imports. A request
is one line of JSON, and so is the reply. This ends with its standard input.
"""

import importlib
import json
import os
import select
import socketserver
import sys
from tempfile import TemporaryFile

from computevol.cmd.main import main

SLOW_TO_IMPORT = """
    computevol.api computevol.cmd.mending computevol.config.assembly
    computevol.adapters.nova libvirt os_brick.initiator.connector pymysql
    sqlalchemy.dialects.mysql sqlalchemy.dialects.sqlite
"""


def run(words, files):
    if not (child := os.fork()):
        for number, file in enumerate(files, 1):
            os.dup2(file.fileno(), number)
        try:
            code = main(words)
        except SystemExit as exit:  # argparse's
            code = exit.code
        sys.stdout.flush()
        os._exit(code)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    for file in files:
        file.seek(0)
    return [code, *(file.read() for file in files)]


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        words = json.loads(self.rfile.readline())
        with TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
            self.wfile.write(json.dumps(run(words, [stdout, stderr])).encode())


class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    request_queue_size = 64


for name in SLOW_TO_IMPORT.split():
    importlib.import_module(name)
with Server(sys.argv[1], Handler) as server:
    print("ready", flush=True)
    while select.select([server, sys.stdin], [], [])[0] == [server]:
        server.handle_request()
        server.collect_children()

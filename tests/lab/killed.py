"""Usage: killed.py POINT ARGUMENT...

Runs the real command, and sends it SIGKILL at one of these points: before and
after each Cinder call, each libvirt call and each commit of the store. POINT
is its number or its name, which is first written to standard error.
"""

import functools
import itertools
import os
import signal
import sys

import libvirt
import requests
from sqlalchemy.engine.default import DefaultDialect

from computevol.cmd.main import main

# These are answered by the client library, with no call to libvirtd.
LOCAL = {"name", "UUIDString", "isAlive", "c_pointer", "connect"}
last, points = sys.argv[1], itertools.count(1)


def point(name):
    if last in (str(next(points)), name):
        print("killed", name, file=sys.stderr, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)


def watch(owner, method, describe):
    real = getattr(owner, method)

    @functools.wraps(real)
    def watched(*arguments, **options):
        if not (name := describe(*arguments)):
            return real(*arguments, **options)
        point(f"before {name}")
        try:
            return real(*arguments, **options)
        finally:
            point(f"after {name}")

    setattr(owner, method, watched)


def cinder_call(session, request):
    if "OpenStack-API-Version" in request.headers:
        return f"cinder {request.method}"
    return None


watch(requests.Session, "send", cinder_call)
watch(DefaultDialect, "do_commit", lambda *_: "store commit")
for owner in (libvirt.virConnect, libvirt.virDomain, libvirt.virSecret):
    for name, value in list(vars(owner).items()):
        if callable(value) and name[0] != "_" and name not in LOCAL:
            watch(owner, name, lambda *_, name=name: f"libvirt {name}")
sys.exit(main(sys.argv[2:]))

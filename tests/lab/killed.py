"""Usage: killed.py N ARGUMENT...

Runs the real command, and sends it SIGKILL at the Nth of these points: before
and after each Cinder call, each libvirt call and each commit of the store. It
names the point on standard error first.
"""

import functools
import itertools
import os
import signal
import sys

import libvirt
import requests
import sqlalchemy

from computevol.cmd.main import main

# These are answered by the client library, with no call to libvirtd.
LOCAL = {"name", "UUIDString", "isAlive", "c_pointer", "connect"}
last, points = int(sys.argv[1]), itertools.count(1)


def point(name):
    if next(points) == last:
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
watch(sqlalchemy.Connection, "commit", lambda _: "store commit")
for owner in (libvirt.virConnect, libvirt.virDomain, libvirt.virSecret):
    for name, value in list(vars(owner).items()):
        if callable(value) and name[0] != "_" and name not in LOCAL:
            watch(owner, name, lambda *_, name=name: f"libvirt {name}")
sys.exit(main(sys.argv[2:]))

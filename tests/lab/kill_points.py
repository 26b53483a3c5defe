"""Sends this process SIGKILL at a chosen point of its real calls.

The points are before and after each Cinder call, each libvirt call and each
commit of the store. Its name is first written to standard error.
"""

import functools
import itertools
import os
import signal
import sys

import libvirt
import requests
from sqlalchemy.engine.default import DefaultDialect

# These are answered by the client library, with no call to libvirtd.
LOCAL = {"name", "UUIDString", "isAlive", "c_pointer", "connect"}


def die(name):
    print("killed", name, file=sys.stderr, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


def die_at(last, counts=lambda name: True):
    """``last`` is a point's name, or its number among those that count."""
    points = itertools.count(1)

    def point(name):
        if last == name or (counts(name) and last == str(next(points))):
            die(name)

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

    watch(requests.Session, "send", _cinder_call)
    watch(DefaultDialect, "do_commit", lambda *_: "store commit")
    for owner in (libvirt.virConnect, libvirt.virDomain, libvirt.virSecret):
        for name, value in list(vars(owner).items()):
            if callable(value) and name[0] != "_" and name not in LOCAL:
                watch(owner, name, lambda *_, name=name: f"libvirt {name}")


def _cinder_call(session, request):
    if "OpenStack-API-Version" in request.headers:
        return f"cinder {request.method}"
    return None

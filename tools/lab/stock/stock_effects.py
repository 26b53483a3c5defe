"""Lists what nova-compute does to a server's volumes, and holds it still at any one effect.

Each file is in DIR/effects, and is named after the server:
    NAME.log    if it exists, it gains a line "HOST EFFECT N" after the Nth such effect on that
                host. Before a host's first effect it gains "HOST start 1".
    NAME.stop   holds one such line. Once the log has it, that host does nothing more to the
                server's volumes until this file is removed. It can then be killed at leisure.
"""

import collections
import functools
import inspect
import os
import pathlib
import threading
import time

from nova import conf, objects
from nova.compute import power_state
from nova.virt.libvirt import guest, host
from nova.volume import cinder

FOLDER = pathlib.Path(os.environ["CLOUD_DIR"]) / "effects"
# A live migration's monitor can go on before the call that migrates has returned.
TURNS = collections.defaultdict(threading.RLock)
EFFECTS = {
    cinder.API: {
        "attachment_create": "attachment-create",
        "attachment_update": "attachment-update",
        "attachment_complete": "attachment-complete",
        "attachment_delete": "attachment-delete",
        "migrate_volume_completion": "migration-complete",
        "roll_detaching": "roll-detaching",
    },
    objects.BlockDeviceMapping: {
        "create": "row-create",
        "save": "row-save",
        "destroy": "row-delete",
    },
    host.Host: {"write_instance_config": "domain-define"},
    guest.Guest: {
        "launch": "domain-start",
        "shutdown": "domain-shutdown",
        "poweroff": "domain-destroy",
        "delete_configuration": "domain-undefine",
        "migrate": "domain-migrate",
        "attach_device": "disk-attach",
        "detach_device": "disk-detach",
    },
    guest.BlockDevice: {"copy": "disk-copy", "abort_job": "disk-pivot", "resize": "disk-resize"},
}


def server_name():
    """Few of these calls are told the instance, but one of their callers always is."""
    frame = inspect.currentframe()
    while frame:
        if isinstance(instance := frame.f_locals.get("instance"), objects.Instance):
            return instance.display_name
        frame = frame.f_back
    return None


def lines(path):
    try:
        return path.read_text().splitlines()
    except FileNotFoundError:
        return []


def mine(log):
    return [line for line in lines(log) if line.split()[0] == conf.CONF.host]


def note(log, effect):
    count = sum(line.split()[1] == effect for line in mine(log))
    with log.open("a") as f:
        print(conf.CONF.host, effect, count + 1, file=f)


def hold(log):
    while set(lines(log.with_suffix(".stop"))) & set(mine(log)):
        time.sleep(1)


def changes_nothing(effect, subject, options):
    if effect == "row-save":
        return not subject.obj_what_changed()
    if effect == "domain-destroy":  # QEMU may linger for a moment after the guest has shut down
        return subject.get_power_state(None) == power_state.SHUTDOWN
    return effect == "disk-pivot" and not options.get("pivot")


def watched(real, effect):
    @functools.wraps(real)
    def call(self, *args, **kwargs):
        log = FOLDER / f"{server_name()}.log"
        if not log.exists() or changes_nothing(effect, self, kwargs):
            return real(self, *args, **kwargs)
        with TURNS[log]:
            if not mine(log):
                note(log, "start")
            hold(log)
            result = real(self, *args, **kwargs)
            note(log, effect)
            hold(log)
        return result

    return call


def watch():
    for owner, methods in EFFECTS.items():
        for method, effect in methods.items():
            setattr(owner, method, watched(getattr(owner, method), effect))

"""Usage: green.py CONFIG INSTANCE VOLUME...

An agent that eventlet has patched. It attaches the volumes side by side, waits
for a line, and tries to detach them. It prints the outcomes, and the longest
that another green thread was kept waiting.
"""

import eventlet

eventlet.monkey_patch()

import json  # noqa: E402
import sys  # noqa: E402
import time  # noqa: E402

from computevol import VolumeManager  # noqa: E402

config, instance, *volumes = sys.argv[1:]
gaps = []


def beat():
    while True:
        before = time.monotonic()
        time.sleep(0.05)
        gaps.append(time.monotonic() - before)


def tell(results):
    print(json.dumps([[r.outcome for r in results], max(gaps)]), flush=True)
    sys.stdin.readline()
    gaps[:] = [0]


eventlet.spawn(beat)
with VolumeManager.from_config([config]) as manager:
    tell(manager.attach_many(instance, volumes))
    tell(manager.detach_many(instance, volumes, timeout=4))
    tell(manager.detach_many(instance, volumes))

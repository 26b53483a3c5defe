"""Usage: killed_agent.py POINT INSTANCE MIGRATE_URI CONFIG URI CONFIG URI

Has the example agent migrate a guest, and kills it at a point of
kill_points.py. Only those around a change are numbered.
"""

import pathlib
import re
import runpy
import sys
import threading
import time

import libvirt
from kill_points import die, die_at

point, instance, migrate_uri, *hosts = sys.argv[1:]
example = pathlib.Path(__file__).parents[2] / "examples/agent.py"
Agent = runpy.run_path(str(example))["Agent"]
source, target = Agent(*hosts[:2]), Agent(*hosts[2:])


def die_once_it_migrates():
    domain = libvirt.open(source.uri).lookupByUUIDString(instance)
    while not domain.jobStats().get("data_processed"):
        time.sleep(0.005)
    die(point)


if point == "during the migration":
    threading.Thread(target=die_once_it_migrates, daemon=True).start()
die_at(point, re.compile("commit|POST|PUT|DELETE|migrateToURI").search)
source.live_migrate(instance, target, migrate_uri)

"""The private names that the tests of the released stores need.

On the left of each table is what the release stored, which never changes.
On the right is where the code keeps it.
"""

import contextlib
import dataclasses
import operator

from computevol import Goal, State, VolumeManager
from computevol.adapters.nova import NovaTables
from computevol.adapters.store import SqlStore
from computevol.model import Asked, Doom, Late


def same(keys):
    return {key: key for key in keys.split()}


#: Each column and each key of ``details``, and its attribute's dotted path.
ROW = {"instance_uuid": "instance_id"} | same("""
    uuid volume_id host goal state since generation attachment_id device_name
    disk_bus device_type serial alias boot_index tag read_only multiattach
    delete_on_termination source_type destination_type snapshot_id image_id
    volume_name volume_size volume_type unfinished

    fallback renew force fenced moving_from zone growing refreshing doom
    replaces swap_target migration recipe unused unready former_id home
    write_protected guard surplus asked others revision stray late settle_at
    connection link device secret address adopted nova
""")
#: The same, for the keys that hold a record.
RECORDS = {
    "recipe": same("name size snapshot_id image_id volume_type"),
    "home": same("endpoint project_id"),
    "connection": same("protocol data"),
    "link": same("target shared source"),
    "device": same("source info"),
    "source": same("kind name format io protocol hosts auth_user auth_secret"),
}
#: The member that each word stands for.
WORDS = {
    "goal": Goal,
    "state": State,
    "fallback": Goal,
    "doom": {"if-held": Doom.IF_HELD, "yes": Doom.YES}.get,
    "asked": {
        "reserve": Asked.RESERVE,
        "connect": Asked.CONNECT,
        "any": Asked.ANY,
    }.get,
    "late": {"connect": Late.CONNECT, "delete": Late.DELETE}.get,
}


def attribute(record, table, key):
    return operator.attrgetter(table[key])(record)


def open_store(url):
    return contextlib.closing(SqlStore(url, timeout=60))


def open_nova(url):
    return contextlib.closing(NovaTables(url))


def manager_with(cloud, host, store, nova):
    parts = cloud.manager(host)._parts
    return VolumeManager(dataclasses.replace(parts, store=store, nova=nova))


def mark_volume(cloud, volume_id, mark):
    cloud.cinder._volume(volume_id).mark = mark

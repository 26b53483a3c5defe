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
from computevol.model import DeleteVolume, TimedOutCall, UnansweredCreate


def same(keys):
    return {key: key for key in keys.split()}


#: Each column and each key of ``details``, and its attribute's dotted path.
ROW = dict(
    (pair.split("=") * 2)[:2]
    for pair in [
        "uuid",
        "instance_uuid=instance_id",
        "volume_id",
        "host",
        "goal",
        "state",
        "since",
        "generation",
        "unfinished",
        "adopted",
        "nova",
        "fallback=request.rollback_to",
        "renew=request.may_create_attachment",
        "force=request.force",
        "fenced=request.fenced",
        "moving_from=request.moving_from",
        "zone=request.availability_zone",
        "growing=request.extend",
        "refreshing=request.refresh",
        "doom=request.delete_volume",
        "replaces=swap.old_volume_id",
        "swap_target=swap.target",
        "migration=swap.migrating_volume_id",
        "multiattach=volume.multiattach",
        "volume_size=volume.size",
        "volume_type=volume.type",
        "delete_on_termination=volume.delete_on_termination",
        "former_id=volume.former_id",
        "home=volume.project",
        "write_protected=volume.read_only",
        "guard=volume.shared_targets_lock",
        "source_type=origin.source_type",
        "destination_type=origin.destination_type",
        "snapshot_id=origin.snapshot_id",
        "image_id=origin.image_id",
        "volume_name=origin.name",
        "recipe=origin.to_create",
        "unused=origin.unused",
        "unready=origin.creating",
        "attachment_id=cinder.attachment_id",
        "surplus=cinder.extra_attachment_ids",
        "asked=cinder.unanswered_create",
        "others=cinder.attachment_ids_before",
        "revision=cinder.volume_revision",
        "stray=cinder.export_may_remain",
        "late=cinder.timed_out_call",
        "settle_at=cinder.in_doubt_until",
        "connection=on_host.connection",
        "link=on_host.location",
        "device=on_host.device",
        "device_name=disk.device_name",
        "disk_bus=disk.bus",
        "device_type=disk.device_type",
        "serial=disk.serial",
        "alias=disk.alias",
        "boot_index=disk.boot_index",
        "tag=disk.tag",
        "read_only=disk.read_only",
        "secret=disk.secret",
        "address=disk.address",
    ]
)
#: The same, for the keys that hold a record.
RECORDS = {
    "recipe": same("name size snapshot_id image_id volume_type"),
    "nova": same("ids finished")
    | {"attachments": "attachment_ids", "failed": "failed_ids"},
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
    "doom": {
        "if-held": DeleteVolume.IF_STILL_ATTACHED,
        "yes": DeleteVolume.YES,
    }.get,
    "asked": {
        "reserve": UnansweredCreate.RESERVE,
        "connect": UnansweredCreate.CONNECT,
        "any": UnansweredCreate.ANY,
    }.get,
    "late": {
        "connect": TimedOutCall.CONNECT,
        "delete": TimedOutCall.DELETE,
    }.get,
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

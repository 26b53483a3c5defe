"""Each way in which Nova strands a volume, and what that leaves."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from tests.lab.command import HOST


@dataclasses.dataclass(frozen=True)
class Stranding:
    cause: Callable
    #: Nova's rows, live and saved disks, exports, attachments, the status.
    leaves: tuple
    finding: str
    #: The verb that audit suggests, and how the volume is after it.
    verb: str = "repair"
    ends: str = "detached"
    #: What ``audit --all-hosts`` calls it, if that differs.
    from_afar: str | None = None
    #: If not, the advice is a dry run, which a person then runs in earnest.
    proven: bool = True


def attach_dies(after):
    return lambda server, cloud, volume: server.crash("attach", volume, after)


def detach_dies(after):
    def cause(server, cloud, volume):
        server.attach(volume)
        server.crash("detach", volume, after)

    return cause


def delete_keeps_failing(server, cloud, volume):
    server.attach(volume)
    fault = {"on": "DELETE", "status": 500, "times": 99}
    assert not server.ask("detach", volume=volume, fault=fault)["ok"]


def attachment_deleted(server, cloud, volume, *, volume_too=False):
    server.attach(volume)
    cloud.delete_attachment(cloud.attachments(volume)[0]["id"])
    if volume_too:
        cloud.delete_volume(volume)
    assert not server.ask("detach", volume=volume)["ok"]


def volume_deleted(server, cloud, volume):
    attachment_deleted(server, cloud, volume, volume_too=True)


def reply_lost(server, cloud, volume):
    server.attach(volume, fault={"on": "POST /attachments", "forward": True})
    server.detach(volume)


def array_fails_after_export(server, cloud, volume):
    with cloud.array_fault(volume, "connect", "fail-after"):
        assert not server.ask("attach", volume=volume)["ok"]


_RESERVED = (1, 0, 0, [], ["reserved"], "reserved")
_PLUGGED = (1, 1, 1, [HOST], ["attaching"], "attaching")
_UNPLUGGED = (1, 0, 0, [HOST], ["attached"], "detaching")

STRANDINGS = {
    "attach-after-row": Stranding(
        attach_dies("INSERT block_device_mapping"),
        (1, 0, 0, [], [], "available"),
        "interrupted",
    ),
    "attach-after-reserve": Stranding(
        attach_dies("POST /attachments"), _RESERVED, "interrupted"
    ),
    "attach-after-saving-id": Stranding(
        attach_dies("INSERT instance_actions"),
        _RESERVED,
        "interrupted",
    ),
    "attach-after-export": Stranding(
        attach_dies("PUT /attachments"),
        (1, 0, 0, [HOST], ["attaching"], "attaching"),
        "interrupted",
    ),
    "attach-after-plug": Stranding(
        attach_dies("attachDeviceFlags"),
        _PLUGGED,
        "volume-stuck",
        ends="attached",
        from_afar="interrupted",
    ),
    "attach-after-saving-details": Stranding(
        attach_dies("compute: db-write: UPDATE block_device_mapping"),
        _PLUGGED,
        "volume-stuck",
        ends="attached",
    ),
    "detach-after-begin": Stranding(
        detach_dies("os-begin_detaching"),
        (1, 1, 1, [HOST], ["attached"], "detaching"),
        "volume-stuck",
        ends="attached",
    ),
    "detach-after-definition": Stranding(
        detach_dies("persistent"),
        (1, 1, 0, [HOST], ["attached"], "detaching"),
        "interrupted",
    ),
    "detach-after-unplug": Stranding(
        detach_dies("disconnect_volume"), _UNPLUGGED, "interrupted"
    ),
    "delete-keeps-failing": Stranding(
        delete_keeps_failing,
        _UNPLUGGED,
        "interrupted",
        from_afar="volume-stuck",
    ),
    "detach-after-delete": Stranding(
        detach_dies("DELETE /attachments"),
        (1, 0, 0, [], [], "available"),
        "disk-gone",
        from_afar="attachment-gone",
    ),
    "attachment-deleted": Stranding(
        attachment_deleted,
        (1, 1, 1, [], [], "available"),
        "attachment-gone",
        ends="attached",
    ),
    "volume-deleted": Stranding(
        volume_deleted,
        (1, 1, 1, [], [], None),
        "volume-gone",
        verb="volume-detach",
        proven=False,
        from_afar="attachment-gone",
    ),
    "reply-lost": Stranding(
        reply_lost,
        (0, 0, 0, [], ["reserved"], "reserved"),
        "unmapped-attachment",
        verb="volume-detach",
    ),
    "array-fails-after-export": Stranding(
        array_fails_after_export,
        (0, 0, 0, [HOST], [], "available"),
        "stray-export",
        verb="volume-detach",
    ),
}

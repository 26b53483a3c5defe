"""After a host's reboot: every instance's volumes, three ways."""

import contextlib
import json
import os
from concurrent.futures import ThreadPoolExecutor

from benchmarks.common import interleaved, ms, ratio, services, timed
from computevol import VolumeManager
from tests.lab import write_config
from tests.lab.command import HOST
from tests.nova.peer import Peer

EACH = 4


def run(scale):
    with services() as (lab, folder), contextlib.ExitStack() as stack:
        cloud, hypervisor = lab.cloud, lab.hypervisor()
        config = write_config(folder / "computevol.conf", cloud, hypervisor)
        manager = stack.enter_context(VolumeManager.from_config([config]))
        peer = Peer(folder / "nova", cloud, hypervisor)
        stack.callback(peer.close)
        guests = [hypervisor.define() for _ in range(round(50 * scale))]
        for guest in guests:
            volumes = [cloud.create_volume() for _ in range(EACH)]
            manager.attach_many(guest.id, volumes)
            assert peer.ask("adopt-guest", instance=guest.id)["ok"]
        mappings = manager.mappings()
        for each in mappings:
            _give_nova(peer, cloud, each)

        def ours():
            results = manager.reconnect(timeout=600)
            assert [r.error for r in results] == [None] * EACH * len(guests)

        def connect(attachment):
            os.stat(attachment["connection_info"]["device_path"])

        def one(mapping):
            path = f"/attachments/{mapping.attachment_id}"
            connect(cloud.call("GET", path)["attachment"])

        def floor():
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(one, mappings))
                list(pool.map(lambda g: g.domain.XMLDesc(), guests))

        def listing():
            path = f"/attachments/detail?all_tenants=1&attached_host={HOST}"
            list(map(connect, cloud.call("GET", path)["attachments"]))
            [guest.domain.XMLDesc() for guest in guests]

        sides = {
            "computevol": lambda: {"": timed(ours)},
            "floor": lambda: {"": timed(floor)},
            "one listing": lambda: {"": timed(listing)},
            "nova": lambda: {"": peer.ask("resume")["seconds"]},
        }
        took = {s: t for (s, _), t in interleaved(sides, 5).items()}
        return [
            {
                "volumes": len(mappings),
                **{f"{side}, ms": ms(took[side]) for side in sides},
                **{
                    f"/ {side}": ratio(took["computevol"], took[side])
                    for side in list(sides)[1:]
                },
            }
        ]


def _give_nova(peer, cloud, mapping):
    """The same volume, as Nova would have it on record."""
    data = {"device_path": str(cloud.path(mapping.volume_id))}
    info = json.dumps(
        {
            "driver_volume_type": "local",
            "serial": mapping.volume_id,
            "data": data,
        }
    )
    peer.sql(
        "INSERT INTO block_device_mapping (uuid, instance_uuid, volume_id, "
        "attachment_id, device_name, connection_info, source_type, "
        "destination_type, disk_bus, device_type, deleted) "
        "VALUES (?, ?, ?, ?, ?, ?, 'volume', 'volume', 'virtio', 'disk', 0)",
        *(mapping.uuid, mapping.instance_id, mapping.volume_id),
        *(mapping.attachment_id, mapping.device_name, info),
    )

"""Real attaches and detaches in one process: does anything pile up?"""

import gc
import os
import pathlib
import re

from benchmarks.common import services
from computevol import VolumeManager
from tests.lab import write_config


def held(manager, folder):
    gc.collect()
    status = pathlib.Path("/proc/self/status").read_text()
    libvirt = manager._parts.guest._libvirt
    return {
        "memory, MiB": round(
            int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1024, 1
        ),
        "objects": len(gc.get_objects()),
        "threads": len(os.listdir("/proc/self/task")),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "lock files": len(os.listdir(folder / "state/locks")),
        "libvirt callbacks": len(libvirt._listening.domainEventCallbackID)
        + len(libvirt._waiting),
    }


def run(scale):
    cycles, rows = max(round(2000 * scale), 20), []
    with services() as (lab, folder):
        cloud, hypervisor = lab.cloud, lab.hypervisor()
        config = write_config(folder / "computevol.conf", cloud, hypervisor)
        guest = hypervisor.boot()
        # Cinder slows down as a volume's deleted attachments pile up.
        volumes = [cloud.create_volume() for _ in range(20)]
        with VolumeManager.from_config([config]) as manager:
            for cycle in range(1, cycles + 1):
                ids = (guest.id, volumes[cycle % len(volumes)])
                assert manager.attach(*ids, bus="scsi").outcome == "attached"
                assert manager.detach(*ids).outcome == "detached"
                if cycle in (cycles // 20, cycles // 2, cycles):
                    rows.append({"cycles": cycle, **held(manager, folder)})
    return rows

"""The lab's file driver, with real block devices: stock Nova accepts nothing else as `local`.

A connected volume is a loop device. Each host reaches it by a path of its own,
DIR/by-path/<host>-<volume name>, which lives as long as that host's export.
DIR/exports and DIR/faults work as in cloud/lab_drivers.py, and `extend` can fail too.
"""

import threading

from oslo_concurrency import processutils

import lab_drivers

LINKS = lab_drivers.DIR / "by-path"
LOCK = threading.Lock()


def losetup(*args):
    return processutils.execute("losetup", *args)[0].split()


class LoopDriver(lab_drivers.FileDriver):
    def devices(self, volume):
        return losetup("--noheadings", "--output", "NAME", "--associated", self.local_path(volume))

    def connect(self, volume, connector):
        link = LINKS / f"{connector['host']}-{volume.name}"
        with LOCK:
            device = self.devices(volume) or losetup("--find", "--show", self.local_path(volume))
            link.unlink(missing_ok=True)
            link.symlink_to(device[0])
        return {"driver_volume_type": "local", "data": {"device_path": str(link)}}

    def terminate_connection(self, volume, connector, **kwargs):
        shared = super().terminate_connection(volume, connector, **kwargs)
        hosts = {path.name.split(".", 1)[1] for path in lab_drivers.exports(volume)}
        with LOCK:
            for link in LINKS.glob(f"*-{volume.name}"):
                if link.name.removesuffix(f"-{volume.name}") not in hosts:
                    link.unlink()
        return shared

    def delete_volume(self, volume):
        for link in LINKS.glob(f"*-{volume.name}"):
            link.unlink()
        for device in self.devices(volume):
            losetup("--detach", device)
        super().delete_volume(volume)

    def extend_volume(self, volume, new_size):
        with lab_drivers.fault(volume, "extend"):
            super().extend_volume(volume, new_size)
        for device in self.devices(volume):
            losetup("--set-capacity", device)

"""The bare calls that the job needs: no store, no checks, no recovery."""

import threading
from concurrent.futures import ThreadPoolExecutor

import libvirt

BOTH = libvirt.VIR_DOMAIN_AFFECT_LIVE | libvirt.VIR_DOMAIN_AFFECT_CONFIG
DISK = (
    "<disk type='file'><driver name='qemu' type='raw' cache='none'/>"
    "<source file='{path}'/><target dev='{target}' bus='virtio'/>"
    "<serial>{volume}</serial><alias name='ua-{volume}'/></disk>"
)


class Floor:
    """It needs libvirt's event loop to be running."""

    def __init__(self, cloud, guest):
        self.cloud, self.instance = cloud, guest.id
        self.connection = libvirt.open(guest.hypervisor.uri)
        self.domain = self.connection.lookupByUUIDString(guest.id)
        self.attachments, self.removed = {}, {}
        self.connection.domainEventRegisterAny(
            self.domain,
            libvirt.VIR_DOMAIN_EVENT_ID_DEVICE_REMOVED,
            lambda _, __, alias, ___: self.removed.pop(alias, _NOBODY).set(),
            None,
        )

    def attach(self, volume, target):
        self.cloud.call("GET", f"/volumes/{volume}")  # the one lookup
        body = {
            "volume_uuid": volume,
            "instance_uuid": self.instance,
            "connector": {"host": "floor", "mountpoint": f"/dev/{target}"},
        }
        made = self.cloud.call("POST", "/attachments", {"attachment": body})
        attachment = self.attachments[volume] = made["attachment"]["id"]
        path = made["attachment"]["connection_info"]["device_path"]
        disk = DISK.format(path=path, target=target, volume=volume)
        self.domain.attachDeviceFlags(disk, BOTH)
        action = f"/attachments/{attachment}/action"
        self.cloud.call("POST", action, {"os-complete": None})

    def detach(self, volume, target):
        gone = self.removed[f"ua-{volume}"] = threading.Event()
        self.domain.detachDeviceAlias(f"ua-{volume}", BOTH)
        assert gone.wait(120), "the guest kept the disk"
        self.cloud.delete_attachment(self.attachments.pop(volume))

    def run(self, verb, volumes):
        work, targets = getattr(self, verb), [f"vd{c}" for c in "bcdefghi"]
        if len(volumes) == 1:
            work(volumes[0], targets[0])
            return
        with ThreadPoolExecutor(len(volumes)) as pool:
            list(pool.map(work, volumes, targets))


_NOBODY = threading.Event()

"""What other services keep on a compute host. None of it is the product's."""

from __future__ import annotations

import dataclasses

from computevol.testing._host import BLOCK


@dataclasses.dataclass(eq=False)
class Bystander:
    service: str
    cinder: object
    host: object
    volume: object = None
    attachment: object = None
    device: object = None
    #: The export that it has mounted.
    share: str | None = None

    def holdings(self):
        """What it still has."""
        kernel, volume, held = self.host._kernel, self.volume, self.attachment
        has = {
            "mount": self.share in kernel.shares,
            "export": volume and self.host.name in volume.storage.exports,
            "device": self.device in kernel.devices.values(),
            "attachment": held in self.cinder._attachments.values(),
        }
        return {name for name, there in has.items() if there}

    def leave(self):
        """It tidies up, and spares what another attachment needs."""
        kernel, volume, has = self.host._kernel, self.volume, self.holdings()
        kernel.shares.discard(self.share)
        if volume is None:
            return
        if not any(
            each.host == self.host.name and each is not self.attachment
            for each in volume.attachments
        ):
            for device in list(kernel.devices.values()):
                if device.storage is volume.storage:
                    del kernel.devices[device.path]
            kernel.array.unexport(volume.storage, self.host.name)
        if "attachment" in has:
            self.cinder._drop(self.attachment)


def _connect(bystander, connection):
    if connection.protocol in BLOCK:
        kernel = bystander.host._kernel
        path = kernel.connect(connection).source.name
        bystander.device = kernel.devices[path]
    return bystander


def _attach(service, cloud, host, volume_id, instance_id):
    cinder = cloud.cinder
    made = cinder.create_attachment(volume_id, instance_id, host)
    cinder._complete(made)
    held, volume = cinder._attachment(made), cinder._volume(volume_id)
    bystander = Bystander(service, cinder, cloud.host(host), volume, held)
    return _connect(bystander, held.connection)


def backup(cloud, host, volume_id):
    """An export and a device, of which Cinder keeps no attachment."""
    cinder = cloud.cinder
    array, volume = cinder._array, cinder._volume(volume_id)
    array.export(volume.storage, host)
    bystander = Bystander("cinder-backup", cinder, cloud.host(host), volume)
    return _connect(bystander, array.connection(volume.storage, host, {}))


def glance(cloud, host, volume_id):
    """An attachment with no instance."""
    return _attach("Glance", cloud, host, volume_id, None)


def zun(cloud, host, volume_id):
    """An attachment of an instance that neither Nova nor libvirt knows."""
    return _attach("Zun", cloud, host, volume_id, cloud.new_id())


def manila(cloud, host):
    """A mount in the folder that holds Cinder's."""
    share = f"manila.invalid:/{cloud.new_id()}"
    cloud.host(host)._kernel.shares.add(share)
    return Bystander("Manila", cloud.cinder, cloud.host(host), share=share)

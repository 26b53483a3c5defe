"""Servers and volumes, made and changed through the cloud's own APIs."""

import pathlib

from tests.stock.cloud import until

SECTOR = 512


class Volume:
    def __init__(self, cloud, volume_id):
        self.cloud, self.id = cloud, volume_id
        self.path = f"/volumes/{volume_id}"

    @classmethod
    def create(cls, cloud, volume_type):
        body = {"volume": {"size": 1, "volume_type": volume_type}}
        return cls(cloud, cloud.cinder.post("/volumes", body)["volume"]["id"])

    def show(self):
        return self.cloud.cinder.get(self.path)["volume"]

    @property
    def status(self):
        return self.show()["status"]

    def wait_for(self, status):
        until(lambda: self.status == status)

    def act(self, action, **arguments):
        self.cloud.cinder.post(f"{self.path}/action", {action: arguments})

    def attachments(self):
        """The instance and the status of each attachment, by its id."""
        found = self.cloud.cinder.get(f"/attachments?volume_id={self.id}")
        return {
            each["id"]: (each["instance"], each["status"])
            for each in found["attachments"]
        }

    def exports(self):
        """The hosts to which the array exports it."""
        found = (self.cloud.folder / "exports").glob(f"{self.id}.*")
        return sorted(path.name.partition(".")[2] for path in found)

    def migration_target(self):
        """The volume that Cinder made to copy this one to, if any."""
        for each in self.cloud.cinder.get("/volumes/detail")["volumes"]:
            if each["migration_status"] == f"target:{self.id}":
                return Volume(self.cloud, each["id"])
        return None

    def first_sector(self):
        """What the array holds."""
        name = self.show()["os-vol-mig-status-attr:name_id"] or self.id
        with open(self.cloud.folder / "volumes" / f"volume-{name}", "rb") as f:
            return f.read(SECTOR)

    def remove(self):
        """Delete it, whatever its state."""
        if not self.cloud.cinder.find(self.path):
            return
        if target := self.migration_target():
            target.remove()
        self.act("os-force_detach")
        self.act("os-reset_status", status="error", migration_status="none")
        self.cloud.cinder.delete(self.path)
        until(lambda: not self.cloud.cinder.find(self.path))


class Server:
    """``compute`` is the node on which it was booted."""

    def __init__(self, cloud, compute):
        self.cloud, self.compute = cloud, compute
        server = {
            "name": "test",
            "imageRef": cloud.image,
            "flavorRef": "tiny",
            "networks": "none",
            "host": compute.name,
        }
        made = cloud.nova.post("/servers", {"server": server})
        self.id = made["server"]["id"]
        self.path = f"/servers/{self.id}"

    def show(self):
        return self.cloud.nova.get(self.path)["server"]

    def wait_for_boot(self):
        """Until the guest would answer an unplug."""
        status = until(lambda: {self.show()["status"]} - {"BUILD"})
        assert status == {"ACTIVE"}, self.show().get("fault")
        folder = self.cloud.folder / "state" / "instances" / self.id
        until(lambda: b"guest-ready" in (folder / "console.log").read_bytes())

    def attach(self, volume):
        body = {"volumeAttachment": {"volumeId": volume.id}}
        self.cloud.nova.post(f"{self.path}/os-volume_attachments", body)
        assert self.wait_for_event("compute_attach_volume") == "Success"

    def detach(self, volume):
        """Ask Nova, and do not wait."""
        path = f"{self.path}/os-volume_attachments/{volume.id}"
        self.cloud.nova.delete(path)

    def delete(self):
        if self.cloud.nova.find(self.path):
            self.cloud.nova.delete(self.path)
            until(lambda: not self.cloud.nova.find(self.path))

    def remove(self):
        """Delete it, and the domain that Nova may have left behind."""
        self.delete()
        if self.id in self.compute.domains():
            self.compute.remove_domain(self.id)

    def wait_for_event(self, name):
        """The result of that event of the server's latest action."""
        query = (
            "SELECT result FROM instance_actions_events "
            "WHERE event = :name AND result IS NOT NULL AND action_id = "
            "(SELECT MAX(id) FROM instance_actions WHERE instance_uuid = :id)"
        )
        rows = until(lambda: self.cloud.select(query, name=name, id=self.id))
        return rows[0]["result"]

    def mappings(self):
        """The attachment that Nova's row names, by volume."""
        rows = self.cloud.select(
            "SELECT volume_id, attachment_id FROM block_device_mapping "
            "WHERE instance_uuid = :id AND deleted = 0 "
            "AND volume_id IS NOT NULL",
            id=self.id,
        )
        return {row["volume_id"]: row["attachment_id"] for row in rows}

    def disks(self, *, saved=False):
        """The name of each disk's source, by its serial."""
        return {
            disk.findtext("serial"): pathlib.Path(
                disk.find("source").get("dev")
            ).name
            for disk in self.compute.disks(self.id, saved=saved)
        }

    def write(self, volume, byte):
        """Fill the first sector of the disk with that serial, through QEMU.

        Returns what the sector should then hold.
        """
        (alias,) = (
            disk.find("alias").get("name")
            for disk in self.compute.disks(self.id)
            if disk.findtext("serial") == volume.id
        )
        device = f"/machine/peripheral/{alias}/virtio-backend"
        command = f'qemu-io -d {device} "write -P {byte} 0 {SECTOR}"'
        self.compute.virsh("qemu-monitor-command", "--hmp", self.id, command)
        return bytes([byte]) * SECTOR

"""Servers and volumes, made and changed through the cloud's own APIs.

Waits read the databases, which costs the cloud far less than its APIs do.
"""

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

    def row(self):
        query = "SELECT * FROM cinder.volumes WHERE id = :id"
        return self.cloud.select(query, id=self.id)[0]

    @property
    def status(self):
        return self.row()["status"]

    @property
    def name(self):
        """What the array calls it. A retype changes that."""
        return f"volume-{self.row()['_name_id'] or self.id}"

    def wait_for(self, status):
        until(lambda: self.status == status)

    def act(self, action, **arguments):
        self.cloud.cinder.post(f"{self.path}/action", {action: arguments})

    def attachments(self):
        """The instance, the status and the host of each, by its id."""
        rows = self.cloud.select(
            "SELECT id, instance_uuid, attach_status, attached_host "
            "FROM cinder.volume_attachment "
            "WHERE volume_id = :id AND NOT deleted ORDER BY created_at",
            id=self.id,
        )
        return {row.pop("id"): tuple(row.values()) for row in rows}

    def exports(self):
        """The hosts to which the array exports it."""
        found = (self.cloud.folder / "exports").glob(f"{self.id}.*")
        return sorted(path.name.partition(".")[2] for path in found)

    def migration_target(self):
        """The volume that Cinder made to copy this one to, if any."""
        rows = self.cloud.select(
            "SELECT id FROM cinder.volumes "
            "WHERE migration_status = :status AND NOT deleted",
            status=f"target:{self.id}",
        )
        return Volume(self.cloud, rows[0]["id"]) if rows else None

    def data(self):
        """What the array holds in the second sector."""
        with self._open() as f:
            f.seek(SECTOR)
            return f.read(SECTOR)

    def fill(self, byte):
        """Put the guest in the first sector. Returns the second's data."""
        data = bytes([byte]) * SECTOR
        with self._open() as f:
            f.write((self.cloud.folder / "guest").read_bytes() + data)
        return data

    def _open(self):
        return open(self.cloud.folder / "volumes" / self.name, "r+b")

    def remove(self):
        """Delete it, whatever its state."""
        if target := self.migration_target():
            target.remove()
        row = self.row()
        if row["deleted"]:
            return
        for attachment in self.attachments():
            self.act("os-force_detach", attachment_id=attachment)
        if row["status"] != "available" or row["migration_status"]:
            self.act(
                "os-reset_status",
                status="error",
                attach_status="detached",
                migration_status="none",
            )
        self.cloud.cinder.delete(self.path)
        until(lambda: self.row()["deleted"])


def _disk(uuid, source, destination, boot_index):
    return {
        "uuid": uuid,
        "source_type": source,
        "destination_type": destination,
        "boot_index": boot_index,
    }


class Server:
    def __init__(self, cloud, compute, name="test", root=None, data=None):
        """Boot it, from the image or a ``root`` volume, and do not wait."""
        self.cloud = cloud
        disks = [_disk(cloud.image, "image", "local", 0)]
        if root:
            disks = [_disk(root.id, "volume", "volume", 0)]
        if data:
            disks.append(_disk(data.id, "volume", "volume", -1))
        server = {
            "name": name,
            "imageRef": "" if root else cloud.image,
            "flavorRef": "tiny",
            "networks": "none",
            "host": compute.name,
            "block_device_mapping_v2": disks,
        }
        made = cloud.nova.post("/servers", {"server": server})
        self.id = made["server"]["id"]
        self.path = f"/servers/{self.id}"

    def row(self):
        """None before it is scheduled, and once it is deleted."""
        rows = self._select("* FROM instances WHERE NOT deleted AND uuid")
        return rows[0] if rows else None

    @property
    def compute(self):
        """The node on which Nova has it."""
        return self.cloud.computes.get(self.row()["host"])

    def migrations(self):
        return self._select("* FROM migrations WHERE instance_uuid")

    def mappings(self):
        return self._select(
            "* FROM block_device_mapping WHERE NOT deleted "
            "AND volume_id IS NOT NULL AND instance_uuid"
        )

    def events(self):
        return self._select(
            "e.* FROM instance_actions_events e JOIN instance_actions a "
            "ON a.id = e.action_id WHERE instance_uuid"
        )

    def _select(self, start):
        query = f"SELECT {start} = :id"
        rows = self.cloud.select(query, id=self.id)
        return sorted(rows, key=lambda row: row["id"])

    def listed(self):
        """The volumes that Nova's API shows."""
        found = self.cloud.nova.get(f"{self.path}/os-volume_attachments")
        return [each["volumeId"] for each in found["volumeAttachments"]]

    def act(self, action, **arguments):
        self.cloud.nova.post(
            f"{self.path}/action", {action: arguments or None}
        )

    def wait(self):
        """Until it has no task. Returns its ``vm_state``."""

        def state():
            row = self.row()
            idle = row and not row["task_state"]
            return idle and row["vm_state"] != "building" and row["vm_state"]

        return until(state)

    def wait_for(self, state):
        found = self.wait()
        assert found == state, f"it is {found}, not {state}: {self.fault()}"

    def fault(self):
        rows = self._select("* FROM instance_faults WHERE instance_uuid")
        return rows[-1]["message"] if rows else None

    def wait_for_boot(self):
        """Until the guest would answer an unplug."""
        self.wait_for("active")
        log = self.cloud.folder / "state/instances" / self.id / "console.log"
        until(lambda: b"guest-ready" in log.read_bytes(), 60)

    def wait_for_event(self, name, since=0):
        """The result of the first such event after ``since`` others."""

        def results():
            events = self.events()[since:]
            return [e["result"] for e in events if e["event"] == name]

        return until(lambda: any(found := results()) and found)[0]

    def ask_to_attach(self, volume, **options):
        body = {"volumeAttachment": {"volumeId": volume.id, **options}}
        self.cloud.nova.post(f"{self.path}/os-volume_attachments", body)

    def ask_to_detach(self, volume):
        path = f"{self.path}/os-volume_attachments/{volume.id}"
        self.cloud.nova.delete(path)

    def attach(self, volume, **options):
        since = len(self.events())
        self.ask_to_attach(volume, **options)
        result = self.wait_for_event("compute_attach_volume", since)
        assert result == "Success", f"attach failed: {self.fault()}"

    def detach(self, volume):
        since = len(self.events())
        self.ask_to_detach(volume)
        result = self.wait_for_event("compute_detach_volume", since)
        assert result == "Success", f"detach failed: {self.fault()}"

    def offload(self):
        self.act("shelve")
        if self.wait() == "shelved":
            self.act("shelveOffload")
        self.wait_for("shelved_offloaded")
        until(lambda: not self.row()["host"])

    def delete(self):
        if self.row():
            self.cloud.nova.delete(self.path)
            until(lambda: not self.row())

    def remove(self):
        """Delete it, and the domains that Nova may have left behind."""
        row = self.row()
        if row and (row["task_state"] or row["vm_state"] == "resized"):
            self.act("os-resetState", state="error")
        self.delete()
        for compute in self.cloud.computes.values():
            compute.remove_domain(self.id)

    def write(self, volume, byte, compute=None):
        """Fill the second sector of the disk with that serial, through QEMU.

        Returns what the sector should then hold.
        """
        compute = compute or self.compute
        compute.write(self.id, volume.id, byte, SECTOR, SECTOR)
        return bytes([byte]) * SECTOR

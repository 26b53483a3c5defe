"""The ``openstack`` commands, as Nova 26 and its client carry them out.

Each has a method that says why Nova would not, and one that does it. A request
that the API accepts and no nova-compute will ever take counts as refused.
"""

import contextlib
import re

from computevol import ComputeVolError
from tests.states.database import LATER
from tests.states.world import connection_of, stored

_COMMANDS = {
    "server set --state (active|error) ID": "reset",
    "server reboot --hard ID": "reboot",
    "server stop ID": "stop",
    "server shelve --offload ID": "offload",
    "server unshelve ID": "unshelve",
    "server evacuate ID": "evacuate",
    "server delete ID": "delete",
    # Only that of an offloaded instance, which needs no nova-compute.
    r"server remove volume ID (\S+)": "remove",
    r"volume delete (\S+)": "delete_volume",
}
_SHELVED = ("shelved", "shelved_offloaded")
_SETTLED = ("active", "stopped", "error")
_REBOOTING = (None, "rebooting", "rebooting_hard")


class Nova:
    def __init__(self, world):
        self.world = world
        self.cinder, self.database = world.cinder, world.database

    def refusal(self, command):
        """Why Nova would not carry the command out now, or None."""
        (verb, *args), server = self._parse(command), self.world.server
        if verb is None:
            return "it is no command for this instance"
        if verb == "delete_volume":
            return self._why_not_deleted(*args)
        if server["deleted"]:
            return "the instance is deleted"
        if verb == "remove" and (why := self._why_not_removed(*args)):
            return why
        if verb in ("reset", "delete"):
            return None
        if not server["launched_at"]:
            return "the instance was never launched"
        states, tasks = {
            "reboot": (_SETTLED, _REBOOTING),
            "stop": (("active", "error"), [None]),
            "offload": (("active", "stopped", *_SHELVED), [None]),
            "remove": (("shelved_offloaded",), [None]),
            "unshelve": (_SHELVED, [None]),
            "evacuate": (_SETTLED, [None, server["task_state"]]),
        }[verb]
        if server["vm_state"] not in states:
            return f"the instance is {server['vm_state']}"
        if server["task_state"] not in tasks:
            return "the instance has a task_state"
        if server["vm_state"] == "shelved_offloaded":
            return None
        if server["host"] is None:
            return "the instance is on no host"
        if verb == "evacuate":
            return "its host is up" if self._host else None
        return None if self._host else "its host is down"

    def run(self, command):
        verb, *args = self._parse(command)
        getattr(self, f"_{verb}")(*args)

    def _parse(self, command):
        for pattern, verb in _COMMANDS.items():
            pattern = pattern.replace("ID", self.world.instance)
            if found := re.fullmatch(f"openstack {pattern}", command):
                return verb, *found.groups()
        return (None,)

    def _why_not_deleted(self, volume_id):
        status = self.cinder.status(volume_id)
        if status not in ("available", "error"):
            return f"the volume is {status}"
        return "it is attached" if self.cinder.attachments(volume_id) else None

    def _why_not_removed(self, volume_id):
        rows = self.database.mappings(volume_id=volume_id)
        if not rows or self.cinder.status(volume_id) == "deleted":
            return "there is no such volume"
        return "it is the root disk" if rows[0]["boot_index"] == 0 else None

    @property
    def _host(self):
        return self.world.hosts.get(self.world.server["host"])

    def _set(self, **columns):
        server = self.world.server
        self.database.update("instances", server, task_state=None, **columns)

    def _save(self, row, **columns):
        self.database.update("block_device_mapping", row, **columns)

    def _reset(self, state):
        self._set(vm_state=state)

    def _reboot(self):
        """It trusts the rows' connection info, and asks Cinder nothing."""
        self._destroy()
        try:
            self._spawn(self._host)
        except ComputeVolError:
            self._set(vm_state="error")
        else:
            self._set(vm_state="active")

    def _stop(self):
        if guest := self._host._hypervisor.guests.get(self.world.instance):
            guest.stop()
        self._set(vm_state="stopped")

    def _offload(self):
        if self.world.server["vm_state"] == "shelved_offloaded":
            return
        self._destroy()
        try:
            self._reserve_anew()
        except ComputeVolError:
            self._set(vm_state="shelved")
        else:
            self._set(vm_state="shelved_offloaded", host=None)

    def _unshelve(self):
        if self.world.server["vm_state"] == "shelved":
            self._reboot()
            return
        host = next(iter(self.world.hosts.values()))
        with contextlib.suppress(ComputeVolError):
            self._attach(host)
            self._spawn(host)
            self._set(vm_state="active", host=host.name)

    def _evacuate(self):
        (host,), status = self.world.hosts.values(), "error"
        source = self.world.server["host"]
        self._set(vm_state="error")
        if self.world.instance not in host._hypervisor.guests:
            with contextlib.suppress(ComputeVolError):
                self._reserve_anew()
                self._attach(host)
                self._spawn(host)
                self._set(vm_state="active", host=host.name)
                status = "done"
        self.database.insert(
            "migrations",
            instance_uuid=self.world.instance,
            status=status,
            migration_type="evacuation",
            source_compute=source,
            dest_compute=host.name,
            created_at=LATER,
            deleted=0,
        )

    def _delete(self):
        """With no host that is up, the API does it alone."""
        if self._host:
            self._destroy()
        for row in self.world.rows():
            self._remove(row["volume_id"])
        self._set(vm_state="deleted", deleted=self.world.server["id"])

    def _remove(self, volume_id):
        for row in self.database.mappings(volume_id=volume_id):
            self._release(row)
            self._save(row, deleted=row["id"])

    def _delete_volume(self, volume_id):
        self.cinder.delete_volume(volume_id)

    def _destroy(self):
        host = self._host
        if guest := host._hypervisor.guests.get(self.world.instance):
            guest.destroy()
        for connection in filter(None, map(connection_of, self.world.rows())):
            host._kernel.disconnect(connection, None, force=True)

    def _spawn(self, host):
        """A row with no connection info is passed over."""
        world = self.world
        disks = [
            world.disk(host, info, row["volume_id"], row["device_name"][5:])
            for row in world.rows()
            if (info := connection_of(row))
        ]
        guest = world.cloud.define_guest(
            world.instance, host=host.name, disks=disks
        )
        guest.nova_owned = True
        guest.stop()
        guest.start()

    def _release(self, row):
        if row["attachment_id"] in self.cinder._attachments:
            self.cinder.delete_attachment(row["attachment_id"])

    def _reserve_anew(self):
        for row in self.world.rows():
            if row["attachment_id"]:
                made = self.cinder.create_attachment(
                    row["volume_id"], self.world.instance
                )
                self._release(row)
                self._save(row, attachment_id=made)

    def _attach(self, host):
        for row in self.world.rows():
            held = self.cinder._update(row["attachment_id"], host.name)
            self._save(row, connection_info=stored(held.connection))
            self.cinder._complete(held.id)

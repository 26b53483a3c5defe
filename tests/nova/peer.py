"""Nova's own code, through tools/lab/nova-peer, and its operator."""

import contextlib
import json
import shlex
import sqlite3
import subprocess
import time

from computevol import VolumeManager
from tests.lab import TOOLS, Command
from tests.lab.command import HOST
from tests.lab.util import script


class Peer:
    """One nova-compute, which starts again after each crash."""

    def __init__(self, home, cloud, hypervisor):
        self.home = home
        self.conf = home / "nova.conf"
        self.database = home / "nova.sqlite"
        folders = (cloud.folder, hypervisor.folder)
        script("nova-peer", home, "init", *folders, "--host", HOST)
        self._process = subprocess.Popen(
            [TOOLS / "nova-peer", home, "serve", "--respawn"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self._line()["ready"]

    def close(self):
        self._process.communicate(timeout=120)

    def _line(self):
        line = self._process.stdout.readline()
        assert line, f"Nova has died; see {self.home}/nova.log"
        return json.loads(line)

    def ask(self, op, **request):
        line = json.dumps({"op": op, **request})
        print(line, file=self._process.stdin, flush=True)
        reply = self._line()
        assert reply.get("stage") != "peer", reply
        if reply.get("stage") == "crashed":
            assert self._line()["ready"]
        return reply

    def sql(self, statement, *values):
        connection = sqlite3.connect(self.database, timeout=60)
        with contextlib.closing(connection), connection:
            connection.row_factory = sqlite3.Row
            return [dict(row) for row in connection.execute(statement, values)]

    def reset(self):
        for table in (
            "block_device_mapping",
            "migrations",
            "instance_actions_events",
            "instance_actions",
        ):
            self.sql(f"DELETE FROM {table}")
        self.sql(
            "UPDATE instances SET host = ?, task_state = NULL, deleted = 0, "
            "vm_state = 'active', power_state = 1",
            HOST,
        )


class Server:
    """A lab guest that is an instance of Nova's."""

    def __init__(self, peer, guest):
        self.peer, self.guest, self.id = peer, guest, guest.id
        assert self.ask("adopt-guest")["ok"]

    def ask(self, op, **request):
        return self.peer.ask(op, instance=self.id, **request)

    def attach(self, volume, **plan):
        reply = self.ask("attach", volume=volume, **plan)
        assert reply["ok"], reply
        self.settle()

    def detach(self, volume):
        reply = self.ask("detach", volume=volume)
        assert reply["ok"], reply

    def crash(self, op, volume, after):
        reply = self.ask(op, volume=volume, crash_after=after)
        assert reply.get("stage") == "crashed", reply
        self.settle()

    def settle(self):
        """Nova asks only every 20 s, so the guest must be ready to hear."""
        for disk in self.guest.live_disks():
            self.guest.exec(f"find-disk {disk.serial} 40")
            time.sleep(0.3)

    def stop(self):
        self.guest.power_off()
        self.set(vm_state="stopped", power_state=4)

    def hard_reboot(self):
        reply = self.ask("reboot")
        assert reply["ok"], reply
        assert self.ask("show")["vm_state"] == "active"
        self.guest.exec("true")
        self.settle()

    def volumes(self):
        """Those that Nova itself lists."""
        return [each["volume_id"] for each in self.ask("show")["bdms"]]

    def set(self, **columns):
        for name, value in columns.items():
            statement = f"UPDATE instances SET {name} = ? WHERE uuid = ?"
            self.peer.sql(statement, value, self.id)

    def rows(self):
        """All of its rows in Nova's table, the deleted ones too."""
        return self.peer.sql(
            "SELECT * FROM block_device_mapping WHERE instance_uuid = ?",
            self.id,
        )

    def set_rows(self, **columns):
        for name, value in columns.items():
            self.peer.sql(
                f"UPDATE block_device_mapping SET {name} = ? "
                "WHERE instance_uuid = ?",
                *(value, self.id),
            )

    def migrate(self, status):
        self.peer.sql(
            "INSERT INTO migrations (instance_uuid, status, deleted) "
            "VALUES (?, ?, 0)",
            self.id,
            status,
        )


class Operator:
    """computevol with Nova's own nova.conf, and one more file."""

    def __init__(self, *files):
        self.files = files
        self.options = [w for f in files for w in ("--config-file", f)]

    def __call__(self, *arguments):
        return Command(None).json(*self.options, *arguments)

    def follow(self, finding, *, proven=True):
        """Run the suggested command as it was printed, or in earnest."""
        program, *words = shlex.split(finding["next_command"])
        assert program == "computevol"
        if not proven:
            words.remove("--dry-run")
        return Command(None).json(*words, *["--yes"] * ("repair" in words))

    def manager(self, **options):
        return VolumeManager.from_config(self.files, **options)

    def findings(self, **options):
        """The audit's names, without the cost of starting the command."""
        with self.manager() as manager:
            return [each.name for each in manager.audit(**options)]

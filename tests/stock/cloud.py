"""The cloud of ``tools/lab/stock-up``, as its administrator sees it."""

import json
import pathlib
import subprocess
import time

import sqlalchemy
from keystoneauth1 import adapter, session
from keystoneauth1.identity import v3

from tests.lab.util import script
from tests.stock.node import Compute, Node
from tests.stock.shell import Shell

VERSIONS = {"compute": "2.91", "volume": "3.70"}


def until(condition, seconds=400):
    """Wait for a true value, at a pace that leaves the APIs time to work."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was false for {seconds} s")
        time.sleep(0.5)
    return value


class Refused(Exception):
    """An API answered with an error."""


class Api:
    """One service's REST API. Each call returns the reply's body."""

    def __init__(self, login, service_type, name):
        self._adapter = adapter.Adapter(
            login, service_type=service_type, interface="public"
        )
        self._headers = {"OpenStack-API-Version": f"{name} {VERSIONS[name]}"}

    def get(self, path):
        return self._request("GET", path)

    def post(self, path, body):
        return self._request("POST", path, json=body)

    def put(self, path, body):
        return self._request("PUT", path, json=body)

    def delete(self, path):
        return self._request("DELETE", path)

    def _request(self, method, path, **options):
        reply = self._adapter.request(
            path,
            method,
            headers=dict(self._headers),
            raise_exc=False,
            **options,
        )
        if not reply.ok:
            raise Refused(f"{method} {path}: {reply.text}")
        return reply.json() if reply.content else None


class Cloud:
    def __init__(self, folder):
        self.folder = pathlib.Path(folder)
        env = json.loads((self.folder / "env.json").read_text())
        auth = v3.Password(env["urls"]["keystone"], **env["users"]["admin"])
        login = session.Session(auth, timeout=900)
        self.nova = Api(login, "compute", "compute")
        self.cinder = Api(login, "volumev3", "volume")
        self.image = env["image"]
        etc = self.folder / "etc"
        self._shell = shell = Shell()
        self.controller = Node("controller", shell, etc, env["nova_conf"])
        self.computes = {
            name: Compute(name, shell, etc, **node)
            for name, node in env["computes"].items()
        }
        #: The names of the compute nodes that are switched off.
        self.dead = set()
        self._cell = sqlalchemy.create_engine(env["cell_database"])
        self._killed = set()

    def close(self):
        self._cell.dispose()
        self._shell.close()

    def living(self):
        return [c for c in self.computes.values() if c.name not in self.dead]

    def select(self, query, **values):
        """Rows of the cell's database, or of ``cinder.TABLE``."""
        with self._cell.connect() as connection:
            found = connection.execute(sqlalchemy.text(query), values)
            return [dict(row) for row in found.mappings()]

    def wait_for_deletes(self):
        query = "SELECT id FROM cinder.volumes WHERE status = 'deleting'"
        until(lambda: not self.select(query))

    def fault(self, volume, step, how="fail"):
        """Make the array misbehave. See tools/lab/cloud/lab_drivers.py."""
        (self.folder / "faults" / f"{volume.id}.{step}").write_text(how)

    def clear_faults(self):
        for name in "faults", "effects":
            for path in (self.folder / name).iterdir():
                path.unlink()

    def archive_deleted_rows(self):
        config = self.folder / "etc" / "nova.conf"
        command = ["db", "archive_deleted_rows", "--until-complete"]
        done = subprocess.run(
            ["/usr/bin/nova-manage", "--config-file", config, *command],
            env={},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 1, done.stderr  # some were archived

    def clear_stores(self):
        """Remove what the command has recorded on each node."""
        for path in self.folder.glob("state/*/computevol.sqlite*"):
            path.unlink()

    def kill(self, service):
        """Crash one of the services that the cloud's ``bin`` lists."""
        self._killed.add(service)
        script("stock-service", self.folder, "kill", service)

    def force_down(self, compute, down=True):
        """Tell Nova what it would otherwise notice in a minute."""
        path = f"/os-services/{self._service(compute)['id']}"
        self.nova.put(path, {"forced_down": down})

    def switch_off(self, compute):
        """The node dies with its guests, and is forced down."""
        self.kill(compute.service)
        compute.stop_guests()
        self.force_down(compute)
        self.dead.add(compute.name)

    def revive(self, *computes):
        """Start these nodes' services, or all that were killed, and wait
        until each node takes requests."""
        names = {each.service for each in computes} or set(self._killed)
        if not names:
            return
        self._killed -= names
        before = {
            compute: self._reports(compute)
            for compute in self.computes.values()
            if compute.service in names
        }
        script("stock-service", self.folder, "start", *names)
        for compute, count in before.items():
            until(lambda c=compute, n=count: self._reports(c) > n)
            self.force_down(compute, False)
            self.dead.discard(compute.name)

    def _service(self, compute):
        path = f"/os-services?binary=nova-compute&host={compute.name}"
        (service,) = self.nova.get(path)["services"]
        return service

    def _reports(self, compute):
        (row,) = self.select(
            "SELECT report_count FROM services "
            "WHERE host = :host AND deleted = 0",
            host=compute.name,
        )
        return row["report_count"]

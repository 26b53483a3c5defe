"""The cloud of ``tools/lab/stock-up``, as its administrator sees it."""

import json
import pathlib
import time

import sqlalchemy
from keystoneauth1 import adapter, exceptions, session
from keystoneauth1.identity import v3

from tests.lab.util import script
from tests.stock.node import Compute, Node

VERSIONS = {"compute": "2.90", "volume": "3.70"}


def until(condition, seconds=240):
    """Wait for a true value, at a pace that leaves the APIs time to work."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was false for {seconds} s")
        time.sleep(0.5)
    return value


class Api:
    """One service's REST API. Each call returns the reply's body."""

    def __init__(self, login, service_type, name):
        self._adapter = adapter.Adapter(
            login, service_type=service_type, interface="public"
        )
        self._headers = {"OpenStack-API-Version": f"{name} {VERSIONS[name]}"}

    def get(self, path):
        return self._request("GET", path)

    def find(self, path):
        """As ``get``, but None if there is no such thing."""
        try:
            return self.get(path)
        except exceptions.NotFound:
            return None

    def post(self, path, body):
        return self._request("POST", path, json=body)

    def put(self, path, body):
        return self._request("PUT", path, json=body)

    def delete(self, path):
        return self._request("DELETE", path)

    def _request(self, method, path, **options):
        reply = self._adapter.request(
            path, method, headers=dict(self._headers), **options
        )
        return reply.json() if reply.content else None


class Cloud:
    def __init__(self, folder):
        self.folder = pathlib.Path(folder)
        env = json.loads((self.folder / "env.json").read_text())
        auth = v3.Password(env["urls"]["keystone"], **env["users"]["admin"])
        login = session.Session(auth, timeout=180)
        self.nova = Api(login, "compute", "compute")
        self.cinder = Api(login, "volumev3", "volume")
        self.image = env["image"]
        self.controller = Node(env["nova_conf"], env["nova_db_conf"])
        self.computes = {
            name: Compute(name, db_conf=env["nova_db_conf"], **node)
            for name, node in env["computes"].items()
        }
        self._cell = sqlalchemy.create_engine(
            env["cell_database"], poolclass=sqlalchemy.NullPool
        )
        self._killed = set()

    def select(self, query, **values):
        """Rows of the cell's database."""
        with self._cell.connect() as connection:
            found = connection.execute(sqlalchemy.text(query), values)
            return [dict(row) for row in found.mappings()]

    def fault(self, volume, step, how="fail"):
        """Make the array misbehave. See tools/lab/cloud/lab_drivers.py."""
        (self.folder / "faults" / f"{volume.id}.{step}").write_text(how)

    def clear_faults(self):
        for path in (self.folder / "faults").iterdir():
            path.unlink()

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

    def revive(self):
        """Start what was killed, and wait until each node takes requests."""
        if not self._killed:
            return
        killed, self._killed = self._killed, set()
        before = {
            compute: self._reports(compute)
            for compute in self.computes.values()
        }
        script("stock-service", self.folder, "start", *killed)
        for compute, count in before.items():
            if compute.service in killed:
                until(lambda c=compute, n=count: self._reports(c) > n)
                self.force_down(compute, False)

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

"""Real Keystone and Cinder, seen from outside computevol."""

import contextlib
import functools
import json
import pathlib
import sqlite3

from keystoneauth1 import identity, session

from tests.lab.util import eventually, frozen, script


class Cloud:
    """The users are demo, other, admin, nova (admin and service) and reader,
    who may only read demo's project.
    """

    def __init__(self, folder, *, full=True, barbican=False):
        self.folder = pathlib.Path(folder)
        self._options = ["--full"] * full + ["--barbican"] * barbican
        self._sessions = {}
        self._volumes = []

    def start(self):
        script("cloud-up", self.folder, *self._options)

    def stop(self):
        script("cloud-down", self.folder)

    def frozen(self, name):
        """``keystone`` or ``cinder`` takes calls, and answers none."""
        recorded = (self.folder / f"cloud/{name}.pid").read_text()
        return frozen(int(recorded.split()[0]))

    @functools.cached_property
    def env(self):
        return json.loads((self.folder / "env.json").read_text())

    @property
    def url(self):
        """Cinder's, without a project."""
        return self.env["cinder_url"]

    def project_id(self, user="demo"):
        return self.env["users"][user]["project_id"]

    def credentials(self, user):
        """The options of keystoneauth's password plugin."""
        known = self.env["users"][user]
        return {
            "auth_url": self.env["auth_url"],
            "username": user,
            "password": known["password"],
            "project_name": known["project_name"],
            "user_domain_id": "default",
            "project_domain_id": "default",
        }

    def auth(self, user="demo"):
        return identity.Password(**self.credentials(user))

    def session(self, user="demo"):
        if user not in self._sessions:
            self._sessions[user] = session.Session(
                self.auth(user), timeout=120
            )
        return self._sessions[user]

    def request(self, method, path, body=None, *, user="nova", service=True):
        """A raw call, by default with a service token. Returns any answer."""
        headers = {"OpenStack-API-Version": "volume 3.71"}
        if service:
            headers["X-Service-Token"] = self.session("nova").get_token()
        return self.session(user).request(
            self.url + path,
            method,
            json=body,
            headers=headers,
            raise_exc=False,
            log=False,
        )

    def call(self, method, path, body=None, **who):
        """A raw call that must succeed. Returns its JSON."""
        answer = self.request(method, path, body, **who)
        assert answer.ok, f"{method} {path}: {answer.text}"
        return answer.json() if answer.content else None

    def action(self, volume_id, name, body=None, **who):
        path = f"/volumes/{volume_id}/action"
        return self.call("POST", path, {name: body or {}}, **who)

    def create_volume(self, kind="file", *, user="demo", size=1, **fields):
        """Its id, once available. The kinds are in env["volume_types"]."""
        body = {"volume": {"size": size, "volume_type": kind, **fields}}
        made = self.call("POST", "/volumes", body, user=user)["volume"]["id"]
        self.adopt(made)
        eventually(lambda: self.status(made) != "creating")
        assert self.status(made) == "available"
        return made

    def adopt(self, volume_id):
        """Have ``reset`` remove a volume that somebody else made."""
        self._volumes.append(volume_id)

    def delete_volume(self, volume_id, *, force=False):
        if force:
            self.action(volume_id, "os-force_delete")
        else:
            self.call("DELETE", f"/volumes/{volume_id}")
        eventually(lambda: self.volume(volume_id) is None)

    def volume(self, volume_id):
        """None if there is none."""
        answer = self.request("GET", f"/volumes/{volume_id}")
        return None if answer.status_code == 404 else answer.json()["volume"]

    def status(self, volume_id):
        return (self.volume(volume_id) or {}).get("status")

    def set_status(self, volume_id, status):
        """In Cinder's database, which takes any word."""
        database = sqlite3.connect(self.folder / "cloud/db/cinder.db", 60)
        with contextlib.closing(database), database:
            database.execute(
                "UPDATE volumes SET status = ? WHERE id = ?",
                (status, volume_id),
            )

    def path(self, volume_id):
        """The file behind a volume of a file or iscsi type."""
        return self.folder / "volumes" / f"volume-{volume_id}"

    def attachments(self, volume_id):
        """With details, newest first."""
        path = f"/attachments/detail?all_tenants=1&volume_id={volume_id}"
        return self.call("GET", path)["attachments"]

    def create_attachment(
        self, volume_id, instance_id, *, host=None, complete=False
    ):
        """Reserve or, for a host, connect. Returns Cinder's attachment."""
        body = {"volume_uuid": volume_id, "instance_uuid": instance_id}
        if host:
            initiator = f"iqn.2026-01.org.example:{host}"
            body["connector"] = {"host": host, "initiator": initiator}
        made = self.call("POST", "/attachments", {"attachment": body})
        if complete:
            path = f"/attachments/{made['attachment']['id']}/action"
            self.call("POST", path, {"os-complete": None})
        return made["attachment"]

    def delete_attachment(self, attachment_id):
        self.call("DELETE", f"/attachments/{attachment_id}")

    def exports(self, volume_id):
        """The hosts that the array lets reach the volume."""
        files = (self.folder / "exports").glob(f"{volume_id}.*")
        return sorted(file.name.partition(".")[2] for file in files)

    @contextlib.contextmanager
    def array_fault(self, volume_id, step, how):
        """``connect`` or ``disconnect``: fail, fail-after or sleep N."""
        file = self.folder / "faults" / f"{volume_id}.{step}"
        file.write_text(how)
        try:
            yield
        finally:
            file.unlink(missing_ok=True)

    def reset(self):
        """Remove the volumes made since the last reset, in any state."""
        volumes, self._volumes = self._volumes, []
        for volume_id in reversed(volumes):
            for attachment in self.attachments(volume_id):
                self.request("DELETE", f"/attachments/{attachment['id']}")
            path = f"/volumes/{volume_id}?force=true&cascade=true"
            self.request("DELETE", path)
            for file in (self.folder / "exports").glob(f"{volume_id}.*"):
                file.unlink(missing_ok=True)
        eventually(lambda: all(self.status(v) != "deleting" for v in volumes))

"""Real Cinder calls examples/callbacks.py, as it would call Nova."""

import subprocess
import sys

import pytest
import requests

from tests.lab import ROOT, eventually
from tests.lab.compute_api import in_catalog


@pytest.fixture
def api(cloud, configure):
    checker = {"auth_type": "password", **cloud.credentials("nova")}
    checker |= {
        "interface": "public",
        "www_authenticate_uri": checker["auth_url"],
    }
    script = [sys.executable, ROOT / "examples/callbacks.py"]
    with subprocess.Popen(
        [*script, configure(keystone_authtoken=checker)],
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            url = server.stdout.readline().strip()
            with in_catalog(cloud, url):
                yield url
        finally:
            server.kill()


def test_an_extend_and_a_retype_of_a_volume_in_use(
    cloud, hypervisor, api, manager, guest, volume
):
    hypervisor.add_ceph_secret(cloud)
    manager.attach(guest.id, volume)
    guest.write(volume, "kept")

    cloud.action(volume, "os-extend", {"new_size": 2}, user="demo")
    eventually(lambda: guest.size(volume) == 2 * 1024**3)

    retype = {"new_type": "rbd", "migration_policy": "on-demand"}
    cloud.action(volume, "os-retype", retype, user="demo")
    eventually(lambda: cloud.volume(volume)["volume_type"] == "rbd")
    eventually(lambda: cloud.status(volume) == "in-use")
    eventually(lambda: not manager.audit(guest.id))

    assert guest.live_disks()[0].source.startswith("volumes/")
    assert guest.read(volume) == "kept"
    assert [each.volume_id for each in manager.mappings(debts=True)] == [
        volume
    ]


def test_only_a_service_may_call_and_no_user_takes_a_disk_away(
    cloud, api, manager, guest, volume
):
    attachment = manager.attach(guest.id, volume).mapping.attachment_id
    url = f"{api}/servers/{guest.id}/os-volume_attachments/{volume}"
    swap = {"volumeAttachment": {"volumeId": cloud.create_volume()}}

    def put(user, body):
        return cloud.session(user).put(url, json=body, raise_exc=False)

    assert requests.put(url, json=swap, timeout=60).status_code == 401
    assert put("demo", swap).status_code == 403
    assert put("nova", {"volumeAttachment": 1}).status_code == 400
    deleted = cloud.request(
        "DELETE", f"/attachments/{attachment}", user="demo", service=False
    )
    assert deleted.status_code == 409
    assert guest.has_disk(volume) and cloud.status(volume) == "in-use"

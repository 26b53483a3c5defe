"""Moving a live disk to another volume."""

import http.server
import json
import threading

import pytest

import computevol
from tests.lab import eventually
from tests.lab.places import NOWHERE
from tests.lab.writer import Writer, holds_every_write


def test_a_swap_loses_no_write_and_the_disk_can_be_detached(
    cloud, manager, command, places, guest, volume
):
    """LP 1713857 and 2112187: the pivot keeps the old alias and serial."""
    new = cloud.create_volume()
    manager.attach(guest.id, volume, tag="data")
    writer = Writer(guest, volume)

    swap = ("volume-swap", guest.id, volume, new)
    assert command.json(*swap).ended == (0, "done")
    assert holds_every_write(cloud.path(new), writer.stop(guest))
    assert command.json(*swap).ended == (0, "already-done")
    (mapping,) = manager.mappings(debts=True)
    assert (mapping.volume_id, mapping.serial) == (new, volume)
    assert (mapping.device_name, mapping.tag) == ("/dev/vdb", "data")
    assert places(guest, new).saved == ("vdb",)
    assert places(guest, volume) == NOWHERE
    assert manager.audit() == []

    # The old volume's id no longer means the disk that bears it.
    assert manager.detach(guest.id, volume).outcome == "already-detached"
    assert manager.attach(guest.id, volume).mapping.alias == f"ua-{volume}-2"
    manager.detach(guest.id, new)
    assert places(guest, new) == NOWHERE
    assert places(guest, volume).live == ("vdc",)


def test_to_ceph_and_back(cloud, hypervisor, make_manager, guest, volume):
    hypervisor.add_ceph_secret(cloud)
    new, events = cloud.create_volume("rbd"), []
    manager = make_manager(on_event=events.append)
    manager.attach(guest.id, volume)
    guest.write(volume, "moved")
    manager.swap(guest.id, volume, new)
    assert guest.live_disks()[0].source == f"volumes/volume-{new}"
    assert guest.read(volume) == "moved"
    assert any("copying vdb" in (each.message or "") for each in events)

    guest.write(volume, "moved back")
    manager.swap(guest.id, new, volume)
    assert guest.live_disks()[0].source == str(cloud.path(volume))
    assert guest.read(volume) == "moved back"


@pytest.mark.parametrize("ending", ["recover", "detach"])
def test_a_swap_that_is_cut_short(
    cloud, make_manager, manager, places, guest, volume, ending
):
    def interrupt(event):
        if event.step == "copy":
            raise KeyboardInterrupt

    new = cloud.create_volume()
    manager.attach(guest.id, volume)
    guest.write(volume, "kept")
    with pytest.raises(KeyboardInterrupt):
        make_manager(on_event=interrupt).swap(guest.id, volume, new)
    assert guest.domain.blockJobInfo("vdb")
    with pytest.raises(computevol.Conflict, match="swap"):
        manager.detach(guest.id, volume)

    if ending == "recover":
        manager.recover()
        kept, lost = new, volume
    else:
        manager.detach(guest.id, new)
        kept, lost = volume, new
    assert places(guest, lost) == NOWHERE
    assert places(guest, kept).live == ("vdb",)
    assert guest.read(volume) == "kept"


def test_what_cannot_be_swapped_is_refused_beforehand(
    cloud, proxy, manager, hypervisor, guest
):
    old = cloud.create_volume("file-multiattach", size=2)
    manager.attach(guest.id, old)
    manager.attach(hypervisor.define().id, old)
    for new, why in (
        (cloud.create_volume("file-multiattach", size=1), "extend the new"),
        (cloud.create_volume("file-multiattach", size=3), "extend the old"),
        (cloud.create_volume("file-encrypted", size=2), "encrypted"),
        (cloud.create_volume("file-multiattach", size=2), "has volume"),
    ):
        proxy.calls.clear()
        with pytest.raises(computevol.Conflict, match=why):
            manager.swap(guest.id, old, new)
        assert {call.method for call in proxy.calls} == {"GET"}


@pytest.fixture
def swaps_asked_for(cloud):
    """A compute API in the catalog, which notes what Cinder asks of it."""
    asked = []

    class Api(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            asked.append(json.loads(body)["volumeAttachment"]["volumeId"])
            self.send_response(202)
            self.end_headers()

    keystone, url = cloud.session("admin"), cloud.env["auth_url"]
    with http.server.HTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        service = {"service": {"type": "compute", "name": "nova"}}
        made = keystone.post(f"{url}/services", json=service).json()["service"]
        endpoint = {
            "service_id": made["id"],
            "interface": "public",
            "region_id": cloud.env["region"],
            "url": f"http://127.0.0.1:{server.server_port}/v2.1",
        }
        keystone.post(f"{url}/endpoints", json={"endpoint": endpoint})
        yield asked
        keystone.delete(f"{url}/services/{made['id']}")
        server.shutdown()


def test_cinders_own_migration_keeps_the_old_id(
    cloud, swaps_asked_for, manager, guest, volume
):
    """LP 1943431: Nova's record went on naming the temporary volume."""
    manager.attach(guest.id, volume)
    guest.write(volume, "migrated")
    move = {"host": "lab@file2#file", "force_host_copy": True}
    cloud.action(volume, "os-migrate_volume", move)
    (new,) = eventually(lambda: swaps_asked_for)

    for outcome in ("done", "already-done"):
        result = manager.swap(guest.id, volume, new, complete_migration=True)
        assert (result.outcome, result.volume_id) == (outcome, volume)
    assert new in guest.live_disks()[0].source
    assert guest.read(volume) == "migrated"
    assert manager.audit(guest.id) == []

    manager.detach(guest.id, volume)
    assert guest.live_disks() == manager.mappings(debts=True) == []
    assert cloud.status(volume) == "available"

"""Moving a live disk to another volume."""

import http.server
import json
import os
import pty
import re
import subprocess
import threading

import pytest

import computevol
from tests.lab import eventually
from tests.lab.command import PROGRAM
from tests.lab.compute_api import in_catalog
from tests.lab.places import NOWHERE
from tests.lab.writer import Writer, holds_every_write

GIB = 1024**3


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
    assert {each.total for each in events if each.total} == {GIB}

    guest.write(volume, "moved back")
    manager.swap(guest.id, new, volume)
    assert guest.live_disks()[0].source == str(cloud.path(volume))
    assert guest.read(volume) == "moved back"


@pytest.mark.parametrize(
    ("kind", "size"),
    [
        ("file", 2),
        pytest.param("file-encrypted", 1, marks=pytest.mark.slow),
        ("file-encrypted", 2),
    ],
)
def test_to_a_larger_or_encrypted_volume(
    cloud, hypervisor, manager, kind, size
):
    guest = hypervisor.boot()
    old, new = cloud.create_volume(kind), cloud.create_volume(kind, size=size)
    manager.attach(guest.id, old)
    guest.write(old, "kept")
    before = guest.size(old)

    result = manager.swap(guest.id, old, new)

    assert (result.outcome, guest.read(old)) == ("done", "kept")
    assert cloud.status(old) == "available"
    assert manager.audit() == []
    if size > 1 and guest.size(old) == before:
        assert "next start" in result.message
    secrets = [s.usageID() for s in hypervisor.connection.listAllSecrets()]
    assert old not in secrets
    guest.power_off()
    guest.power_on()
    assert guest.read(old) == "kept"
    assert guest.size(old) == before + (size - 1) * GIB


def test_on_a_terminal_the_command_draws_a_bar(
    cloud, config, manager, guest, volume
):
    manager.attach(guest.id, volume)
    words = ("volume-swap", guest.id, volume, cloud.create_volume())
    terminal, stderr = pty.openpty()
    with open(terminal, "rb", 0) as screen:
        done = subprocess.run(
            [PROGRAM, "--config-file", config, *words], stderr=stderr
        )
        os.close(stderr)
        drawn = screen.read(4096).decode()
    assert done.returncode == 0
    assert re.search(r"\r\[[# ]{40}\] \d\.\d of 1\.0 GiB", drawn), drawn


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
        (cloud.create_volume("file-encrypted", size=2), "encryption"),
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

    with http.server.HTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with in_catalog(cloud, f"http://127.0.0.1:{server.server_port}/v2.1"):
            yield asked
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

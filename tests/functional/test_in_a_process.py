"""Inside an agent: under asyncio, and with another package's protocol.

Threads are in test_hangs.py, and eventlet in tests/compat.
"""

import asyncio
import os
import textwrap

import pytest

from computevol import awaited
from tests.lab import Command
from tests.lab.places import NOWHERE


def test_cancelling_the_task_cancels_the_call(manager, places, guest, volume):
    async def agent():
        result = await awaited(manager.attach, guest.id, volume)
        assert result.outcome == "attached"
        guest.pause()
        detach = awaited(manager.detach, guest.id, volume, timeout=None)
        task = asyncio.ensure_future(detach)
        while guest.saved_disks():
            await asyncio.sleep(0.05)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        # The call has ended, and has let go of the volume's lock.
        (finding,) = await awaited(manager.audit, guest.id)
        assert finding.name == "interrupted"
        guest.resume()
        await awaited(manager.recover)

    asyncio.run(agent())

    assert places(guest, volume) == NOWHERE


PLUG_IN = """
    import os
    import pathlib

    from computevol.protocols import Protocol


    class Linked(Protocol):
        def name(self, info):
            return info["device_path"]

        def _link(self, info):
            name = os.path.basename(info["device_path"])
            return pathlib.Path(__file__).with_name(name)

        def connect(self, info):
            if not self.find(info):
                self._link(info).symlink_to(info["device_path"])
            return str(self._link(info))

        def find(self, info):
            return [str(self._link(info))] if self._link(info).exists() else []

        def disconnect(self, info, *, force):
            self._link(info).unlink(missing_ok=True)

        def connector(self):
            return {"linked": "yes"}


    class Faulty(Linked):
        def connector(self):
            raise FileNotFoundError("/etc/faulty/id")
"""


def test_a_protocol_from_another_package(
    proxy, config, places, tmp_path, guest, volume
):
    site = tmp_path / "site"
    (about := site / "linked-1.dist-info").mkdir(parents=True)
    (site / "linked.py").write_text(textwrap.dedent(PLUG_IN))
    (about / "METADATA").write_text("Name: linked\nVersion: 1\n")
    (about / "entry_points.txt").write_text(
        "[computevol.protocols]\nlinked = linked:Linked\nbroken = absent:It\n"
        "faulty = linked:Faulty\n"
    )

    def rename(reply):
        for each in reply.get("attachments") or [reply.get("attachment", {})]:
            if each.get("connection_info"):
                each["connection_info"]["driver_volume_type"] = "linked"

    proxy.on(path="^/attachments(/detail.*)?$", times=None, edit=rename)
    path = f"{site}:{os.environ.get('PYTHONPATH', '')}"
    command = Command(config, PYTHONPATH=path)

    run = command.json("volume-attach", guest.id, volume)

    assert run.ended == (0, "attached")
    assert "cannot load protocol broken" in run.stderr
    assert "plug-in for faulty failed" in run.stderr
    assert guest.live_disks()[0].source == str(site / f"volume-{volume}")
    guest.write(volume, "through the plug-in")
    assert command.json("audit", guest.id).rows == []
    assert command.json("volume-detach", guest.id, volume).code == 0
    assert places(guest, volume) == NOWHERE
    assert not list(site.glob("volume-*"))

"""One server and one volume, from a healthy start to the last check."""

import itertools
import time

from tests.stock import places
from tests.stock.cloud import until
from tests.stock.resources import Server, Volume

#: For how long a migration that is not over may be quiet before it is dead.
QUIET = 90
_numbers = itertools.count(int(time.time()))


class Scene:
    """``source`` is where the server starts, and ``destination`` the other."""

    def __init__(self, cloud, source):
        self.cloud, self.name = cloud, f"vm{next(_numbers)}"
        self.source = cloud.computes[source]
        (self.destination,) = set(cloud.computes.values()) - {self.source}
        self.server = self.volume = self.data = None
        self.root = False
        #: A request of Nova's API that may still wait for nova-compute.
        self.request = None
        self._servers = []
        self._events = 0
        self._log = cloud.folder / "effects" / f"{self.name}.log"
        self._stop = self._log.with_suffix(".stop")

    def make_volume(self, volume_type="one", root=False):
        self.volume, self.root = Volume.create(self.cloud, volume_type), root
        self.volume.wait_for("available")
        self.data = self.volume.fill(1)
        if root:
            self.volume.act("os-set_bootable", bootable=True)

    def boot(self, on=None, attached=True):
        """Boot a server with the volume, and do not wait."""
        use = {"root" if self.root else "data": self.volume}
        self.server = Server(
            self.cloud, on or self.source, self.name, **use if attached else {}
        )
        self._servers.append(self.server)

    def watch(self):
        """From here on, nova-compute logs its effects on this server."""
        self._log.write_text("")
        self._events = len(self.server.events()) if self.server else 0

    def effects(self):
        """Those so far, each as ``source-row-save-2``."""
        roles = {
            self.source.name: "source",
            self.destination.name: "destination",
        }
        lines = map(str.split, self._log.read_text().splitlines())
        return ["-".join([roles[host], *rest]) for host, *rest in lines]

    def hold_at(self, effect):
        role, _, rest = effect.partition("-")
        what, _, count = rest.rpartition("-")
        self._stop.write_text(f"{getattr(self, role).name} {what} {count}")

    def wait_until_held(self, effect):
        until(lambda: effect in self.effects())

    def let_go(self):
        self._stop.unlink(missing_ok=True)

    def wait_for_nova(self):
        """Until Nova has ended what it began after ``watch``, well or not."""
        since = time.monotonic()

        def ended():
            nonlocal since
            row, events = self.server.row(), self.server.events()
            events = events[self._events :]
            if not (row and events and all(e["result"] for e in events)):
                since = time.monotonic()
                return False
            busy = row["task_state"] or any(
                each["status"] not in {*places.OVER, "finished"}
                for each in self.server.migrations()
            )
            return not busy or time.monotonic() > since + QUIET

        until(ended)

    def write(self, byte):
        """The guest, wherever it runs, goes on using its disk."""
        for compute in self.cloud.living():
            domain = compute.domain(self.server.id)
            if domain and domain.running and self.volume.id in domain.live:
                self.data = self.server.write(self.volume, byte, compute)

    def disagreements(self):
        return places.disagreements(self.server, self.volume)

    def describe(self):
        return places.describe(self.server, self.volume)

    def check(self, when, attached=True):
        """The places agree, and the volume has the latest data."""
        wrong = self.disagreements()
        assert not wrong, f"{when}, these are wrong: {wrong}"
        assert self.server.listed() == [self.volume.id] * attached, when
        assert self.volume.data() == self.data, f"{when}, data is lost"

    def use_again(self):
        """Nova can hard-reboot the server, and detach and attach."""
        self._bring_back()
        server, volume = self.server, self.volume
        attached = bool(server.mappings())
        server.act("reboot", type="HARD")
        server.wait_for_boot()
        self.check("after a hard reboot", attached)
        if self.root:  # Nova lets go of a root volume in no other way
            server.offload()
            server.act("unshelve")
            server.wait_for_boot()
        else:
            if attached:
                server.detach(volume)
                self.check("after a detach", attached=False)
            server.attach(volume)
        self.check("after an attach")

    def _bring_back(self):
        """Do what the owner of a healthy server would have to do."""
        if places.never_built(self.server):
            self.server.delete()
        row = self.server.row()
        if not row:
            self.boot(self.cloud.living()[0])
        elif row["vm_state"] == "resized":
            self.server.act("confirmResize")
            until(lambda: self.server.row()["vm_state"] != "resized")
        elif row["vm_state"].startswith("shelved"):
            self.server.act("unshelve")
        elif row["host"] in self.cloud.dead:
            self.server.act("evacuate", host=self.destination.name)
            # Nova names the new host only after it has cleared the task.
            until(lambda: self.server.row()["host"] not in self.cloud.dead)
        self.server.wait()

    def remove(self):
        for each in [*self._servers, *filter(None, [self.volume])]:
            each.remove()

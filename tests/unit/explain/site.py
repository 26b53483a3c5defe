"""Two compute hosts and a controller on the fakes, with Nova's real tables."""

import contextlib
import dataclasses
import io
import json
import logging
import time

from computevol import VolumeManager
from computevol.adapters import snapshots
from computevol.adapters.no_libvirt import NoGuests
from computevol.adapters.nova import NovaTables
from computevol.adapters.trail import TrailFile
from computevol.cmd.main import Program
from computevol.model.errors import Silent
from computevol.testing import FakeClock
from computevol.testing._store import MemoryStore
from tests.lab.command import Run

HERE, THERE, CONTROLLER = "compute-1", "compute-2", "controller"
PROJECT, USER = "a" * 32, "b" * 32


class Today(FakeClock):
    """It starts at the time that Nova's tables go by."""

    def __init__(self):
        super().__init__()
        self._start = time.time()

    def time(self):
        return self._start + self.monotonic()


class Hung:
    """libvirt, with one domain that does not answer."""

    def __init__(self, guests, instance_id):
        self._guests, self._hung = guests, instance_id

    def __getattr__(self, name):
        return getattr(self._guests, name)

    def domains(self):
        raise Silent("no answer")

    def look(self, instance_id):
        if instance_id == self._hung:
            raise Silent("no answer")
        return self._guests.look(instance_id)


class Site:
    def __init__(self, cloud, cell, folder):
        self.cloud, self.cinder, self.cell = cloud, cloud.cinder, cell
        self.folder = folder
        self.tables = NovaTables(cell.url)
        self.here, self.there = self.manager(HERE), self.manager(THERE)
        self.controller = self.manager(CONTROLLER, guest=NoGuests())
        # A manager with a store of its own plays each nova-compute.
        self._computes = {
            host: self.manager(
                host, nova=None, trail=None, store=MemoryStore()
            )
            for host in (HERE, THERE)
        }
        self._hosts = {}
        for host in self._computes:
            cell.service(host)

    def manager(self, host, **parts):
        trail = TrailFile(str(self.folder / host))
        parts = {"nova": self.tables, "trail": trail} | parts
        usual = self.cloud.manager(host)._parts
        return VolumeManager(dataclasses.replace(usual, **parts))

    def boot(self, name="web-1", host=HERE, **columns):
        guest = self.cloud.boot_guest(host=host)
        owner = {"project_id": PROJECT, "user_id": USER, "display_name": name}
        self.cell.instance(guest.id, host=host, **owner | columns)
        self._hosts[guest.id] = host
        return guest

    def attach(
        self,
        guest,
        name=None,
        protocol="iscsi",
        details=(),
        volume=None,
        **columns,
    ):
        """As Nova does. ``details`` are added to the connection info."""
        volume = volume or self.cloud.create_volume(protocol, name=name)
        made = self._computes[self._hosts[guest.id]].attach(guest.id, volume)
        found = self.cinder._attachment(made.mapping.attachment_id)
        data = {**found.connection.data, **dict(details)}
        found.connection = type(found.connection)(protocol, data)
        info = {"driver_volume_type": protocol, "data": data}
        self.cell.mapping(
            guest.id,
            volume,
            attachment_id=found.id,
            device_name=made.mapping.device_name,
            volume_size=1,
            connection_info=json.dumps(info),
            **columns,
        )
        return volume

    def later(self):
        """What Cinder has begun is old enough to be judged."""
        self.cloud.clock.advance(3600)

    def save(self, manager, subject=None):
        path = self.folder / f"{manager.host}.json"
        snapshots.save(path, manager.explain(subject)._readings)
        return path

    def text(self, manager, subject=None):
        """What the terminal shows."""
        path = self.save(manager, subject)
        return command("explain", *filter(None, [subject]), "--load", path)


def command(*arguments):
    """In this process, which is quick."""
    out, errors, root = io.StringIO(), io.StringIO(), logging.getLogger()
    handlers, level = root.handlers[:], root.level
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(errors):
        try:
            code = Program().run([str(each) for each in arguments])
        finally:
            root.handlers[:], root.level = handlers, level
            logging.getLogger("computevol").setLevel(logging.NOTSET)
            logging.captureWarnings(False)
    return Run(code, out.getvalue(), errors.getvalue())


def only(explanation):
    (entry,) = explanation.entries
    return entry

"""A fleet's three steps on the fakes, through the files that they leave."""

import dataclasses

from computevol.adapters import fleet_files
from computevol.engine.dispatch import Dispatch
from computevol.engine.operations import fleet
from computevol.model.fleet import Questions
from tests.states.world import CONTROLLER


class Forbidden:
    """Stands for a service to which a host has no credential."""

    def __getattr__(self, name):
        raise AssertionError(f"the host has asked for {name}")


class Fleet:
    """``ports.fleet.Cloud``, and Ansible."""

    def __init__(self, world, path):
        self.world, self.path = world, path
        self.folder = fleet_files.Folder(str(path))
        self.controller = world.managers[CONTROLLER]._parts
        self.databases = {"one": self.controller.nova}

    def cells(self):
        return self.databases

    def attachments(self, call):
        client = self.controller.cinder
        return [
            dataclasses.replace(
                each,
                connection=self.world.cinder._attachment(each.id).connection,
            )
            for each in client.all_attachments(call)
        ]

    def cinder_of(self, host):
        return self.world.cloud.manager(host)._parts.cinder

    def read(self):
        for each in self.path.iterdir():
            each.unlink()
        call = Dispatch(self.controller, "audit", 60)
        self.folder.save(*fleet.read(call, self, []))

    def snapshot(self, *hosts):
        for host in hosts or self.world.hosts:
            parts = dataclasses.replace(
                self.world.managers[host]._parts,
                cinder=Forbidden(),
                nova=Forbidden(),
            )
            asked = fleet_files.load(
                Questions, f"{self.path}/{host}.questions"
            )
            answers = fleet.snapshot(Dispatch(parts, "audit", 60), asked)
            self.folder.write(host, "answers", fleet_files.text_of(answers))

    def judge(self):
        records = self.folder.records()
        given = {host: self.folder.answers(host) for host in records.hosts}
        call = Dispatch(self.controller, "audit", 60)
        return fleet.judge(call, self, records, given)

    def audit(self):
        self.read()
        self.snapshot()
        return self.judge()

"""A node of the cloud, and the operator's shell on it."""

import shlex
import subprocess
import xml.etree.ElementTree as ET

from tests.lab import Command


class Node:
    def __init__(self, *configs):
        self._options = [
            w for each in configs for w in ("--config-file", each)
        ]

    def computevol(self, *arguments):
        """Run the command on this node's nova.conf, with JSON for output."""
        return Command(None).json(*self._options, *arguments)

    def paste(self, line):
        """Run a ``next_command`` here, and agree to whatever it asks."""
        program, *words = shlex.split(line)
        assert program == "computevol", line
        while words[0] == "--config-file":  # those of the node that advised
            del words[:2]
        if words[0] == "repair":
            words.append("--yes")
        return self.computevol(*words)


class Compute(Node):
    def __init__(self, name, nova_conf, db_conf, libvirt_uri):
        super().__init__(nova_conf, db_conf)
        self.name = name
        self.service = f"nova-{name}"
        self._uri = libvirt_uri

    def virsh(self, *arguments):
        return subprocess.run(
            ["virsh", "--quiet", "--connect", self._uri, *arguments],
            check=True,
            stdout=subprocess.PIPE,
            text=True,
        ).stdout

    def domains(self):
        """The UUIDs of the domains, running or not."""
        return self.virsh("list", "--all", "--uuid").split()

    def runs(self, instance_id):
        return instance_id in self.virsh("list", "--uuid").split()

    def remove_domain(self, instance_id):
        if self.runs(instance_id):
            self.virsh("destroy", instance_id)
        self.virsh("undefine", instance_id)

    def disks(self, instance_id, *, saved=False):
        """The ``<disk>`` elements that have a serial, as volumes do."""
        flags = ["--inactive"] if saved else []
        domain = ET.fromstring(self.virsh("dumpxml", instance_id, *flags))
        return domain.findall("devices/disk[serial]")

"""The collection's playbooks, on nodes that are all this machine."""

import json
import os
import pathlib
import subprocess

ROOT = pathlib.Path(__file__).parents[2]


class Playbooks:
    def __init__(self, folder, nodes, **variables):
        self.folder = folder
        self.metrics, self._json = folder / "fleet.prom", folder / "fleet.json"
        #: Where the controller and the nodes keep their files during a run.
        self.scratch = folder / "scratch"
        self.scratch.mkdir()
        variables = {
            "ansible_connection": "local",
            "ansible_python_interpreter": "{{ ansible_playbook_python }}",
            "computevol_node_become": False,
            "computevol_node_tmp": str(self.scratch),
            "computevol_json": str(self._json),
            "computevol_textfile": str(self.metrics),
            **variables,
        }
        inventory = {"compute": {"hosts": nodes, "vars": variables}}
        (folder / "inventory.json").write_text(json.dumps(inventory))

    def run(self, name, *options, code=0):
        """Returns all that it has printed."""
        environment = {
            "PATH": os.environ["PATH"],
            "LC_ALL": "C.UTF-8",
            "HOME": str(self.folder),
            "TMPDIR": str(self.scratch),
            "ANSIBLE_COLLECTIONS_PATH": str(ROOT / "ansible"),
        }
        words = ["-i", self.folder / "inventory.json", *options]
        done = subprocess.run(
            ["ansible-playbook", *words, f"computevol.fleet.{name}"],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        (self.folder / f"{name}.log").write_text(done.stdout)
        assert done.returncode == code, done.stdout
        assert not list(self.scratch.glob("computevol-*"))
        return done.stdout

    @property
    def findings(self):
        return json.loads(self._json.read_text())

"""computevol as an operator meets it: a config file and the command."""

import dataclasses
import json
import os
import pathlib
import subprocess
import sys

PROGRAM = pathlib.Path(sys.executable).with_name("computevol")
HOST = "compute-1"


def write_config(path, cloud, hypervisor, *, cinder_url=None, **overrides):
    """Write a computevol.conf, with its state beside it. Returns the path.

    Each override is a section: ``cinder={"settle_time": 1}``. None in place
    of a value or of a section leaves it out.
    """
    path = pathlib.Path(path)
    nova = {"auth_type": "password", **cloud.credentials("nova")}
    sections = {
        "DEFAULT": {
            "host": HOST,
            "state_path": path.parent / "state",
            "my_ip": "127.0.0.1",
            "my_block_storage_ip": "127.0.0.1",
        },
        "cinder": {**nova, "endpoint_override": cinder_url},
        "service_user": {**nova, "send_service_user_token": True},
        "libvirt": {"connection_uri": hypervisor.uri, "virt_type": "qemu"},
        "key_manager": {"fixed_key": cloud.env["fixed_key"]},
    }
    for name, options in overrides.items():
        known = sections.pop(name, {})
        if options is not None:
            sections[name] = known | options
    lines = []
    for name, options in sections.items():
        lines.append(f"[{name}]")
        lines += [f"{k} = {v}" for k, v in options.items() if v is not None]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    return path


@dataclasses.dataclass(frozen=True)
class Run:
    code: int
    stdout: str
    stderr: str

    @property
    def rows(self):
        return json.loads(self.stdout)

    @property
    def row(self):
        (only,) = self.rows
        return only

    @property
    def ended(self):
        """The exit code and the one outcome."""
        assert self.stdout, self.stderr
        return self.code, self.row["outcome"]


class Command:
    """Runs the installed program. A traceback fails the test."""

    def __init__(self, config, **environment):
        self.config = config
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("OS_")
        } | environment

    def __call__(self, *arguments):
        return self.finish(self.start(*arguments))

    def json(self, *arguments):
        return self(*arguments, "-f", "json")

    def start(self, *arguments):
        options = ["--config-file", self.config] if self.config else []
        return subprocess.Popen(
            [PROGRAM, *options, *map(str, arguments)],
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process):
        try:
            stdout, stderr = process.communicate(timeout=300)
        finally:
            process.kill()
        assert "Traceback" not in stderr, stderr
        return Run(process.returncode, stdout, stderr)

"""Python handles on the real services of ``tools/lab``. See README.md."""

from tests.lab.cloud import Cloud
from tests.lab.command import Command, Run, write_config
from tests.lab.guest import Disk, Guest
from tests.lab.hypervisor import Hypervisor
from tests.lab.lab import Lab
from tests.lab.proxy import Proxy
from tests.lab.util import ROOT, TOOLS, eventually

__all__ = [
    "ROOT",
    "TOOLS",
    "Cloud",
    "Command",
    "Disk",
    "Guest",
    "Hypervisor",
    "Lab",
    "Proxy",
    "Run",
    "eventually",
    "write_config",
]

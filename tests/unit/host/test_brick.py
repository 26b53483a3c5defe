"""os-brick's globals, each time in a new process."""

import subprocess
import sys

PRELUDE = """
import sys
from oslo_config import cfg
from computevol.adapters.host import protocols
from computevol.adapters.host.brick import Brick
from tests.unit.host.machine import make_conf
import os_brick
# Where this os-brick takes its lock folder from.
GROUP = "os_brick" if hasattr(os_brick, "setup") else "oslo_concurrency"
folder = lambda: cfg.CONF[GROUP].lock_path
"""

# In this mode os-brick starts no daemon, whoever runs the test.
IN_PROCESS = """
from os_brick import privileged
privileged.default.set_client_mode(False)
"""


def printed(*parts):
    command = [sys.executable, "-c", "\n".join([PRELUDE, *parts])]
    return subprocess.check_output(command, text=True).split()


def test_the_gaps_are_filled(tmp_path):
    program = f"""
brick = Brick(make_conf({str(tmp_path)!r}))
brick.connector("iscsi.ISCSIConnector")
print("oslo_service" in sys.modules, folder())
for driver in protocols.drivers().values():
    if hasattr(driver, "brick_class"):
        assert brick.connector(driver.brick_class).connect_volume
conf = make_conf("/", **{{GROUP: {{"lock_path": "{tmp_path}/b"}}}})
with Brick(conf).exclusive():
    print(folder())
"""
    assert printed(IN_PROCESS, program) == [
        "False",
        f"{tmp_path}/locks",
        f"{tmp_path}/b",
    ]
    assert (tmp_path / "b/os-brick-connect_volume").exists()


def test_os_brick_gets_each_option_that_it_has(tmp_path):
    program = f"""
from computevol.config.options import OS_BRICK
given = {{
    each.dest: 7 if isinstance(each, cfg.IntOpt) else "seven"
    for each in OS_BRICK
    if each.dest != "lock_path"
}}
brick = Brick(make_conf({str(tmp_path)!r}, os_brick=given))
for driver in protocols.drivers().values():
    if hasattr(driver, "brick_class"):
        brick.connector(driver.brick_class)
has = dict(cfg.CONF.os_brick) if GROUP == "os_brick" else {{}}
has.pop("lock_path", None)
print(*(name for name, value in has.items() if value not in (7, "seven")))
"""
    assert printed(IN_PROCESS, program) == []


def test_the_agents_settings_stay(tmp_path):
    program = f"""
from os_brick import privileged
from oslo_concurrency import lockutils
from oslo_privsep import priv_context
from computevol.model.errors import ConfigurationError
lockutils.set_defaults("/agent/locks")
priv_context.init(["false", "agent-helper"])
brick = Brick(make_conf({str(tmp_path)!r}))
try:
    brick.run("true")
except ConfigurationError as error:
    print("false agent-helper" in str(error), privileged.default.client_mode)
{IN_PROCESS}
print(brick.run("echo", "ran"), folder())
"""
    assert printed(program) == ["True", "True", "ran", "/agent/locks"]

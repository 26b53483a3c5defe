"""os-brick's globals, each time in a new process."""

import subprocess
import sys

PRELUDE = """
import sys
from oslo_config import cfg
from computevol.adapters.host import protocols
from computevol.adapters.host.brick import Brick
from tests.unit.host.machine import make_conf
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
print("oslo_service" in sys.modules, cfg.CONF.os_brick.lock_path)
for driver in protocols.drivers().values():
    if hasattr(driver, "brick_class"):
        assert brick.connector(driver.brick_class).connect_volume
conf = make_conf("/", os_brick={{"lock_path": "{tmp_path}/b"}})
with Brick(conf).exclusive():
    from oslo_service import backend
    print(backend.get_backend_type().value)
"""
    assert printed(IN_PROCESS, program) == [
        "False",
        f"{tmp_path}/locks",
        "threading",
    ]
    assert (tmp_path / "b/os-brick-connect_volume").exists()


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
print(brick.run("echo", "ran"), cfg.CONF.os_brick.lock_path)
"""
    assert printed(program) == ["True", "True", "ran", "/agent/locks"]

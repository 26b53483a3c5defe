"""Run by test_privileges.py: connects and disconnects as a plain user."""

# ruff: noqa: E402
import json
import os
import pwd
import sys

sys.path[:0] = filter(None, [os.environ.get("COMPUTEVOL_BUNDLE")])

import computevol
from computevol.adapters.host import BrickHost
from computevol.model import ConnectionInfo, Encryption
from computevol.model.errors import ComputeVolError
from tests.unit.host.machine import make_conf


def main(user, state_path, options, volumes):
    assert (".pyz" in computevol.__file__) == (
        "COMPUTEVOL_BUNDLE" in os.environ
    )
    account = pwd.getpwnam(user)
    os.setgroups([])
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    host = BrickHost(make_conf(state_path, DEFAULT=options))
    report = {"initiator": host.connector().get("initiator"), "volumes": []}
    for protocol, data in volumes:
        connection = ConnectionInfo(protocol, data)
        try:
            device = host.connect(connection)
            if connection.encrypted:
                luks = Encryption(provider="luks", key_id="key")
                host.format_blank(device, luks, b"sesame")
            path = host.resolve(device.source.name)
            seen = host.look(connection, device)
            host.disconnect(connection, device, force=False)
            report["volumes"].append(path in seen.paths)
        except ComputeVolError as error:
            report["volumes"].append(f"{type(error).__name__}: {error}")
    json.dump(report, sys.stdout)


if __name__ == "__main__":
    main(*json.load(sys.stdin))

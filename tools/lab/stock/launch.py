"""Usage: launch.py MODULE ARGUMENT...

Runs a service's own main(). Debian ships these entry points only in packages that also set up a
system service.
"""

import importlib
import sys

module = sys.argv.pop(1)
sys.argv[0] = module.replace(".cmd.", "-")
main = importlib.import_module(module).main

if module in ("nova.cmd.compute", "cinder.cmd.volume"):
    # Keep the lab to itself: these two connectors probe localhost:6060 and write under /etc/nvme.
    from os_brick.initiator import connector

    connector.unix_connector_list[:] = [
        name
        for name in connector.unix_connector_list
        if "lightos" not in name and "nvmeof" not in name
    ]

sys.exit(main())

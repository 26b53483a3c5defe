"""Usage: launch.py MODULE ARGUMENT...

Runs a service's own main(). Debian ships these entry points only in packages that also set up a
system service.
"""

import gc
import importlib
import sys

gc.set_threshold(50_000)  # these services have many objects, and the default costs much time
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

if module == "nova.cmd.compute":
    from nova import service

    def serve(server, serve=service.serve):
        """By now Nova has read its configuration, and loaded its driver."""
        import stock_effects
        from nova.scheduler.client import report
        from nova.virt.libvirt.volume import volume

        stock_effects.watch()
        # Nova cannot extend a `local` volume. A loop device has grown already, with no rescan.
        volume.LibvirtVolumeDriver.extend_volume = lambda self, info, instance, size: size
        # Each claim reads the allocations of every server on the node, one by one, for the sake
        # of PCI devices and of reshaping. That would be a quarter of the cloud's work.
        report.SchedulerReportClient.get_allocations_for_provider_tree = lambda *_: {}
        serve(server)

    service.serve = serve

sys.exit(main())

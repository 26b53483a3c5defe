#!/usr/bin/env python3
"""A small compute agent, with no volume code but its calls of computevol.

    agent.py DOMAIN.xml SPARE_VOLUME CONFIG_A URI_A CONFIG_B URI_B

It takes one guest through its whole life on two hosts, and waits for Enter
after each stage. SPARE_VOLUME is an available volume of 2 GiB. A real agent
runs on each host, and sends ``mapping.to_dict()`` where this one passes the
mapping itself.
"""

import argparse
from xml.etree import ElementTree

import libvirt

from computevol import NewVolume, VolumeManager, with_disks


def checked(results):
    """The calls for a whole instance report each failure in its result."""
    for result in results:
        if result.error:
            raise result.error
    return results


class Agent:
    def __init__(self, config_file, uri):
        self.volumes = VolumeManager.from_config([config_file])
        self.uri = uri
        self.libvirt = libvirt.open(uri)
        self.volumes.recover()  # and again on a timer

    def domain(self, instance):
        return self.libvirt.lookupByUUIDString(instance)

    def build(self, instance, xml, volumes):
        """Boot from volumes, of which the first is the root disk."""
        try:
            reserved = [
                self.volumes.reserve(
                    instance,
                    volume,
                    boot_index=index,
                    delete_on_termination=isinstance(volume, NewVolume),
                )
                for index, volume in enumerate(volumes)
            ]
            self.spawn(instance, xml)
        except Exception:
            self.remove_domain(instance)
            self.volumes.teardown(instance, failed_build=True)
            raise
        return [result.volume_id for result in reserved]

    def spawn(self, instance, xml):
        """Start a guest with the volumes that this host holds for it."""
        disks = [
            self.volumes.connect(instance, mapping.volume_id).disk_xml
            for mapping in self.volumes.mappings(instance)
        ]
        self.libvirt.defineXML(with_disks(xml, disks)).create()
        self.adopt(instance)

    def adopt(self, instance):
        """The domain has come with its disks: record that it has them."""
        ids = [each.volume_id for each in self.volumes.mappings(instance)]
        checked(self.volumes.attach_many(instance, ids))

    def remove_domain(self, instance):
        for domain in self.libvirt.listAllDomains():
            if domain.UUIDString() == instance:
                if domain.isActive():
                    domain.destroy()
                domain.undefine()

    def start(self, instance):
        """After a stop, or a reboot of the host."""
        checked(self.volumes.reconnect(instance))
        self.domain(instance).create()

    def shelve(self, instance):
        """Also the source's first half of a cold migration."""
        self.remove_domain(instance)
        return [
            self.volumes.disconnect(instance, mapping.volume_id).mapping
            for mapping in self.volumes.mappings(instance)
        ]

    def receive(self, mappings, fenced=None):
        """Connect another host's volumes here too. Returns their disks."""
        return [
            self.volumes.connect(
                each.instance_id,
                each.volume_id,
                moving_from=each,
                fenced=fenced,
            ).disk_xml
            for each in mappings
        ]

    def release(self, instance):
        """The instance lives elsewhere: give up this host's part alone."""
        self.remove_domain(instance)
        for each in self.volumes.mappings(instance):
            self.volumes.detach(
                instance, each.volume_id, attachment_id=each.attachment_id
            )

    def live_migrate(self, instance, target, migrate_uri=None):
        domain = self.domain(instance)
        moving = libvirt.VIR_DOMAIN_XML_MIGRATABLE
        saved = moving | libvirt.VIR_DOMAIN_XML_INACTIVE
        try:
            disks = target.receive(self.volumes.mappings(instance))
            options = {
                "destination_xml": with_disks(domain.XMLDesc(moving), disks),
                "persistent_xml": with_disks(domain.XMLDesc(saved), disks),
            } | ({"migrate_uri": migrate_uri} if migrate_uri else {})
            domain.migrateToURI3(
                target.uri,
                options,
                libvirt.VIR_MIGRATE_LIVE
                | libvirt.VIR_MIGRATE_PEER2PEER
                | libvirt.VIR_MIGRATE_PERSIST_DEST
                | libvirt.VIR_MIGRATE_UNDEFINE_SOURCE
                # libvirt cannot tell that both hosts see a local volume.
                | libvirt.VIR_MIGRATE_UNSAFE,
            )
        except Exception:
            if domain.isActive():  # it is still here
                target.release(instance)
            raise
        target.adopt(instance)
        self.release(instance)

    def delete(self, instance):
        self.remove_domain(instance)
        checked(self.volumes.teardown(instance))


def whole_life(a, b, xml, spare, migrate_uri):
    """Yields the name of each stage, and the volumes that the guest has."""
    instance = ElementTree.fromstring(xml).findtext("uuid")
    (root,) = a.build(instance, xml, [NewVolume(name="root", size=1)])
    yield "booted", root

    data = a.volumes.attach(instance, NewVolume(name="data", size=1)).volume_id
    yield "attached", root, data
    yield "grow-to-2-GiB", data
    a.volumes.extend(instance, data)
    yield "extended", root, data

    a.volumes.swap(instance, data, spare)
    yield "swapped", root, spare

    a.live_migrate(instance, b, migrate_uri)
    yield "live-migrated", root, spare

    b.domain(instance).destroy()
    b.volumes.refresh(instance, root)
    b.start(instance)
    yield "restarted", root, spare

    a.receive(b.shelve(instance))
    a.spawn(instance, xml)
    yield "cold-migrated", root, spare
    a.release(instance)
    b.spawn(instance, xml)
    yield "reverted", root, spare

    shelved = b.shelve(instance)
    yield "shelved", root, spare
    a.receive(shelved)
    a.spawn(instance, xml)
    b.release(instance)
    yield "unshelved", root, spare

    stranded = a.volumes.mappings(instance)
    a.domain(instance).destroy()  # as fencing the host would
    b.receive(stranded, fenced=a.volumes.host)
    b.spawn(instance, xml)
    a.volumes.recover()  # the host returns
    a.release(instance)
    yield "evacuated", root, spare

    b.delete(instance)
    yield "deleted", root, spare


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("xml", "spare", "config_a", "uri_a", "config_b", "uri_b"):
        parser.add_argument(name)
    parser.add_argument("--migrate-uri", help="where QEMU sends the guest")
    args = parser.parse_args()
    with open(args.xml) as file:
        xml = file.read()
    a, b = Agent(args.config_a, args.uri_a), Agent(args.config_b, args.uri_b)
    for stage in whole_life(a, b, xml, args.spare, args.migrate_uri):
        print(*stage, flush=True)
        input()


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""A small compute agent, with no volume code but its calls of computevol.

    agent.py DOMAIN.xml SPARE_VOLUME CONFIG_A URI_A CONFIG_B URI_B

It takes one guest through its whole life on two hosts, and waits for Enter
after each stage. SPARE_VOLUME is an available volume of 2 GiB. A real agent
runs on each host, and sends the hand-over where this one calls the other.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import libvirt

from computevol import NewVolume, Result, VolumeManager, with_disks

Handover = dict[str, Any]


def disks(results: list[Result]) -> list[str | None]:
    """The calls for a whole instance report each failure in its result."""
    for result in results:
        if result.error:
            raise result.error
    return [result.disk_xml for result in results]


class Agent:
    def __init__(self, config_file: str, uri: str) -> None:
        self.volumes = VolumeManager.from_config([config_file])
        self.uri = uri
        self.libvirt = libvirt.open(uri)
        self.volumes.recover()  # and again on a timer

    def domain(self, instance: str) -> Any:
        """None if this host has none."""
        domains = self.libvirt.listAllDomains()
        return next((d for d in domains if d.UUIDString() == instance), None)

    def remove_domain(self, instance: str) -> None:
        if domain := self.domain(instance):
            if domain.isActive():
                domain.destroy()
            domain.undefine()

    def build(self, instance: str, xml: str, root: NewVolume) -> str:
        if self.domain(instance):
            raise ValueError(f"{instance} exists; start it, or delete it")
        try:
            made = self.volumes.reserve(
                instance, root, boot_index=0, delete_on_termination=True
            )
            self.spawn(instance, xml)
        except Exception:
            self.remove_domain(instance)
            self.volumes.teardown(instance, failed_build=True)
            raise
        return made.volume_id

    def spawn(self, instance: str, xml: str) -> None:
        """Start a guest that is new, or shelved on this host."""
        ready = disks(self.volumes.connect_all(instance))
        self.libvirt.defineXML(with_disks(xml, ready)).create()
        disks(self.volumes.attach_all(instance))

    def start(self, instance: str) -> None:
        """After a stop, or a reboot of the host."""
        disks(self.volumes.reconnect(instance))
        self.domain(instance).create()

    def shelve(self, instance: str) -> None:
        self.remove_domain(instance)
        disks(self.volumes.shelve(instance))

    def delete(self, instance: str) -> None:
        self.remove_domain(instance)
        disks(self.volumes.teardown(instance))

    def receive(self, handover: Handover, xml: str, *, fenced: bool) -> None:
        """Start the guest of a cold migration, or of an evacuation."""
        ready = disks(self.volumes.prepare_move(handover, fenced=fenced))
        domain = self.libvirt.defineXML(with_disks(xml, ready))
        try:
            domain.create()
        except libvirt.libvirtError:
            domain.undefine()
            raise

    def end_move(self, handover: Handover, target: Agent) -> None:
        """However it went, the domain says where the instance lives."""
        instance = handover["instance_id"]
        if target.domain(instance) and not self.domain(instance):
            disks(target.volumes.finish_move(handover))
            disks(self.volumes.finish_move(handover))
        else:
            target.remove_domain(instance)
            disks(target.volumes.abort_move(handover))
            disks(self.volumes.abort_move(handover))

    def cold_migrate(self, instance: str, xml: str, target: Agent) -> None:
        """Also unshelves on another host, and reverts a migration."""
        self.remove_domain(instance)
        handover = self.volumes.begin_move(instance, target.volumes.host)
        try:
            target.receive(handover, xml, fenced=False)
        finally:
            self.end_move(handover, target)

    def live_migrate(
        self, instance: str, target: Agent, migrate_uri: str | None
    ) -> None:
        domain = self.domain(instance)
        moving = libvirt.VIR_DOMAIN_XML_MIGRATABLE
        saved = moving | libvirt.VIR_DOMAIN_XML_INACTIVE
        handover = self.volumes.begin_move(instance, target.volumes.host)
        try:
            ready = disks(target.volumes.prepare_move(handover))
            options = {
                "destination_xml": with_disks(domain.XMLDesc(moving), ready),
                "persistent_xml": with_disks(domain.XMLDesc(saved), ready),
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
        finally:
            self.end_move(handover, target)


def whole_life(
    a: Agent, b: Agent, xml: str, spare: str, migrate_uri: str | None
) -> Iterator[tuple[str, ...]]:
    """Yields the name of each stage, and the volumes that the guest has."""
    instance = ElementTree.fromstring(xml).findtext("uuid") or ""
    root = a.build(instance, xml, NewVolume(name="root", size=1))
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

    b.cold_migrate(instance, xml, a)
    yield "cold-migrated", root, spare

    a.shelve(instance)
    yield "shelved", root, spare
    a.spawn(instance, xml)
    yield "unshelved", root, spare

    # Unless the hosts share a store, keep the latest one off the host.
    handover = a.volumes.handover(instance)
    a.domain(instance).destroy()  # as fencing the host would
    b.receive(handover, xml, fenced=True)
    disks(b.volumes.finish_move(handover))
    a.remove_domain(instance)  # the host returns
    disks(a.volumes.finish_move(handover))
    yield "evacuated", root, spare

    b.delete(instance)
    yield "deleted", root, spare


def main() -> None:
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

"""What a domain uses on the host, other than as a disk's plain source.

Where libvirt gives a device's address and no path, the source is a pattern,
which ``Host.resolve`` turns into the device.
"""

from __future__ import annotations

import contextlib
import glob
import re
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import libvirt

#: A volume's name in an iscsi or scsi pool: bus, target and LUN.
_UNIT = re.compile(r"unit:(\d+):(\d+):(\d+)")


def others(
    domain: Any, live: Element | None, *stored: Element | None
) -> tuple[str, ...]:
    """Asks libvirt nothing, unless a definition names a storage pool."""
    found: list[str] = []
    trees = [tree for tree in (live, *stored) if tree is not None]
    for tree in trees:
        found += _shared(tree)
        found += _passed_through(tree)
    for pool, volume in sorted({v for t in trees for v in _volumes(t)}):
        paths, exact = _in_pool(domain.connect(), pool, volume)
        found += paths
        if not exact and live is not None and (pool, volume) in _volumes(live):
            found += _opened(domain, live)
    return tuple(dict.fromkeys(path for path in found if path.startswith("/")))


def _shared(tree: Element) -> Iterator[str]:
    for source in tree.iterfind("devices/filesystem/source"):
        yield from (source.get(name, "") for name in ("dir", "file", "dev"))
    for source in tree.iterfind("devices/disk/source[@dir]"):
        yield source.attrib["dir"]


def _passed_through(tree: Element) -> Iterator[str]:
    for source in tree.iterfind("devices/hostdev[@type='scsi']/source"):
        adapter, address = source.find("adapter"), source.find("address")
        # With neither, QEMU itself logs in to an iSCSI target.
        if adapter is not None and address is not None:
            unit = (address.attrib[name] for name in ("bus", "target", "unit"))
            yield _scsi_disk(adapter.attrib["name"], *unit)


def _scsi_disk(adapter: str, *unit: str) -> str:
    address = ":".join([adapter.rpartition("host")[2], *unit])
    return f"/sys/bus/scsi/devices/{address}/block/*"


def _volumes(tree: Element) -> set[tuple[str, str]]:
    return {
        (source.attrib["pool"], source.attrib["volume"])
        for source in tree.iterfind("devices//source[@pool][@volume]")
    }


@contextlib.contextmanager
def _if_it_can(connection: Any) -> Iterator[None]:
    """A pool may be stopped or gone, and so may the storage driver."""
    try:
        yield
    except libvirt.libvirtError:
        if not connection.isAlive():
            raise


def _in_pool(
    connection: Any, name: str, volume: str
) -> tuple[list[str], bool]:
    """The paths that the volume needs, and whether libvirt gave its own."""
    paths: list[str] = []
    with _if_it_can(connection):
        pool = connection.storagePoolLookupByName(name)
        paths += _by_definition(ElementTree.fromstring(pool.XMLDesc()), volume)
        return [*paths, pool.storageVolLookupByName(volume).path()], True
    return paths, False


def _by_definition(pool: Element, volume: str) -> Iterator[str]:
    """What a pool's XML says, which an inactive pool has too."""
    kind, unit = pool.get("type"), _UNIT.fullmatch(volume)
    devices = [each.get("path", "") for each in pool.iterfind("source/device")]
    if kind == "iscsi" and unit:
        for iqn in map(glob.escape, devices):
            yield f"/dev/disk/by-path/ip-*-iscsi-{iqn}-lun-{unit[3]}"
    elif kind == "scsi" and unit:
        for adapter in pool.iterfind("source/adapter[@name]"):
            yield _scsi_disk(adapter.attrib["name"], *unit.groups())
    elif kind == "mpath":
        yield f"/dev/{volume}"
    else:
        yield from devices
        if folder := pool.findtext("target/path"):
            yield f"{folder}/{volume}"


def _opened(domain: Any, live: Element) -> list[str]:
    """What the pools' volumes were when QEMU opened them.

    The XML does not show it. The statistics do, but they ask QEMU.
    """
    targets = {
        target.get("dev")
        for disk in live.iterfind("devices/disk")
        if disk.find(".//source[@pool]") is not None
        for target in disk.iterfind("target")
    }
    connection = domain.connect()
    with _if_it_can(connection):
        return [
            stats.get(f"block.{n}.path", "")
            for _, stats in connection.domainListGetStats(
                [domain],
                libvirt.VIR_DOMAIN_STATS_BLOCK,
                libvirt.VIR_CONNECT_GET_ALL_DOMAINS_STATS_BACKING
                | libvirt.VIR_CONNECT_GET_ALL_DOMAINS_STATS_NOWAIT,
            )
            for n in range(stats.get("block.count", 0))
            if stats.get(f"block.{n}.name") in targets
        ]
    return []

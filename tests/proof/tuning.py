"""What an owner does to a disk's XML, and what must outlast a rewrite."""

import functools
from xml.etree import ElementTree
from xml.etree.ElementTree import SubElement


def tuned(element, *, cdrom=False):
    disk = ElementTree.fromstring(element)
    if disk.find("iotune") is None:
        disk.find("driver").attrib.update(cache="writeback", queues="4")
        SubElement(SubElement(disk, "iotune"), "total_iops_sec").text = "500"
    if cdrom and disk.get("device") != "cdrom":
        disk.set("device", "cdrom")
        SubElement(disk, "readonly")
    return ElementTree.tostring(disk, encoding="unicode")


@functools.lru_cache(maxsize=4096)
def traits(element):
    """All of a disk but its source."""
    disk = ElementTree.fromstring(element)
    return frozenset(
        [f"device={disk.get('device')}"]
        + [
            ElementTree.canonicalize(ElementTree.tostring(each))
            for each in disk
            if each.tag != "source"
        ]
    )

"""The ``<disk>`` elements that pass between a manager and a fake guest."""

from __future__ import annotations

from xml.etree import ElementTree

from computevol.model import Disk, DiskSpec


def disk_xml(spec: DiskSpec) -> str:
    source = spec.source
    where = {"file": "file", "block": "dev", "network": "name"}[source.kind]
    extra = "<readonly/>" if spec.read_only else ""
    if spec.boot_order:
        extra += f'<boot order="{spec.boot_order}"/>'
    if spec.secret:
        extra += f'<encryption><secret uuid="{spec.secret}"/></encryption>'
    return (
        f'<disk type="{source.kind}" device="disk">'
        f'<source {where}="{source.name}"/>'
        f'<target dev="{spec.target}" bus="{spec.bus}"/>'
        f'<serial>{spec.serial}</serial><alias name="{spec.alias}"/>'
        f"{extra}</disk>"
    )


def parse(text: str) -> Disk:
    element = ElementTree.fromstring(text)

    def attributes(path: str) -> dict[str, str]:
        found = element.find(path)
        return {} if found is None else found.attrib

    source, order = attributes("source"), attributes("boot").get("order")
    return Disk(
        target=attributes("target")["dev"],
        bus=attributes("target").get("bus", "virtio"),
        kind=element.get("type", "file"),
        source=source.get("file") or source.get("dev") or source["name"],
        alias=attributes("alias").get("name"),
        serial=element.findtext("serial"),
        read_only=element.find("readonly") is not None,
        boot_order=int(order) if order else None,
        address=tuple(attributes("address").items()),
        secret=attributes(".//encryption/secret").get("uuid"),
    )

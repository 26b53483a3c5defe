"""Domain and disk XML, read and written."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from computevol.adapters.guest import untrusted
from computevol.model import BlockDeviceMapping, Disk, DiskSpec, Source, limits
from computevol.model.errors import ConfigurationError, InvalidRequest

#: An agent's hook.
Adjust = Callable[[str, BlockDeviceMapping], str]

_NOVA = "{http://openstack.org/xmlns/libvirt/nova/"
_SCSI = "devices/controller[@type='scsi']"
#: Left to itself, libvirt adds an LSI controller, which few guests can use.
SCSI_CONTROLLER = "<controller type='scsi' index='0' model='virtio-scsi'/>"
_SOURCE_ATTRIBUTE = {"file": "file", "block": "dev", "network": "name"}
_RATES = [
    f"{kind}_{unit}_sec{burst}"
    for burst in ("", "_max")
    for unit in ("bytes", "iops")
    for kind in ("total", "read", "write")
] + ["size_iops_sec"]
# The elements of a disk that is written back.
_FROM_CINDER = ("source", "encryption", "blockio", "iotune", "readonly")
_OF_THE_OLD_SOURCE = ("auth", "backingStore", "encryption", "mirror")
_OF_THE_SOURCE = ("reservations", "seclabel", "slices")


def _attribute(element: Element, path: str, name: str) -> str | None:
    found = element.find(path)
    return None if found is None else found.get(name)


def _source(element: Element | None) -> str | None:
    found = None if element is None else element.find("source")
    names = () if found is None else map(found.get, _SOURCE_ATTRIBUTE.values())
    return next(filter(None, names), None)


def _chain(element: Element) -> Iterator[Element]:
    while (below := element.find("backingStore")) is not None:
        yield (element := below)


def _disk(element: Element) -> Disk:
    address = element.find("address")
    order = _attribute(element, "boot", "order")
    part = _attribute(element, "source/slices/slice", "size")
    copying = element.find("mirror[@job='copy']")
    return Disk(
        target=_attribute(element, "target", "dev") or "",
        bus=_attribute(element, "target", "bus") or "virtio",
        kind=element.get("type", "file"),
        source=_source(element) or "",
        alias=_attribute(element, "alias", "name"),
        serial=element.findtext("serial"),
        read_only=element.find("readonly") is not None,
        boot_order=int(order) if order else None,
        address=() if address is None else tuple(address.attrib.items()),
        secret=_attribute(element, ".//encryption/secret", "uuid"),
        backing=tuple(filter(None, map(_source, _chain(element)))),
        mirror=_source(copying),
        mirror_ready=copying is not None and copying.get("ready") == "yes",
        device=element.get("device", "disk"),
        shareable=element.find("shareable") is not None,
        slice=int(part) if part else None,
        xml=text(element),
    )


def disks(domain: Element) -> tuple[Disk, ...]:
    return tuple(map(_disk, domain.iterfind("devices/disk")))


def has_boot_order(disk_xml: str) -> bool:
    return ElementTree.fromstring(disk_xml).find("boot") is not None


def is_novas(domain: Element) -> bool:
    return any(e.tag.startswith(_NOVA) for e in domain.iterfind("metadata/*"))


def has_virtio_scsi(domain: Element) -> bool:
    """With no SCSI controller, that is the one that it will be given."""
    model = _attribute(domain, f"{_SCSI}[@index='0']", "model") or ""
    return model.startswith("virtio") or lacks_scsi_controller(domain)


def lacks_scsi_controller(domain: Element) -> bool:
    return domain.find(_SCSI) is None


def _add_source(disk: Element, source: Source) -> Element:
    element = SubElement(
        disk, "source", {_SOURCE_ATTRIBUTE[source.kind]: source.name}
    )
    if source.protocol:
        element.set("protocol", source.protocol)
    for name, port in source.hosts:
        SubElement(element, "host", name=name, port=port)
    if source.auth_user and source.auth_secret:
        auth = SubElement(element, "auth", username=source.auth_user)
        SubElement(auth, "secret", type="ceph", uuid=source.auth_secret)
    return element


def _driver(spec: DiskSpec, cache_modes: Mapping[str, str]) -> dict[str, str]:
    source = spec.source
    # Guests that share a disk must not each have a cache of it.
    cache = "none" if spec.shareable else cache_modes.get(source.kind, "none")
    driver = {"name": "qemu", "type": source.format, "cache": cache}
    if source.io:
        direct = cache in ("none", "directsync")
        driver["io"] = source.io if direct else "threads"
    if spec.connection.data.get("discard") is True:
        driver["discard"] = "unmap"
    return driver


def disk_xml(
    spec: DiskSpec,
    cache_modes: Mapping[str, str] | None = None,
    adjust: Adjust | None = None,
) -> str:
    data = spec.connection.data
    disk = Element("disk", type=spec.source.kind, device=spec.device)
    SubElement(disk, "driver", _driver(spec, cache_modes or {}))
    _add_source(disk, spec.source)
    SubElement(disk, "target", dev=spec.target, bus=spec.bus)
    if spec.device != "lun":  # which shows the array's own
        SubElement(disk, "serial").text = spec.serial
    SubElement(disk, "alias", name=spec.alias)
    if spec.secret:
        _add_encryption(disk, spec.secret)
    sizes = ("logical_block_size", "physical_block_size")
    if blocks := {name: str(data[name]) for name in sizes if data.get(name)}:
        SubElement(disk, "blockio", blocks)
    qos = data.get("qos_specs") or {}
    if rates := [name for name in _RATES if qos.get(name) is not None]:
        tuning = SubElement(disk, "iotune")
        for name in rates:
            SubElement(tuning, name).text = str(qos[name])
    if spec.read_only:
        SubElement(disk, "readonly")
    if spec.shareable:
        SubElement(disk, "shareable")
    if spec.boot_order:
        SubElement(disk, "boot", order=str(spec.boot_order))
    if spec.address:
        SubElement(disk, "address", dict(spec.address))
    if spec.template:
        old = ElementTree.fromstring(spec.template)
        for source in old.iterfind("source") if spec.unslice else ():
            source[:] = [each for each in source if each.tag != "slices"]
        disk = _written_back(old, disk)
    elif adjust and spec.mapping:
        disk = _adjusted(disk, spec.mapping, adjust)
    return text(disk)


def _adjusted(
    disk: Element, mapping: BlockDeviceMapping, adjust: Adjust
) -> Element:
    try:
        (new,) = untrusted.parse([adjust(text(disk), mapping)])
        same = new.tag == "disk" and _identity(new) == _identity(disk)
    except Exception as error:
        raise ConfigurationError(
            f"adjust_disk failed with {type(error).__name__}; it must return "
            "a disk's XML"
        ) from error
    if not same:
        raise ConfigurationError(
            "adjust_disk must leave the disk's source, target, serial, alias "
            "and encryption as they are, and a read-only disk so"
        )
    return new


def _identity(element: Element) -> tuple[object, ...]:
    disk = _disk(element)
    where = (disk.kind, disk.source, disk.target, disk.bus)
    return *where, disk.serial, disk.alias, disk.secret, disk.read_only


def _written_back(old: Element, new: Element) -> Element:
    """The disk as it was, but for what the new connection info decides."""
    old.set("type", new.attrib["type"])
    for driver in old.iterfind("driver"):
        driver.set("type", _attribute(new, "driver", "type") or "raw")
    for before, after in itertools.product(
        old.iterfind("source"), new.iterfind("source")
    ):
        after.extend(each for each in before if each.tag in _OF_THE_SOURCE)
        if policy := before.get("startupPolicy"):
            after.set("startupPolicy", policy)
    fresh = [each for each in new if each.tag in _FROM_CINDER]
    dropped = {*_OF_THE_OLD_SOURCE, *(each.tag for each in fresh)}
    if not (_attribute(old, "alias", "name") or "").startswith("ua-"):
        dropped.add("alias")  # libvirt's own, which it will not take back
    old[:] = [each for each in old if each.tag not in dropped] + fresh
    return old


def destination_xml(spec: DiskSpec) -> str:
    """What a block copy writes to."""
    disk = Element("disk", type=spec.source.kind)
    SubElement(disk, "driver", type=spec.source.format)
    source = _add_source(disk, spec.source)
    if spec.slice:
        slices, size = SubElement(source, "slices"), str(spec.slice)
        SubElement(slices, "slice", type="storage", offset="0", size=size)
    if spec.secret:
        _add_encryption(source, spec.secret)
    return text(disk)


def _add_encryption(parent: Element, secret: str) -> None:
    encryption = SubElement(parent, "encryption", format="luks")
    SubElement(encryption, "secret", type="passphrase", uuid=secret)


def secret_xml(uuid: str, volume_id: str) -> str:
    """Private, so that nobody reads it back; kept, so that guests restart."""
    secret = Element("secret", ephemeral="no", private="yes")
    SubElement(secret, "uuid").text = uuid
    usage = SubElement(secret, "usage", type="volume")
    SubElement(usage, "volume").text = volume_id
    return text(secret)


def text(element: Element) -> str:
    return ElementTree.tostring(element, encoding="unicode").rstrip()


def with_disks(domain_xml: str, disks: Iterable[str | None]) -> str:
    """A domain's XML with these ``Result.disk_xml`` elements in it.

    A disk takes the place of one with the same serial and target, and keeps
    its address and boot order, as a live migration demands. Any other is
    added. If a disk has a boot order, the domain's ``<os><boot>`` goes, as
    libvirt does not take both. A domain that needs a SCSI controller is given
    virtio-scsi.
    """
    given = limits.listed(disks, limits.VOLUMES, "disks")
    domain, *elements = untrusted.parse([domain_xml, *given])
    devices = domain.find("devices")
    if devices is None:
        devices = SubElement(domain, "devices")
    for new in elements:
        _put(devices, new)
    on_scsi = any(_disk(each).bus == "scsi" for each in elements)
    if on_scsi and lacks_scsi_controller(domain):
        devices.append(ElementTree.fromstring(SCSI_CONTROLLER))
    if devices.find("*/boot") is not None:
        for system in domain.iterfind("os"):
            system[:] = [each for each in system if each.tag != "boot"]
    return text(domain)


def _put(devices: Element, new: Element) -> None:
    target = _attribute(new, "target", "dev")
    for index, old in enumerate(devices):
        if old.tag == "disk" and _attribute(old, "target", "dev") == target:
            if old.findtext("serial") != new.findtext("serial"):
                raise InvalidRequest(
                    f"the domain has another disk at {target}; give "
                    "the volume another device name"
                )
            kept = ("address", "boot", "alias")
            new[:] = [each for each in new if each.tag not in kept] + [
                copy.deepcopy(each) for each in old if each.tag in kept
            ]
            devices[index] = new
            return
    devices.append(new)

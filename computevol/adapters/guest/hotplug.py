"""What libvirt's refusal of a hot-plug or a hot-unplug means.

libvirtd words its errors in its own language, and gives several of them the
code for an internal error. So the code is read together with the part of
libvirt that raised it, and with a look at the domain.
"""

from __future__ import annotations

import collections
import logging
from typing import Any
from xml.etree import ElementTree

import libvirt

from computevol.model import Reason
from computevol.model.errors import Conflict

LOG = logging.getLogger(__name__)
_LIVE = libvirt.VIR_DOMAIN_AFFECT_LIVE
_NO_SUCH_ALIAS = "ua-computevol-barrier"
#: The devices that a PCI controller takes, by its model.
_PCIE_SLOTS = {"pcie-root-port": 1, "pcie-switch-downstream-port": 1}
_PCI_SLOTS = {"pci-root": 31, "pci-bridge": 31}


def attach(domain: Any, disk_xml: str, bus: str) -> None:
    try:
        domain.attachDeviceFlags(disk_xml, _LIVE)
    except libvirt.libvirtError as error:
        unplaced = bus == "virtio" and _internal(
            error, libvirt.VIR_FROM_DOMAIN
        )
        if unplaced and not _has_free_slot(domain):
            raise Conflict(
                f"the domain has no free PCI slot ({error}); use the scsi "
                "bus, or give the domain more PCIe root ports",
                reason=Reason.NO_FREE_SLOT,
            ) from None
        raise


def ask_to_detach(domain: Any, alias: str) -> None:
    """Only a look at the domain says whether the device has gone."""
    try:
        domain.detachDeviceAlias(alias, _LIVE)
    except libvirt.libvirtError as error:
        if _internal(error, libvirt.VIR_FROM_QEMU):
            # QEMU refuses a request while an earlier one is under way.
            LOG.info("%s is not unplugged yet: %s", alias, error)
        elif not _nothing_to_detach(error, domain):
            raise


def barrier(domain: Any) -> None:
    """A disk leaves the XML before QEMU closes it. Both happen under the
    domain's job lock, so any change that we ask for next waits for both."""
    try:
        domain.detachDeviceAlias(_NO_SUCH_ALIAS, _LIVE)
    except libvirt.libvirtError as error:
        if not _nothing_to_detach(error, domain):
            raise


def _internal(error: Any, origin: int) -> bool:
    found = error.get_error_code(), error.get_error_domain()
    return found == (libvirt.VIR_ERR_INTERNAL_ERROR, origin)


def _nothing_to_detach(error: Any, domain: Any) -> bool:
    code = error.get_error_code()
    if code == libvirt.VIR_ERR_OPERATION_INVALID:
        return not domain.isActive()
    return code == libvirt.VIR_ERR_DEVICE_MISSING or _internal(
        error, libvirt.VIR_FROM_DOMAIN
    )


def _has_free_slot(domain: Any) -> bool:
    tree = ElementTree.fromstring(domain.XMLDesc())
    express = tree.find("devices/controller[@model='pcie-root']") is not None
    slots = _PCIE_SLOTS if express else _PCI_SLOTS
    taken = collections.defaultdict(set, {0: {"0x01"}})  # the chipset's
    for address in tree.iterfind("devices/*/address[@type='pci']"):
        taken[int(address.attrib["bus"], 0)].add(address.attrib["slot"])
    return any(
        len(taken[int(each.attrib["index"])])
        < slots.get(each.get("model", ""), 0)
        for each in tree.iterfind("devices/controller[@type='pci']")
    )

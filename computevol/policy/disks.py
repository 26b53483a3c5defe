"""The disk that a mapping gives to a domain."""

from __future__ import annotations

from computevol.model import (
    GIB,
    Device,
    Disk,
    DiskSpec,
    Domain,
    Mapping,
    Reason,
)
from computevol.model.errors import Conflict, Waiting
from computevol.policy import naming

# With native PCIe hot-plug, a guest lets go after 5 to 7 s.
_UNPLUG_SECONDS = 10.0
# As qemu-img writes it for aes-256-xts.
_LUKS_HEADER = 2068480


def spec(
    mapping: Mapping, domain: Domain | None = None, like: Disk | None = None
) -> DiskSpec:
    """``like`` is the disk as the domain's other definition has it."""
    disk, info = mapping.disk, mapping.on_host.connection
    assert info and mapping.on_host.device and disk.alias and disk.serial
    target = mapping.swap.target or naming.target(disk.device_name or "")
    index = -1 if disk.boot_index is None else disk.boot_index
    return DiskSpec(
        source=mapping.on_host.device.source,
        target=target,
        bus=disk.bus,
        alias=disk.alias,
        serial=disk.serial,
        connection=info,
        read_only=disk.read_only
        or mapping.volume.read_only
        or info.data.get("access_mode") == "ro",
        shareable=mapping.volume.multiattach,
        boot_order=index + 1 if index >= 0 else None,
        address=disk.address or naming.address(target, disk.bus, domain),
        secret=disk.secret,
        device=disk.device_type,
        template=disk.xml or (like.xml if like else None),
        unslice=disk.sliced,
        mapping=mapping.public(),
    )


def may_need_slice(mapping: Mapping, capacity: int) -> bool:
    """Whether the host is asked for the new volume's bytes before a copy."""
    larger = capacity < (mapping.volume.size or 0) * GIB
    return larger or mapping.on_host.encrypted


def slice_for_copy(
    mapping: Mapping, capacity: int, on_host: int | None
) -> int | None:
    """libvirt copies only between equals, so a larger volume is cut to what
    the guest sees, and a LUKS header. Backends put that inside a volume's GiB
    or on top of them. ``on_host`` are the volume's bytes, if they are known.
    """
    total = on_host or (mapping.volume.size or 0) * GIB
    if mapping.on_host.encrypted:
        capacity += total % GIB or -capacity % GIB or _LUKS_HEADER
    return capacity if capacity < total else None


def check_device_type(mapping: Mapping, device: Device) -> None:
    plain = device.source.kind == "block" and not mapping.on_host.encrypted
    if mapping.disk.device_type == "lun" and not plain:
        raise Conflict(
            "a lun must be a SCSI device of the host, with no encryption; "
            "attach this volume as a disk",
            reason=Reason.UNSUPPORTED,
        )


def mountpoint(mapping: Mapping) -> str | None:
    """The device name that Cinder shows for the attachment."""
    target = mapping.swap.target
    return naming.device_name(target) if target else mapping.disk.device_name


def check_saved_image(image: Disk | None, device: Device) -> None:
    """A managed save would come back with the path that it has on record."""
    if image and image.source != device.source.name:
        raise Conflict(
            f"the guest's saved image names {image.source}, but the volume "
            f"is now {device.source.name}; do not start it before you have "
            "dropped the image (virsh managedsave-remove) and run this again"
        )


def unplug_may_be_lost(mapping: Mapping, now: float) -> bool:
    """A guest that is booting loses a request, so it is sent again. But one
    that arrives just as the disk goes can crash libvirtd 9.0, so not while the
    guest may be at work on the last. The clock may have been set back.
    """
    asked_at = mapping.disk.unplug_asked_at
    return asked_at is None or abs(now - asked_at) >= _UNPLUG_SECONDS


def extended_size(size: int, on_host: int | None) -> int:
    """The volume's bytes, given Cinder's GiB and what the host sees."""
    if on_host is not None and on_host < size * GIB:
        raise Waiting(
            f"waiting for the host to see the volume's {size} GiB; it sees "
            f"{on_host / GIB:.2f}"
        )
    return on_host or size * GIB


def new_capacity(mapping: Mapping, old: int, size: int) -> int | None:
    """What the guest is to see of ``size`` bytes, if that is more."""
    if mapping.on_host.encrypted:
        # The LUKS header takes what it took before, from the same end.
        size = size // GIB * GIB - (-old % GIB)
    return size if size > old else None

"""Which device name an attach asks the store for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from computevol.model import Domain, GuestView, Mapping, Reason, replace
from computevol.model.errors import Conflict
from computevol.policy import naming
from computevol.policy.admission import common
from computevol.policy.admission.attach import AttachRequest


def planned(
    asked: AttachRequest,
    ids: Sequence[str],
    domain: Domain | None,
    siblings: Sequence[Mapping],
) -> AttachRequest:
    """A name for each new volume, so that they come in the order asked."""
    taken = naming.names_in_use(domain, siblings)
    free = naming.free_names(asked.options.disk_bus or "virtio", taken)
    known = {each.volume_id for each in siblings if not each.release_pending}
    new = (each for each in dict.fromkeys(ids) if each not in known)
    return replace(asked, planned_names=tuple(zip(new, free)))


def chosen(
    asked: AttachRequest,
    mapping: Mapping,
    guest: GuestView,
    siblings: Iterable[Mapping],
    lost: set[str | None],
) -> Mapping:
    """``lost`` are the names that another request has recorded first."""
    domain, disk = guest.domain, mapping.disk
    others = [each for each in siblings if each.uuid != mapping.uuid]
    taken = naming.names_in_use(domain, others) | set(filter(None, lost))
    if disk.device_name:
        arrived = guest.names_disk or any(
            each.serial == disk.serial
            for each in (domain.disks if domain else ())
        )
        if lost or (disk.device_name in taken and not arrived):
            raise _name_in_use(disk.device_name)
        return mapping
    if lost and common.current(others, mapping):
        raise _name_in_use("that name")
    names = dict(asked.planned_names)
    name = names.get(mapping.volume_id)
    if name is None or name in taken:
        taken |= set(names.values())
        name = next(
            naming.free_names(disk.bus, taken, root=disk.boot_index == 0)
        )
    return mapping.named(name)


def _name_in_use(name: str) -> Conflict:
    return Conflict(
        f"the instance already has a disk at {name}; choose another device "
        "name, or leave it out",
        reason=Reason.DEVICE_IN_USE,
    )

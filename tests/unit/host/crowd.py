"""A host with many volumes, all in order: the real store and the real host
adapter on a made-up /sys, with generated lists for libvirt and Cinder."""

import dataclasses
import types
import uuid

from computevol import VolumeManager
from computevol.adapters.store import SqlStore
from computevol.model import (
    Attachment,
    Device,
    Disk,
    Domain,
    Goal,
    OnHost,
    Source,
    State,
    Volume,
)
from computevol.ports import Call
from computevol.testing import FakeCloud
from tests.mappings import new_mapping
from tests.unit.host.machine import Machine
from tests.unit.host.shapes import NQN, shape

DISKS_OF_A_GUEST = 20


def _iscsi(machine, n, volume):
    """A target of its own, with two paths and a map."""
    iqn = f"iqn.2010-10.org.openstack:volume-{volume}"
    for side, portal in enumerate(("192.0.2.1", "2001:db8::2")):
        path = {f"sd{n}x{side}": (1, f"naa.{n}")}
        machine.session(2 * n + side, iqn, portal, **path)
    machine.mapper(f"dm-{n}", f"mpath-3{n}", f"sd{n}x0", f"sd{n}x1")
    details = shape("iscsi", target_iqn=iqn, target_iqns=[iqn, iqn])
    return details, f"dm-{n}", {"wwid": f"naa.{n}", "multipath_id": f"3{n}"}


def _fibre_channel(machine, n, volume):
    """A LUN of one port."""
    if n == 0:
        machine.fc_port(1, "500a098280feeba5")
    folder = "/sys/class/fc_transport/target1:0:0/device"
    machine.luns(folder, 1, {f"sdf{n}": (n, f"naa.f{n}")})
    details = shape("fibre_channel", target_lun=n)
    return details, f"sdf{n}", {"wwid": f"naa.f{n}"}


def _nvmeof(machine, n, volume):
    """A namespace of one subsystem."""
    if n == 0:
        machine.controller("nvme0", NQN)
    machine.namespace("nvme0", f"nvme0n{n + 1}", n + 1, volume)
    details = shape("nvmeof", vol_uuid=volume)
    return details, f"nvme0n{n + 1}", {"wwid": f"uuid.{volume}"}


KINDS = {"iscsi": _iscsi, "fibre_channel": _fibre_channel, "nvmeof": _nvmeof}


def crowded_host(folder, count, protocol="iscsi"):
    """Its manager."""
    machine, attachments, disks = Machine(f"{folder}/root"), [], {}
    parts = dataclasses.replace(
        FakeCloud().manager()._parts,
        host=machine.host(),
        store=SqlStore(f"sqlite:///{folder}/store.sqlite"),
    )
    for n in range(count):
        volume = str(uuid.UUID(int=n, version=4))
        instance = str(uuid.UUID(int=n // DISKS_OF_A_GUEST, version=5))
        details, name, record = KINDS[protocol](machine, n, volume)
        device = Device(Source(kind="block", name=f"/dev/{name}"), record)
        row = new_mapping(
            host=parts.host_name,
            instance_id=instance,
            volume_id=volume,
            goal=Goal.ATTACHED,
            state=State.ATTACHED,
            cinder={"attachment_id": str(uuid.UUID(int=n))},
            disk={"serial": volume, "alias": f"ua-{volume}"},
            on_host=OnHost(details, parts.host.describe(details), device),
        )
        parts.store.add(row)
        disks.setdefault(instance, []).append(
            Disk(
                target=f"sd{n}",
                source=f"/dev/{name}",
                alias=f"ua-{volume}",
                serial=volume,
            )
        )
        attachments.append(
            Attachment(
                id=row.cinder.attachment_id,
                volume_id=volume,
                instance_id=instance,
                status="attached",
                connection=details,
                here=True,
            )
        )
    running = {"running": True, "persistent": True}
    domains = [
        Domain(id=id, name=id, live=tuple(d), saved=tuple(d), **running)
        for id, d in disks.items()
    ]
    project = parts.cinder.check(Call("req-1"))
    volumes = [
        Volume(each.volume_id, project, 1, "in-use", attachments=(each,))
        for each in attachments
    ]
    cinder = types.SimpleNamespace(
        all_attachments=lambda call, status=None, **_: (
            () if status else attachments
        ),
        check=parts.cinder.check,
        all_volumes=lambda call, ids: volumes,
    )
    guest = types.SimpleNamespace(domains=lambda: domains)
    return VolumeManager(
        dataclasses.replace(parts, cinder=cinder, guest=guest)
    )

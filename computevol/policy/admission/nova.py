"""Staying out of Nova's way, and never leaving it behind."""

from __future__ import annotations

from collections.abc import Iterable

from computevol.model import (
    ComputeHosts,
    Domain,
    Goal,
    GuestView,
    Mapping,
    NovaInstance,
    Reason,
    State,
    replace,
)
from computevol.model.errors import Conflict
from computevol.policy import instances, transitions
from computevol.policy.identity import bears

_INSTEAD = {
    "extend": "extend it through Cinder, which tells Nova",
    "update": "change it through Nova's API",
    "begin_move": "migrate it through Nova",
    "swap": "retype or migrate the volume through Cinder",
}


def refuse_if_novas(
    operation: str,
    like: Mapping,
    domain: Domain | None,
    instance: NovaInstance | None,
) -> None:
    """Nova would lose whatever we add, at the next hard reboot."""
    if instance or (domain and domain.nova_owned):
        instead = _INSTEAD.get(operation) or f"ask Nova: {_ask('add', like)}"
        raise Conflict(
            f"instance {like.instance_id} is Nova's, which would not know of "
            f"this, and would undo it at its next hard reboot; {instead}"
        )


def _ask(verb: str, like: Mapping) -> str:
    ids = f"{like.instance_id} {like.volume_id}"
    return f"openstack server {verb} volume {ids}"


def is_away(instance: NovaInstance | None, host: str) -> bool:
    """Whether Nova has it on another host than this, or on none."""
    return bool(instance and not instance.deleted and instance.host != host)


def check_known(like: Mapping, hosts: ComputeHosts | None) -> None:
    """Of a domain that Nova made, and for which we have found no instance."""
    if hosts is None or like.host not in hosts.names:
        known = ", but is not in this database," if hosts else ","
        raise Conflict(
            f"instance {like.instance_id} is Nova's{known} and Nova's record "
            "would be stranded; set [nova] database_connection to the "
            f"database of its cell, or use: {_ask('remove', like)}"
        )


def check_idle(instance: NovaInstance, domain: Domain | None) -> None:
    if why := instances.at_work(instance, domain):
        raise Conflict(
            f"Nova may be at work on the instance: {why}; try again when "
            "that is over",
            reason=Reason.INSTANCE_BUSY,
        )
    if state := instances.stuck_in(instance):
        raise Conflict(
            f"Nova has left the instance {state}; first run: "
            + (instances.command_to_reset(instance) or f"audit {instance.id}"),
            reason=Reason.INSTANCE_STATE,
        )
    if domain and any(each.mirror for each in domain.live):
        raise Conflict(
            "one of the instance's disks is being copied, for a swap that has "
            f"stopped; first run repair {instance.id}",
            reason=Reason.INSTANCE_BUSY,
        )


def refuse_if_away(like: Mapping, instance: NovaInstance | None) -> None:
    if instance and is_away(instance, like.host):
        raise Conflict(
            f"Nova has the instance on {instance.host}, and this is "
            f"{like.host}; run the command there. If that host is down for "
            f"certain, volume-detach --fenced {instance.host} works here"
            if instance.host
            else "Nova has the instance on no host, as when it is shelved; "
            f"use: {_ask('remove', like)}"
        )


def revisit(
    mapping: Mapping,
    instance: NovaInstance,
    guest: GuestView,
    *,
    detaching: bool,
) -> Mapping | None:
    """A mapping of our store, given what Nova has done since it was written.

    None if the disk and the device belong to a newer attachment of Nova's.
    """
    now = row_of(mapping, instance)
    if is_away(instance, mapping.host) and mapping.nova is None:
        taken = now and {*now.attachment_ids} & {*mapping.attachment_ids}
        return None if taken else mapping  # it only clears this host
    if now and _is_newer(now, mapping):
        return None
    if now and not instance.deleted:
        clearing = mapping.goal is Goal.RESERVED
        expected = mapping.request.moving_from == instance.host or (
            clearing and instance.host is None
        )
        if not expected or (clearing and detaching):
            refuse_if_away(mapping, instance)
    elif (mapping.nova or instance.deleted) and mapping.goal is not Goal.GONE:
        if guest.live and not detaching:
            raise Conflict(
                "Nova has let go of the volume or deleted the instance, yet "
                "the guest runs with the disk; volume-detach takes it away"
            )
        mapping = transitions.letting_go(mapping, Goal.GONE)
    # A write of ours to Nova's row may have landed.
    return replace(mapping, nova=now.nova) if now else mapping


def row_of(mapping: Mapping, instance: NovaInstance) -> Mapping | None:
    """After a retype, Cinder renames the volume before we tell Nova."""
    former = mapping.volume.former_id if mapping.nova else None
    ids = filter(None, (mapping.volume_id, former))
    return next(filter(None, map(instance.mapping_of, ids)), None)


def _is_newer(now: Mapping, mapping: Mapping) -> bool:
    """Whether Nova has a row, or an attachment, that we did not read."""
    assert now.nova is not None
    if (read := mapping.nova) is None:
        return True
    known = {*read.attachment_ids, *mapping.attachment_ids}
    return not (
        {*now.nova.ids} <= {*read.ids} and {*now.attachment_ids} <= known
    )


def given_back(
    mapping: Mapping, instance: NovaInstance, domain: Domain | None
) -> Mapping | None:
    """While its row stands, Nova gives the guest the disk at each start.

    If it seems to have, the mapping with which to look for that disk.
    """
    now = instance.mapping_of(mapping.volume_id)
    if not (now and domain and mapping.state is State.RELEASING):
        return None
    if not any(bears(disk, mapping.volume_id) for disk in domain.disks):
        return None
    info = mapping.on_host.connection or now.on_host.connection
    on_host = replace(mapping.on_host, connection=info)
    return replace(mapping, state=State.DETACHING, on_host=on_host)


def beside_ours(
    ours: list[Mapping],
    instances: Iterable[NovaInstance],
    host: str | None,
    volume_id: str | None,
) -> list[Mapping]:
    """Our mappings, and those of Nova's here that we have not taken over.
    A controller has no host, and lists those of any."""
    taken = {(each.instance_id, each.volume_id) for each in ours}
    return ours + [
        each
        for instance in instances
        if host in (None, instance.host)
        for each in instance.mappings
        if (each.instance_id, each.volume_id) not in taken
        and volume_id in (None, each.volume_id)
    ]

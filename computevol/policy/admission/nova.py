"""Staying out of Nova's way, and never leaving it behind."""

from __future__ import annotations

from collections.abc import Iterable

from computevol.model import (
    Domain,
    Goal,
    GuestView,
    Mapping,
    NovaInstance,
    State,
    replace,
)
from computevol.model.errors import Conflict
from computevol.policy.identity import bears

_INSTEAD = {
    "extend": "extend it through Cinder, which tells Nova",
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


def at_work(instance: NovaInstance, domain: Domain | None) -> str | None:
    """Why Nova may be at work on it. A swap can outlast any grace time."""
    if domain and any(disk.mirror for disk in domain.live):
        return instance.busy or "one of its disks is being copied"
    return instance.busy


def check_may_change(
    like: Mapping,
    domain: Domain | None,
    instance: NovaInstance | None,
    *,
    has_database: bool,
    on_any_host: bool = False,
) -> None:
    if instance is None and domain and domain.nova_owned:
        known = ", but is not in this database," if has_database else ","
        raise Conflict(
            f"instance {like.instance_id} is Nova's{known} and Nova's record "
            "would be stranded; set [nova] database_connection to the "
            f"database of its cell, or use: {_ask('remove', like)}"
        )
    if instance and (why := at_work(instance, domain)):
        raise Conflict(
            f"Nova may be at work on the instance: {why}; try again when "
            "that is over"
        )
    if instance and not on_any_host:
        _refuse_if_away(like, instance)


def _refuse_if_away(like: Mapping, instance: NovaInstance) -> None:
    if not instance.deleted and instance.host != like.host:
        raise Conflict(
            f"Nova has the instance on {instance.host}, and this is "
            f"{like.host}; run the command there"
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
    now = instance.mapping_of(mapping.volume_id)
    if now and _is_newer(now, mapping):
        return None
    if now and not instance.deleted:
        _refuse_if_away(mapping, instance)
    elif (mapping.nova or instance.deleted) and mapping.goal is not Goal.GONE:
        if guest.live and not detaching:
            raise Conflict(
                "Nova has let go of the volume or deleted the instance, yet "
                "the guest runs with the disk; volume-detach takes it away"
            )
        mapping = mapping.letting_go(Goal.GONE)
    # A write of ours to Nova's row may have landed.
    return replace(mapping, nova=now.nova) if now else mapping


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
    instances: Iterable[NovaInstance | None],
    host: str,
    volume_id: str | None,
) -> list[Mapping]:
    """Our mappings, and those of Nova's here that we have not taken over."""
    taken = {(each.instance_id, each.volume_id) for each in ours}
    return ours + [
        each
        for instance in instances
        if instance and instance.host == host
        for each in instance.mappings
        if (each.instance_id, each.volume_id) not in taken
        and volume_id in (None, each.volume_id)
    ]

"""Is Nova still at work on an instance, and what will it accept next?"""

from __future__ import annotations

from computevol.model import Domain, NovaInstance, NovaMigration

#: A resize that is 'finished' still waits to be confirmed.
_OVER = {"confirmed", "reverted", "error", "failed", "completed"}
_OVER |= {"cancelled", "done"}
#: Nova's reset gives 'active' or 'error', from which it never gets back here.
_LOST_BY_A_RESET = ("shelved", "shelved_offloaded", "paused", "suspended")


def at_work(
    instance: NovaInstance, domain: Domain | None, *, from_afar: bool = False
) -> str | None:
    """Why the instance is left to Nova, if it is."""
    if instance.deleted:
        return None
    if instance.hidden:
        return "it is being resized to or from another cell"
    if instance.task_state and not instance.age.stale:
        return (
            f"its task_state is {instance.task_state}, since "
            f"{instance.age.since:%H:%M:%S} UTC ([nova] stale_time)"
        )
    for each in open_migrations(instance):
        if each.status == "finished" and instance.vm_state == "resized":
            if not instance.task_state:
                return "its resize or migration is yet to be confirmed"
        # With no task, a migration is in its last seconds.
        long = instance.task_state or instance.vm_state == "resized"
        ages = (each.age, instance.age)
        if not all(a.stale if long else a.past_grace for a in ages):
            return f"it has a migration that is {each.status}"
    if instance.vm_state == "rescued" and not instance.task_state:
        return "it is rescued"
    if instance.vm_state in ("building", "resized") and not instance.age.stale:
        return f"it is {instance.vm_state}"
    for action in instance.actions:
        # A swap copies for hours, which only its host can see.
        long = from_afar and action.name == "swap_volume"
        if not (action.age.stale if long else action.age.past_grace):
            return (
                f"its {action.name} of {action.age.since:%H:%M:%S} UTC has "
                "not ended, and is younger than [nova] "
                + ("stale_time" if long else "grace_time")
            )
    # A copy can take hours, but Nova ends it as soon as it is ready.
    if domain and any(d.mirror and not d.mirror_ready for d in domain.live):
        return "one of its disks is being copied"
    return None


def may_be_swapping(instance: NovaInstance) -> bool:
    """After a long copy, Nova's last steps leave no trace in time."""
    swaps = (a for a in instance.actions if a.name == "swap_volume")
    return not instance.deleted and any(not each.age.stale for each in swaps)


def open_migrations(instance: NovaInstance) -> list[NovaMigration]:
    return [m for m in instance.migrations if m.status not in _OVER]


def stuck_in(instance: NovaInstance) -> str | None:
    """The state that Nova will never leave, given that it is not at work."""
    passing = instance.vm_state in ("building", "resized")
    state = instance.task_state or (instance.vm_state if passing else None)
    return None if instance.deleted else state


def began_detach(instance: NovaInstance) -> bool:
    """Whether Nova has done nothing to its disks since a detach died."""
    return any(a.name == "detach_volume" and a.last for a in instance.actions)


def never_started(instance: NovaInstance) -> bool:
    """Nova neither starts nor rebuilds such an instance."""
    return instance.vm_state == "error" and not instance.launched


def can_stop(instance: NovaInstance) -> bool:
    running = instance.vm_state in ("active", "error")
    return running and instance.launched and not instance.deleted


def is_offloaded(instance: NovaInstance) -> bool:
    """It lives on with no host, and so needs a reservation."""
    return not (instance.host or instance.deleted or never_started(instance))


def rebuild_failed(instance: NovaInstance) -> bool:
    """A rebuild takes the disks out of the domain, and deletes a local one."""
    return (
        instance.vm_state == "error" and "rebuild" in instance.failed_actions
    )


def last_status(instance_host: str | None, migration: NovaMigration) -> str:
    """What a dead migration is closed as. At its start, nova-compute removes
    the guests of evacuations that are ``done``."""
    if instance_host is None or instance_host != migration.destination:
        return "error"
    arrived = {"evacuation": "done", "live-migration": "completed"}
    return arrived.get(migration.type or "", "error")


def command_to_reset(
    instance: NovaInstance, *, may_delete: bool = True
) -> str | None:
    """None if Nova has no command that would keep the instance's state."""
    if instance.task_state == "deleting" and may_delete:
        return f"openstack server delete {instance.id}"
    if instance.vm_state in _LOST_BY_A_RESET:
        return None
    whole = instance.vm_state in ("active", "stopped", "resized")
    state = "active" if whole else "error"
    return f"openstack server set --state {state} {instance.id}"


def command_to_go_on(instance: NovaInstance) -> str:
    """For an instance that has a host, and no domain there."""
    if instance.vm_state == "shelved":
        return f"openstack server shelve --offload {instance.id}"
    if instance.vm_state == "soft-delete":
        return f"openstack server restore {instance.id}"
    return f"openstack server reboot --hard {instance.id}"

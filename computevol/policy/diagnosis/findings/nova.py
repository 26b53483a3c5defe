"""Work of Nova's that never ended, and instances in the wrong place."""

from __future__ import annotations

from computevol.model import Remedy, replace
from computevol.model.corrections import ClearTask, EndMigration, MoveInstance
from computevol.policy import instances
from computevol.policy.diagnosis import advice
from computevol.policy.diagnosis.pair import Pair
from computevol.policy.diagnosis.problem import Problem, Table

KINDS = Table()


@KINDS.row(
    "stale-task",
    "stuck",
    "Nova began a task on the instance long ago, and refuses all else",
    "Reset the instance's state through Nova, and audit again.",
    from_afar=True,
)
def stale_task(pair: Pair) -> Problem | None:
    instance = pair.instance
    if instance is None or not (state := instances.stuck_in(instance)):
        return None
    misplaced = any(map(_has_stale_address, (pair, *pair.siblings)))
    if (
        misplaced
        and state == "deleting"
        and pair.from_afar
        and pair.host_is_up
    ):
        return Problem(f"it is {state}", age=instance.age)
    found = Problem(
        f"it is {state}",
        command=instances.command_to_reset(instance, may_delete=not misplaced),
        only_if="Nova is no longer at work on it",
        age=instance.age,
    )
    offloaded = instance.vm_state == "shelved_offloaded"
    if found.command:
        return found
    if offloaded and pair.guest.running:  # the unshelve had all but ended
        return replace(
            found, command=f"openstack server set --state active {instance.id}"
        )
    if offloaded and pair.instance_is_away and pair.host_is_up:
        return replace(found, host=instance.host)
    return replace(
        found,
        remedy=Remedy.CORRECT,
        corrections=(ClearTask(instance),),
        anywhere=not (offloaded and pair.host_is_up),
    )


def _has_stale_address(pair: Pair) -> bool:
    """In a delete, Nova disconnects whatever has the address in its row, which
    may be another volume by now. Only the host can tell."""
    row, instance = pair.row, pair.instance
    if not (row and instance and row.on_host.connection):
        return False
    named = [a for a in pair.attachments if a.id in row.attachment_ids]
    if named and all(each.host in (None, instance.host) for each in named):
        return False
    elsewhere = pair.from_afar or pair.instance_is_away
    return elsewhere or pair.snapshot.host.at(row.on_host.connection).connected


@KINDS.row(
    "guest-moved",
    "data",
    "a migration or an evacuation has brought the guest here, and Nova still "
    "names the old host, where it could start a second one",
    "repair, on the new host, corrects Nova's record.",
)
def guest_moved(pair: Pair) -> Problem | None:
    instance, domain, snapshot = pair.instance, pair.domain, pair.snapshot
    if not (pair.instance_is_away and instance and instance.migrations):
        return None
    move = instance.migrations[-1]
    here = {each.id for each in snapshot.attached_here}
    if not (
        (move.source, move.destination) == (instance.host, snapshot.host_name)
        and move.type in ("live-migration", "evacuation")
        and (domain and domain.persistent)
        and any(here & {*row.attachment_ids} for row in instance.mappings)
    ) or instance.host in snapshot.guests_elsewhere.get(instance.id, ()):
        return None
    down = instance.host in snapshot.compute_hosts.forced_down
    left = down or (move.type == "live-migration" and not move.restarted)
    if not domain.running and move.type == "evacuation":
        return None  # it has never run here
    status = instances.last_status(move.destination, move)
    found = advice.correct(
        f"that is {instance.host}; afterwards, check the instance's ports and "
        "its allocations in Placement",
        MoveInstance(move, status, instance),
    )
    if left and domain.running:
        return found
    return replace(
        found,
        only_if=f"{instance.host} does not run the guest",
        otherwise=advice.command("volume-detach", pair, "--here-only"),
    )


@KINDS.row(
    "stale-migration",
    "stuck",
    "a migration of the instance has died, and Nova's record of it is open",
    "repair closes the record, from any machine.",
    from_afar=True,
)
def stale_migration(pair: Pair) -> Problem | None:
    if not (pair.instance and pair.instance_is_novas):
        return None
    if not (dead := instances.open_migrations(pair.instance)):
        return None
    host = pair.instance.host
    found = advice.correct(
        f"it is {dead[-1].status}",
        *(EndMigration(m, instances.last_status(host, m)) for m in dead),
    )
    return replace(found, age=dead[-1].age, anywhere=not pair.host_is_up)


@KINDS.row(
    "stray-guest",
    "data",
    "a guest runs here with the volume, and Nova has the instance elsewhere",
    "Destroy the domain, or detach with --here-only.",
)
def stray_guest(pair: Pair) -> Problem | None:
    domain, instance = pair.domain, pair.instance
    runs = domain and (domain.running or domain.suspended)
    if not (instance and pair.instance_is_away and runs) or pair.is_copying:
        return None
    if not any(d in domain.live + domain.image for d in pair.disks if domain):
        return None
    detail = f"that is {instance.host or 'no host'}"
    if others := pair.snapshot.guests_elsewhere.get(instance.id):
        detail += f", and the guest runs on {', '.join(others)} too"
    if pair.disk_known_by_path:
        return advice.remove_domain(pair, detail)
    return Problem(
        f"{detail}; virsh destroy stops this one",
        command=advice.command("volume-detach", pair, "--here-only"),
        only_if="this is not the guest that is in use",
    )


@KINDS.row(
    "leftover",
    "stuck",
    "a move or a shelve has left an attachment or a disk on a host that the "
    "instance is not on",
    "repair, on that host, removes both. The instance keeps the volume.",
    from_afar=True,
)
def leftover(pair: Pair) -> Problem | None:
    if not pair.instance_is_novas or pair.snapshot.unread:
        return None
    if pair.mappings and not pair.from_nova:
        return None  # our own request comes first
    if pair.instance_is_away:
        if pair.is_copying:
            return None  # nothing is taken from it before that is aborted
        here = [each.id for each in pair.attachments if each.here]
        here += [each.target for each in pair.disks]
        detail = f"this host has {' and '.join(dict.fromkeys(here))}"
        if pair.disk_known_by_path:
            return advice.remove_domain(pair, detail)
        if not here:
            # Nova evacuates no instance to a host that has its domain.
            if pair.domain and pair.host_is_down and not _others_here(pair):
                return advice.remove_domain(pair, "this host has its domain")
            return None
        row_ids = pair.row.attachment_ids if pair.row else ()
        found = Problem(detail, Remedy.CLEAR)
        if any(each in here for each in row_ids):  # it needs a reservation
            found = advice.restore(pair, detail, Remedy.CLEAR)
        if pair.snapshot.host_name in pair.snapshot.compute_hosts.names:
            return found
        return replace(
            found, only_if="[DEFAULT] host is Nova's name for this host"
        )
    if pair.elsewhere and (pair.from_afar or pair.domain or not pair.row):
        return advice.other_host(pair, pair.elsewhere)
    return None


def _others_here(pair: Pair) -> bool:
    return any(
        other.disks or any(each.here for each in other.attachments)
        for other in pair.siblings
    )


@KINDS.row(
    "failed-build",
    "stuck",
    "the instance has never started, so Nova never will, and has a row for "
    "the volume",
    "repair releases the volume. If Nova made it for the instance, delete "
    "the instance.",
    from_afar=True,
)
def failed_build(pair: Pair) -> Problem | None:
    instance, row = pair.instance, pair.mapping
    if not (instance and row and pair.from_nova) or pair.guest.uses:
        return None
    if not instances.never_started(instance):
        return None
    if pair.elsewhere:
        return advice.other_host(pair, pair.elsewhere)
    own = pair.own_attachment
    if pair.from_afar and pair.host_is_up and own and own.connected:
        return None  # its guest may be running all the same
    if row.origin.source_type != "volume" and row.volume.delete_on_termination:
        return Problem(
            command=f"openstack server delete {instance.id}",
            only_if="the instance and the volumes made for it are to go",
            anywhere=True,
        )
    if pair.host_is_down:
        return advice.detach_fenced(pair, row.host)
    return Problem(remedy=Remedy.RELEASE, anywhere=instance.host is None)

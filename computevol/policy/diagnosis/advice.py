"""The ways out that several findings share."""

from __future__ import annotations

import shlex

from computevol.model import Attachment, NovaInstance, Remedy, replace
from computevol.model.corrections import CompleteAgain, Correction
from computevol.policy import instances, statuses
from computevol.policy.diagnosis.pair import Pair
from computevol.policy.diagnosis.problem import Problem

NOBODY_USES = "no other cell or service, such as Zun or cinder-backup, uses it"


def command(verb: str, pair: Pair, *flags: str) -> str:
    ids = (pair.instance_id, pair.volume_id)
    return " ".join(("computevol", verb, *ids, *flags))


def detach(pair: Pair, detail: str, *flags: str) -> Problem:
    """Only a person takes a disk from a running guest."""
    running = pair.disks or pair.guest.uses
    if disk := pair.disk_known_by_path:  # so we would refuse
        words = ["detach-disk", pair.instance_id, disk.target, "--persistent"]
        return Problem(
            f"{detail}; {disk.target} has the serial {disk.serial}",
            command=shlex.join(["virsh", *words]),
            only_if="the guest is to lose the disk",
        )
    return Problem(
        detail,
        command=command("volume-detach", pair, *flags),
        only_if="the running guest is to lose the disk" if running else "",
    )


def detach_one(pair: Pair, attachment: Attachment, detail: str) -> Problem:
    named = command("volume-detach", pair, "--attachment", attachment.id)
    return Problem(detail, command=named, anywhere=not attachment.connected)


def detach_fenced(pair: Pair, host: str, *flags: str) -> Problem:
    return Problem(
        f"{host} is forced down",
        command=command("volume-detach", pair, *flags, "--fenced", host),
        anywhere=True,
        fences=host,
    )


def correct(detail: str, *corrections: Correction) -> Problem:
    return Problem(detail, Remedy.CORRECT, corrections)


def restore(
    pair: Pair, detail: str = "", remedy: Remedy = Remedy.RESTORE
) -> Problem:
    """Cinder makes no attachment while the volume's status is wrong."""
    if remedy is Remedy.RESTORE and pair.reads_unknown_device:
        return stop(pair, detail)
    volume, listed = pair.volume, pair.all_attachments
    for each in pair.attachments if remedy is Remedy.CLEAR else ():
        if volume and each.connected and each.status != "attached":
            if each.here:
                continue  # the planner completes our own
            # Nor beside another host's that is half made.
            done = CompleteAgain(volume, "in-use", each.id)
            return Problem(detail, remedy, (done,))
    if not (volume and pair.wrong_status):
        return Problem(detail, remedy)
    return Problem(detail, remedy, (statuses.correction(volume, listed),))


def refresh(pair: Pair, detail: str = "") -> Problem:
    """A guest gets new connection info only while it is shut off."""
    domain = pair.guest.domain
    if domain and (domain.running or domain.suspended):
        return stop(pair, detail)
    found = restore(pair, detail, Remedy.REFRESH)
    if found.corrections:
        return found
    return replace(found, command=command("volume-refresh", pair))


def stop(pair: Pair, detail: str) -> Problem:
    return Problem(
        "; ".join(filter(None, (detail, "stop the guest, and audit again"))),
        command=command_to_stop(pair),
        only_if="the guest may be stopped",
    )


def command_to_stop(pair: Pair) -> str:
    novas = pair.instance and instances.can_stop(pair.instance)
    how = "openstack server stop" if novas else "virsh shutdown"
    return f"{how} {pair.instance_id}"


def remove_domain(pair: Pair, detail: str) -> Problem:
    """Of an instance that Nova has on another host."""
    verb = "destroy" if pair.domain and pair.domain.running else "undefine"
    return Problem(
        detail,
        command=f"virsh {verb} {pair.instance_id}",
        only_if="this is not the guest that is in use",
    )


def evacuate(instance: NovaInstance, detail: str) -> Problem:
    found = Problem(
        f"{detail}, and {instance.host} is forced down",
        command=f"openstack server evacuate {instance.id}",
        anywhere=True,
        comes_last=True,
    )
    if instance.vm_state in ("active", "stopped", "error"):
        return found
    return replace(
        found,
        command=f"openstack server set --state error {instance.id}",
        only_if=f"it is to be evacuated, and so no longer {instance.vm_state}",
    )


def other_host(pair: Pair, attachment: Attachment) -> Problem:
    """Only that host can tell whether a guest uses the attachment."""
    host, row = attachment.host, pair.row
    if host is None or host not in pair.snapshot.compute_hosts.forced_down:
        return Problem(
            f"attachment {attachment.id} is on another host, where the guest "
            "may be running; do not start it before that is settled",
            command=f"computevol repair {pair.instance_id} "
            f"--volume {pair.volume_id}",
            host=host or "the host that has it",
        )
    offloaded = pair.instance and instances.is_offloaded(pair.instance)
    if offloaded or not (row and attachment.id in row.attachment_ids):
        return detach_fenced(pair, host, "--attachment", attachment.id)
    if pair.guest.uses:
        return stop(pair, f"its attachment is on {host}, which is forced down")
    if pair.instance_deleted or not pair.host_is_up:
        return detach_fenced(pair, host)
    return Problem(
        f"its attachment is on {host}, which is forced down",
        command=command("volume-refresh", pair, "--fenced", host),
        fences=host,
    )

"""The findings, the worst first. The documentation's table is made of this."""

from __future__ import annotations

from typing import NamedTuple

RISKS = {
    "data": "the guest's data, or another tenant's, can be lost or read",
    "unknown": "a place could not be read, so anything may be wrong there",
    "stuck": "the volume cannot be used as it should be",
    "leak": "something is held that nobody uses",
}


class Kind(NamedTuple):
    risk: str
    meaning: str
    remedy: str


KINDS = {
    "two-guests": Kind(
        "data",
        "a single-attach volume is in two guests",
        "A person chooses which guest loses it, and detaches it there.",
    ),
    "unfinished-retype": Kind(
        "data",
        "Cinder's retype or migration of the volume has stopped after the "
        "guest was switched to the new volume",
        "A person decides. The message says which volume has the data.",
    ),
    "unfinished-swap": Kind(
        "data",
        "Nova's swap has stopped after the guest was switched to the new "
        "volume",
        "A person decides. The message says which volume has the data.",
    ),
    "guest-outlived-instance": Kind(
        "data",
        "Nova has deleted the instance, and its domain still has the volume",
        "Start nova-compute, or destroy the domain. repair leaves it.",
    ),
    "volume-gone": Kind(
        "data",
        "the mapping's volume no longer exists in Cinder",
        "repair cleans up, unless a running guest has the disk; then detach.",
    ),
    "attachment-gone": Kind(
        "data",
        "Cinder no longer has the mapping's attachment, and may give the "
        "volume to another guest",
        "repair makes the attachment again, unless the volume is held "
        "elsewhere; then detach.",
    ),
    "connection-mismatch": Kind(
        "data",
        "the store, the guest and Cinder do not agree on where the volume is",
        "Stop the guest, and refresh the volume.",
    ),
    "device-gone": Kind(
        "data",
        "the disk's path no longer leads to the volume on this host",
        "repair connects again and corrects the definition, once the guest "
        "is stopped.",
    ),
    "unmapped-disk": Kind(
        "data",
        "a guest has a Cinder disk for which there is no mapping",
        "repair rebuilds the mapping, and the attachment, if the disk's "
        "source is the volume's.",
    ),
    "orphan-device": Kind(
        "data",
        "the host has a device or a mount that no guest uses, whose address "
        "may go to another tenant's volume",
        "It may be another service's, so only a command that names it "
        "removes it.",
    ),
    "unreadable": Kind(
        "unknown",
        "one of the four places could not be read",
        "Mend what the message names, and audit again.",
    ),
    "interrupted": Kind(
        "stuck",
        "an operation was cut short, or a debt to Cinder is unpaid",
        "repair, or recover, finishes it.",
    ),
    "domain-gone": Kind(
        "stuck",
        "the mapping's domain no longer exists on this host",
        "repair releases the volume. It never deletes one.",
    ),
    "disk-gone": Kind(
        "stuck",
        "the domain no longer has the mapping's disk",
        "repair releases the volume.",
    ),
    "live-only": Kind(
        "stuck",
        "the disk is not in the saved definition, and goes at the next start",
        "repair adds it there.",
    ),
    "saved-only": Kind(
        "stuck",
        "the disk is in the saved definition, but not in the running guest",
        "repair plugs it in.",
    ),
    "volume-stuck": Kind(
        "stuck",
        "Cinder shows the volume as attaching, detaching or reserved, and "
        "nothing is under way",
        "repair completes a half-made attachment, and returns a volume that "
        "the guest has to in-use. If Cinder has no attachment, detach with "
        "--force.",
    ),
    "unmapped-attachment": Kind(
        "stuck",
        "Cinder has an attachment for which there is no mapping and no disk",
        "repair releases one that is connected to this host, if the instance "
        "is known here. Any other goes only by a detach that names it.",
    ),
    "duplicate-mapping": Kind(
        "stuck",
        "Nova has several rows for the volume, and a detach removes only one",
        "repair keeps one.",
    ),
    "stray-export": Kind(
        "leak",
        "an attach of Nova's failed at the array, which may still export the "
        "volume to the host",
        "Detach with --force.",
    ),
    "duplicate-attachment": Kind(
        "leak",
        "the instance has a second attachment of the volume, which will keep "
        "it reserved after a detach",
        "Detach with --attachment. A connected one goes with the volume.",
    ),
}

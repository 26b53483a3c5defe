"""Steps that read and change the domain."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from computevol import effects, ownership
from computevol.model import Disk, DiskSpec, Domain, Goal, GuestView, Row
from computevol.model.errors import Conflict, NotFound, Waiting
from computevol.policy import naming

if TYPE_CHECKING:
    from computevol.runner import Run

_WAIT_SECONDS = 2.0


def spec(
    row: Row, domain: Domain | None, like: Disk | None = None
) -> DiskSpec:
    """``like`` is the disk as the domain's other definition has it."""
    assert row.connection and row.device and row.alias and row.serial
    target = row.swap_target or naming.target(row.device_name or "")
    bootable = row.boot_index is not None and row.boot_index >= 0
    return DiskSpec(
        source=row.device.source,
        target=target,
        bus=row.disk_bus,
        alias=row.alias,
        serial=row.serial,
        read_only=row.read_only
        or row.write_protected
        or row.connection.data.get("access_mode") == "ro",
        shareable=row.multiattach,
        boot_order=(row.boot_index or 0) + 1 if bootable else None,
        address=row.address or naming.address(target, row.disk_bus, domain),
        secret=row.secret,
        device=row.device_type,
        template=row.disk_xml or (like.xml if like else None),
        connection=row.connection,
    )


def _guest(run: Run) -> GuestView:
    assert run.seen.guest is not None
    return run.seen.guest


def _disk(disk: Disk | None) -> Disk:
    assert disk is not None
    return disk


def _changed(run: Run) -> None:
    run.seen = run.seen.but(guest=None, closed=False)


def look(run: Run) -> None:
    domain = run.parts.guest.look(run.row.instance_id)
    guest = ownership.view(run.parts.host, run.row, domain)
    closed = run.seen.closed and not guest.live
    run.seen = run.seen.but(guest=guest, closed=closed)
    if run.row.unused and guest.has_disk:
        run.row = run.row.but(unused=False)


def review(run: Run) -> None:
    """Judge the same domain again, now that our source is better known."""
    if guest := run.seen.guest:
        guest = ownership.view(run.parts.host, run.row, guest.domain)
        run.seen = run.seen.but(guest=guest)


def unlock(run: Run) -> None:
    row, parts = run.row, run.parts
    if row.secret and parts.guest.find_secret(row.volume_id) == row.secret:
        return
    encryption = parts.cinder.encryption(run.job.call, row.volume_id)
    passphrase = parts.keys.passphrase(run.job.call, encryption)
    assert row.device is not None
    if not spec(row, None).read_only:
        parts.host.format_blank(row.device, encryption, passphrase)
    run.row = row.but(secret=parts.guest.set_secret(row.volume_id, passphrase))
    guest = _guest(run)
    # The definition must name the secret that libvirt has now.
    if guest.saved and guest.saved.secret != run.row.secret:
        undefine(run)


def plug(run: Run) -> None:
    guest = _guest(run)
    wanted = dataclasses.replace(
        spec(run.row, guest.domain, guest.saved), boot_order=None
    )
    run.parts.guest.plug(run.row.instance_id, wanted)
    if guest.domain and guest.domain.persistent and not guest.saved:
        # The look that follows the define checks both.
        run.seen = effects.with_guest(run.seen, live=Disk(target=""))
    else:
        _changed(run)


def define(run: Run) -> None:
    guest = _guest(run)
    wanted = spec(run.row, guest.domain, guest.live)
    run.parts.guest.define(run.row.instance_id, wanted)
    _changed(run)  # it may have been started meanwhile, without the disk


def undefine(run: Run) -> None:
    guest = _guest(run)
    disk = _disk(guest.saved)
    if run.row.goal in (Goal.CONNECTED, Goal.ATTACHED):
        # It is to be put back.
        run.row = run.row.but(
            goal=Goal.ATTACHED, address=disk.address, disk_xml=disk.xml
        )
        run.write()
    run.parts.guest.undefine(run.row.instance_id, disk)
    if guest.live and not run.row.adopted:
        run.seen = effects.with_guest(run.seen, saved=None)
    else:
        _changed(run)  # it may have been started meanwhile, with the disk


def _time_to_ask(waits: int) -> bool:
    """After 0, 2, 4, 8 and 16 s, and then every 16 s.

    A guest that is booting loses a request, so it is sent again. But one that
    arrives just as the disk goes can crash libvirtd 9.0, so it is sent seldom,
    and not at 5 to 7 s, when native PCIe hot-plug lets go.
    """
    return waits in (1, 2, 4) or waits % 8 == 0


def unplug(run: Run) -> None:
    disk = _disk(_guest(run).live)
    run.job.unshare()
    run.forget_shared()
    run.seen = run.seen.but(closed=False)
    wait = min(run.job.remaining(), _WAIT_SECONDS)
    ask = _time_to_ask(run.vain_waits)
    if run.parts.guest.unplug(run.row.instance_id, disk, wait, ask):
        if run.row.adopted:
            _changed(run)  # somebody else may have plugged it twice
        else:
            run.seen = effects.with_guest(run.seen, live=None).but(closed=True)
        return
    look(run)
    guest = _guest(run)
    if guest.live:
        run.vain_waits += 1
        if guest.domain and guest.domain.persistent and not guest.saved:
            run.row = run.row.but(left_definition=True)
        raise Waiting(
            f"waiting for the guest to let go of {disk.target}; it cannot "
            "while it is paused, hung or booting",
            delay=0,
        )


def confirm_closed(run: Run) -> None:
    run.parts.guest.confirm_closed(run.row.instance_id)
    look(run)  # a plug that a killed process sent has ended by now, too


def await_release(run: Run) -> None:
    guest = _guest(run)
    if guest.image:
        raise Waiting(
            "the guest's saved image holds the disk; start the guest, or "
            "drop the image with virsh managedsave-remove"
        )
    raise Conflict(_intrusion(guest))


def _intrusion(guest: GuestView) -> str:
    disk = _disk(guest.intruder)
    if disk.backing:
        return (
            f"the guest's disk {disk.target} is a snapshot on top of this "
            "volume; merge it first, with virsh blockcommit --active --pivot"
        )
    return (
        f"the guest's disk {disk.target} reads this volume, but has neither "
        "its serial nor its alias; remove that disk by hand"
    )


def refuse(run: Run) -> None:
    row, guest = run.row, _guest(run)
    if guest.domain is None:
        raise NotFound(
            f"there is no domain {row.instance_id} on this host; define it, "
            "or run volume-detach"
        )
    if guest.intruder in guest.domain.live:
        raise Conflict(_intrusion(guest))
    if not row.replaces:
        raise Conflict(
            "the guest has a saved image, which would come back without the "
            "disk; start the guest first"
        )
    if guest.original is None:
        raise Conflict(
            f"the guest is not running with volume {row.replaces}; start it, "
            "and swap again"
        )
    raise Conflict(
        "libvirt dropped the copy, as it does on an I/O error or for a "
        "volume of another size; the guest still has the old volume"
    )


def copy(run: Run) -> None:
    guest = _guest(run)
    wanted = spec(run.row, guest.domain)
    run.parts.guest.copy(run.row.instance_id, _disk(guest.original), wanted)
    run.seen = run.seen.but(guest=None, copied=True)


def await_copy(run: Run) -> None:
    disk = _disk(_guest(run).copying)
    # The copy can take hours, in which Cinder need not be read again.
    while True:
        done = run.parts.guest.copied(run.row.instance_id, disk)
        waiting = Waiting(f"copying {disk.target}: {int(done * 100)}%")
        if done >= 1 or not run.job.pause(waiting, 3):
            raise waiting


def pivot(run: Run) -> None:
    disk = _disk(_guest(run).copying)
    run.parts.guest.end_copy(run.row.instance_id, disk, pivot=True)
    _changed(run)


def abort_copy(run: Run) -> None:
    disk = _disk(_guest(run).copying)
    run.parts.guest.end_copy(run.row.instance_id, disk, pivot=False)
    _changed(run)

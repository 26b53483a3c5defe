"""Steps that read and change the domain."""

from __future__ import annotations

from computevol.engine import gather
from computevol.engine.run import Run
from computevol.engine.steps.action import Action
from computevol.model import (
    Disk,
    GuestView,
    Mapping,
    Observation,
    Step,
    replace,
)
from computevol.model.errors import Waiting
from computevol.policy import disks, transitions
from computevol.policy.transitions import Change

_WAIT_SECONDS = 2.0
# Stands for a disk that has not been read back.
_DISK = Disk(target="", mirror_ready=True)


def _guest(seen: Observation) -> GuestView:
    assert seen.guest is not None
    return seen.guest


def _disk(disk: Disk | None) -> Disk:
    assert disk is not None
    return disk


def _look(run: Run) -> None:
    domain = gather.look(run.job, run.mapping.instance_id)
    guest = gather.view(run.job, run.mapping, domain)
    closed = run.seen.closed and not guest.live
    run.seen = replace(run.seen, guest=guest, closed=closed)
    if guest.has_disk:
        run.mapping = run.mapping.in_use()


def _look_again(run: Run) -> None:
    run.seen = replace(run.seen, guest=None, closed=False)


class LookAtGuest(Action):
    step = Step.LOOK_AT_GUEST

    def take(self, run: Run) -> None:
        _look(run)


class OnQemu(Action):
    """A step that hangs if the guest's QEMU does."""

    holds_backend = False


class Unlock(Action):
    step = Step.UNLOCK
    locks_export = True

    def take(self, run: Run) -> None:
        mapping, volume_id = run.mapping, run.mapping.volume_id
        known = mapping.disk.secret
        if known and run.guest.find_secret(volume_id) == known:
            return
        encryption = run.cinder.encryption(run.call, volume_id)
        passphrase = run.job.parts.keys.passphrase(run.call, encryption)
        assert mapping.on_host.device is not None
        if not disks.spec(mapping).read_only:
            run.host.format_blank(
                mapping.on_host.device, encryption, passphrase
            )
        secret = run.guest.set_secret(volume_id, passphrase)
        run.mapping = replace(
            mapping, disk=replace(mapping.disk, secret=secret)
        )

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        return mapping, replace(seen, unlocked=True)


class Plug(OnQemu):
    step = Step.PLUG

    def take(self, run: Run) -> None:
        guest = _guest(run.seen)
        wanted = disks.spec(run.mapping, guest.domain, guest.saved)
        run.guest.plug(
            run.mapping.instance_id, replace(wanted, boot_order=None)
        )
        if guest.definition_lacks_disk:
            self.rehearse(run)  # the look that follows DEFINE checks both
        else:
            _look_again(run)

    def expects(self, mapping: Mapping, seen: Observation) -> Change:
        return mapping, replace(seen, guest=replace(_guest(seen), live=_DISK))


class Define(OnQemu):
    step = Step.DEFINE

    def take(self, run: Run) -> None:
        guest = _guest(run.seen)
        run.mapping = transitions.as_the_guest_reads_it(run.mapping, guest)
        wanted = disks.spec(run.mapping, guest.domain, guest.live)
        run.guest.define(run.mapping.instance_id, wanted)
        # It may have been started meanwhile, without the disk.
        _look_again(run)

    def expects(self, mapping: Mapping, seen: Observation) -> Change:
        saved = replace(_DISK, secret=mapping.disk.secret)
        return mapping, replace(seen, guest=replace(_guest(seen), saved=saved))


class Undefine(OnQemu):
    step = Step.UNDEFINE

    def take(self, run: Run) -> None:
        guest = _guest(run.seen)
        run.mapping = transitions.to_put_back(run.mapping, _disk(guest.saved))
        run.write()
        run.guest.undefine(run.mapping.instance_id, _disk(guest.saved))
        if guest.live and not run.mapping.adopted:
            self.rehearse(run)
        else:
            # It may have been started meanwhile, with the disk.
            _look_again(run)

    def expects(self, mapping: Mapping, seen: Observation) -> Change:
        return mapping, replace(seen, guest=replace(_guest(seen), saved=None))


class Unplug(OnQemu):
    step = Step.UNPLUG

    def take(self, run: Run) -> None:
        disk = _disk(_guest(run.seen).live)
        run.job.unlock_export()
        run.seen = replace(run.seen.without_lock(), closed=False)
        wait = min(run.job.remaining(), _WAIT_SECONDS)
        ask = self._must_ask(run)
        if not run.guest.unplug(run.mapping.instance_id, disk, wait, ask):
            if ask:
                asked_at = run.job.parts.clock.time() - wait
                run.mapping = transitions.unplug_asked(run.mapping, asked_at)
            self._check_again(run, disk)
        elif run.mapping.adopted:
            _look_again(run)  # somebody else may have plugged it twice
        else:
            self.rehearse(run)
            run.seen = replace(run.seen, closed=True)

    def _must_ask(self, run: Run) -> bool:
        mapping, now = run.mapping, run.job.parts.clock.time()
        if not disks.unplug_may_be_lost(mapping, now):
            return False
        if mapping.disk.unplug_asked_at is None:
            return True
        if not run.guest.is_paused(mapping.instance_id):
            return True
        # The request is kept until the guest runs again.
        run.mapping = transitions.unplug_asked(mapping, now)
        return False

    def _check_again(self, run: Run, disk: Disk) -> None:
        _look(run)
        if _guest(run.seen).live:
            run.mapping = transitions.kept_waiting(run.mapping, run.seen)
            raise Waiting(
                f"waiting for the guest to let go of {disk.target}; it cannot "
                "while it is paused, hung or booting",
                delay=0,
            )

    def expects(self, mapping: Mapping, seen: Observation) -> Change:
        return mapping, replace(seen, guest=replace(_guest(seen), live=None))

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        return mapping, replace(seen, had_disk=True)


class ConfirmClosed(OnQemu):
    step = Step.CONFIRM_CLOSED

    def take(self, run: Run) -> None:
        run.guest.confirm_closed(run.mapping.instance_id)
        _look(run)  # a plug that a killed process sent has ended by now, too

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        return mapping, replace(seen, closed=True)


class Copy(OnQemu):
    step = Step.COPY

    def take(self, run: Run) -> None:
        guest = _guest(run.seen)
        instance_id, original = run.mapping.instance_id, _disk(guest.original)
        on_host, total = run.mapping.on_host, None
        capacity = run.guest.capacity(instance_id, original)
        measure = disks.may_need_slice(run.mapping, capacity)
        if measure and on_host.connection and on_host.device:
            total = run.host.extend(on_host.connection, on_host.device)
        size = disks.slice_for_copy(run.mapping, capacity, total)
        disk = replace(run.mapping.disk, sliced=size is not None)
        run.mapping = replace(run.mapping, disk=disk)
        run.write()
        wanted = replace(disks.spec(run.mapping, guest.domain), slice=size)
        run.guest.copy(instance_id, original, wanted)
        run.job.progress(
            f"copying {original.target}: 0%", done=0, total=capacity
        )
        run.seen = replace(run.seen, guest=None, copied=True)

    def expects(self, mapping: Mapping, seen: Observation) -> Change:
        return mapping, replace(
            seen, guest=replace(_guest(seen), copying=_DISK)
        )


class AwaitCopy(Copy):
    step = Step.AWAIT_COPY

    def take(self, run: Run) -> None:
        disk = _disk(_guest(run.seen).copying)
        # The copy can take hours, in which Cinder need not be read again.
        while True:
            counted = run.guest.copied(run.mapping.instance_id, disk)
            done, total = counted or (1, 1)
            share = 100 * done // max(total, 1)
            waiting = Waiting(f"copying {disk.target}: {share}%")
            if counted:
                run.job.progress(str(waiting), done=done, total=total)
            if share >= 100 or not run.job.pause(waiting, 3):
                raise waiting


class RecordCopy(OnQemu):
    """It is written at once: if the host dies, nothing else will say."""

    step = Step.RECORD_COPY
    needs_record = False

    def take(self, run: Run) -> None:
        self.rehearse(run)
        run.write()

    def expects(self, mapping: Mapping, seen: Observation) -> Change:
        whole = transitions.copy_is_whole(mapping, _guest(seen))
        return replace(mapping, swap=replace(mapping.swap, copied=whole)), seen


class Pivot(OnQemu):
    step = Step.PIVOT

    def take(self, run: Run) -> None:
        disk = _disk(_guest(run.seen).copying)
        run.guest.end_copy(run.mapping.instance_id, disk, pivot=True)
        _look_again(run)

    def expects(self, mapping: Mapping, seen: Observation) -> Change:
        guest = replace(_guest(seen), copying=None, live=_DISK)
        return mapping, replace(seen, guest=guest)


class AbortCopy(OnQemu):
    step = Step.ABORT_COPY

    def take(self, run: Run) -> None:
        disk = _disk(_guest(run.seen).copying)
        run.guest.end_copy(run.mapping.instance_id, disk, pivot=False)
        _look_again(run)

    def expects(self, mapping: Mapping, seen: Observation) -> Change:
        return mapping, replace(
            seen, guest=replace(_guest(seen), copying=None)
        )

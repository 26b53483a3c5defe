"""VolumeManager: the library's front door."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from computevol.engine import closing
from computevol.engine.dispatch import Dispatch, Work
from computevol.engine.operations import (
    attach,
    change,
    detach,
    instance,
    moves,
    recover,
    swap,
)
from computevol.model import (
    NOBODY,
    BlockDeviceMapping,
    Event,
    Finding,
    Goal,
    NewVolume,
    Result,
)
from computevol.model.explanation import Explanation
from computevol.policy.admission import arguments
from computevol.policy.admission.attach import AttachRequest
from computevol.policy.admission.detach import DetachRequest
from computevol.ports import Parts

Manager = TypeVar("Manager", bound="VolumeManager")
_TIMEOUT = 60.0


class VolumeManager:
    """Attaches and detaches the volumes of one compute host.

    It is safe to share between threads, and beside other processes on the
    host. Make one with :meth:`from_config`.

    ``instance_id`` is a domain's UUID, or the name of one that exists. Every
    change takes ``timeout`` (the seconds to wait and retry; 0 asks once, None
    has no limit), ``auth`` (the end user's keystoneauth plugin),
    ``request_id`` and ``cancel`` (an event that stops the call when it is
    set). Whatever hangs, a call returns within 3 seconds of its timeout or of
    being cancelled; one that asks once, within 31 seconds.
    """

    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    @classmethod
    def from_config(
        cls: type[Manager],
        config_files: Sequence[str | os.PathLike[str]] | None = None,
        *,
        config_dirs: Sequence[str | os.PathLike[str]] = (),
        session: Any = None,
        engine: Any = None,
        libvirt_connection: Any = None,
        on_event: Callable[[Event], None] | None = None,
        adjust_disk: Callable[[str, BlockDeviceMapping], str] | None = None,
    ) -> Manager:
        """Read the configuration. Nothing is reached until it is needed.

        :param config_files: later ones win. By default, ``computevol.conf``
            from the usual folders.
        :param session: a keystoneauth session, in place of ``[cinder]``'s.
        :param engine: an SQLAlchemy engine, in place of ``[store]``'s.
        :param libvirt_connection: an open connection, or a function that
            returns the current one, which survives a restart of libvirtd.
        :param on_event: called with each :class:`Event`, in the job's thread.
        :param adjust_disk: is given each new ``<disk>`` element and its
            mapping, and returns the element to use.
        """
        from computevol.config import assembly
        from computevol.config import files as config

        conf = config.load(config_files, config_dirs)
        return cls(
            assembly.build(
                conf,
                session,
                engine,
                libvirt_connection,
                on_event,
                adjust_disk,
            )
        )

    def close(self) -> None:
        """Cancel the calls that are running, and close what the manager
        opened, within 3 seconds. What was handed in stays open."""
        closing.close(self._parts)

    def __enter__(self: Manager) -> Manager:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def host(self) -> str:
        """This host's name."""
        return self._parts.host_name

    def reserve(
        self,
        instance_id: str,
        volume_id: str | NewVolume,
        *,
        device: str | None = None,
        bus: str | None = None,
        read_only: bool | None = None,
        tag: str | None = None,
        delete_on_termination: bool | None = None,
        boot_index: int | None = None,
        availability_zone: str | None = None,
        moving_from: str | BlockDeviceMapping | None = None,
        fenced: str | None = None,
        timeout: float | None = _TIMEOUT,
        auth: Any = None,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
        device_type: str | None = None,
    ) -> Result:
        """Hold a volume in Cinder, for an instance that need not exist yet.

        A :class:`NewVolume` is created first. The options are those of
        :meth:`attach`.
        """
        return self._attach("reserve", Goal.RESERVED, **_given(locals()))

    def connect(
        self,
        instance_id: str,
        volume_id: str | NewVolume,
        *,
        device: str | None = None,
        bus: str | None = None,
        read_only: bool | None = None,
        tag: str | None = None,
        delete_on_termination: bool | None = None,
        boot_index: int | None = None,
        availability_zone: str | None = None,
        moving_from: str | BlockDeviceMapping | None = None,
        fenced: str | None = None,
        timeout: float | None = _TIMEOUT,
        auth: Any = None,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
        device_type: str | None = None,
    ) -> Result:
        """Connect the host, and give the ``disk_xml`` for a domain to come.

        The options are those of :meth:`attach`.
        """
        return self._attach("connect", Goal.CONNECTED, **_given(locals()))

    def attach(
        self,
        instance_id: str,
        volume_id: str | NewVolume,
        *,
        device: str | None = None,
        bus: str | None = None,
        read_only: bool | None = None,
        tag: str | None = None,
        delete_on_termination: bool | None = None,
        boot_index: int | None = None,
        availability_zone: str | None = None,
        moving_from: str | BlockDeviceMapping | None = None,
        fenced: str | None = None,
        timeout: float | None = _TIMEOUT,
        auth: Any = None,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
        device_type: str | None = None,
    ) -> Result:
        """Give the guest the disk, or adopt the one that it came with.

        An option that is left out stays as it was recorded. One that differs
        from an earlier ``attach`` or ``connect`` is a :class:`Conflict`.

        :param device: such as ``/dev/vdb``; by default the lowest free name.
        :param bus: ``virtio`` (the default) or ``scsi``; or ``sata``, for a
            guest that is shut off.
        :param device_type: ``disk`` (the default), ``cdrom`` or ``lun``. The
            last two are on the ``scsi`` bus by default.
        :param boot_index: 0 for the root disk, then 1, 2...
        :param availability_zone: the instance's, for ``cross_az_attach``.
        :param moving_from: the host that the instance comes from, or its
            mapping there, whose options are then kept.
        :param fenced: that host, if it is down for certain. Its attachment
            is deleted.
        """
        return self._attach("attach", Goal.ATTACHED, **_given(locals()))

    def _attach(
        self,
        operation: str,
        goal: Goal,
        *,
        instance_id: str,
        volume_id: str | NewVolume,
        availability_zone: str | None,
        moving_from: object,
        fenced: object,
        timeout: object,
        auth: Any,
        request_id: object,
        cancel: threading.Event | None,
        **given: Any,
    ) -> Result:
        call = Dispatch(
            self._parts, operation, timeout, auth, request_id, cancel
        )
        options = arguments.options(**given)
        instance_id = call.instance(instance_id)
        volume, new = arguments.volume(instance_id, volume_id)
        move = arguments.move(
            moving_from, fenced, self.host, (instance_id, volume), new
        )
        zone = arguments.optional_text(availability_zone or None, "zone")
        asked = AttachRequest(goal, options, zone, new, move)
        return call.one(instance_id, volume, partial(attach.attach, asked))

    def attach_many(
        self,
        instance_id: str,
        volume_ids: Iterable[str],
        *,
        device: str | None = None,
        bus: str | None = None,
        read_only: bool | None = None,
        tag: str | None = None,
        delete_on_termination: bool | None = None,
        availability_zone: str | None = None,
        timeout: float | None = _TIMEOUT,
        auth: Any = None,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
        device_type: str | None = None,
    ) -> list[Result]:
        """Attach side by side, with device names in the order asked.

        A volume's failure is in its result. ``device`` suits one volume only.
        """
        call = Dispatch(
            self._parts, "attach", timeout, auth, request_id, cancel
        )
        ids = arguments.volumes(volume_ids, device=device)
        options = arguments.options(
            device=device,
            bus=bus,
            read_only=read_only,
            tag=tag,
            delete_on_termination=delete_on_termination,
            device_type=device_type,
        )
        instance_id = call.instance(instance_id)
        zone = arguments.optional_text(availability_zone or None, "zone")
        asked = AttachRequest(Goal.ATTACHED, options, zone)
        asked = attach.with_names(call.job(instance_id), asked, ids)
        return call.many(instance_id, ids, partial(attach.attach, asked))

    def detach(
        self,
        instance_id: str,
        volume_id: str,
        *,
        attachment_id: str | None = None,
        force: bool = False,
        fenced: str | None = None,
        forget: bool = False,
        dry_run: bool = False,
        timeout: float | None = _TIMEOUT,
        auth: Any = None,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
        here_only: bool = False,
    ) -> Result:
        """Take the volume from the guest, the host and Cinder, in that order.

        It returns ``release-pending`` when only Cinder's release is owed.

        :param attachment_id: touch nothing unless this is the attachment.
        :param force: also do what needs an administrator. It never takes a
            device from under a guest.
        :param fenced: a host that is down for certain, whose attachment of
            this instance is deleted too.
        :param forget: drop a pending release if Cinder cannot be told.
        :param dry_run: change nothing; the result's message has the steps.
        :param here_only: for an instance that Nova has on another host, take
            only what this host has, even from a guest that runs here.
        """
        call = Dispatch(
            self._parts, "detach", timeout, auth, request_id, cancel,
            dry_run=dry_run, force=force,
        )  # fmt: skip
        work = self._detach(attachment_id, force, fenced, forget, here_only)
        return call.one(instance_id, volume_id, work)

    def detach_many(
        self,
        instance_id: str,
        volume_ids: Iterable[str],
        *,
        attachment_id: str | None = None,
        force: bool = False,
        fenced: str | None = None,
        forget: bool = False,
        dry_run: bool = False,
        timeout: float | None = _TIMEOUT,
        auth: Any = None,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
        here_only: bool = False,
    ) -> list[Result]:
        """Ask the guest for all the disks at once.

        A volume's failure is in its result. ``attachment_id`` suits one
        volume only.
        """
        call = Dispatch(
            self._parts, "detach", timeout, auth, request_id, cancel,
            dry_run=dry_run, force=force,
        )  # fmt: skip
        work = self._detach(attachment_id, force, fenced, forget, here_only)
        ids = arguments.volumes(volume_ids, attachment_id=attachment_id)
        return call.many(call.instance(instance_id), ids, work)

    def _detach(
        self,
        attachment_id: object,
        force: bool,
        fenced: object,
        forget: bool,
        here_only: bool,
    ) -> Work:
        named = arguments.optional_id(attachment_id, "attachment")
        other = arguments.other_host(fenced, self.host)
        return partial(
            detach.detach,
            DetachRequest(named, force, other, forget, here_only),
        )

    def disconnect(
        self,
        instance_id: str,
        volume_id: str,
        *,
        timeout: float | None = _TIMEOUT,
        auth: Any = None,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
    ) -> Result:
        """Let go of the guest and the host. The volume stays reserved."""
        call = Dispatch(
            self._parts, "disconnect", timeout, auth, request_id, cancel
        )
        return call.one(instance_id, volume_id, detach.disconnect)

    def extend(
        self,
        instance_id: str,
        volume_id: str,
        *,
        timeout: float | None = _TIMEOUT,
        auth: Any = None,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
    ) -> Result:
        """Show the guest the size to which Cinder has grown the volume."""
        call = Dispatch(
            self._parts, "extend", timeout, auth, request_id, cancel
        )
        return call.one(instance_id, volume_id, change.extend)

    def update(
        self,
        instance_id: str,
        volume_id: str,
        *,
        delete_on_termination: bool,
        timeout: float | None = _TIMEOUT,
        auth: Any = None,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
    ) -> Result:
        """Change whether :meth:`teardown` deletes the volume."""
        call = Dispatch(
            self._parts, "update", timeout, auth, request_id, cancel
        )
        flag = arguments.flag(delete_on_termination, "delete_on_termination")
        return call.one(instance_id, volume_id, partial(change.update, flag))

    def refresh(
        self,
        instance_id: str,
        volume_id: str,
        *,
        timeout: float | None = _TIMEOUT,
        auth: Any = None,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
        fenced: str | None = None,
    ) -> Result:
        """Get new connection info for a guest that is shut off.

        :param fenced: a host on which the guest is certain not to run, and
            whose attachment of this instance is deleted.
        """
        call = Dispatch(
            self._parts, "refresh", timeout, auth, request_id, cancel
        )
        other = arguments.other_host(fenced, self.host)
        return call.one(instance_id, volume_id, partial(change.refresh, other))

    def swap(
        self,
        instance_id: str,
        old_volume_id: str,
        new_volume_id: str,
        *,
        complete_migration: bool = False,
        timeout: float | None = None,
        auth: Any = None,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
    ) -> Result:
        """Copy a live disk to another volume, and switch the guest to it.

        :param complete_migration: Cinder asked for the swap, and is told how
            it ended. The new storage then goes by the old volume's id.
        """
        call = Dispatch(self._parts, "swap", timeout, auth, request_id, cancel)
        old, new = arguments.swap(old_volume_id, new_volume_id)
        work = partial(swap.swap, old, complete_migration)
        return call.one(instance_id, new, work)

    def connect_all(
        self,
        instance_id: str,
        *,
        timeout: float | None = _TIMEOUT,
        auth: Any = None,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
    ) -> list[Result]:
        """Make the instance's volumes ready for a domain, side by side.

        There is a result for each volume that it has, with its ``disk_xml``.
        A detach that is pending is finished, and has no result.
        """
        call = Dispatch(
            self._parts, "connect_all", timeout, auth, request_id, cancel
        )
        return instance.bring(call, call.instance(instance_id), Goal.CONNECTED)

    def attach_all(
        self,
        instance_id: str,
        *,
        timeout: float | None = _TIMEOUT,
        auth: Any = None,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
    ) -> list[Result]:
        """Give the guest all of the instance's volumes, or adopt the disks
        that it came with."""
        call = Dispatch(
            self._parts, "attach_all", timeout, auth, request_id, cancel
        )
        return instance.bring(call, call.instance(instance_id), Goal.ATTACHED)

    def shelve(
        self,
        instance_id: str,
        *,
        timeout: float | None = _TIMEOUT,
        auth: Any = None,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
    ) -> list[Result]:
        """Let go of the host for an instance whose domain is gone. Its volumes
        stay reserved, until :meth:`connect_all` or a move."""
        call = Dispatch(
            self._parts, "shelve", timeout, auth, request_id, cancel
        )
        return instance.bring(call, call.instance(instance_id), Goal.RESERVED)

    def begin_move(
        self,
        instance_id: str,
        destination: str,
        *,
        timeout: float | None = _TIMEOUT,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
    ) -> dict[str, Any]:
        """On the source: record a move, and give its hand-over.

        Pending requests are finished first, or it raises. An instance with no
        domain is shelved. Until the move ends, other changes are refused.
        """
        call = Dispatch(
            self._parts, "begin_move", timeout, None, request_id, cancel
        )
        there = arguments.text(destination, "host's name")
        arguments.other_host(there, self.host)
        return moves.begin(call, call.instance(instance_id), there).to_dict()

    def handover(
        self,
        instance_id: str,
        *,
        host: str | None = None,
        timeout: float | None = 0,
    ) -> dict[str, Any]:
        """A hand-over for an evacuation. It begins no move.

        :param host: the instance's, if that is another with the same store.
        """
        call = Dispatch(self._parts, "handover", timeout)
        source = arguments.optional_text(host, "host's name") or self.host
        job = call.job(call.instance(instance_id))
        return moves.handover(job, source).to_dict()

    def prepare_move(
        self,
        handover: Mapping[str, Any],
        *,
        fenced: bool = False,
        timeout: float | None = _TIMEOUT,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
    ) -> list[Result]:
        """On the destination: connect the volumes, for their ``disk_xml``.

        Go on only if no result has an error.

        :param fenced: the source is down for certain. Its attachments are
            deleted, and its pending detaches and swaps are ended.
        """
        call = Dispatch(
            self._parts, "prepare_move", timeout, None, request_id, cancel
        )
        fenced = arguments.flag(fenced, "fenced")
        return moves.prepare(call, arguments.handover(handover), fenced=fenced)

    def finish_move(
        self,
        handover: Mapping[str, Any] | str,
        *,
        timeout: float | None = _TIMEOUT,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
    ) -> list[Result]:
        """On each host, the destination first: the instance lives there now.

        :param handover: or the instance's id, for whichever move is open.
        """
        call = Dispatch(
            self._parts, "finish_move", timeout, None, request_id, cancel
        )
        return moves.end(call, handover, finish=True)

    def abort_move(
        self,
        handover: Mapping[str, Any] | str,
        *,
        timeout: float | None = _TIMEOUT,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
    ) -> list[Result]:
        """On each host, the destination first: the instance stays where it
        was. An evacuation leaves it shelved on the destination."""
        call = Dispatch(
            self._parts, "abort_move", timeout, None, request_id, cancel
        )
        return moves.end(call, handover, finish=False)

    def reconnect(
        self,
        instance_id: str | None = None,
        *,
        timeout: float | None = _TIMEOUT,
        auth: Any = None,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
    ) -> list[Result]:
        """After a host reboot, make the instance's volumes fit to start.

        Start a guest only if none of its results has an error.

        :param instance_id: by default, every instance, side by side.
        """
        call = Dispatch(
            self._parts, "reconnect", timeout, auth, request_id, cancel
        )
        job = call.job(call.scope(instance_id, None)[0] or "")
        work = partial(change.reconnect, change.attached_here(job))
        return call.each_mapping(change.to_reconnect(job), work)

    def teardown(
        self,
        instance_id: str,
        *,
        failed_build: bool = False,
        dry_run: bool = False,
        timeout: float | None = _TIMEOUT,
        auth: Any = None,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
    ) -> list[Result]:
        """Release all the volumes of an instance whose domain is gone.

        Those with ``delete_on_termination`` are deleted, unless they have
        another attachment.

        :param failed_build: also delete each volume that a
            :class:`NewVolume` made.
        """
        call = Dispatch(
            self._parts, "teardown", timeout, auth, request_id, cancel,
            dry_run=dry_run,
        )  # fmt: skip
        job = call.job(call.instance(instance_id))
        work = partial(detach.teardown, failed_build)
        return call.each_mapping(detach.to_tear_down(job), work)

    def disconnect_orphan(
        self,
        path: str,
        *,
        dry_run: bool = False,
        timeout: float | None = _TIMEOUT,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
    ) -> Result:
        """Remove a device or a mount that :meth:`audit` calls an orphan.

        Only the caller can know that no other service uses it.
        """
        from computevol.engine.operations import orphans

        call = Dispatch(
            self._parts, "disconnect_orphan", timeout, None, request_id,
            cancel, dry_run=dry_run,
        )  # fmt: skip
        work = partial(orphans.disconnect, arguments.text(path, "path"))
        return call.one(NOBODY, NOBODY, work)

    def recover(
        self,
        *,
        timeout: float | None = _TIMEOUT,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
    ) -> list[Result]:
        """Finish every interrupted request on this host.

        There is a result for each mapping that had something to finish.
        """
        call = Dispatch(
            self._parts, "recover", timeout, None, request_id, cancel
        )
        return recover.finish(call, recover.to_finish(call.job()))

    def mappings(
        self,
        instance_id: str | None = None,
        *,
        volume_id: str | None = None,
        debts: bool = False,
        timeout: float | None = 0,
    ) -> list[BlockDeviceMapping]:
        """This host's mappings, oldest first.

        :param debts: also those of which only Cinder's release is pending.
        """
        from computevol.engine.operations import audit

        call = Dispatch(self._parts, "mappings", timeout)
        found = audit.mappings(call.job(), *call.scope(instance_id, volume_id))
        return [m.public() for m in found if debts or not m.release_pending]

    def audit(
        self,
        instance_id: str | None = None,
        *,
        volume_id: str | None = None,
        all_hosts: bool = False,
        timeout: float | None = _TIMEOUT,
        request_id: str | None = None,
    ) -> list[Finding]:
        """Where the four places disagree, the worst first. Changes nothing.

        :param all_hosts: compare only Nova's database with Cinder, for the
            whole cell.
        """
        from computevol.engine.operations import audit

        call = Dispatch(self._parts, "audit", timeout, None, request_id)
        job = call.job()
        scope = call.scope(instance_id, volume_id)
        return audit.audit(job, *scope, all_hosts=all_hosts)

    def explain(
        self,
        id_or_name: str | None = None,
        *,
        timeout: float | None = _TIMEOUT,
        request_id: str | None = None,
    ) -> Explanation:
        """What each place says of a volume, a server or an attachment, what
        most likely happened, and what to do. Changes nothing.

        :param id_or_name: by default, all that this machine can see.
        """
        from computevol.engine.operations import explain

        call = Dispatch(self._parts, "explain", timeout, None, request_id)
        return explain.explain(call, id_or_name)

    def repair(
        self,
        instance_id: str | None = None,
        *,
        volume_id: str | None = None,
        findings: Sequence[Finding] | None = None,
        dry_run: bool = False,
        timeout: float | None = _TIMEOUT,
        request_id: str | None = None,
        cancel: threading.Event | None = None,
        confirm: str | None = None,
    ) -> list[Result]:
        """Mend what :meth:`audit` finds, with one result for each volume.

        :param findings: mend only these, if they are in that scope and still
            hold.
        :param confirm: the name of that volume's finding, if it is mended
            only on a condition, and a person has checked that.
        """
        from computevol.engine.operations import audit, repair

        call = Dispatch(
            self._parts, "repair", timeout, None, request_id, cancel,
            dry_run=dry_run,
        )  # fmt: skip
        scope = call.scope(instance_id, volume_id)
        if findings is None:
            findings = audit.audit(call.audit_job(), *scope, all_hosts=False)
        return repair.repair(call, findings, *scope, confirm)


def _given(names: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in names.items() if name != "self"}

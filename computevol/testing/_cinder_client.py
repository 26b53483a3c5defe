"""``ports.Cinder`` and ``ports.Keys``, as one host sees the fake Cinder."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from computevol.model import (
    Attachment,
    Caller,
    Encryption,
    NewVolume,
    Project,
    Reason,
    Volume,
)
from computevol.model.errors import (
    ConfigurationError,
    Conflict,
    NotFound,
    Unavailable,
    VolumeAttachmentNotFound,
)
from computevol.model.explanation import Happening
from computevol.ports import Call
from computevol.testing import _tokens as tokens
from computevol.testing._cinder import FakeAttachment, FakeCinder, VolumeRecord

PROJECT = Project("https://cinder.invalid/v3", tokens.PROJECT_ID)
_SHARED_TARGETS = {"fibre_channel": True, "nvmeof": None}


class CinderClient:
    """Only an ``admin`` is told which host an attachment is connected to."""

    def __init__(self, cinder: FakeCinder, host: str, *, admin: bool) -> None:
        self._cinder = cinder
        self._host = host
        self._admin = admin

    def check(
        self,
        call: Call,
        project: Project | None = None,
        *,
        admin: bool = False,
    ) -> Project:
        tokens.token_of(call)
        if project is not None and project.endpoint != PROJECT.endpoint:
            raise ConfigurationError(f"the volume lives at {project.endpoint}")
        if admin and not self._admin:
            raise ConfigurationError("this needs the admin role")
        return PROJECT

    def caller(self, call: Call, volume_id: str | None) -> Caller:
        token, sees = tokens.token_of(call), True
        if volume_id:
            exists = self._cinder.status(volume_id) != "deleted"
            sees = exists and token._sees_volumes
        return Caller(token.project_id, frozenset(token.roles), sees)

    def volume(self, call: Call, volume_id: str) -> Volume:
        tokens.check_reads(call)
        return self._show_volume(self._cinder._volume(volume_id))

    def attachment(self, call: Call, attachment_id: str) -> Attachment:
        tokens.check_reads(call)
        return self._show(self._cinder._attachment(attachment_id), None, None)

    def volumes_named(self, call: Call, name: str) -> list[Volume]:
        volumes = self._cinder._volumes.values()
        return [self._show_volume(v) for v in volumes if v.name == name]

    def messages(self, call: Call, volume_id: str) -> list[Happening]:
        told = self._cinder._messages
        return [each for each in told if each.volume_id == volume_id][-10:]

    def attachments(
        self,
        call: Call,
        volume_id: str,
        project: Project | None,
        *,
        other_host: str | None = None,
    ) -> tuple[Attachment, ...]:
        _must_be_able_to_see(project)
        return tuple(
            self._show(each, self._here(each), self._where(each, other_host))
            for each in self._cinder.attachments(volume_id)[::-1]
        )

    def create(
        self,
        call: Call,
        volume_id: str,
        instance_id: str,
        connector: Mapping[str, Any] | None,
        *,
        read_only: bool,
    ) -> Attachment:
        tokens.check_writes(call)
        cinder = self._cinder
        made = cinder._reserve(volume_id, instance_id, read_only=read_only)
        if connector is None:
            return self._show(made, None, None)
        return self._show(cinder._connect(made, connector["host"]), True, None)

    def update(
        self, call: Call, attachment_id: str, connector: Mapping[str, Any]
    ) -> Attachment:
        tokens.check_writes(call)
        made = self._cinder._update(attachment_id, connector["host"])
        return self._show(made, True, None)

    def complete(self, call: Call, attachment_id: str) -> None:
        tokens.check_writes(call)
        self._cinder._complete(attachment_id)

    def roll_detaching(self, call: Call, volume_id: str) -> None:
        volume = self._cinder._volume(volume_id)
        if volume.status == "detaching":
            self._cinder._set_status(volume, "in-use")

    def reset_status(
        self, call: Call, volume_id: str, status: str, *, migration: bool
    ) -> None:
        self.check(call, admin=True)
        self._cinder.reset_status(volume_id, status)
        if migration:
            self._cinder._volume(volume_id).migrating_to = None

    def delete(
        self,
        call: Call,
        attachment_id: str,
        volume_id: str,
        project: Project | None,
    ) -> None:
        _must_be_able_to_see(project)
        tokens.check_writes(call)
        try:
            self._cinder._delete(attachment_id)
        except NotFound as error:
            raise VolumeAttachmentNotFound(str(error)) from error

    def unexport(
        self, call: Call, volume_id: str, connector: Mapping[str, Any]
    ) -> None:
        tokens.check_writes(call)
        self._cinder._terminate(volume_id, connector["host"])

    def force_detach(
        self,
        call: Call,
        volume_id: str,
        attachment_id: str | None,
        connector: Mapping[str, Any],
    ) -> None:
        self.check(call, admin=True)
        self._cinder._force_detach(volume_id, attachment_id, connector["host"])

    def encryption(self, call: Call, volume_id: str) -> Encryption:
        storage = self._cinder._volume(volume_id).storage
        if not storage.encrypted:
            raise Conflict(f"Cinder names no key for volume {volume_id}")
        return Encryption(provider="luks", key_id=storage.id)

    def create_volume(
        self,
        call: Call,
        recipe: NewVolume,
        zone: str | None,
        mark: str,
        project: Project | None,
    ) -> str:
        tokens.check_writes(call)
        cinder = self._cinder
        size, data = recipe.size or 0, None
        if recipe.snapshot_id:
            least, data = cinder._snapshots.get(recipe.snapshot_id, (0, None))
            size = size or least
            if not 0 < least <= size:
                raise Conflict("no such snapshot, or the size is too small")
        made = cinder.create_volume(size=size, zone=zone or "nova")
        volume = cinder._volume(made)
        volume.mark, volume.volume_type = mark, recipe.volume_type
        volume.name = recipe.name
        volume.storage.data = data or recipe.image_id
        volume.status = "downloading" if recipe.image_id else "creating"
        source = recipe.snapshot_id or recipe.image_id
        ready = "error" if source in cinder.broken_sources else "available"

        def finish() -> None:
            if volume.status in ("creating", "downloading"):
                cinder._set_status(volume, ready)

        cinder._clock.later(cinder.creation_time, finish)
        return made

    def find_volume(
        self, call: Call, mark: str, project: Project | None
    ) -> str | None:
        _must_be_able_to_see(project)
        volumes = self._cinder._volumes.values()
        return next((each.id for each in volumes if each.mark == mark), None)

    def delete_volume(self, call: Call, volume_id: str) -> None:
        tokens.check_writes(call)
        status = self._cinder.status(volume_id)
        if status == "deleted":
            return
        if status not in ("available", "error") or self._cinder.attachments(
            volume_id
        ):
            raise Conflict(f"Cinder will not delete a volume that is {status}")
        self._cinder.delete_volume(volume_id)

    def finish_migration(
        self, call: Call, old_id: str, new_id: str, *, failed: bool
    ) -> str:
        self.check(call, admin=True)
        if self._cinder.status(new_id) == "deleted":
            return old_id
        if self._cinder.status(old_id) == "deleted":
            return new_id
        return self._cinder._finish_migration(old_id, new_id, failed)

    def all_attachments(
        self,
        call: Call,
        *,
        instance_id: str | None = None,
        volume_id: str | None = None,
        status: str | None = None,
        here: bool = False,
    ) -> Iterator[Attachment]:
        self.check(call, admin=True)
        return iter(
            [
                self._show(each, here or None, None, details=here)
                for each in reversed(self._cinder._attachments.values())
                if instance_id in (None, each.instance_id)
                and volume_id in (None, each.volume_id)
                and status in (None, each.status)
                and (not here or each.host == self._host)
            ]
        )

    def all_volumes(
        self,
        call: Call,
        *,
        ids: Sequence[str] | None = None,
        target_of: str | None = None,
    ) -> Iterator[Volume]:
        self.check(call, admin=True)
        known = self._cinder._volumes
        wanted = reversed(known) if ids is None else ids
        shown = [self._show_volume(known[i]) for i in wanted if i in known]
        return (each for each in shown if target_of in (None, each.target_of))

    def close(self) -> None:
        """There is no connection to close."""

    def _here(self, attachment: FakeAttachment) -> bool | None:
        if not self._admin or attachment.status == "reserved":
            return None
        return attachment.host == self._host

    def _where(
        self, attachment: FakeAttachment, asked: str | None
    ) -> str | None:
        shown = attachment.status == "attached" or attachment.host == asked
        return attachment.host if shown and self._admin else None

    def _show(
        self,
        attachment: FakeAttachment,
        here: bool | None,
        host: str | None,
        *,
        details: bool = True,
    ) -> Attachment:
        return Attachment(
            id=attachment.id,
            volume_id=attachment.volume_id,
            instance_id=attachment.instance_id,
            status=attachment.status,
            connection=attachment.connection if details else None,
            here=here,
            host=self._host if here else host,
        )

    def _migration_status(self, volume: VolumeRecord) -> str | None:
        if not self._admin:
            return None
        if volume.migrating_to:
            return "migrating"
        return volume.target_of and f"target:{volume.target_of}"

    def _show_volume(self, volume: VolumeRecord) -> Volume:
        storage = volume.storage
        return Volume(
            id=volume.id,
            project=PROJECT,
            size=storage.size,
            status=volume.status,
            revision=f"{volume.status} {volume.changed}",
            updated_at=volume.changed,
            zone=volume.zone,
            volume_type=volume.volume_type,
            multiattach=volume.multiattach,
            encrypted=storage.encrypted,
            read_only=volume.read_only,
            shared_targets=_SHARED_TARGETS.get(storage.protocol, False),
            service_uuid=storage.protocol,
            name=volume.name,
            migration_status=self._migration_status(volume),
            attachments=tuple(
                self._show(
                    each,
                    self._here(each),
                    self._where(each, None),
                    details=False,
                )
                for each in volume.attachments
                if each.status == "attached"
            ),
        )


def _must_be_able_to_see(project: Project | None) -> None:
    if project is not None and project.endpoint != PROJECT.endpoint:
        raise Unavailable(f"only {project.endpoint} can speak for the volume")


class FakeKeys:
    def passphrase(self, call: Call, encryption: Encryption) -> bytes:
        if encryption.provider != "luks":
            raise Conflict(
                f"QEMU cannot decrypt {encryption.provider}",
                reason=Reason.UNSUPPORTED,
            )
        return encryption.key_id.encode().hex().encode()

"""Cinder's volumes and attachments."""

from __future__ import annotations

from collections import abc
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from computevol.model import (
    Attachment,
    Caller,
    Encryption,
    NewVolume,
    Project,
    Volume,
)
from computevol.model.explanation import Happening
from computevol.ports.call import Call
from computevol.ports.marks import change


class Cinder(Protocol):
    """A change raises ``Unanswered`` if it timed out, ``Unsent`` if it never
    left, and ``Unavailable`` for any other failure with an unknown effect.
    A 404 or an empty list proves something only if it is from ``project``.
    """

    def check(
        self,
        call: Call,
        project: Project | None = None,
        *,
        admin: bool = False,
    ) -> Project:
        """Returns ``project``, or else the caller's own. Makes no Cinder call.

        Raises ``ConfigurationError`` if Cinder would never let the caller
        delete an attachment in ``project``, or do what needs an ``admin``.
        """

    def caller(self, call: Call, volume_id: str | None) -> Caller:
        """Who ``call.auth`` is. With no volume, ``sees_volume`` is true.

        Raises ``ConfigurationError`` for a token that is not valid, and
        ``Unavailable`` if nobody can tell.
        """

    def volume(self, call: Call, volume_id: str) -> Volume:
        """Raises ``NotFound`` if the caller sees no such volume."""

    def attachment(self, call: Call, attachment_id: str) -> Attachment:
        """Raises ``NotFound`` if the caller sees no such attachment."""

    def volumes_named(self, call: Call, name: str) -> list[Volume]:
        """For an admin, every project's."""

    def messages(self, call: Call, volume_id: str) -> list[Happening]:
        """The latest failures of which Cinder has told the volume's owner."""

    def attachments(
        self,
        call: Call,
        volume_id: str,
        project: Project | None,
        *,
        other_host: str | None = None,
    ) -> tuple[Attachment, ...]:
        """All of a volume's, newest first, with details, ``here`` and, if it
        is completed or is at ``other_host``, ``host``."""

    @change
    def create(
        self,
        call: Call,
        volume_id: str,
        instance_id: str,
        connector: abc.Mapping[str, Any] | None,
        *,
        read_only: bool,
    ) -> Attachment:
        """Reserve and, with a connector, export. Not idempotent.

        Raises ``Refused`` if the volume is not reserved, and ``NotFound``.
        """

    @change
    def update(
        self, call: Call, attachment_id: str, connector: abc.Mapping[str, Any]
    ) -> Attachment:
        """Export. Raises ``NotFound``."""

    @change
    def complete(self, call: Call, attachment_id: str) -> None:
        """Raises ``NotFound``."""

    @change
    def roll_detaching(self, call: Call, volume_id: str) -> None:
        """From ``detaching`` back to ``in-use``. Leaves any other status."""

    @change
    def reset_status(
        self, call: Call, volume_id: str, status: str, *, migration: bool
    ) -> None:
        """With ``migration``, also mark that as failed. Needs an admin."""

    @change
    def delete(
        self,
        call: Call,
        attachment_id: str,
        volume_id: str,
        project: Project | None,
    ) -> None:
        """Raises ``VolumeAttachmentNotFound`` if it is proven gone."""

    @change
    def unexport(
        self, call: Call, volume_id: str, connector: abc.Mapping[str, Any]
    ) -> None:
        """``os-terminate_connection``. Raises ``NotFound``."""

    @change
    def force_detach(
        self,
        call: Call,
        volume_id: str,
        attachment_id: str | None,
        connector: abc.Mapping[str, Any],
    ) -> None:
        """``os-force_detach``. Raises ``NotFound``."""

    def encryption(self, call: Call, volume_id: str) -> Encryption: ...

    @change
    def create_volume(
        self,
        call: Call,
        recipe: NewVolume,
        zone: str | None,
        mark: str,
        project: Project | None,
    ) -> str:
        """Returns its id. Raises ``Conflict`` if Cinder refuses, or if the
        caller is not of ``project``."""

    def find_volume(
        self, call: Call, mark: str, project: Project | None
    ) -> str | None:
        """The volume that ``create_volume`` made with this mark."""

    @change
    def delete_volume(self, call: Call, volume_id: str) -> None:
        """Returns if it is gone or going. Raises ``Conflict`` if refused."""

    @change
    def finish_migration(
        self, call: Call, old_id: str, new_id: str, *, failed: bool
    ) -> str:
        """The id by which the new storage now goes. Safe to repeat."""

    def all_attachments(
        self,
        call: Call,
        *,
        instance_id: str | None = None,
        volume_id: str | None = None,
        status: str | None = None,
        here: bool = False,
    ) -> Iterator[Attachment]:
        """Every project's, page by page. Needs an admin.

        With ``here``: only this host's, with details. Otherwise ``here`` and
        ``connection`` are None.
        """

    def all_volumes(
        self,
        call: Call,
        *,
        ids: Sequence[str] | None = None,
        target_of: str | None = None,
    ) -> Iterator[Volume]:
        """Every project's, page by page. Needs an admin.

        With ``target_of``: the one that Cinder is migrating that volume to.
        """

    def close(self) -> None: ...

"""Cinder's JSON, in our words."""

from __future__ import annotations

import contextlib
import datetime
from collections.abc import Iterator
from typing import Any

from oslo_utils import timeutils

from computevol.adapters.cinder.http import not_cinder
from computevol.model import (
    Attachment,
    ConnectionInfo,
    Encryption,
    Project,
    Volume,
)
from computevol.model.explanation import FAILED, Happening


@contextlib.contextmanager
def shape() -> Iterator[None]:
    """A reply that lacks what Cinder always sends proves nothing."""
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError):
        raise not_cinder() from None


@shape()
def attachment(data: Any) -> Attachment:
    details = dict(data.get("connection_info") or {})
    protocol = details.pop("driver_volume_type", None)
    if isinstance(details.get("data"), dict):
        details = details["data"]  # as some drivers and old releases send it
    return Attachment(
        id=data["id"],
        volume_id=data["volume_id"],
        instance_id=data["instance"],
        status=data["status"],
        connection=ConnectionInfo(protocol, details) if protocol else None,
    )


def _seconds(text: str | None) -> float:
    return timeutils.parse_isotime(text).timestamp() if text else 0.0


@shape()
def volume(data: Any, project: Project, host: str) -> Volume:
    project_id = data.get("os-vol-tenant-attr:tenant_id") or project.project_id
    read_only = (data.get("metadata") or {}).get("readonly", "")
    return Volume(
        id=data["id"],
        project=Project(project.endpoint, project_id),
        size=int(data["size"]),
        status=data["status"],
        revision=f"{data['status']} {data.get('updated_at')}",
        updated_at=_seconds(data.get("updated_at") or data.get("created_at")),
        zone=data.get("availability_zone"),
        volume_type=data.get("volume_type"),
        multiattach=bool(data.get("multiattach")),
        encrypted=bool(data.get("encrypted")),
        read_only=str(read_only).lower() == "true",
        shared_targets=data.get("shared_targets", False),
        service_uuid=data.get("service_uuid"),
        name=data.get("name") or None,
        user_id=data.get("user_id"),
        migration_status=data.get("migration_status"),
        attachments=tuple(
            Attachment(
                id=each["attachment_id"],
                volume_id=data["id"],
                instance_id=each["server_id"],
                status="attached",
                host=(name := each.get("host_name") or None),
                here=None if name is None else name == host,
            )
            for each in data["attachments"]
        ),
    )


@shape()
def message(data: Any) -> Happening:
    action, _, detail = data["user_message"].partition(":")
    at = datetime.datetime.fromisoformat(data["created_at"][:19])
    return Happening(
        at=at.replace(tzinfo=datetime.timezone.utc),
        source="cinder",
        action=action if detail else "work",
        outcome=FAILED,
        volume_id=data["resource_uuid"],
        request_id=data.get("request_id"),
        detail=detail or action,
    )


@shape()
def encryption(data: Any) -> Encryption:
    return Encryption(
        provider=data["provider"],
        key_id=data["encryption_key_id"],
        cipher=data.get("cipher"),
        key_size=data.get("key_size"),
    )

"""The calls, and the rule on when a 404 proves something."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from computevol.adapters.cinder import parse
from computevol.adapters.cinder.credentials import Credentials, Identity
from computevol.adapters.cinder.http import Http
from computevol.model import (
    Attachment,
    Caller,
    Encryption,
    NewVolume,
    Project,
    Volume,
)
from computevol.model.errors import (
    ConfigurationError,
    Conflict,
    NotFound,
    Unavailable,
    VolumeAttachmentNotFound,
    Waiting,
)
from computevol.model.explanation import Happening
from computevol.ports import Call

_MARK = "computevol_mapping"
# Proxies and web servers take a URL of 8 KiB.
_IDS_IN_A_URL = 100


class CinderApi:
    def __init__(self, credentials: Credentials, host: str, calls: int):
        self._credentials = credentials
        self._host = host
        self._http = Http(credentials, calls)
        self._request = self._http.request
        #: Cinder's limit for a page is at least this.
        self._longest_page = 0

    def close(self) -> None:
        self._credentials.close()

    @property
    def microversion(self) -> str:
        return f"3.{self._http.version}"

    def _project(self, call: Call, who: Identity) -> Project:
        return Project(self._credentials.endpoint(call), who.project_id)

    def check(
        self,
        call: Call,
        project: Project | None = None,
        *,
        admin: bool = False,
    ) -> Project:
        who = self._credentials.caller(call)
        if self._credentials.service(call) is None:
            raise ConfigurationError(
                "Cinder deletes an attachment only for a service token, and "
                "these credentials have none; give [service_user] a user with "
                "the 'service' role, and set send_service_user_token"
            )
        if who.roles is not None and not who.admin:
            if admin:
                raise ConfigurationError(
                    "this needs Cinder's 'admin' role; use credentials that "
                    "have it"
                )
            if project and project.project_id not in (None, who.project_id):
                raise ConfigurationError(
                    f"the volume is of project {project.project_id}, which "
                    "these credentials cannot see; use an admin's or the "
                    "owner's"
                )
        return project or self._project(call, who)

    def caller(self, call: Call, volume_id: str | None) -> Caller:
        who = self._credentials.caller(call)
        sees_volume: bool | None = True
        try:
            if volume_id:
                self._volume(call, who, volume_id)
        except NotFound:
            sees_volume = False
        except Unavailable:
            sees_volume = None
        # An answer from Cinder shows that the token is valid.
        if who.roles is None or sees_volume is None:
            who = self._credentials.validated(call, who)
        return Caller(who.project_id, who.roles, sees_volume)

    def _prove(
        self,
        call: Call,
        who: Identity,
        volume_id: str,
        project: Project | None,
    ) -> None:
        """Raise unless ``who`` would have seen what was not found."""
        here = self._credentials.endpoint(call)
        moved = project is not None and project.endpoint != here
        owner = (
            project and who.project_id and who.project_id == project.project_id
        )
        if (who.admin or owner) and not moved:
            return
        try:
            self._volume(call, who, volume_id)
        except NotFound:
            raise Unavailable(
                f"the volume was attached through {project.endpoint}, so what "
                f"{here} does not find proves nothing; point [cinder] there"
                if project and moved
                else "Cinder hides other projects' attachments from these "
                "credentials, so its 404 proves nothing; use an admin's"
            ) from None

    def _volume(self, call: Call, who: Identity, volume_id: str) -> Volume:
        data = self._request(call, "GET", f"/volumes/{volume_id}", who=who)
        project = self._project(call, who)
        return parse.volume(data.get("volume"), project, self._host)

    def volume(self, call: Call, volume_id: str) -> Volume:
        return self._volume(call, self._credentials.caller(call), volume_id)

    def attachment(self, call: Call, attachment_id: str) -> Attachment:
        data = self._request(call, "GET", f"/attachments/{attachment_id}")
        return parse.attachment(data.get("attachment"))

    def volumes_named(self, call: Call, name: str) -> list[Volume]:
        who = self._credentials.observer(call)
        project = self._project(call, who)
        pages = self._pages(call, who, "/volumes/detail", name=name)
        found = (parse.volume(each, project, self._host) for each in pages)
        return [each for each in found if each.name == name]

    def messages(self, call: Call, volume_id: str) -> list[Happening]:
        who = self._credentials.observer(call)
        data = self._request(
            call, "GET", "/messages", who=who,
            query={"resource_uuid": volume_id, "limit": "10"},
        )  # fmt: skip
        with parse.shape():
            return [parse.message(each) for each in data["messages"]]

    def _pages(
        self,
        call: Call,
        who: Identity,
        path: str,
        *,
        few: bool = False,
        **query: str | None,
    ) -> Iterator[dict[str, Any]]:
        """Cinder gives no link to the next page of attachments."""
        markers: list[str] = []
        if who.admin:
            query["all_tenants"] = "1"
        while True:
            query["marker"] = markers[-1] if markers else None
            try:
                data = self._request(call, "GET", path, who=who, query=query)
            except NotFound as error:
                if len(markers) < 2:
                    raise Unavailable(str(error), patience=2) from None
                markers.pop()  # it was deleted meanwhile
                continue
            with parse.shape():
                page = list(data[path.split("/")[1]])
                markers = [each["id"] for each in page]
            yield from page
            # A host asks about each of its instances, and saves a call each.
            short = query.get("instance_id") and len(page) < self._longest_page
            self._longest_page = max(self._longest_page, len(page))
            if short or len(page) <= (1 if few else 0):
                return

    def attachments(
        self,
        call: Call,
        volume_id: str,
        project: Project | None,
        *,
        other_host: str | None = None,
    ) -> tuple[Attachment, ...]:
        who = self._credentials.observer(call)

        def listed(path: str, host: str | None = None) -> list[Attachment]:
            pages = self._pages(
                call, who, path, few=True,
                volume_id=volume_id, attached_host=host,
            )  # fmt: skip
            return [parse.attachment(each) for each in pages]

        found = listed("/attachments/detail")
        if not found:
            self._prove(call, who, volume_id, project)
        unplaced = {each.id for each in found if each.connected}
        if not who.admin:
            return tuple(found)
        hosts: dict[str, str | None] = {}
        for host in (self._host, other_host):
            if host and unplaced - set(hosts):
                hosts |= {a.id: host for a in listed("/attachments", host)}
        if unplaced - set(hosts):
            with contextlib.suppress(NotFound):
                named = self._volume(call, who, volume_id).attachments
                hosts = {a.id: a.host for a in named} | hosts

        def placed(each: Attachment) -> Attachment:
            host = hosts.get(each.id)
            # One that was completed bare, or by an old API, has no host.
            nowhere = each.id in hosts and host is None
            here = None if nowhere else host == self._host
            return dataclasses.replace(each, host=host, here=here)

        return tuple(placed(a) if a.connected else a for a in found)

    def _connected(self, data: dict[str, Any]) -> Attachment:
        """The status in the reply is from before the connect."""
        found = parse.attachment(data.get("attachment"))
        return dataclasses.replace(
            found, status="attaching", here=True, host=self._host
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
        mode = {"mode": "ro"} if read_only else {}
        body: dict[str, Any] = {
            "volume_uuid": volume_id,
            "instance_uuid": instance_id,
            **mode,
        }
        if connector:
            body["connector"] = {**connector, **mode}
        data = self._request(
            call, "POST", "/attachments", {"attachment": body}
        )
        if connector:
            return self._connected(data)
        return parse.attachment(data.get("attachment"))

    def update(
        self, call: Call, attachment_id: str, connector: Mapping[str, Any]
    ) -> Attachment:
        body = {"attachment": {"connector": dict(connector)}}
        path = f"/attachments/{attachment_id}"
        return self._connected(self._request(call, "PUT", path, body))

    def complete(self, call: Call, attachment_id: str) -> None:
        path = f"/attachments/{attachment_id}/action"
        self._request(call, "POST", path, {"os-complete": None})

    def delete(
        self,
        call: Call,
        attachment_id: str,
        volume_id: str,
        project: Project | None,
    ) -> None:
        try:
            data = self._request(
                call, "DELETE", f"/attachments/{attachment_id}"
            )
        except NotFound as error:
            self._prove(
                call, self._credentials.caller(call), volume_id, project
            )
            raise VolumeAttachmentNotFound(str(error)) from None
        with parse.shape():
            list(data["attachments"])

    def _act(
        self, call: Call, volume_id: str, action: str, **body: Any
    ) -> dict[str, Any]:
        path = f"/volumes/{volume_id}/action"
        return self._request(call, "POST", path, {action: body})

    def roll_detaching(self, call: Call, volume_id: str) -> None:
        self._act(call, volume_id, "os-roll_detaching")

    def reset_status(
        self, call: Call, volume_id: str, status: str, *, migration: bool
    ) -> None:
        ended = {"migration_status": "error"} if migration else {}
        if status == "available":  # or Cinder would refuse to delete it
            ended["attach_status"] = "detached"
        self._act(call, volume_id, "os-reset_status", status=status, **ended)

    def unexport(
        self, call: Call, volume_id: str, connector: Mapping[str, Any]
    ) -> None:
        action = "os-terminate_connection"
        self._act(call, volume_id, action, connector=dict(connector))

    def force_detach(
        self,
        call: Call,
        volume_id: str,
        attachment_id: str | None,
        connector: Mapping[str, Any],
    ) -> None:
        named = {"attachment_id": attachment_id} if attachment_id else {}
        self._act(
            call, volume_id, "os-force_detach",
            connector=dict(connector), **named,
        )  # fmt: skip

    def encryption(self, call: Call, volume_id: str) -> Encryption:
        data = self._request(call, "GET", f"/volumes/{volume_id}/encryption")
        return parse.encryption(data)

    def create_volume(
        self,
        call: Call,
        recipe: NewVolume,
        zone: str | None,
        mark: str,
        project: Project | None,
    ) -> str:
        if project and project != self._project(
            call, self._credentials.caller(call)
        ):
            raise Conflict(
                f"the volume was to be created in project "
                f"{project.project_id}; ask for it again with that project's "
                "token"
            )
        wanted = {
            "name": recipe.name,
            "size": recipe.size,
            "snapshot_id": recipe.snapshot_id,
            "imageRef": recipe.image_id,
            "volume_type": recipe.volume_type,
            "availability_zone": zone,
            "metadata": {_MARK: mark},
        }
        body = {key: value for key, value in wanted.items() if value}
        data = self._request(call, "POST", "/volumes", {"volume": body})
        with parse.shape():
            return str(data["volume"]["id"])

    def find_volume(
        self, call: Call, mark: str, project: Project | None
    ) -> str | None:
        who = self._credentials.observer(call)
        mine = self._project(call, who)
        if project and not (
            project == mine
            or (who.admin and project.endpoint == mine.endpoint)
        ):
            raise Unavailable(
                f"these credentials cannot see project {project.project_id} "
                f"at {project.endpoint}; use an admin's"
            )
        query = str({_MARK: mark})
        for each in self._pages(call, who, "/volumes/detail", metadata=query):
            with parse.shape():
                if each["metadata"].get(_MARK) == mark:
                    return str(each["id"])
        return None

    def delete_volume(self, call: Call, volume_id: str) -> None:
        with contextlib.suppress(NotFound):
            try:
                self._request(call, "DELETE", f"/volumes/{volume_id}")
            except Conflict:
                if self.volume(call, volume_id).status != "deleting":
                    raise

    def finish_migration(
        self, call: Call, old_id: str, new_id: str, *, failed: bool
    ) -> str:
        try:
            old = self._request(call, "GET", f"/volumes/{old_id}").get(
                "volume"
            )
            if old and old.get("migration_status") == "completing":
                raise Waiting("Cinder is ending its migration")
            data = self._act(
                call, old_id, "os-migrate_volume_completion",
                new_volume=new_id, error=failed,
            )  # fmt: skip
        except NotFound:
            # An earlier call has used up the new id, unless it is the old
            # volume that is gone.
            with contextlib.suppress(NotFound):
                return self.volume(call, new_id).id
            return old_id
        with parse.shape():
            return str(data["save_volume_id"])

    def _admin(self, call: Call) -> Identity:
        who = self._credentials.observer(call)
        if not who.admin:
            raise ConfigurationError(
                "only Cinder's 'admin' role sees every project's attachments "
                "and their hosts; use credentials that have it"
            )
        return who

    def all_attachments(
        self,
        call: Call,
        *,
        instance_id: str | None = None,
        volume_id: str | None = None,
        status: str | None = None,
        here: bool = False,
    ) -> Iterator[Attachment]:
        for each in self._pages(
            call,
            self._admin(call),
            "/attachments/detail" if here else "/attachments",
            instance_id=instance_id,
            volume_id=volume_id,
            attach_status=status,
            attached_host=self._host if here else None,
        ):
            found = parse.attachment(each)
            if here:
                found = dataclasses.replace(found, here=True, host=self._host)
            yield found

    def all_volumes(
        self,
        call: Call,
        *,
        ids: Sequence[str] | None = None,
        target_of: str | None = None,
    ) -> Iterator[Volume]:
        who = self._admin(call)
        project = self._project(call, who)
        status = target_of and f"target:{target_of}"
        # Cinder reads a filter that is a Python list as "any of these".
        for start in range(0, 1 if ids is None else len(ids), _IDS_IN_A_URL):
            some = list(ids[start : start + _IDS_IN_A_URL]) if ids else []
            pages = self._pages(
                call, who, "/volumes/detail",
                id=str(some) if some else None, migration_status=status,
            )  # fmt: skip
            for each in itertools.islice(pages, len(some) or None):
                yield parse.volume(each, project, self._host)

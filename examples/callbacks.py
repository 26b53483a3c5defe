#!/usr/bin/env python3
"""The part of Nova's API that Cinder calls, for an agent of one host.

    callbacks.py CONFIG [PORT]

CONFIG is computevol's, with a [keystone_authtoken] section. Put the URL that
this prints in the catalog, as the compute service.
"""

from __future__ import annotations

import logging
import re
import socketserver
import sys
import threading
from collections.abc import Callable
from typing import Any
from wsgiref import simple_server

import webob
import webob.dec
import webob.exc
from keystonemiddleware import auth_token
from oslo_config import cfg

from computevol import ComputeVolError, Pending, Reason, VolumeManager

LOG = logging.getLogger(__name__)
ATTACHMENT = re.compile(r"/v2.1/servers/([^/]+)/os-volume_attachments/([^/]+)")
STATUS = {
    Reason.INVALID_REQUEST: 400,
    Reason.INSTANCE_NOT_FOUND: 404,
    Reason.NOT_ATTACHED: 404,
    Reason.VOLUME_NOT_FOUND: 404,
}


def begin(change: Callable[[float | None], object]) -> None:
    """Answer once the request is recorded, so that a crash cannot lose it."""

    def go_on() -> None:
        try:
            change(None)
        except ComputeVolError as error:
            LOG.error("%s", error)

    try:
        change(0)
    except Pending:
        threading.Thread(target=go_on, daemon=True).start()


class Api:
    def __init__(self, volumes: VolumeManager) -> None:
        self.volumes = volumes

    def route(self, request: Any) -> Any:
        roles = request.headers.get("X-Roles", "").lower().split(",")
        found = ATTACHMENT.fullmatch(request.path)
        events = request.path == "/v2.1/os-server-external-events"
        if request.method != "GET" and not {"admin", "service"} & {*roles}:
            return webob.exc.HTTPForbidden()
        try:
            if events and request.method == "POST":
                answers = list(map(self.event, request.json["events"]))
                whole = all(each["code"] == 200 for each in answers)
                body = {"events": answers}
                return webob.Response(json=body, status=200 if whole else 207)
            if found and request.method == "PUT":
                new = request.json["volumeAttachment"]["volumeId"]
                return self.swap(found[1], found[2], new)
            if found and request.method == "GET":
                return self.show(found[1], found[2])
        except ComputeVolError as error:
            body = {"error": [{"reason": error.reason, "message": str(error)}]}
            return webob.Response(json=body, status=status_of(error))
        except (KeyError, TypeError, ValueError):
            return webob.exc.HTTPBadRequest()
        return webob.exc.HTTPNotFound()

    def event(self, event: dict[str, Any]) -> dict[str, Any]:
        """Cinder has grown a volume that is in use."""
        code = 400
        if event["name"] == "volume-extended":
            ids, code = (event["server_uuid"], event["tag"]), 200
            try:
                begin(
                    lambda timeout: self.volumes.extend(*ids, timeout=timeout)
                )
            except ComputeVolError as error:
                code = status_of(error)
        status = "completed" if code == 200 else "failed"
        return event | {"code": code, "status": status}

    def swap(self, instance: str, old: str, new: str) -> Any:
        """Cinder retypes or migrates a volume that is in use."""
        begin(
            lambda timeout: self.volumes.swap(
                instance, old, new, complete_migration=True, timeout=timeout
            )
        )
        return webob.Response(status=202)

    def show(self, instance: str, volume: str) -> Any:
        """Cinder asks, with the user's token, before it lets a user delete an
        attachment. A 404 would let a volume go from under its guest."""
        found = self.volumes.mappings(instance, volume_id=volume)
        if not found:
            return webob.exc.HTTPNotFound()
        shown = {"id": volume, "attachment_id": found[0].attachment_id}
        return webob.Response(json={"volumeAttachment": shown})


def status_of(error: ComputeVolError) -> int:
    return STATUS.get(error.reason, 503 if error.retryable else 409)


class Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
    daemon_threads = True


def main(config_file: str, port: str = "0") -> None:
    conf = cfg.ConfigOpts()
    conf([], default_config_files=[config_file])
    with VolumeManager.from_config([config_file]) as volumes:
        volumes.recover()
        api = webob.dec.wsgify(Api(volumes).route)
        guarded = auth_token.AuthProtocol(api, {"oslo_config_config": conf})
        server = simple_server.make_server(
            "127.0.0.1", int(port), guarded, Server
        )
        print(f"http://127.0.0.1:{server.server_port}/v2.1", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""One request to Cinder, and what each way of failing tells us."""

from __future__ import annotations

import re
import sys
import threading
from typing import Any

import requests
import urllib3
from keystoneauth1 import exceptions as keystone
from oslo_utils import strutils

from computevol.adapters.cinder.credentials import Credentials, Identity
from computevol.model import Reason
from computevol.model.errors import (
    UNTIL_DEADLINE,
    ComputeVolError,
    ConfigurationError,
    Conflict,
    Forbidden,
    NotFound,
    Refused,
    Unanswered,
    Unavailable,
    Unsent,
)
from computevol.ports import Call

NEWEST = 69  # shared_targets can be null
OLDEST = 44  # attachments can be completed
_WITH_MODE = 54  # an attachment can be created read-only
MAX_REPLY = 64 * 1024**2
# Cinder answers 500 when its own call to the backend times out. Only the
# time that it took tells that from a failure.
_PROMPT_SECONDS = 10.0
_MISSING = re.compile(
    r"Volume attachment could not be found|Volume \S+ could not be found"
)


class Http:
    def __init__(self, credentials: Credentials, calls: int) -> None:
        self._credentials = credentials
        #: The minor part of the microversion. Cinder's 406 lowers it.
        self.version = NEWEST
        # keystoneauth's ``concurrency`` lets one call too many through.
        self._slots = threading.BoundedSemaphore(calls)

    def request(
        self,
        call: Call,
        method: str,
        path: str,
        body: dict[str, Any] | None = None,
        *,
        who: Identity | None = None,
        query: dict[str, str | None] | None = None,
    ) -> dict[str, Any]:
        """As the caller, unless ``who`` is given. Raises NotFound only for
        Cinder's own word on a volume or an attachment."""
        who = who or self._credentials.caller(call)
        while True:
            version = self.version
            if body and version < _WITH_MODE:
                body.get("attachment", {}).pop("mode", None)
            call.waits_for("Cinder", False)  # for the calls before this one
            with self._slots:
                reply, data = self._send(
                    call, who, method, path,
                    json=body, params=query, microversion=f"3.{version}",
                )  # fmt: skip
            if reply.status_code != 406 or not self._negotiate(data, version):
                break
        if reply.status_code >= 300:
            raise _refusal(reply, data, writes=method != "GET")
        if reply.content and not isinstance(data, dict):
            raise not_cinder()
        return data or {}

    def _send(
        self, call: Call, who: Identity, method: str, path: str, **more: Any
    ) -> tuple[requests.Response, Any]:
        cinder = self._credentials.adapter(call, who)
        if writes := method != "GET":
            # A change that is cut short may land late, so it never is.
            more["timeout"] = self._credentials.timeout
        earlier = sys.exc_info()[1]
        call.waits_for("Cinder", writes)
        try:
            return cinder.request(
                path,
                method,
                headers={"Accept-Language": "en"},  # a 404 is told by its text
                raise_exc=False,
                redirect=False,
                log=False,  # connection info holds passwords
                stream=True,
                hooks={"response": _read_bounded},
                **more,
            )
        except RecursionError:  # JSON that nests without end
            raise not_cinder() from None
        except (keystone.ClientException, OSError) as error:
            url = self._credentials.endpoint(call)
            raise _no_reply(error, earlier, url, writes=writes) from None

    def _negotiate(self, data: object, tried: int) -> bool:
        found = re.search(r"[Mm]aximum is 3\.(\d+)", _fault(data)[1])
        if not found or int(found[1]) >= tried:
            return False
        if int(found[1]) < OLDEST:
            raise ConfigurationError(
                f"Cinder's API is 3.{found[1]}, and 3.{OLDEST} (Queens) is "
                "needed; upgrade Cinder"
            )
        self.version = int(found[1])
        return True


def _read_bounded(reply: requests.Response, **_: object) -> None:
    content = bytearray()
    for chunk in reply.iter_content(256 * 1024):
        content += chunk
        if len(content) > MAX_REPLY:
            reply.close()
            raise Unavailable(
                f"Cinder's reply is larger than {MAX_REPLY >> 20} MiB; check "
                "[cinder] endpoint_override, and Cinder's osapi_max_limit"
            )
    reply._content = bytes(content)


def not_cinder() -> Unavailable:
    return Unavailable(
        "the reply is not one of Cinder's; check its URL, and any proxy"
    )


def _no_reply(
    error: Exception, earlier: object, url: str, *, writes: bool
) -> ComputeVolError:
    """``earlier`` is an error that the caller was handling, and not ours."""

    def caused_by(*kinds: type[Exception]) -> bool:
        cause: BaseException | None = error
        while cause is not None and cause is not earlier:
            if isinstance(cause, kinds):
                return True
            cause = cause.__cause__ or cause.__context__
        return False

    if caused_by(urllib3.exceptions.ConnectTimeoutError):  # or refused
        return Unsent(
            f"cannot reach Cinder at {url}; check that it runs", patience=3
        )
    if caused_by(urllib3.exceptions.ReadTimeoutError):
        late = Unanswered if writes else Unavailable
        return late(
            f"Cinder at {url} did not answer in time; check its load, or "
            "raise [cinder] timeout",
            patience=UNTIL_DEADLINE,
        )
    if caused_by(keystone.SSLError, FileNotFoundError):
        return Unavailable(
            f"TLS with Cinder at {url} failed; check [cinder] cafile",
            patience=1,
        )
    return Unavailable(
        f"the connection to Cinder at {url} broke; check Cinder and its proxy",
        patience=6,
    )


def _fault(data: object) -> tuple[str, str]:
    """The name and the message of Cinder's fault, if the body is one."""
    if isinstance(data, dict) and len(data) == 1:
        ((name, fault),) = data.items()
        if isinstance(fault, dict) and isinstance(fault.get("message"), str):
            text = re.split(r"\n|Traceback", fault["message"])[0]
            return name, strutils.mask_password(text)[:400].strip(" .")
    return "", ""


def _refusal(
    reply: requests.Response, data: object, *, writes: bool
) -> ComputeVolError:
    status, (name, text) = reply.status_code, _fault(data)
    said = f"Cinder answered HTTP {status}" + (f": {text}" if text else "")
    if request_id := reply.headers.get("x-openstack-request-id"):
        said += f" ({request_id[:60]})"
    if status == 404 and name == "itemNotFound" and _MISSING.match(text):
        of_volume = not text.startswith("Volume attachment")
        return NotFound(
            f"{text} in Cinder; check the id, and the project",
            reason=Reason.VOLUME_NOT_FOUND if of_volume else None,
        )
    if status == 404 and text and reply.url.endswith("/volumes"):
        return Conflict(said)  # a new volume's snapshot or type is missing
    if status == 404 or status < 400:
        return Unavailable(
            f"{said}, which says nothing of the volume; check Cinder's URL, "
            "and any proxy"
        )
    if status == 401 or "2004555" in text or "Nova instance" in text:
        return ConfigurationError(
            f"{said}; check the credentials, and that [service_user] has a "
            "role from Cinder's service_token_roles"
        )
    slow = reply.elapsed.total_seconds() > _PROMPT_SECONDS
    if status == 504 or (status >= 500 and slow):
        late = Unanswered if writes else Unavailable
        return late(f"{said}; check its backend", patience=UNTIL_DEADLINE)
    if status in (429, 502, 503):
        return Unavailable(
            f"{said}; try again later",
            patience=UNTIL_DEADLINE,
            delay=_retry_after(reply),
        )
    if status >= 500:
        return Unavailable(f"{said}; Cinder's log says why")
    if status == 413 and name == "overLimit":
        return Conflict(
            f"{said}; free some of the project's quota, or raise it",
            reason=Reason.OVER_QUOTA,
        )
    if "to reserve" in text or "can not be created" in text:
        return Refused(f"{said}; audit --volume shows what holds the volume")
    return Forbidden(said) if status == 403 else Conflict(said)


def _retry_after(reply: requests.Response) -> float | None:
    value = reply.headers.get("Retry-After", "")
    try:
        return urllib3.Retry().parse_retry_after(value) or None
    except (urllib3.exceptions.InvalidHeader, ValueError):
        return None

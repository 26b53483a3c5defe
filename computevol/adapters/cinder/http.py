"""One request to Cinder, and what each way of failing tells us."""

from __future__ import annotations

import email.utils
import re
import sys
import threading
import time
from typing import Any

import requests
import urllib3
from cinderclient.client import SessionClient
from keystoneauth1 import exceptions as keystone
from oslo_utils import strutils

from computevol.adapters.cinder.credentials import Credentials, Identity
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
MAX_REPLY = 64 * 1024**2
# Cinder answers 500 when its own call to the backend times out. Only the
# time that it took tells that from a failure.
_PROMPT_SECONDS = 10.0
_MISSING = re.compile(
    r"Volume attachment could not be found|Volume \S+ could not be found"
)


class Http:
    def __init__(self, credentials: Credentials, calls: int) -> None:
        self.credentials = credentials
        #: The minor part of the microversion. Cinder's 406 lowers it.
        self.version = NEWEST
        self._slots = threading.BoundedSemaphore(calls)

    def request(
        self,
        call: Call,
        who: Identity,
        method: str,
        path: str,
        body: dict[str, Any] | None = None,
        **query: str | None,
    ) -> dict[str, Any]:
        """Raises NotFound only for Cinder's own word on a volume or an
        attachment."""
        params = {key: value for key, value in query.items() if value}
        logged_in_again = False
        while True:
            version = self.version
            with self._slots:
                started = time.monotonic()
                reply, data = self._send(call, who, method, path, body, params)
                slow = time.monotonic() - started > _PROMPT_SECONDS
            if reply.status_code == 401 and not logged_in_again:
                self.credentials.log_in_again(who)
                logged_in_again = True
            elif reply.status_code == 406 and self._negotiate(data, version):
                if body and self.version < 54:
                    body.get("attachment", {}).pop("mode", None)
            elif reply.status_code >= 300:
                raise _refusal(reply, data, writes=method != "GET", slow=slow)
            elif reply.content and not isinstance(data, dict):
                raise not_cinder()
            else:
                return data or {}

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

    def _send(
        self,
        call: Call,
        who: Identity,
        method: str,
        path: str,
        body: dict[str, Any] | None,
        params: dict[str, str],
    ) -> tuple[requests.Response, Any]:
        headers = self.credentials.headers(call, who) | {
            "OpenStack-API-Version": f"volume 3.{self.version}",
            "Accept-Language": "en",  # the kind of a 404 is in its text
        }
        url = self.credentials.url(call, who)
        earlier = sys.exception()
        client = SessionClient(
            # A change that is cut short may land late, so it never is.
            session=self.credentials.session(
                call if method == "GET" else None
            ),
            global_request_id=call.request_id,
        )
        try:
            reply, data = client.request(
                url + path,
                method,
                headers=headers,
                params=params,
                json=body,
                raise_exc=False,
                redirect=False,
                log=False,  # connection details hold passwords
                stream=True,
                hooks={"response": _read_bounded},
            )
        except (keystone.ClientException, OSError) as error:
            causes = _causes(error, earlier)
            raise _no_reply(causes, url, writes=method != "GET") from None
        return reply, data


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


def _causes(
    error: BaseException | None, earlier: BaseException | None
) -> list[BaseException]:
    """Up to ``earlier``, which the caller was handling, and is not ours."""
    found = []
    while error is not None and error is not earlier:
        found.append(error)
        error = error.__cause__ or error.__context__
    return found


def _no_reply(
    causes: list[BaseException], url: str, *, writes: bool
) -> ComputeVolError:
    def caused_by(*kinds: type[BaseException]) -> bool:
        return any(isinstance(cause, kinds) for cause in causes)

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
    reply: requests.Response, data: object, *, writes: bool, slow: bool
) -> ComputeVolError:
    status, (name, text) = reply.status_code, _fault(data)
    said = f"Cinder answered HTTP {status}" + (f": {text}" if text else "")
    if request_id := reply.headers.get("x-openstack-request-id"):
        said += f" ({request_id[:60]})"
    if status == 404 and name == "itemNotFound" and _MISSING.match(text):
        return NotFound(f"{text} in Cinder; check the id, and the project")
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
    if "to reserve" in text or "can not be created" in text:
        return Refused(f"{said}; audit --volume shows what holds the volume")
    return Forbidden(said) if status == 403 else Conflict(said)


def _retry_after(reply: requests.Response) -> float | None:
    value = reply.headers.get("Retry-After", "").strip()
    if value.isascii() and value.isdigit():
        return float(value) or None
    try:
        wait = email.utils.parsedate_to_datetime(value).timestamp()
    except ValueError:
        return None
    return max(wait - time.time(), 0) or None

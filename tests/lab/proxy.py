"""An HTTP proxy in front of Cinder, which records calls and spoils some."""

from __future__ import annotations

import contextlib
import dataclasses
import http.client
import http.server
import json
import random
import re
import socket
import threading
import urllib.parse
from collections.abc import Callable, Mapping
from typing import Any

_HOP_BY_HOP = {"connection", "content-length", "transfer-encoding"}


@dataclasses.dataclass
class Call:
    method: str
    #: With the query, and without the version and the project.
    path: str
    body: Any
    headers: Mapping[str, str] = dataclasses.field(repr=False)
    #: Cinder's own answer, once it has given one.
    status: int | None = None
    reply: Any = dataclasses.field(default=None, repr=False)

    @property
    def action(self):
        """Such as ``os-complete``."""
        if self.path.endswith("/action"):
            return next(iter(self.body))
        return None


@dataclasses.dataclass
class Rule:
    """What to do to matching calls, in the order of these fields."""

    method: str | None = None
    #: A regular expression, searched for in ``Call.path``.
    path: str = ""
    action: str | None = None
    #: How many calls it takes. None: all.
    times: int | None = 1

    before: Callable[[Call], object] | None = None
    delay: float = 0
    #: Whether Cinder gets the call. By default, unless we drop or answer it.
    forward: bool | None = None
    after: Callable[[Call], object] | None = None
    #: Seconds for which the answer is held back.
    stall: float = 0
    #: Close the connection with no answer.
    drop: bool = False
    #: Answer with this, in place of Cinder. ``body`` is text, or JSON data.
    status: int | None = None
    body: Any = None
    headers: Mapping[str, str] = dataclasses.field(default_factory=dict)
    #: Change Cinder's JSON answer in place.
    edit: Callable[[Any], object] | None = None

    hits: int = 0

    def takes(self, call):
        return (
            self.method in (None, call.method)
            and self.action in (None, call.action)
            and re.search(self.path, call.path)
            and (self.times is None or self.hits < self.times)
        )


class Proxy:
    def __init__(self, target_url):
        self.target = urllib.parse.urlsplit(target_url)
        #: Every call but those for the API's versions, which are counted.
        self.calls = []
        self.discoveries = 0
        self._rules = []
        self._errors = []
        self._lock = threading.Lock()
        self._closed = threading.Event()
        # Below the ports of outgoing connections, so an outage keeps it free.
        for self.port in random.sample(range(32000, 32768), 100):
            with contextlib.suppress(OSError):
                self._server = _Server(self)
                break
        self.url = f"http://127.0.0.1:{self.port}{self.target.path}"

    def on(self, method=None, path="", **what):
        """Add a ``Rule``. The first one that takes a call is followed."""
        rule = Rule(method=method, path=path, **what)
        self._rules.append(rule)
        return rule

    def clear(self):
        """Forget the rules and the calls."""
        self._rules, self.calls, self.discoveries = [], [], 0

    @contextlib.contextmanager
    def outage(self):
        """Close every connection, and refuse new ones."""
        self._server.stop()
        try:
            yield
        finally:
            self._server = _Server(self)

    def close(self):
        """Raises what a callback raised."""
        self._closed.set()
        self._server.stop()
        if self._errors:
            raise self._errors[0]

    def serve(self, method, url, headers, data):
        """The status, headers and body to send; None to hang up."""
        path = re.sub(r"^/v3(/[0-9a-f]{32}(?=/|$))?", "", url)
        call = Call(method, path, _json(data), headers)
        rule = self._record(call)
        if rule.before:
            rule.before(call)
        if self._closed.wait(rule.delay):
            return None
        ours = rule.drop or rule.status is not None
        if rule.forward or not ours:
            answer, content = self._forward(method, url, headers, data)
            call.status, call.reply = answer.status, _json(content)
        if rule.after:
            rule.after(call)
        if self._closed.wait(rule.stall) or rule.drop:
            return None
        if ours:
            return rule.status, *_made_up(rule)
        if rule.edit:
            rule.edit(reply := _json(content))
            content = json.dumps(reply).encode()
        return answer.status, dict(answer.getheaders()), content

    def _record(self, call):
        with self._lock:
            if call.path in ("", "/"):
                self.discoveries += 1
            else:
                self.calls.append(call)
            rule = next((r for r in self._rules if r.takes(call)), Rule())
            rule.hits += 1
            return rule

    def _forward(self, method, url, headers, data):
        cinder = http.client.HTTPConnection(self.target.netloc, timeout=300)
        with contextlib.closing(cinder):
            cinder.request(method, url, data or None, dict(headers))
            answer = cinder.getresponse()
            return answer, answer.read()


def _json(data):
    try:
        return json.loads(data)
    except ValueError:
        return None


def _made_up(rule):
    if isinstance(rule.body, str):
        kind, text = "text/html", rule.body
    else:
        fault = {"computeFault": {"code": rule.status, "message": "injected"}}
        kind = "application/json"
        text = json.dumps(fault if rule.body is None else rule.body)
    return {"Content-Type": kind, **rule.headers}, text.encode()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        proxy = self.server.proxy
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            answer = proxy.serve(self.command, self.path, self.headers, data)
        except Exception as error:
            proxy._errors.append(error)
            answer = None
        if answer is None:
            self.close_connection = True
            return
        status, headers, content = answer
        self.send_response_only(status)
        for name, value in headers.items():
            if name.lower() not in _HOP_BY_HOP:
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_DELETE = do_GET = do_POST = do_PUT = relay

    def handle(self):
        with contextlib.suppress(ConnectionError):  # the caller gave up
            super().handle()


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, proxy):
        super().__init__(("127.0.0.1", proxy.port), _Handler)
        self.proxy = proxy
        self._clients = set()
        threading.Thread(
            target=self.serve_forever, args=(0.02,), daemon=True
        ).start()

    def process_request(self, request, client_address):
        self._clients.add(request)
        super().process_request(request, client_address)

    def close_request(self, request):
        self._clients.discard(request)
        super().close_request(request)

    def stop(self):
        self.shutdown()
        self.server_close()
        for client in list(self._clients):
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

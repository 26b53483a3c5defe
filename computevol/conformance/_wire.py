"""Between a manager and Cinder: where a race is timed, or a reply is lost."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Callable
from typing import Any

import requests

Send = Callable[[], requests.Response]


def reply(status: int, body: object) -> requests.Response:
    made = requests.Response()
    made.status_code = status
    text = body if isinstance(body, str) else json.dumps(body)
    made._content, made._content_consumed = text.encode(), True
    return made


@dataclasses.dataclass
class Rule:
    pattern: str
    #: It is given the function that sends the request, and gives the reply.
    instead: Callable[[Send], requests.Response]
    times: float
    hits: int = 0


class Wire:
    def __init__(self) -> None:
        self._rules: list[Rule] = []

    def on(
        self,
        pattern: str,
        instead: Callable[[Send], requests.Response],
        times: float = 1,
    ) -> Rule:
        """``pattern`` is looked for in the method and the URL."""
        self._rules.append(rule := Rule(pattern, instead, times))
        return rule

    def clear(self) -> None:
        self._rules.clear()

    def tap(self, session: Any) -> None:
        real = session.send

        def send(request: Any, **options: Any) -> Any:
            line = f"{request.method} {request.url}"
            for rule in self._rules:
                if rule.hits < rule.times and re.search(rule.pattern, line):
                    rule.hits += 1
                    answer = rule.instead(lambda: real(request, **options))
                    answer.url, answer.request = request.url, request
                    return answer
            return real(request, **options)

        session.send = send

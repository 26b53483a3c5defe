"""Prometheus metrics. They need the ``metrics`` extra."""

from __future__ import annotations

import collections
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from computevol.engine import tasks
from computevol.engine.dispatch import Dispatch
from computevol.model import Event, Finding, Mapping, State, as_uuid
from computevol.model.errors import ComputeVolError, ConfigurationError
from computevol.policy.diagnosis.findings import KINDS
from computevol.ports import Parts

if TYPE_CHECKING:
    from computevol.api import VolumeManager

try:
    import prometheus_client as prometheus
    from prometheus_client.core import GaugeMetricFamily
except ImportError:
    raise ConfigurationError(
        "metrics need prometheus-client; install computevol's 'metrics' extra"
    ) from None

_BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 60, 300, 1800)
# Well within the 10 s that Prometheus gives a scrape by default.
_SCRAPE_SECONDS = 4
_PASSING = (State.ATTACHING, State.DETACHING, State.RELEASING)


class Metrics:
    """Call it with each event of a manager, as its ``on_event``.

    :param manager: if given, its pending operations are counted at each
        scrape; it can be set later.
    :param registry: the agent's own ``CollectorRegistry``, if it has one.
    """

    def __init__(
        self, manager: VolumeManager | None = None, registry: Any = None
    ) -> None:
        self.manager = manager
        self._registry = registry or prometheus.CollectorRegistry()
        options: Any = {"registry": self._registry, "buckets": _BUCKETS}
        self._operations = prometheus.Histogram(
            "computevol_operation_seconds",
            "How long operations took, by how they ended.",
            ["operation", "outcome"],
            **options,
        )
        self._steps = prometheus.Histogram(
            "computevol_step_seconds",
            "How long steps took.",
            ["step"],
            **options,
        )
        self._registry.register(_Pending(self))

    def __call__(self, event: Event) -> None:
        if event.seconds is None:
            return
        if event.phase == "step":
            self._steps.labels(event.step).observe(event.seconds)
        else:
            labels = (event.operation, event.outcome)
            self._operations.labels(*labels).observe(event.seconds)

    def serve(self, where: str) -> None:
        """Listen at ``[ADDRESS:]PORT``; by default, on loopback."""
        address, _, port = where.rpartition(":")
        try:
            prometheus.start_http_server(
                int(port), address.strip("[]") or "127.0.0.1", self._registry
            )
        except (OSError, OverflowError, ValueError) as error:
            raise ConfigurationError(
                f"cannot serve metrics at {where}: {error}; give a free "
                "[ADDRESS:]PORT"
            ) from None


class _Pending:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._first_seen: dict[str, float] = {}

    def describe(self) -> list[Any]:
        return []

    def collect(self) -> Iterator[Any]:
        manager = self._metrics.manager
        if manager is None:
            return
        yield from _waits(manager._parts)
        job = Dispatch(manager._parts, "metrics", _SCRAPE_SECONDS).job()
        try:
            rows = job.store.rows(host=manager.host, unfinished=True)
        except ComputeVolError:
            rows = None
        yield GaugeMetricFamily(
            "computevol_store_up",
            "Whether the store can be read.",
            rows is not None,
        )
        if rows is None:
            return
        count = GaugeMetricFamily(
            "computevol_pending",
            "Operations that are not finished.",
            labels=["state"],
        )
        age = GaugeMetricFamily(
            "computevol_pending_oldest_seconds",
            "For how long the oldest of them has been in its state.",
            labels=["state"],
        )
        ages_by_state = self._ages(rows)
        for state in (*_PASSING, "extending", "settling", "moving"):
            ages = ages_by_state[state]
            count.add_metric([state], len(ages))
            age.add_metric([state], max(ages, default=0))
        yield from (count, age)

    def _ages(self, rows: list[Mapping]) -> dict[str, list[float]]:
        """A mapping at rest can have something to finish. The store does not
        say since when, so that counts from the first scrape that saw it."""
        ages, now = collections.defaultdict(list), time.monotonic()
        first_seen = {}
        for row in rows:
            if row.is_of_a_move:
                age = time.time() - row.since.timestamp()
                ages["moving"].append(max(age, 0))
            elif row.state in _PASSING:
                age = time.time() - row.since.timestamp()
                ages[str(row.state)].append(max(age, 0))
            else:
                first_seen[row.uuid] = self._first_seen.get(row.uuid, now)
                state = "extending" if row.request.extend else "settling"
                ages[state].append(now - first_seen[row.uuid])
        self._first_seen = first_seen
        return ages


def _waits(parts: Parts) -> Iterator[Any]:
    longest: dict[tuple[str, str], float] = {}
    for wait, seconds in tasks.waits(parts, 1):
        labels = (wait.place, as_uuid(wait.which) or "")
        longest[labels] = max(seconds, longest.get(labels, 0))
    waiting = GaugeMetricFamily(
        "computevol_waiting_seconds",
        "For how long the oldest call to a place has had no answer.",
        labels=["place", "instance_id"],
    )
    for labels, seconds in longest.items():
        waiting.add_metric(labels, seconds)
    yield waiting
    yield GaugeMetricFamily(
        "computevol_abandoned_calls",
        "Calls that still run, although their caller has left.",
        len(parts.underway.abandoned),
    )


def write_findings(path: str, findings: Sequence[Finding]) -> None:
    registry = prometheus.CollectorRegistry()
    gauge = prometheus.Gauge(
        "computevol_audit_findings",
        "What the last audit found.",
        ["finding", "risk"],
        registry=registry,
    )
    counts = collections.Counter(finding.name for finding in findings)
    for kind in KINDS:
        gauge.labels(kind.name, kind.risk).set(counts[kind.name])
    prometheus.Gauge(
        "computevol_audit_timestamp_seconds",
        "When the last audit ended.",
        registry=registry,
    ).set_to_current_time()
    try:
        prometheus.write_to_textfile(path, registry)
    except OSError as error:
        raise ConfigurationError(
            f"cannot write {path}: {error.strerror}; check its folder"
        ) from None

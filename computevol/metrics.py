"""Prometheus metrics. They need the ``metrics`` extra."""

from __future__ import annotations

import collections
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from computevol.model import Event, Finding, State
from computevol.model.errors import ComputeVolError, ConfigurationError
from computevol.policy.diagnosis.findings import KINDS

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

    def describe(self) -> list[Any]:
        return []

    def collect(self) -> Iterator[Any]:
        manager = self._metrics.manager
        if manager is None:
            return
        try:
            rows = manager._parts.store.rows(
                host=manager.host, unfinished=True
            )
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
        now = time.time()
        for state in _PASSING:
            ages = [
                now - r.since.timestamp() for r in rows if r.state is state
            ]
            count.add_metric([state], len(ages))
            age.add_metric([state], max(ages, default=0))
        yield from (count, age)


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

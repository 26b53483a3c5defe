"""The files for Prometheus's node exporter, of a fleet and of its repairs."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from computevol import metrics
from computevol.model.errors import ConfigurationError

#: Its help, its labels, and the value for each set of them.
Gauge = tuple[str, Sequence[str], Mapping[tuple[str, ...], float]]


class _Gauges(dict[str, Gauge]):
    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import GaugeMetricFamily

        for name, (text, labels, values) in self.items():
            family = GaugeMetricFamily(name, text, labels=labels)
            for key, value in values.items():
                family.add_metric(key, value)
            yield family


def write(path: str, prefix: str, **gauges: Gauge) -> None:
    gauges["timestamp_seconds"] = ("When it ended.", (), {(): time.time()})
    named = _Gauges({f"{prefix}_{k}": each for k, each in gauges.items()})
    try:
        metrics.prometheus.write_to_textfile(path, named)  # type: ignore[attr-defined]
    except OSError as error:
        raise ConfigurationError(
            f"cannot write {path}: {error.strerror}; check its folder"
        ) from None

"""What one host asks of the real Cinder and of Nova's tables, alone and among
100,000 attachments of other hosts."""

import contextlib
import dataclasses

from benchmarks.common import ratio, services
from tests.fleet.crowd import Crowd


def measure(lab, folder, scale):
    with contextlib.closing(Crowd(lab, folder)) as crowd:
        alone = crowd.costs()
        crowd.gather(round(100_000 * scale))
        among = crowd.costs()
    rows = []
    for name, cost in among.items():
        rows.append(row := {"command": name})
        for what, count in dataclasses.asdict(cost).items():
            times = ratio(count, getattr(alone[name], what))
            row[what.replace("_", " ").capitalize()] = f"{count:,} ({times})"
    return rows


def run(scale):
    with services() as (lab, folder):
        return measure(lab, folder, scale)

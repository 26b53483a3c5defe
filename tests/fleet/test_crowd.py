"""What a host's commands cost does not depend on the other hosts."""

import contextlib
import dataclasses

from tests.fleet.crowd import Crowd


def test_other_hosts_cost_a_host_nothing(tidy_lab, tmp_path):
    with contextlib.closing(Crowd(tidy_lab, tmp_path)) as crowd:
        alone = crowd.costs()
        crowd.gather(2000)
        among = crowd.costs()

    for name, cost in alone.items():
        for what, least in dataclasses.asdict(cost).items():
            assert 0 < getattr(among[name], what) <= 1.2 * least, (name, what)

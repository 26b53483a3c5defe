"""audit on a host with many block devices."""

import cProfile
import pstats

import pytest

from tests.unit.host.crowd import KINDS, crowded_host


@pytest.mark.parametrize("protocol", KINDS)
def test_audits_calls_grow_no_faster_than_the_devices(tmp_path, protocol):
    calls = []
    for count in (20, 100):
        manager = crowded_host(tmp_path / str(count), count, protocol)
        assert manager.audit() == []
        profile = cProfile.Profile()
        profile.runcall(manager.audit)
        calls.append(pstats.Stats(profile).total_calls)
    assert calls[1] <= 5 * calls[0]


def test_each_audit_reads_the_host_anew(tmp_path):
    manager = crowded_host(tmp_path, 2, "fibre_channel")
    assert manager.audit() == []
    (tmp_path / "root/sys/class/block/sdf1/device/wwid").write_text("naa.new")
    assert [each.name for each in manager.audit()] == ["device-gone"]

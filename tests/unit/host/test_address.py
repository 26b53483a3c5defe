"""The host's own address, in a network namespace made for the test."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys
from computevol.adapters.host import BrickHost
from computevol.config import files
conf = files.load([sys.argv[1]])
print(BrickHost(conf, root=sys.argv[2]).connector()["ip"], conf.host)
"""
ROUTED = (
    "ip address add 198.51.100.7/24 dev lo",
    "ip route add default dev lo src 198.51.100.7",
)


@pytest.fixture
def ask(tmp_path):
    def ask(line, *network):
        (tmp_path / "a.conf").write_text(f"[DEFAULT]\n{line}\n")
        script = " && ".join(["ip link set lo up", *network, 'exec "$@"'])
        alone = ["unshare", "--net", "--map-root-user", "sh", "-c", script]
        python = [sys.executable, "-c", PROGRAM, tmp_path / "a.conf", tmp_path]
        return subprocess.run(
            [*alone, "-", *python], capture_output=True, text=True, check=True
        )

    return ask


@pytest.mark.parametrize(
    ("line", "host"),
    [
        ("host = a", "a"),
        ("host = a\nmy_block_storage_ip = $my_ip", "a"),
        ("host = at-$my_block_storage_ip", "at-198.51.100.7"),
    ],
)
def test_it_is_the_default_routes(ask, line, host):
    said = ask(line, *ROUTED)
    assert (said.stdout.split(), said.stderr) == (["198.51.100.7", host], "")


def test_loopback_is_not_taken_in_silence(ask):
    said = ask("host = a")
    assert said.stdout.split() == ["127.0.0.1", "a"]
    assert "set my_block_storage_ip" in said.stderr

"""examples/agent.py takes a real guest through its whole life."""

import subprocess
import sys

from tests.lab import ROOT, Guest, eventually
from tests.lab.writer import Writer, holds_every_write

GIB = 1024**3


def test_a_whole_life_with_one_store_for_each_host(
    cloud, hypervisor, second_hypervisor, configure, tmp_path
):
    on_a = hypervisor.define()
    on_b = Guest(second_hypervisor, on_a.id, on_a.name)
    (tmp_path / "domain.xml").write_text(on_a.domain.XMLDesc())
    on_a.remove()
    spare = cloud.create_volume(size=2)
    hosts = []
    for name, on in (("a", hypervisor), ("b", second_hypervisor)):
        settings = {"host": name, "state_path": tmp_path / name}
        hosts += [configure(on=on, DEFAULT=settings), on.uri]
    socket = f"--migrate-uri=unix://{second_hypervisor.folder}/migrate.sock"
    script = [sys.executable, ROOT / "examples/agent.py"]

    with subprocess.Popen(
        [*script, tmp_path / "domain.xml", spare, *hosts, socket],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as agent:
        stages = []

        def reach(stage, exported_to=None):
            if stages:
                print(file=agent.stdin, flush=True)
            name, *volumes = agent.stdout.readline().split() or [None]
            stages.append(name)
            assert name == stage
            for volume in volumes if exported_to is not None else ():
                assert cloud.exports(volume) == list(exported_to)
            return volumes

        (root,) = reach("booted", "a")
        cloud.adopt(root)
        on_a.write(root, "the root disk")
        assert '<boot order="1"' in on_a.live_disks()[0].xml

        _, data = reach("attached", "a")
        cloud.adopt(data)
        reach("grow-to-2-GiB")
        cloud.action(data, "os-extend", {"new_size": 2})
        eventually(lambda: cloud.volume(data)["size"] == 2)
        reach("extended")
        eventually(lambda: on_a.size(data) == 2 * GIB)

        # The guest knows the disk by its first serial, ever after.
        writer = Writer(on_a, data)
        reach("swapped", "a")
        assert cloud.status(data) == "available"
        writer.wait_for_more(on_a)
        reach("live-migrated", "b")
        assert holds_every_write(cloud.path(spare), writer.stop(on_b))

        reach("restarted", "b")
        reach("cold-migrated", "a")
        assert len(cloud.attachments(root)) == 2
        reach("reverted", "b")
        reach("shelved", "")
        assert cloud.status(root) == cloud.status(spare) == "reserved"
        reach("unshelved", "a")
        reach("evacuated", "b")
        assert on_b.read(root) == "the root disk"
        assert [a["status"] for a in cloud.attachments(root)] == ["attached"]

        reach("deleted", "")
        eventually(lambda: cloud.volume(root) is None)
        assert cloud.status(spare) == "available"
        print(file=agent.stdin, flush=True)
    assert agent.returncode == 0

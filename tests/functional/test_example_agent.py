"""examples/agent.py takes a real guest through its whole life."""

import contextlib
import itertools
import subprocess
import sys

import pytest

from computevol import VolumeManager
from tests.lab import ROOT, Guest, eventually
from tests.lab.writer import Writer, holds_every_write

GIB = 1024**3


@pytest.fixture
def two_hosts(configure, hypervisor, second_hypervisor, tmp_path):
    """Each one's configuration and URI."""
    words = []
    for name, on in (("a", hypervisor), ("b", second_hypervisor)):
        own = {"host": name, "state_path": tmp_path / name}
        words += [
            configure(on=on, DEFAULT=own | {"move_grace_time": 0}),
            on.uri,
        ]
    return words


def test_a_whole_life_with_one_store_for_each_host(
    cloud, hypervisor, second_hypervisor, two_hosts, tmp_path
):
    on_a = hypervisor.define()
    on_b = Guest(second_hypervisor, on_a.id, on_a.name)
    (tmp_path / "domain.xml").write_text(on_a.domain.XMLDesc())
    on_a.remove()
    spare = cloud.create_volume(size=2)
    socket = f"--migrate-uri=unix://{second_hypervisor.folder}/migrate.sock"
    script = [sys.executable, ROOT / "examples/agent.py"]

    with subprocess.Popen(
        [*script, tmp_path / "domain.xml", spare, *two_hosts, socket],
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
        assert len(cloud.attachments(root)) == 1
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


@pytest.fixture
def migrate_and_die(cloud, hypervisor, second_hypervisor, two_hosts, volume):
    """Kills the agent in a live migration, recovers, and checks both hosts.
    Returns where the guest is, or None if the agent was not killed."""
    guest = hypervisor.boot()
    sides = [("a", hypervisor), ("b", second_hypervisor)]
    settings = [two_hosts[:2], two_hosts[2:]]
    with VolumeManager.from_config(two_hosts[:1]) as manager:
        manager.attach(guest.id, volume)
    numbers = itertools.count()

    def has_it(on):
        return guest.id in [
            d.UUIDString() for d in on.connection.listAllDomains()
        ]

    def run(point):
        (_, source), (_, target) = sides
        text = f"write {next(numbers)}"
        Guest(source, guest.id, guest.name).write(volume, text)
        done = subprocess.run(
            [
                *(sys.executable, ROOT / "tests/lab/killed_agent.py", point),
                *(guest.id, f"unix://{target.folder}/migrate.sock"),
                *settings[0],
                *settings[1],
            ],
            capture_output=True,
            text=True,
        )
        assert done.returncode in (0, -9), done.stderr
        with contextlib.ExitStack() as stack:
            managers = [
                stack.enter_context(VolumeManager.from_config([config]))
                for config, _ in settings[::-1]
            ]
            # libvirtd goes on with a migration whose caller has died.
            eventually(lambda: not [r for m in managers for r in m.recover()])
            if has_it(target):
                sides.reverse()
                settings.reverse()
            (home, there), (_, away) = sides
            assert not has_it(away)
            assert [
                (m.host, m.state) for e in managers for m in e.mappings()
            ] == [(home, "attached")]
            assert [each.audit(guest.id) for each in managers] == [[], []]
        assert [a["status"] for a in cloud.attachments(volume)] == ["attached"]
        assert cloud.exports(volume) == [home]
        assert Guest(there, guest.id, guest.name).read(volume) == text
        return home if done.returncode else None

    return run


def test_recover_goes_by_where_the_guest_is(migrate_and_die):
    assert migrate_and_die("before libvirt migrateToURI3") == "a"
    assert migrate_and_die("during the migration") == "b"
    assert migrate_and_die("after libvirt migrateToURI3") == "a"


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_every_kill_in_a_live_migration(migrate_and_die, record_property):
    points = itertools.count(1)
    kills = list(iter(lambda: migrate_and_die(str(next(points))), None))
    record_property("kills in a migration", len(kills))
    assert set(kills) == {"a", "b"}

"""computevol.conformance, as a user runs it, on the lab's backends."""

import re
import subprocess
import sys

import pytest

from tests.lab import eventually
from tests.lab.places import everything

SUITE = [sys.executable, "-m", "pytest", "--pyargs", "computevol.conformance"]


@pytest.fixture
def suite(config, tmp_path):
    def start(*words):
        return subprocess.Popen(
            [*SUITE, "-q", "--computevol-config", config, *words],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return start


@pytest.fixture
def leftovers(cloud, hypervisor):
    def look():
        volumes = cloud.call("GET", "/volumes?all_tenants=1")["volumes"]
        found = [f"{each['name']} {each['id']}" for each in volumes]
        found += [
            each.name() for each in hypervisor.connection.listAllDomains()
        ]
        found += [each.name for each in (cloud.folder / "exports").iterdir()]
        return set(found)

    return look


def table(output):
    return dict(
        re.findall(r"^\| (.+?) +\| (yes|NO|ERROR|not run) +\|$", output, re.M)
    )


@pytest.mark.parametrize(
    "kind",
    [
        "file",
        pytest.param("rbd", marks=pytest.mark.slow),
        pytest.param("rbd-multiattach", marks=pytest.mark.slow),
        pytest.param("file-encrypted", marks=pytest.mark.slow),
    ],
)
def test_the_labs_backends_honour_it_all(
    cloud, hypervisor, suite, leftovers, manager, guest, volume, kind
):
    hypervisor.add_ceph_secret(cloud)
    manager.attach(guest.id, volume)  # a bystander, in the same guest
    before = everything(cloud, [guest], [volume]), leftovers()

    run = suite(
        "--computevol-volume-type", kind, "--computevol-guest", guest.name
    )
    output, _ = run.communicate()

    assert run.returncode == 0, output
    others = [claim for claim, word in table(output).items() if word != "yes"]
    assert len(table(output)) > 20
    assert all(re.search("multiattach|of two", claim) for claim in others)
    assert (everything(cloud, [guest], [volume]), leftovers()) == before


def test_the_next_run_cleans_up_after_a_kill(suite, leftovers, guest):
    before = leftovers()
    live = ("--computevol-guest", guest.name, "-k", "running")
    with suite(*live) as run:
        eventually(guest.live_disks)
        run.kill()
    assert leftovers() != before

    output, _ = suite("-k", "attach_twice").communicate()

    assert sorted(table(output).values()) == ["not run", "yes"], output
    assert (leftovers(), guest.live_disks()) == (before, [])


def test_the_table_says_what_a_backend_does_not_honour(
    proxy, suite, leftovers
):
    before = leftovers()
    proxy.on("PUT", "^/attachments/", status=400, times=None)

    run = suite("-k", "reservation")
    output, _ = run.communicate()

    assert (run.returncode, list(table(output).values())) == (1, ["NO"]), (
        output
    )
    assert leftovers() == before

"""Fixtures for the real services. See lab/README.md."""

import collections
import contextlib
import functools
import itertools
import os
import pathlib
import shutil
import signal
import tempfile
import zlib

import pytest

import computevol
from tests.lab import Command, Lab, Proxy, databases, write_config
from tests.lab.places import look

pytest_plugins = ["computevol.testing.plugin"]


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would what it starts.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


#: Of these long modules, tools/test runs a third and tox the whole.
SAMPLED = {
    f"tests/{name}.py"
    for name in [
        "functional/test_audit",
        "functional/test_bad_input",
        "functional/test_force",
        "functional/test_guests",
        "functional/test_hangs",
        "functional/test_lifecycle",
        "functional/test_recovery",
        "functional/test_storage_features",
        "nova/test_stranded",
    ]
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        module = item.nodeid.partition("::")[0]
        if module in SAMPLED and zlib.crc32(item.name.encode()) % 3:
            item.add_marker(pytest.mark.slow)


def pytest_terminal_summary(terminalreporter):
    """The proofs' figures, which each test gives to ``record_property``."""
    figures = collections.defaultdict(list)
    for report in terminalreporter.stats.get("passed", ()):
        for name, value in report.user_properties:
            figures[name].append(value)
    for name, values in figures.items():
        total = max(values) if name.startswith("longest") else sum(values)
        terminalreporter.write_line(f"{name}: {total:,}")


@pytest.fixture(scope="session")
def lab():
    if kept := os.environ.get("COMPUTEVOL_LAB"):
        worker = os.environ.get("PYTEST_XDIST_WORKER", "")
        yield Lab(pathlib.Path(kept, worker))
        return
    lab = Lab(tempfile.mkdtemp(prefix="lab-"))
    yield lab
    lab.stop()
    shutil.rmtree(lab.folder)


@pytest.fixture(scope="session")
def mariadb():
    with databases.MariaDB() as server:
        yield server


@pytest.fixture(scope="session")
def postgresql():
    with databases.PostgreSQL() as server:
        yield server


@pytest.fixture
def tidy_lab(lab):
    """The lab, with the test's volumes, disks and guests gone afterwards."""
    yield lab
    lab.reset()


@pytest.fixture
def cloud(tidy_lab):
    return tidy_lab.cloud


@pytest.fixture
def hypervisor(tidy_lab):
    return tidy_lab.hypervisor()


@pytest.fixture
def second_hypervisor(tidy_lab):
    return tidy_lab.hypervisor(2)


@pytest.fixture
def guest(hypervisor):
    return hypervisor.guest()


@pytest.fixture
def other_guest(hypervisor, guest):
    return hypervisor.guest()


@pytest.fixture
def volume(cloud, request):
    """The id of a new volume of the user demo. A parameter is its type."""
    return cloud.create_volume(getattr(request, "param", "file"))


@pytest.fixture
def proxy(cloud):
    with contextlib.closing(Proxy(cloud.url)) as proxy:
        yield proxy


@pytest.fixture
def configure(tmp_path, cloud, hypervisor, proxy):
    """Writes another config file. All of a test's share one state_path."""
    numbers = itertools.count(1)

    def configure(*, on=hypervisor, **overrides):
        path = tmp_path / f"computevol-{next(numbers)}.conf"
        return write_config(path, cloud, on, cinder_url=proxy.url, **overrides)

    return configure


@pytest.fixture
def config(configure):
    return configure()


@pytest.fixture
def make_manager(configure):
    """Takes what ``configure`` takes, and ``on_event``."""
    with contextlib.ExitStack() as managers:
        yield lambda on_event=None, **overrides: managers.enter_context(
            computevol.VolumeManager.from_config(
                [configure(**overrides)], on_event=on_event
            )
        )


@pytest.fixture
def manager(make_manager):
    return make_manager()


@pytest.fixture
def command(config):
    return Command(config)


@pytest.fixture
def places(manager, cloud):
    """``places(guest, volume)``, to compare with those of lab/places.py."""
    return functools.partial(look, manager, cloud)

"""The suite's fixtures, and its table."""

from __future__ import annotations

import collections
import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import prettytable
import pytest

from computevol.api import VolumeManager
from computevol.conformance._site import Site
from computevol.model.errors import ComputeVolError

_WORDS = {
    "passed": "yes",
    "failed": "NO",
    "error": "ERROR",
    "skipped": "not run",
}


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    types = metafunc.config.getoption("computevol_volume_type") or [None]
    metafunc.parametrize(
        "volume_type", types, ids=lambda t: t or "default", scope="session"
    )


@pytest.fixture(scope="session")
def opened(pytestconfig: pytest.Config) -> Iterator[Site]:
    files = pytestconfig.getoption("computevol_config")
    if not files:
        pytest.exit("give --computevol-config FILE", 4)
    with contextlib.ExitStack() as stack:
        try:
            site = stack.enter_context(contextlib.closing(Site(files)))
            site.open()
            site.clean_up()  # after a run that was killed
        except (ComputeVolError, OSError) as error:
            pytest.exit(f"computevol: {error}", 4)
        yield site


@pytest.fixture(autouse=True)
def site(
    request: pytest.FixtureRequest, opened: Site, volume_type: str | None
) -> Iterator[Site]:
    claim = (inspect.getdoc(request.function) or "").partition("\n")[0]
    given = request.node.callspec.params
    if given.get("guest") == "running" or "running" in request.fixturenames:
        claim = f"{claim.rstrip('.')} (live)"
    cell = [claim.rstrip("."), volume_type or "default"]
    request.node.user_properties.append(("computevol", cell))
    yield opened
    opened.clean_up()


@pytest.fixture
def manager(site: Site) -> VolumeManager:
    return site.manager


@pytest.fixture
def volume(site: Site, volume_type: str | None) -> str:
    return site.create_volume(volume_type)


@pytest.fixture
def stopped(site: Site) -> str:
    return site.define_guest()


@pytest.fixture
def running(site: Site, pytestconfig: pytest.Config) -> str:
    named = pytestconfig.getoption("computevol_guest")
    if not named:
        pytest.skip("it needs --computevol-guest")
    domain = site.domain(named)
    if not (domain and domain.running) or domain.nova_owned:
        pytest.exit(
            f"{named} is not a guest that runs here, apart from Nova", 4
        )
    return domain.id


@pytest.fixture(params=["stopped", "running"])
def guest(request: pytest.FixtureRequest) -> str:
    return str(request.getfixturevalue(request.param))


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """A claim of several cases holds only if each of them does."""
    cells = collections.defaultdict[str, dict[str, str]](dict)
    for outcome in ("passed", "skipped", "failed", "error"):
        for report in terminalreporter.stats.get(outcome, ()):
            if cell := dict(getattr(report, "user_properties", ())).get(
                "computevol"
            ):
                cells[cell[0]][cell[1]] = _WORDS[outcome]
    types = sorted({each for row in cells.values() for each in row})
    table = prettytable.PrettyTable(
        ["this backend honours", *types], align="l"
    )
    for claim, row in sorted(cells.items()):
        table.add_row([claim, *(row.get(each, "not run") for each in types)])
    if cells:
        terminalreporter.write_line(str(table))

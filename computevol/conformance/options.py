"""The suite's options. pytest loads this wherever computevol is installed, so
it imports nothing."""

from __future__ import annotations

from typing import Any


def pytest_addoption(parser: Any) -> None:
    add = parser.getgroup("computevol", "computevol.conformance").addoption
    add(
        "--computevol-config",
        action="append",
        metavar="FILE",
        help="computevol's configuration on this host. May be repeated.",
    )
    add(
        "--computevol-volume-type",
        action="append",
        metavar="TYPE",
        help="The volume type to test. May be repeated. By default, Cinder's.",
    )
    add(
        "--computevol-guest",
        metavar="DOMAIN",
        help="A scratch guest that runs here, for the live cases.",
    )

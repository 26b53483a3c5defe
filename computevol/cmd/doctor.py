"""``computevol doctor``."""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import uuid
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from computevol.cmd.base import FAILED, Command, Record, add_timeout
from computevol.model.errors import (
    ComputeVolError,
    ConfigurationError,
    NotFound,
)

if TYPE_CHECKING:
    from computevol import VolumeManager
    from computevol.engine.job import Job


class Advice(Exception):
    """Not everything works, but attach and detach may."""


def _is_controller(job: Job) -> bool:
    from computevol.engine import gather

    return gather.is_controller(job)


def _configuration(job: Job) -> str:
    return f"read; this host is {job.parts.host_name}"


def _credentials(job: Job) -> str:
    project = job.cinder.check(job.call)
    return f"project {project.project_id}, with a service token"


def _admin_role(job: Job) -> str:
    job.cinder.check(job.call)
    try:
        job.cinder.check(job.call, admin=True)
    except ConfigurationError:
        raise Advice(
            "these credentials see one project, and cannot force a detach; "
            "give the user the 'admin' role"
        ) from None
    return "present"


def _cinder(job: Job) -> str:
    # Only Cinder itself says of a volume that it is not there.
    with contextlib.suppress(NotFound):
        job.cinder.volume(job.call, str(uuid.uuid4()))
    real: Any = job.cinder  # the fake has no microversion
    return f"answers at microversion {real.microversion}"


def _libvirt(job: Job) -> str:
    if _is_controller(job):
        return "none, as this is a controller: it sees no guest and no host"
    domains = job.guest.domains()
    if job.parts.nova is None and any(each.nova_owned for each in domains):
        raise Advice(
            "Nova has instances here; set [nova] database_connection to work "
            "on them"
        )
    return f"answers; domains: {len(domains)}"


def _privileges(job: Job) -> str:
    if _is_controller(job):
        return "none are needed on a controller"
    ways = sorted({"initiator", "nqn", "wwpns"} & set(job.host.connector()))
    known = f"the connector has {', '.join(ways) or 'no initiator'}"
    if os.geteuid() == 0:
        return f"root; {known}"
    beside = os.path.dirname(sys.executable)
    helpers = [
        shutil.which(name, path=f"{beside}:{os.environ.get('PATH', '')}")
        for name in ("privsep-helper", "nova-rootwrap")
    ]
    if sudo := shutil.which("sudo"):
        rules = subprocess.run(
            [sudo, "-n", "-l"], capture_output=True, text=True, check=False
        ).stdout
        names = [os.path.basename(each) for each in helpers if each]
        if any(name in rules for name in (*names, "NOPASSWD: ALL")):
            return f"through sudo and privsep; {known}"
    raise Advice(
        "only local and RBD volumes work; run as root, or let this user run "
        f"{helpers[0] or 'privsep-helper'} through sudo with no password"
    )


def _store(job: Job) -> str:
    rows = job.store.rows(host=job.parts.host_name)
    if unfinished := sum(row.unfinished for row in rows):
        raise Advice(f"{unfinished} operations are unfinished; run recover")
    return f"opens; mappings of this host: {len(rows)}"


def _locks(job: Job) -> str:
    with job.parts.locks.hold("computevol-doctor", 10):
        return "can be taken"


def _nova(job: Job) -> str:
    if job.parts.nova is None:
        return "not set up"
    if _is_controller(job):
        count = len(job.parts.nova.compute_hosts().names)
        found, missing = f"{count} compute hosts", "no compute host"
    else:
        count = sum(1 for _ in job.parts.nova.instances(job.parts.host_name))
        found = f"{count} instances on this host"
        missing = f"no instance on {job.parts.host_name}"
    if not count:
        raise Advice(
            f"Nova has {missing}; check [DEFAULT] host, and that the database "
            "is this cell's"
        )
    try:
        job.parts.nova.check_writable()
    except ConfigurationError as error:
        raise Advice(f"audit works, but nothing else: {error}") from None
    if not job.parts.nova.compute_hosts().complete:
        raise Advice(
            "Nova's services cannot be read, so no host is known to be down; "
            "give the account the grants that the installation guide lists"
        )
    return f"opens, with {found}"


CHECKS: dict[str, Callable[[Job], str]] = {
    "configuration": _configuration,
    "credentials": _credentials,
    "admin role": _admin_role,
    "cinder": _cinder,
    "libvirt": _libvirt,
    "privileges": _privileges,
    "store": _store,
    "locks": _locks,
    "nova database": _nova,
}


class Doctor(Command):
    keys = brief = ("check", "status", "message")

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add_timeout(parser, 15.0)

    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        from computevol.engine.dispatch import Dispatch
        from computevol.engine.gate import Share

        call = Dispatch(manager._parts, "doctor", args.timeout)

        def make(check: Callable[[Job], str]) -> tuple[str, str]:
            try:
                return "ok", check(call.job())
            except Advice as advice:
                return "warning", str(advice)

        # Side by side, so that one that hangs fails no other.
        checks = {name: partial(make, check) for name, check in CHECKS.items()}
        records = []
        for name, found in call.job().each_aside(checks, Share.ALL).items():
            if isinstance(found, ComputeVolError):
                found, self.status = ("failed", str(found)), FAILED
            status, message = found
            records.append(
                {"check": name, "status": status, "message": message}
            )
        return records

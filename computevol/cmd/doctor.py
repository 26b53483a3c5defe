"""``computevol doctor``."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from computevol.cmd.base import FAILED, Command, Record
from computevol.model.errors import (
    ComputeVolError,
    ConfigurationError,
    NotFound,
)

if TYPE_CHECKING:
    from computevol import VolumeManager
    from computevol.ports import Call, Parts


class Advice(Exception):
    """Not everything works, but attach and detach may."""


def _configuration(parts: Parts, call: Call) -> str:
    return f"read; this host is {parts.host_name}"


def _credentials(parts: Parts, call: Call) -> str:
    project = parts.cinder.check(call)
    return f"project {project.project_id}, with a service token"


def _admin_role(parts: Parts, call: Call) -> str:
    parts.cinder.check(call)
    try:
        parts.cinder.check(call, admin=True)
    except ConfigurationError:
        raise Advice(
            "these credentials see one project, and cannot force a detach; "
            "give the user the 'admin' role"
        ) from None
    return "present"


def _cinder(parts: Parts, call: Call) -> str:
    from computevol.adapters.cinder import CinderApi

    # Only Cinder itself says of a volume that it is not there.
    with contextlib.suppress(NotFound):
        parts.cinder.volume(call, str(uuid.uuid4()))
    assert isinstance(parts.cinder, CinderApi)
    return f"answers at microversion {parts.cinder.microversion}"


def _libvirt(parts: Parts, call: Call) -> str:
    domains = parts.guest.domains()
    if parts.nova is None and any(each.nova_owned for each in domains):
        raise Advice(
            "Nova has instances here; set [nova] database_connection to work "
            "on them"
        )
    return f"answers; domains: {len(domains)}"


def _privileges(parts: Parts, call: Call) -> str:
    ways = sorted({"initiator", "nqn", "wwpns"} & set(parts.host.connector()))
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


def _store(parts: Parts, call: Call) -> str:
    rows = parts.store.rows(host=parts.host_name)
    if unfinished := sum(row.unfinished for row in rows):
        raise Advice(f"{unfinished} operations are unfinished; run recover")
    return f"opens; mappings of this host: {len(rows)}"


def _locks(parts: Parts, call: Call) -> str:
    with parts.locks.hold("computevol-doctor", 10):
        return "can be taken"


def _nova(parts: Parts, call: Call) -> str:
    if parts.nova is None:
        return "not set up"
    count = sum(1 for _ in parts.nova.instances(parts.host_name))
    if not count:
        raise Advice(
            f"Nova has no instance on {parts.host_name}; check [DEFAULT] "
            "host, and that the database is this cell's"
        )
    try:
        parts.nova.check_writable()
    except ConfigurationError as error:
        raise Advice(f"audit works, but nothing else: {error}") from None
    return f"opens, with {count} instances on this host"


CHECKS: dict[str, Callable[[Parts, Call], str]] = {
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

    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        from computevol.ports import Call

        call = Call(f"req-{uuid.uuid4()}", lambda: 0.0)
        records = []
        for name, check in CHECKS.items():
            try:
                status, message = "ok", check(manager._parts, call)
            except Advice as advice:
                status, message = "warning", str(advice)
            except ComputeVolError as error:
                status, message, self.status = "failed", str(error), FAILED
            records.append(
                {"check": name, "status": status, "message": message}
            )
        return records

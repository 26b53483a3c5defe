"""A problem, as the finding that an operator reads."""

from __future__ import annotations

from computevol.model import Age, Finding, Remedy, Snapshot
from computevol.policy.diagnosis.pair import Pair
from computevol.policy.diagnosis.problem import RISKS, Kind, Problem

_WITH_DRY_RUN = tuple(
    f"computevol {verb}"
    for verb in ("volume-detach", "repair", "host-disconnect")
)
_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


def finding(
    snapshot: Snapshot, kind: Kind, problem: Problem, pair: Pair | None
) -> Finding:
    volume_id = pair.volume_id if pair else problem.volume_id
    host, remedy = _where(snapshot, problem, pair), problem.remedy
    if host not in (None, snapshot.host_name):
        # Only that host can tell what a repair would do.
        remedy = None if problem.command else Remedy.UNKNOWN
    if problem.only_if:
        remedy = None
    command = problem.command or " ".join(
        ["computevol repair"]
        + ([pair.instance_id] if pair else [])
        + [f"--volume {next(iter(problem.related), volume_id)}"]
        + ([f"--confirm {kind.name}"] if problem.only_if else [])
    )
    said = [
        kind.meaning,
        problem.detail,
    ]
    if problem.age:
        said.append(_since(problem.age))
    if host != snapshot.host_name and host:
        said.append(f"run the command on {host}")
    if problem.only_if and command.startswith(_WITH_DRY_RUN):
        command += " --dry-run"
        said.append(f"leave out --dry-run only if {problem.only_if}")
    elif problem.only_if:
        command = f"echo {command}"
        said.append(f"leave out echo only if {problem.only_if}")
    if problem.only_if and problem.otherwise:
        said.append(f"otherwise run: {problem.otherwise}")
    if kind.risk == "unknown":
        said = [problem.detail]
    unknown = dict.fromkeys(snapshot.unread, "unknown")
    return Finding(
        name=kind.name,
        instance_id=pair.instance_id if pair else None,
        volume_id=volume_id,
        host=host,
        risk=kind.risk,
        message="; ".join(filter(None, said)) + f". Risk: {RISKS[kind.risk]}",
        places=(places(pair) if pair else {}) | unknown,
        next_command=command,
        remedy=remedy,
    )


def _where(
    snapshot: Snapshot, problem: Problem, pair: Pair | None
) -> str | None:
    """The host on which the command is to run. None: any machine."""
    if (problem.command or "").startswith("openstack"):
        return None
    if problem.host or snapshot.host_name:
        return problem.host or snapshot.host_name
    instance = pair.instance if pair else None
    return None if problem.anywhere or not instance else instance.host


def duration(seconds: float) -> str:
    enough = (each for each in _UNITS if seconds >= 2 * each[1])
    unit, length = next(enough, _UNITS[-1])
    return f"{seconds // length:.0f} {unit}"


def _since(age: Age) -> str:
    return (
        f"nothing has moved for {duration(age.seconds)}, since "
        f"{age.since:%Y-%m-%d %H:%M} UTC"
    )


def places(pair: Pair) -> dict[str, str]:
    states = "; ".join(f"{m.state}, goal {m.goal}" for m in pair.mappings)
    states += "; damaged" * any(m.damaged for m in pair.mappings)
    listed = ", ".join(f"{a.id} {a.status}" for a in pair.attachments)
    status = f"volume {pair.volume.status}; " if pair.volume else ""
    return {
        "store": "Nova's row" if pair.from_nova else states or "no row",
        **({} if pair.from_afar else _guest_and_host(pair)),
        "cinder": status + (listed or "no attachment"),
    }


def _guest_and_host(pair: Pair) -> dict[str, str]:
    snapshot, guest, mapping = pair.snapshot, pair.guest, pair.recorded
    disks = [f"{each.target} (no mapping)" for each in pair.disks[:1]]
    where = {"live": guest.live, "saved": guest.saved, "image": guest.image}
    disks += [f"{disk.target} {name}" for name, disk in where.items() if disk]
    defined = pair.instance_id in snapshot.domains
    if not (mapping and mapping.on_host.location) or "host" in snapshot.unread:
        on_host = "nothing known"
    elif not mapping.on_host.has_connect:
        on_host = "needs no connection"
    else:
        connected = snapshot.host.of(mapping).connected
        on_host = "connected" if connected else "not connected"
    return {
        "guest": ", ".join(disks) or ("no disk" if defined else "no domain"),
        "host": on_host,
    }

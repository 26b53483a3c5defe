"""Comparing the four places. Nothing here but ``repair`` changes anything."""

from __future__ import annotations

from computevol import ownership
from computevol.audit import judge
from computevol.audit.judge import Case
from computevol.audit.kinds import KINDS, RISKS
from computevol.audit.survey import Pair, Survey
from computevol.job import Job, lock_name
from computevol.model import Finding


def audit(
    job: Job,
    instance_id: str | None,
    volume_id: str | None,
    *,
    all_hosts: bool = False,
) -> list[Finding]:
    if all_hosts:
        from computevol.audit import cell

        return ranked(cell.audit(job, instance_id, volume_id))
    first = _look(job, instance_id, volume_id)
    if all(finding.name == "unreadable" for finding in first.values()):
        return ranked(list(first.values()))
    # The places are not read at one instant, so an operation in progress
    # looks like a disagreement. A real one is still there on a second look.
    second = _look(job, instance_id, volume_id)
    blind = any(each.name == "unreadable" for each in second.values())
    return ranked(
        [
            finding
            for key, finding in second.items()
            if key in first or finding.name == "unreadable"
        ]
        + [first[key] for key in first.keys() - second.keys() if blind]
    )


def _look(
    job: Job, instance_id: str | None, volume_id: str | None
) -> dict[object, Finding]:
    survey = Survey(job, instance_id, volume_id)
    cases = list(judge.cases(survey))

    def lock(case: Case) -> str:
        pair = case.pair
        return lock_name(pair.instance_id, pair.volume_id) if pair else ""

    busy = job.parts.locks.held([lock(case) for case in cases if case.pair])
    return {
        (case.name, lock(case), case.detail, _versions(case)): describe(
            survey, case
        )
        for case in cases
        if lock(case) not in busy
    }


def _versions(case: Case) -> tuple[tuple[str, int], ...]:
    rows = case.pair.rows if case.pair and not case.pair.novas else ()
    return tuple((row.uuid, row.generation) for row in rows)


def ranked(findings: list[Finding]) -> list[Finding]:
    order = {name: place for place, name in enumerate(KINDS)}
    return sorted(
        findings,
        key=lambda f: (order[f.name], f.instance_id or "", f.volume_id or ""),
    )


def describe(survey: Survey, case: Case) -> Finding:
    pair, kind = case.pair, KINDS[case.name]
    instance_id = pair.instance_id if pair else None
    volume_id = pair.volume_id if pair else case.volume_id
    command = case.command
    if case.remedy:
        scope = [instance_id, volume_id and f"--volume {volume_id}"]
        command = " ".join(filter(None, ["repair", *scope]))
    said = [kind.meaning, case.detail]
    if case.name == "unreadable":
        said = [case.detail]
    elif command is None:
        said.append("a person must choose")
    elif case.only_if:
        command += " --dry-run"
        said.append(f"leave out --dry-run only if {case.only_if}")
    places = _places(survey, pair) if pair else {}
    return Finding(
        name=case.name,
        instance_id=instance_id,
        volume_id=volume_id,
        host=survey.parts.host_name,
        risk=kind.risk,
        message="; ".join(filter(None, said)) + f". Risk: {RISKS[kind.risk]}",
        places=places | dict.fromkeys(survey.unread, "unknown"),
        next_command=command and f"computevol {command}",
    )


def _places(survey: Survey, pair: Pair) -> dict[str, str]:
    view, row = pair.view, pair.row
    disks = [f"{d.target} (no mapping)" for d in pair.disks[:1]]
    for where in ("live", "saved", "image"):
        if disk := getattr(view, where, None):
            disks.append(f"{disk.target} {where}")
    defined = pair.instance_id in survey.domains
    on_host = "nothing known"
    if row and row.link and "host" not in survey.unread:
        found = ownership.footprint(survey.host, row)
        on_host = "connected" if found.connected else "not connected"
        on_host = on_host if row.link.shared else "needs no connection"
    volume = survey.volumes.get(pair.volume_id)
    listed = [f"{each.id} {each.status}" for each in pair.attachments]
    states = [f"{each.state}, goal {each.goal}" for each in pair.rows]
    return {
        "store": "Nova's row" if pair.novas else "; ".join(states) or "no row",
        "guest": ", ".join(disks) or ("no disk" if defined else "no domain"),
        "host": on_host,
        "cinder": (f"volume {volume.status}; " if volume else "")
        + (", ".join(listed) or "no attachment"),
    }

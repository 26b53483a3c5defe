"""``computevol fleet``: the steps that the Ansible collection runs."""

from __future__ import annotations

import argparse
import collections
import contextlib
import json
from typing import TYPE_CHECKING, Any

from computevol.cmd.base import FAILED, FOUND, LOG, Record, add_timeout
from computevol.cmd.configured import Configured
from computevol.cmd.mending import Audit, finding_record

if TYPE_CHECKING:
    from computevol import VolumeManager
    from computevol.adapters.fleet_files import Folder
    from computevol.config.fleet import ConfiguredCloud
    from computevol.engine.dispatch import Dispatch
    from computevol.policy.fleet.verdict import Verdict


class Fleet(Configured):
    keys = (*Audit.keys, "cell", "argv")
    brief = ("host", "finding", "risk", "volume_id", "next_command")

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add(
            "step",
            choices=("read", "snapshot", "judge"),
            help="read, on the controller, writes each host's questions. "
            "snapshot, on a host, prints the answers, and needs no "
            "credential. judge, on the controller, gives the findings.",
        )
        add(
            "path",
            metavar="PATH",
            help="The audit's folder. For snapshot, the host's questions.",
        )
        add(
            "--host",
            nargs="+",
            action="extend",
            default=[],
            metavar="NAME",
            help="With read, hosts to ask beside those that Nova has.",
        )
        add(
            "--textfile",
            metavar="FILE",
            help="With judge, write the counts there, for Prometheus's node "
            "exporter.",
        )
        add(
            "--for-repair",
            action="store_true",
            help="With judge, also write into the folder the config file, "
            "with its password, of each cell that has a finding.",
        )
        add_timeout(parser, 1800.0)

    def act(self, manager: VolumeManager, args: Any) -> list[Record]:
        from computevol.adapters import fleet_files
        from computevol.engine.dispatch import Dispatch
        from computevol.engine.operations import fleet
        from computevol.model.fleet import Questions

        call = Dispatch(manager._parts, "audit", args.timeout)
        if args.step == "snapshot":
            questions = fleet_files.load(Questions, args.path)
            answers = fleet_files.text_of(fleet.snapshot(call, questions))
            print(answers, file=self.app.stdout)
            return []
        from computevol.config.fleet import ConfiguredCloud

        folder = fleet_files.Folder(args.path)
        cloud = ConfiguredCloud(self.conf, manager._parts)
        with contextlib.closing(cloud):
            if args.step == "judge":
                return self._judge(call, cloud, folder, args)
            records, asked = fleet.read(call, cloud, args.host)
        folder.save(records, asked)
        for why in (*records.unread.values(), *records.unread_cells.values()):
            LOG.error("computevol: %s", why)
            self.status = FAILED
        return []

    def _judge(
        self, call: Dispatch, cloud: ConfiguredCloud, folder: Folder, args: Any
    ) -> list[Record]:
        from computevol.engine.operations import fleet

        records = folder.records()
        given = {host: folder.answers(host) for host in records.hosts}
        verdict = fleet.judge(call, cloud, records, given)
        found = [
            finding_record(row.finding) | {"cell": row.cell, "argv": row.argv}
            for row in verdict.rows
        ]
        folder.write("findings", "json", json.dumps(found, indent=1) + "\n")
        if args.for_repair:
            for cell in {r.cell for r in verdict.rows if r.argv and r.cell}:
                folder.write(cell, "conf", cloud.config_of(cell))
        if args.textfile:
            _write(args.textfile, verdict)
        LOG.warning(
            "%d of %d hosts read; %d findings; %d volumes not judged",
            *(sum(verdict.hosts.values()), len(verdict.hosts), len(found)),
            sum(verdict.unjudged.values()),
        )
        blind = [each for each in found if each["risk"] == "unknown"]
        for each in blind:
            LOG.error("%s: %s", each["host"] or "computevol", each["message"])
        if found:
            self.status = FAILED if blind else FOUND
        return found

    def produce_output(self, parsed_args: Any, *table: Any) -> int:
        if parsed_args.step != "judge":
            return 0
        return super().produce_output(parsed_args, *table)


def _write(path: str, verdict: Verdict) -> None:
    from computevol.cmd import gauges
    from computevol.policy.fleet.verdict import REASONS

    findings: dict[tuple[str, ...], float] = dict(
        collections.Counter(
            (row.about or "", row.finding.name, row.finding.risk)
            for row in verdict.rows
        )
    )
    unjudged: dict[tuple[str, ...], float] = {
        (host, why): verdict.unjudged[host, why]
        for host in (*verdict.hosts, *(h for h, _ in verdict.unjudged))
        for why in REASONS
    }
    gauges.write(
        path,
        "computevol_fleet",
        findings=(
            "What the last audit found.",
            ["host", "finding", "risk"],
            findings,
        ),
        unjudged_volumes=(
            "The volumes that it could not judge.",
            ["host", "reason"],
            unjudged,
        ),
        host_read=(
            "Whether it could read all four places of the host.",
            ["host"],
            {(host,): read for host, read in verdict.hosts.items()},
        ),
    )

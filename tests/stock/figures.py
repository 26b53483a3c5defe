"""The sweep's results, from which the manual makes its table."""

import json
import re

from tests.lab.util import ROOT
from tests.stock.cases import CASES

FILE = ROOT / "doc" / "source" / "figures" / "stock.json"
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def record(results):
    """Replace these cases' rows, and keep those of the others."""
    rows = json.loads(FILE.read_text()) if FILE.exists() else []
    rows += map(_row, results)
    known = {(row["operation"], row["point"]): row for row in rows}
    keys = [(case.operation.name, case.point) for case in CASES]
    lines = [json.dumps(known[key]) for key in keys if key in known]
    FILE.write_text("[\n" + ",\n".join(lines) + "\n]\n")


def _row(result):
    case = result.case
    return {
        "operation": case.operation.name,
        "point": case.point,
        "cause": case.cause,
        "right with Nova alone": result.left_by_nova == [],
        "findings": sorted({each["finding"] for each in result.findings}),
        "rounds": [
            [_command(case.scene, *each) for each in commands]
            for commands in result.rounds
        ],
        "ended right": not result.failure,
    }


def _command(scene, node, words):
    line = f"{node.name}# {' '.join(words)}"
    for name, word in {
        scene.server.id: "SERVER",
        scene.volume.id: "VOLUME",
        scene.source.name: "source",
        scene.destination.name: "destination",
    }.items():
        line = line.replace(name, word)
    return UUID.sub("ID", line)

"""The rows of ``explain``, for a terminal of 80 columns.

A long command goes on after a backslash, so that it can be pasted.
"""

from __future__ import annotations

import collections
import re
import textwrap
from collections.abc import Iterator, Sequence

from computevol.cmd.base import Record
from computevol.cmd.output import printable
from computevol.model.explanation import BUSY, HEALTHY, PARTLY_SEEN, WRONG

#: How many rows are told in full if they are in order, and if they are not;
#: and how many more are listed.
_FEW, _TOLD, _LISTED = 3, 10, 20
_HISTORY = 6
_WIDTH = 79
_PLACES = {
    "store": "store",
    "cinder": "Cinder",
    "host": "host",
    "guest": "guest",
}
_ATTACHMENT = re.compile(r"(?<!instance )(?<= )([0-9a-f]{8})-[-0-9a-f]{27}")
_HAS_IT = {True: "yes", False: "no", None: "-"}
_COUNTED = {
    WRONG: "wrong",
    BUSY: "being worked on",
    PARTLY_SEEN: "seen in part",
    HEALTHY: "healthy",
}


def told(
    records: Sequence[Record], program: str, *, named: bool
) -> Iterator[str]:
    """``program`` is how a command of ours begins."""
    # A place that could not be read has been reported as an error.
    rows = [
        r
        for r in records
        if r["instance_id"] or r["volume_id"] or r["verdict"] == WRONG
    ]
    first = [r for r in rows if r["verdict"] in (WRONG, BUSY)][:_TOLD]
    full = rows if len(rows) <= (_FEW if named else 1) else first
    full = full or rows[:named]
    for row in full:
        yield from _in_full(row)
        yield from (*_next(row, program), "")
    rest = rows[len(full) :]
    if len(rest) > _LISTED:
        rest = [each for each in rest if each["verdict"] in (WRONG, BUSY)]
    if rest:
        yield from _listed(rest)
    if len(rows) != 1:
        yield from _summary(rows, len(full), blind=len(rows) < len(records))
    if rows:
        yield from _wrapped("", _seen(rows))


def _wrapped(lead: str, text: str, indent: int | None = None) -> list[str]:
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * (len(lead) if indent is None else indent),
        break_on_hyphens=False,
    )


def _fact(label: str, *parts: object) -> list[str]:
    text = ", ".join(str(each) for each in parts if each)
    return _wrapped(f"  {label:9}", text)


def _in_full(row: Record) -> Iterator[str]:
    message, _, risk = row["message"].partition(". Risk: ")
    yield from _wrapped(
        "", f"{row['finding'] or row['verdict']}: {message}", 2
    )
    yield ""
    yield from (*_identity(row), "")
    if row["places"]:
        yield "  place    has it  says"
        yield from _places(row)
        yield ""
    yield from _fact("cause", row["cause"])
    yield from _fact("risk", risk and f"{row['risk']}: {risk}")
    yield from _history(row)
    reasons = collections.defaultdict(list)
    for source, why in row["unseen"].items():
        if source not in row["places"] and source not in _PLACES:
            reasons[why].append(source)
    for why, sources in reasons.items():
        yield from _fact("not seen", f"{' and '.join(sources)}: {why}")


def _identity(row: Record) -> Iterator[str]:
    if row["volume_id"]:
        yield from _fact("volume", row["volume_id"], row["volume_name"])
    if row["instance_id"]:
        host = row["instance_host"] and f"on {row['instance_host']}"
        names = (row["instance_id"], row["instance_name"])
        yield from _fact("server", *names, row["instance_state"], host)
    yield from _fact("project", row["project_id"])
    yield from _fact("user", row["user_id"])


def _places(row: Record) -> Iterator[str]:
    for place, name in _PLACES.items():
        says, why = row["places"].get(place), row["unseen"].get(place)
        if says or why:
            mark = "!" if place in row["disagree"] else " "
            has_it = "?" if why else _HAS_IT[row["has_it"][place]]
            lead = f"{mark} {name:9}{has_it:8}"
            yield from _wrapped(
                lead, f"not seen: {why}" if why else _cut(says)
            )


def _cut(text: str) -> str:
    """Enough of each attachment's id to compare it with another."""
    return _ATTACHMENT.sub(r"\1", text)


def _history(row: Record) -> Iterator[str]:
    history = row["history"]
    label = "history"
    if earlier := history[:-_HISTORY]:
        yield from _fact(label, f"({len(earlier)} earlier are in -f json)")
        label = ""
    for each in history[-_HISTORY:]:
        at = each["at"][:19].replace("T", " ")
        text = f"{each['source']} {each['action']}: {each['outcome']}"
        if each["source"] == "computevol":
            text += (
                f", by {each['who']} on {each['host']}, {each['request_id']}"
            )
            before = "; ".join(f"{k}: {v}" for k, v in each["before"].items())
            text += before and f". Before, {_cut(before)}"
        yield from _wrapped(f"  {label:9}", f"{at} {text}", 13)
        label = ""


def _next(row: Record, program: str) -> Iterator[str]:
    command, host = row["next_command"], row["host"]
    if row["verdict"] == PARTLY_SEEN and not row["finding"]:
        if row["instance_host"] not in (None, row["seen_from"]):
            subject = row["volume_id"] or row["instance_id"]
            command = f"{program} explain {subject}"
            host = row["instance_host"]
    if command:
        where = host or "any machine with the credentials"
        yield from _fact("next", f"on {where}, run:")
        yield from _pasted(printable(command))


def _pasted(command: str) -> Iterator[str]:
    if "'" in command:  # a space may be part of a word
        yield command
        return
    line, *words = re.findall(r"--\S+ [^- ]\S*|\S+", command)
    line = f"    {line}"
    for word in words:
        if len(f"{line} {word} \\") > _WIDTH:
            yield f"{line} \\"
            line = "     "
        line += f" {word}"
    yield line


def _listed(rows: Sequence[Record]) -> Iterator[str]:
    yield f"{'volume':38}{'verdict':22}server"
    for row in rows[:_LISTED]:
        name = row["instance_name"] or row["instance_id"] or "-"
        verdict = row["finding"] or row["verdict"]
        line = printable(f"{row['volume_id'] or '-':37} {verdict:21} {name}")
        yield line if len(line) <= _WIDTH else f"{line[: _WIDTH - 3]}..."
    yield ""


def _summary(
    rows: Sequence[Record], told: int, *, blind: bool
) -> Iterator[str]:
    verdicts = collections.Counter(each["verdict"] for each in rows)
    findings = collections.Counter(r["finding"] for r in rows if r["finding"])
    counts = [f"{verdicts[v]} {w}" for v, w in _COUNTED.items() if verdicts[v]]
    if len(rows) > told and findings:
        kinds = ", ".join(f"{n} {name}" for name, n in findings.most_common())
        counts[0] += f" ({kinds})"
    text = ", ".join(counts) + "." if counts else ""
    if len(rows) > told:
        text += " Name one to see it in full; -f json has them all."
    if not (findings or blind or verdicts[BUSY]):
        in_part = " in what was seen" * bool(verdicts[PARTLY_SEEN])
        text = f"Nothing to mend{in_part}. {text}"
    yield from _wrapped("", text)


def _seen(rows: Sequence[Record]) -> str:
    machines = sorted({each["seen_from"] for each in rows})
    where = (
        ", ".join(machines)
        if len(machines) < 5
        else f"{len(machines)} machines"
    )
    at = min(each["seen_at"] for each in rows)[:19].replace("T", " ")
    marked = any(each["disagree"] for each in rows)
    return (
        f"Read on {where} at {at} UTC." + " A ! marks what disagrees." * marked
    )

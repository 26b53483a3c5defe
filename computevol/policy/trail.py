"""Which jobs leave a trail, and what it says was there before."""

from __future__ import annotations

from collections import abc
from collections.abc import Sequence

from computevol.model import Mapping, Outcome, Step
from computevol.policy.outcome import Ending, Report

# A check that finds all in order takes these too.
_IDLE = {Step.SETTLE, Step.UNLOCK, Step.FENCE}
_UNCHANGED = (Outcome.ALREADY_DONE, Outcome.ALREADY_ATTACHED, Outcome.PLANNED)

Runs = Sequence[tuple[Mapping, Ending]]


def changed(
    operation: str, runs: Runs, places: abc.Mapping[str, str], report: Report
) -> bool:
    if report.outcome in _UNCHANGED:
        return False
    if operation == "recover" and report.error:
        # It tries again every few seconds, for as long as an outage lasts.
        return any(first.state != end.mapping.state for first, end in runs)
    return bool(places) or any(
        end.recorded or set(end.steps) - _IDLE for _, end in runs
    )


def before(runs: Runs, places: abc.Mapping[str, str]) -> dict[str, str]:
    """What a repair saw, or else what the mapping named."""
    if places or not runs:
        return dict(places)
    first = runs[-1][0]
    device = first.on_host.device
    attachments = ", ".join(first.attachment_ids)
    rows = ", ".join(map(str, first.nova.ids if first.nova else ()))
    if not (attachments or device or rows):
        return {"store": "no row"}
    ours = "no row" if first.adopted else f"mapping {first.uuid}"
    said = {
        "store": f"Nova's row {rows}" if rows else ours,
        "cinder": attachments and f"attachment {attachments}",
        "host": device.source.name if device else "",
        "guest": first.disk.device_name or "",
    }
    return {place: text for place, text in said.items() if text}


def detail(runs: Runs, report: Report) -> str | None:
    """The message, or else the steps that were taken."""
    steps = (step for _, end in runs for step in end.steps)
    named = dict.fromkeys(s.name.lower() for s in steps if s not in _IDLE)
    return report.text or (f"steps: {', '.join(named)}" if named else None)

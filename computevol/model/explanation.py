"""What ``explain`` gives."""

from __future__ import annotations

from dataclasses import dataclass

from computevol.model.public import Finding


@dataclass(frozen=True)
class Explanation:
    findings: tuple[Finding, ...]

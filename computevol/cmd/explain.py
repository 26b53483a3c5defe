"""``computevol explain``."""

from __future__ import annotations

from computevol.cmd.mending import Audit


class Explain(Audit):
    pass

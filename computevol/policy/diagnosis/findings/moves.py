"""A move of an agent's that nobody has ended."""

from __future__ import annotations

from computevol.policy.diagnosis.pair import Pair
from computevol.policy.diagnosis.problem import Problem, Table

KINDS = Table()


@KINDS.row(
    "unfinished-move",
    "stuck",
    "an agent began to move the instance, whose volumes cannot be changed "
    "until that ends",
    "recover ends it if it can tell where the guest is; otherwise "
    "move-finish or move-abort, on each host.",
)
def unfinished_move(pair: Pair) -> Problem | None:
    move = next(filter(None, (each.move for each in pair.mappings)), None)
    if move is None:
        return None
    detail = f"it is from {move.source} to {move.destination}"
    if pair.domain and pair.domain.running:
        return Problem(detail, command="computevol recover")
    return Problem(
        detail,
        command=f"computevol move-finish {pair.instance_id}",
        only_if=f"the instance is to live on {move.destination}",
        otherwise=f"computevol move-abort {pair.instance_id}",
    )

"""One class for each of the planner's steps."""

from computevol.engine.steps import (
    attachment,
    guest,
    host,
    move,
    record,
    volume,
)
from computevol.engine.steps.action import ACTIONS, Action

__all__ = [
    "ACTIONS",
    "Action",
    "attachment",
    "guest",
    "host",
    "move",
    "record",
    "volume",
]

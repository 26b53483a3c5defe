"""The planner's own route for each request, on a world where all works."""

import datetime

from computevol import effects
from computevol.model import (
    Domain,
    Fact,
    Goal,
    GuestView,
    Observation,
    Row,
    State,
    Step,
)
from computevol.policy import planner

PASSING = ("attaching", "detaching", "releasing")
# The requests that lead up to it, and the one that is shown.
REQUESTS = [
    ("reserve",),
    ("connect",),
    ("attach",),
    ("reserve", "attach"),
    ("connect", "attach"),
    ("attach", "detach"),
    ("attach", "disconnect"),
    ("connect", "detach"),
    ("reserve", "detach"),
    ("attach", "refresh"),
]
UP = {
    "reserve": Goal.RESERVED,
    "connect": Goal.CONNECTED,
    "attach": Goal.ATTACHED,
}


def asked(row, request):
    if request in UP:
        return row.but(goal=UP[request], state=State.ATTACHING, renew=True)
    if request == "refresh":
        return row.but(state=State.DETACHING, renew=True)
    return row.lowered(Goal.GONE if request == "detach" else Goal.RESERVED)


def route(requests):
    """The last request's changes of state, as (from, steps, to)."""
    running = "refresh" not in requests
    domain = Domain(id="", name="", running=running, persistent=True)
    seen = Observation(
        guest=GuestView(domain=domain), host=Fact.ABSENT, attachments=()
    )
    row = Row(
        uuid="",
        instance_id="",
        volume_id="",
        host="",
        goal=Goal.GONE,
        state=State.ATTACHING,
        since=datetime.datetime.min,
    )
    state = "gone"
    for request in requests:
        row, taken = asked(row, request), []
        path = [(state, [f"{request}()"], state := row.state.value)]
        while (step := planner.next_step(row, seen)) is not Step.DONE:
            taken.append(step.name.lower())
            if step is Step.FORGET:
                return [*path, (state, taken, "gone")]
            effect = effects.CERTAIN.get(step) or effects.GUESSED[step]
            row, after = effect(row, seen)
            seen = after.but(guest=after.guest or seen.guest)
            if row.state.value != state:
                path.append((state, taken, state := row.state.value))
                taken = []
    return path


def all_routes():
    return [
        (" after ".join(f"``{each}``" for each in some[::-1]), route(some))
        for some in REQUESTS
    ]

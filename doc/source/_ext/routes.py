"""The planner's own route for each request, on a world where all works."""

import datetime
from dataclasses import replace

from computevol.engine.loop import ACTIONS
from computevol.model import (
    Domain,
    Fact,
    Goal,
    GuestView,
    Mapping,
    Neighbours,
    Observation,
    Request,
    State,
    Step,
)
from computevol.policy import planner, transitions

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


def asked(mapping, request):
    mapping = replace(mapping, request=Request(may_create_attachment=True))
    if request in UP:
        return replace(mapping, goal=UP[request], state=State.ATTACHING)
    if request == "refresh":
        return replace(mapping, state=State.DETACHING)
    return transitions.letting_go(
        mapping, Goal.GONE if request == "detach" else Goal.RESERVED
    )


def route(requests):
    """The last request's changes of state, as (from, steps, to)."""
    running = "refresh" not in requests
    domain = Domain(id="", name="", running=running, persistent=True)
    seen = Observation(
        guest=GuestView(domain=domain),
        host=Fact.ABSENT,
        attachments=(),
        neighbours=Neighbours(),
    )
    mapping = Mapping(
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
        mapping, taken = asked(mapping, request), []
        path = [(state, [f"{request}()"], state := mapping.state.value)]
        while (step := planner.next_step(mapping, seen)) is not Step.DONE:
            taken.append(step.name.lower())
            if step is Step.FORGET:
                return [*path, (state, taken, "gone")]
            action = ACTIONS[step]
            mapping, after = action.changes(*action.expects(mapping, seen))
            guest = after.guest or seen.guest
            seen = replace(after, guest=guest, neighbours=Neighbours())
            if mapping.state.value != state:
                path.append((state, taken, state := mapping.state.value))
                taken = []
    return path


def all_routes():
    return [
        (" after ".join(f"``{each}``" for each in some[::-1]), route(some))
        for some in REQUESTS
    ]

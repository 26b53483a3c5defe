"""A sample of the states that Nova can leave. tox -e states takes them all."""

import random

import pytest

from tests.states import space
from tests.states.operator import visit

#: Each is the smallest of a kind that needs a rule of its own.
AWKWARD = [
    "healthy",
    "row=deleted,home_device=missing",
    "home=live-only,home_device=missing",
    "row=unfinished,size=grown",
    "row=none,attachments=home+bare,home=none",
    "server=deleted,home=none",
    "server=deleted,status=retyping,target=attaching",
    "server=deleted,status=detaching,target=attached,home=none",
    "target=attached,away=mirroring-transient",
    "dead=home,home=stopped,away=running-without",
    "row=away,server=deleted,dead=away,attachments=away,home=none",
    "row=away,server=offloaded,placed=no,dead=away,attachments=away,home=none",
    "row=away,migration=evacuation:stale:out,attachments=home+away,away=running",
    "row=away,migration=live-migration:failed:out,attachments=home+away,"
    "away=stopped",
]
SAMPLE = random.Random(0).sample(space.states(), 150)


@pytest.mark.parametrize(
    "state", [*map(space.State.named, AWKWARD), *SAMPLE], ids=str
)
def test_the_advice_ends_in_agreement(state):
    done = visit(state)
    assert done.failure is None, "\n".join(done.log)


@pytest.mark.parametrize("protocol", ["iscsi", "fibre_channel"])
def test_a_disk_on_an_unknown_device_is_not_called_healthy(protocol):
    state = space.State(target="unattached", home="pivoted", protocol=protocol)
    assert space.is_unknowable(state)
    assert "device-gone" in visit(state).findings

"""The planner, for every state and every observation.

Each start is a row, a world, and the part of the world that is known. The
planner sees only that part; the rules are checked against the whole.
"""

import ast
import dataclasses
import datetime
import functools
import itertools
import pathlib

import pytest

from computevol import effects
from computevol.model import (
    Asked,
    Attachment,
    Connection,
    Device,
    Disk,
    Domain,
    Doom,
    Fact,
    Fence,
    Goal,
    GuestView,
    Late,
    Link,
    NewVolume,
    Observation,
    Row,
    Source,
    State,
    Step,
)
from computevol.policy import planner

MOST_STEPS = 30
DISK = Disk(target="vdb")
INTRUDER = Disk(target="vdc")
DETAILS = {
    "connection": Connection("iscsi", {"encrypted": True}),
    "link": Link(target="lun", shared="lun"),
    "device": Device(Source(kind="block", name="/dev/sda")),
}
PLACES = [
    (state, goal)
    for state in (State.ATTACHING, State.DETACHING, State.RELEASING)
    for goal in Goal
    if (state, goal) != (State.ATTACHING, Goal.GONE)
] + [(State(goal.value), goal) for goal in Goal if goal is not Goal.GONE]
FLAGS = [
    {},
    {"renew": False},
    {"force": True},
    {"stray": True},
    {"asked": Asked.CONNECT},
    {"late": Late.CONNECT, "stray": True},
    {"late": Late.DELETE},
    {"doom": Doom.YES},
    {"refreshing": True, "growing": True},
    {"replaces": "old", "migration": "old"},
    {"recipe": NewVolume(name="new")},
    {"surplus": ("old",), "multiattach": True},
    {
        "nova": {"ids": [1, 2], "attachments": ["ours", "old"]},
        "surplus": ("old",),
    },
    {"nova": {"ids": [1], "attachments": ["ours"]}, "force": True},
    {"fence": Fence("away", ("away",))},
    {"forbidden": True},
]
LOOKS = {
    Step.LOOK_AT_GUEST: ("guest", None),
    Step.LOOK_AT_HOST: ("host", Fact.UNKNOWN),
    Step.LOOK_AT_CINDER: ("attachments", None),
    Step.LOOK_FOR_VOLUME: ("volume", Fact.UNKNOWN),
}
ENDS = (Step.DONE, Step.FORGET, Step.HAND_BACK, Step.STOP)
CUTS = (Step.DELETE, Step.UNEXPORT, Step.FORCE_DETACH)


def guests(swapping):
    def domain(**facts):
        return Domain(id="i", name="i", **{"persistent": True} | facts)

    running, stopped = domain(running=True), domain(running=False)
    yield GuestView(domain=None)
    if swapping:
        for copying in (None, DISK):
            yield GuestView(domain=running, original=DISK, copying=copying)
    for saved in (None, DISK):
        yield GuestView(domain=stopped, saved=saved)
        for disk in (None, DISK):
            yield GuestView(domain=running, saved=saved, live=disk)
            frozen = domain(running=False, suspended=True)
            yield GuestView(domain=frozen, saved=saved, image=disk)
    yield GuestView(domain=domain(running=True, persistent=False), live=DISK)
    invaded = domain(running=True, live=(INTRUDER,))
    yield GuestView(domain=invaded, intruder=INTRUDER)


def attachment(id, status, instance="i", here=True):
    here = None if status == "reserved" else here
    return Attachment(
        id=id, volume_id="v", instance_id=instance, status=status, here=here
    )


def cinders(row):
    ours = [()] + [
        (attachment("ours", status),)
        for status in ("reserved", "attaching", "attached")
    ]
    others = [
        (),
        (attachment("away", "attached", here=False),),
        (attachment("neighbour", "attached", instance="j"),),
    ]
    old = tuple(attachment(each, "attaching") for each in row.surplus)
    return [a + b + old for a in ours for b in others]


def statuses(row):
    """Only a repair is told that the volume is stuck."""
    repairs = row.nova and row.state is State.ATTACHING and not row.surplus
    return (None, "detaching") if repairs else (None,)


def starts(state, goal, flags):
    base = Row(
        uuid="u",
        instance_id="i",
        volume_id="v",
        host="h",
        goal=goal,
        state=state,
        since=datetime.datetime.min,
        attachment_id="ours",
        renew=True,
        fallback=Goal.GONE if state is State.ATTACHING else None,
    ).but(**flags)
    for details in ({}, DETAILS):
        row = base.but(**details)
        clean = not details or state in (State.RELEASING, State.RESERVED)
        for guest, host, listed, status in itertools.product(
            guests(row.replaces),
            (Fact.ABSENT, Fact.PRESENT),
            cinders(row),
            statuses(row),
        ):
            # Nothing gives a guest a disk without the details being recorded.
            holds = (
                guest.uses or guest.saved or guest.copying or guest.intruder
            )
            if (clean and holds) or (host is Fact.PRESENT and not details):
                continue
            world = Observation(
                guest=guest,
                host=host,
                attachments=listed,
                volume=Fact.ABSENT,
                stuck_status=status,
            )
            yield row, world


def known_part(world, known):
    hidden = (fact for step, fact in LOOKS.items() if step not in known)
    return world.but(**dict(hidden))


def check_rules(step, row, world):
    guest, listed = world.guest, world.attachments
    holds = guest.uses or guest.saved or guest.copying or guest.intruder
    others = [each for each in listed if each.id not in row.held]
    if step is Step.DISCONNECT:
        assert not holds, "rule 1"
        if row.state is State.DETACHING and row.link:
            assert world.closed or not guest.running, "rule 1"
    if step in CUTS:
        meant = world.find(planner.to_delete(row, world))
        # A fenced host's attachment has nothing to do with our export.
        exports = meant and meant.connected and meant.here is not False
        if step is not Step.DELETE or exports:
            assert not holds, "rule 1"
            assert world.host is Fact.ABSENT or not row.link, "rule 2"
        assert not meant or meant.id in row.held, "rule 4"
        if meant and row.nova and step is not Step.UNEXPORT:
            assert meant.id not in row.nova["attachments"], "rule 12"
    if step in (Step.PLUG, Step.DEFINE, Step.COPY):
        assert row.connection and world.find(row.attachment_id), "rule 3"
        assert guest.live or world.host is Fact.PRESENT, "rule 3"
    if step is Step.FORGET and not row.recipe:
        assert not (row.held or holds), "rule 3"
        assert not planner.settling(row, world), "rule 7"
    if step in (Step.CREATE, Step.EXPORT):
        assert not world.find("away"), "rule 5"
        assert row.late is not Late.DELETE or world.due, "rule 7"
    if step in (Step.CREATE, Step.RESERVE, Step.CREATE_VOLUME):
        assert not planner.settling(row, world), "rule 7"
        assert row.recipe or not world.find(row.attachment_id), "rule 7"
    if step is Step.LOOK_AT_CINDER:
        assert row.state is not State.DETACHING, "rule 8"
    if step is Step.UNEXPORT:
        assert not any(each.here for each in listed), "rule 9"
    if step is Step.FORCE_DETACH:
        assert row.force and not others, "rule 9"
    if step is Step.DELETE_VOLUME:
        assert not listed
    if row.forbidden:
        assert step not in (*CUTS, Step.UNPLUG, Step.UNDEFINE), "rule 10"
    if step is Step.TURN_BACK and row.state is State.ATTACHING:
        assert not (guest.has_disk and row.device)


def take(step, row, world):
    """The world once the step has worked, or what was waited for is over."""
    if step is Step.LOOK_AT_CINDER:
        mine = world.find(row.attachment_id)
        return row.but(attachment_id=mine and mine.id, asked=None), world
    if step.looks:
        return row, world
    if step is Step.AWAIT_LATE:
        return row, world.but(due=True)
    if step is Step.AWAIT_GUEST:
        return row, effects.with_guest(world, image=None, intruder=None)
    if step.name.startswith("REFUSE"):
        return row, world.but(failed=step, hopeless=True)
    return (effects.CERTAIN.get(step) or effects.GUESSED[step])(row, world)


def walk(row, world, known, failing=None):
    """The steps to the end. The first step of one kind may fail."""
    steps, known = [], set(known)
    while len(steps) < MOST_STEPS:
        step = planner.next_step(row, known_part(world, known))
        steps.append(step)
        check_rules(step, row, world)
        if step in ENDS:
            return steps, row
        if step is failing:
            failing = None
            world, known = world.but(failed=step, hopeless=True), set()
            continue
        before = world
        row, world = take(step, row, world)
        known |= {step} & LOOKS.keys()
        if step is Step.DISCONNECT:
            known.add(Step.LOOK_AT_HOST)
        # An effect may forget a fact, which the world still has.
        for look, (fact, unknown) in LOOKS.items():
            if getattr(world, fact) is unknown:
                world = world.but(**{fact: getattr(before, fact)})
                known.discard(look)
    raise AssertionError(f"no rest: {[step.name for step in steps]}")


def check(row, world, known, failing=None):
    try:
        steps, end = walk(row, world, known, failing)
        if steps[-1] is Step.DONE:
            assert end.at_rest
        if steps[-1] is Step.STOP:  # only a failure or a refusal stops it
            assert failing or any(s.name.startswith("REFUSE") for s in steps)
        return steps
    except AssertionError as error:
        given = {k: v for k, v in dataclasses.asdict(row).items() if v}
        error.add_note(f"{given}\n{world}\nknown {known}, failing {failing}")
        raise


@functools.cache
def walks_from(state, goal):
    """How many there are, the longest, and the steps that they take."""
    facts = list(LOOKS)[:3]
    knowledge = [
        some for n in range(4) for some in itertools.combinations(facts, n)
    ]
    walks, longest, reached = 0, 0, set()
    for flags in FLAGS:
        if "replaces" in flags and goal not in (Goal.GONE, Goal.ATTACHED):
            continue
        if "refreshing" in flags and goal in (Goal.GONE, Goal.RESERVED):
            continue  # lowering a row clears it
        for row, world in starts(state, goal, flags):
            # Whatever was known came from a look, with its effect on the row.
            looked = take(Step.LOOK_AT_CINDER, row, world)[0]
            for known in knowledge:
                start = looked if Step.LOOK_AT_CINDER in known else row
                steps = check(start, world, known)
                walks, longest = walks + 1, max(longest, len(steps))
                reached.update(steps)
            if not flags or "force" in flags:
                for failing in set(check(row, world, ())) - set(ENDS):
                    reached.update(check(row, world, (), failing))
                    walks += 1
    return walks, longest, reached


@pytest.mark.parametrize(("state", "goal"), PLACES)
def test_every_start_keeps_the_rules_and_comes_to_rest(
    state, goal, record_property
):
    walks, longest, _ = walks_from(state, goal)

    record_property("walks", walks)
    record_property("longest walk", longest)
    assert walks > 1000


def test_the_walks_reach_every_step():
    missing = set(Step)
    for state, goal in PLACES:
        if missing:
            missing -= walks_from(state, goal)[2]

    assert missing == set()


def test_the_planner_imports_only_the_model():
    tree = ast.parse(pathlib.Path(planner.__file__).read_text())
    imports = [
        getattr(node, "module", None)
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    assert imports == ["__future__", "computevol.identity", "computevol.model"]

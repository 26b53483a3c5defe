"""The planner, for every state and every observation.

Each start is a row, a world, and the part of the world that is known. The
planner sees only that part; the rules are checked against the whole.
"""

import functools
import itertools

import pytest

from computevol.engine.loop import ACTIONS
from computevol.model import (
    Attachment,
    ConnectionInfo,
    DeleteVolume,
    Device,
    Disk,
    Domain,
    Fact,
    Fence,
    Goal,
    GuestView,
    InNova,
    Location,
    Migration,
    Neighbours,
    NewVolume,
    Observation,
    OnHost,
    Source,
    State,
    Step,
    TimedOutCall,
    UnansweredCreate,
    Veto,
    replace,
)
from computevol.policy import attachments, planner
from tests.mappings import edit, new_mapping

MOST_STEPS = 36
#: The quick tests take one start in so many. A prime, so that no list of
#: worlds keeps step with it.
SAMPLE = 7
IN_DOUBT_UNTIL = 100.0
DISK = Disk(target="vdb")
FOREIGN = Disk(target="vdc")
DETAILS = OnHost(
    ConnectionInfo("iscsi", {"encrypted": True}),
    Location(target="lun", shared="lun"),
    Device(Source(kind="block", name="/dev/sda")),
)
PLACES = [
    (state, goal)
    for state in (State.ATTACHING, State.DETACHING, State.RELEASING)
    for goal in Goal
    if (state, goal) != (State.ATTACHING, Goal.GONE)
] + [(State(goal.value), goal) for goal in Goal if goal is not Goal.GONE]
LATE = {"in_doubt_until": IN_DOUBT_UNTIL}
EXTRA = {"extra_attachment_ids": ("old",)}
FLAGS = [
    {},
    {"request": {"may_create_attachment": False}},
    {"request": {"force": True}},
    {"cinder": {"export_may_remain": True}},
    {"cinder": {"unanswered_create": UnansweredCreate.CONNECT}},
    {
        "cinder": {
            "timed_out_call": TimedOutCall.CONNECT,
            "export_may_remain": True,
            **LATE,
        }
    },
    {"cinder": {"timed_out_call": TimedOutCall.DELETE, **LATE}},
    {"request": {"delete_volume": DeleteVolume.YES}},
    {"request": {"refresh": True, "extend": True}},
    {"swap": {"old_volume_id": "old", "migrating_volume_id": "old"}},
    {"origin": {"to_create": NewVolume(name="new")}},
    {"cinder": EXTRA, "volume": {"multiattach": True}},
    {"nova": InNova((1, 2), ("ours", "old")), "cinder": EXTRA},
    {"nova": InNova((1,), ("ours",)), "request": {"force": True}},
    {"request": {"fence": Fence("away", ("away",))}},
    {"request": {"forbidden": True}},
    {"adopted": True},
]
LOOKS = {
    Step.LOOK_AT_GUEST: ("guest", None),
    Step.LOOK_AT_HOST: ("host", Fact.UNKNOWN),
    Step.LOOK_AT_CINDER: ("attachments", None),
    Step.LOOK_FOR_VOLUME: ("new_volume", Fact.UNKNOWN),
    Step.LOOK_AT_NEIGHBOURS: ("neighbours", None),
    Step.LOOK_AT_MIGRATION: ("migration", None),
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
    invaded = domain(running=True, live=(FOREIGN,))
    yield GuestView(domain=invaded, foreign_disk=FOREIGN)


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
    old = tuple(
        attachment(each, "attaching")
        for each in row.cinder.extra_attachment_ids
    )
    return [a + b + old for a in ours for b in others]


def starts(state, goal, flags):
    usual = new_mapping(
        volume_id="v",
        goal=goal,
        state=state,
        cinder={"attachment_id": "ours"},
        request={
            "may_create_attachment": True,
            "rollback_to": Goal.GONE if state is State.ATTACHING else None,
        },
    )
    base = edit(usual, **flags)
    for details in (None, DETAILS):
        row = replace(base, on_host=details or OnHost())
        clean = not details or state in (State.RELEASING, State.RESERVED)
        for guest, host, listed in itertools.product(
            guests(row.swap.old_volume_id),
            (Fact.ABSENT, Fact.PRESENT),
            cinders(row),
        ):
            # Nothing gives a guest a disk without the details being recorded.
            holds = (
                guest.uses
                or guest.saved
                or guest.copying
                or guest.foreign_disk
            )
            if (clean and holds) or (host is Fact.PRESENT and not details):
                continue
            world = Observation(
                guest=guest,
                host=host,
                attachments=listed,
                read_at=0.0,
                new_volume=Fact.ABSENT,
                neighbours=Neighbours(),
                migration=Migration(),
            )
            yield row, world


def known_part(world, known):
    hidden = (fact for step, fact in LOOKS.items() if step not in known)
    return replace(world, **dict(hidden))


def check_rules(step, row, world):
    guest, listed = world.guest, world.attachments
    holds = guest.uses or guest.saved or guest.copying or guest.foreign_disk
    others = [each for each in listed if each.id not in row.attachment_ids]
    in_doubt = attachments.in_doubt(row, world.read_at)
    if step is Step.DISCONNECT:
        assert not holds, "rule 1"
        if row.state is State.DETACHING and row.on_host.location:
            assert world.closed or not guest.running, "rule 1"
    if step in CUTS:
        meant = world.find(attachments.to_delete(row, world))
        # A fenced host's attachment has nothing to do with our export.
        exports = meant and meant.connected and meant.here is not False
        if step is not Step.DELETE or exports:
            assert not holds, "rule 1"
            assert world.host is Fact.ABSENT or not row.on_host.location, (
                "rule 2"
            )
        assert not meant or meant.id in row.attachment_ids, "rule 4"
        if meant and row.nova and step is not Step.UNEXPORT:
            assert meant.id not in row.nova.attachment_ids, "rule 12"
    if step in (Step.PLUG, Step.DEFINE, Step.COPY):
        assert row.on_host.connection and world.find(
            row.cinder.attachment_id
        ), "rule 3"
        assert guest.live or world.host is Fact.PRESENT, "rule 3"
    if step is Step.FORGET and not row.origin.to_create:
        assert not (row.attachment_ids or holds), "rule 3"
        assert not in_doubt, "rule 7"
    if step in (Step.CREATE, Step.EXPORT):
        assert not world.find("away"), "rule 5"
        assert not (
            in_doubt and row.cinder.timed_out_call is TimedOutCall.DELETE
        ), "rule 7"
    if step in (Step.CREATE, Step.RESERVE, Step.CREATE_VOLUME):
        assert not in_doubt, "rule 7"
        assert row.origin.to_create or not world.find(
            row.cinder.attachment_id
        ), "rule 7"
    if step is Step.LOOK_AT_CINDER:
        assert row.state is not State.DETACHING, "rule 8"
    if step is Step.UNEXPORT:
        assert not any(each.here for each in listed), "rule 9"
    if step is Step.FORCE_DETACH:
        assert row.request.force and not others, "rule 9"
    if step is Step.DELETE_VOLUME:
        assert not listed
    if row.request.forbidden:
        assert step not in (*CUTS, Step.UNPLUG, Step.UNDEFINE), "rule 10"
    if step is Step.TURN_BACK and row.state is State.ATTACHING:
        assert not (guest.has_disk and row.on_host.device)


def take(step, row, world):
    """The world once the step has worked, or what was waited for is over."""
    if step is Step.LOOK_AT_CINDER:
        mine = world.find(row.cinder.attachment_id)
        cinder = replace(row.cinder.answered(), attachment_id=mine and mine.id)
        return replace(row, cinder=cinder), world
    if step.looks:
        return row, world
    if step is Step.AWAIT_LATE:
        later = Migration(read_at=IN_DOUBT_UNTIL)
        return row, replace(world, read_at=IN_DOUBT_UNTIL, migration=later)
    if step is Step.AWAIT_GUEST:
        return row, edit(world, guest={"image": None, "foreign_disk": None})
    if step.name.startswith("REFUSE"):
        return row, replace(world, failed=step, failed_for_good=True)
    action = ACTIONS[step]
    return action.changes(*action.expects(row, world))


def walk(row, world, known, failing=None):
    """The steps to the end. The first step of one kind may fail."""
    steps, known = [], set(known)
    while len(steps) < MOST_STEPS:
        answer = planner.next_step(row, known_part(world, known))
        step = answer.step if isinstance(answer, Veto) else answer
        steps.append(step)
        check_rules(step, row, world)
        if step in ENDS:
            return steps, row
        if step is failing:
            failing, known = None, set()
            world = replace(world, failed=step, failed_for_good=True)
            continue
        before = world
        row, world = take(step, row, world)
        known |= {step} & LOOKS.keys()
        if step is Step.DISCONNECT:
            known.add(Step.LOOK_AT_HOST)
        # A step may forget a fact, which the world still has.
        for look, (fact, unknown) in LOOKS.items():
            if getattr(world, fact) is unknown:
                world = replace(world, **{fact: getattr(before, fact)})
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
        error.add_note(f"{row}\n{world}\nknown {known}, failing {failing}")
        raise


@functools.cache
def walks_from(state, goal, every):
    """How many there are, the longest, and the steps that they take."""
    facts = list(LOOKS)[:3]
    knowledge = [
        some for n in range(4) for some in itertools.combinations(facts, n)
    ]
    walks, longest, reached = 0, 0, set()
    for flags in FLAGS:
        if "swap" in flags and goal not in (Goal.GONE, Goal.ATTACHED):
            continue
        asked = flags.get("request", {})
        if "refresh" in asked and goal in (Goal.GONE, Goal.RESERVED):
            continue  # letting go clears it
        some = itertools.islice(starts(state, goal, flags), 0, None, every)
        for row, world in some:
            # Whatever was known came from a look, with its effect on the row.
            looked = take(Step.LOOK_AT_CINDER, row, world)[0]
            for known in knowledge:
                start = looked if Step.LOOK_AT_CINDER in known else row
                steps = check(start, world, known)
                walks, longest = walks + 1, max(longest, len(steps))
                reached.update(steps)
            if not flags or "force" in asked:
                for failing in set(check(row, world, ())) - set(ENDS):
                    reached.update(check(row, world, (), failing))
                    walks += 1
    return walks, longest, reached


@pytest.mark.parametrize(
    "every", [SAMPLE, pytest.param(1, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(("state", "goal"), PLACES)
def test_every_start_keeps_the_rules_and_comes_to_rest(
    state, goal, every, record_property
):
    walks, longest, _ = walks_from(state, goal, every)

    record_property("walks", walks)
    record_property("longest walk", longest)
    assert walks > 1000 / every


def test_the_walks_reach_every_step():
    # The record of a move has its own, which test_moves.py goes through.
    missing = set(Step) - {
        Step.LOOK_AT_MOVE,
        Step.AWAIT_MOVE,
        Step.STAY,
        Step.LEAVE,
    }
    for state, goal in PLACES:
        if missing:
            missing -= walks_from(state, goal, SAMPLE)[2]

    assert missing == set()


def test_every_step_is_one_class_or_a_veto():
    without = {step.name.split("_")[0] for step in set(Step) - ACTIONS.keys()}

    assert without == {"AWAIT", "REFUSE", "STOP", "DONE"}

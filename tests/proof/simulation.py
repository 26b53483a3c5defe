"""Random histories: making them, playing them, and shrinking one that fails.

A history is a world's seed and a list of steps. Each step carries its own
seed, so that it does much the same when other steps are left out. The seed
also says which of two kinds the world is: an agent's own, or a shared one.
"""

import random
import re
from functools import partial
from typing import NamedTuple

from tests.proof import ending, sharing
from tests.proof.harm import Limit
from tests.proof.moves import EXCLUSIVE, Mover
from tests.proof.world import World

WEIGHTS = {
    "attach": 22,
    "detach": 17,
    "recover": 8,
    "start": 7,
    "wait": 4,
    "swap": 4,
    "migrate": 2,
    "move": 3,
    "trouble_guest": 3,
    "disconnect": 3,
    "refresh": 3,
    "reserve": 2,
    "connect": 1,
    "extend": 2,
    "retype": 2,
    "detach_late": 2,
    "unshelve": 3,
    "scan": 2,
    "repair": 1,
    "attach_many": 1,
    "detach_many": 1,
    "attach_new": 1,
    "shelve": 1,
    "evacuate": 1,
    "rebuild": 1,
    "stop": 0.5,
    "reboot_host": 0.7,
    "outsider": 0.5,
}
LENGTH = 80
#: Of each ten million seeds, those from here on are of shared worlds.
SHARED = 5 * 10**6


class Step(NamedTuple):
    verb: str
    instance: int
    volume: int
    #: The chance that a call fails; 1 for an outage of Cinder.
    risk: float
    #: Whether it runs at the same time as the step before it.
    alongside: bool
    seed: int


def is_shared(seed):
    return seed % 10**7 >= SHARED


def history(seed):
    weights = sharing.WEIGHTS if is_shared(seed) else WEIGHTS
    dice = random.Random(seed)
    risks = dice.choice([(0, 0, 0, 0.05), (0, 0, 0.05, 0.1, 0.15)]) * 6 + (1,)
    crowd = 0 if is_shared(seed) else dice.choice((0, 0.3, 0.6))
    steps, instance, volume = [], 0, 0
    for verb in dice.choices(list(weights), list(weights.values()), k=LENGTH):
        # Trouble comes of requests that meet on one instance or one volume.
        if dice.random() < 0.5:
            instance = dice.randrange(3)
        if dice.random() < 0.5:
            volume = dice.randrange(5)
        alongside = dice.random() < crowd
        risk, own = dice.choice(risks), dice.getrandbits(20)
        steps.append(Step(verb, instance, volume, risk, alongside, own))
    return steps


def play(seed, steps):
    """Returns the world, and the error that ended it, if any."""
    shared = is_shared(seed)
    world = sharing.SharedWorld(seed) if shared else World(seed)
    try:
        (sharing.play if shared else _play)(world, steps)
    except Limit as limit:
        world.counts[str(limit)] += 1
    except Exception as error:
        return world, error
    return world, None


def _play(world, steps):
    groups = []
    for step in steps:
        if not (groups and step.alongside):
            groups.append([])
        groups[-1].append(step)
    for group in groups:
        tasks = [
            (step.seed % 8 * 0.03, partial(_take, world, step, group))
            for step in group
        ]
        world.clock.run(tasks)
    ending.come_to_rest(world)


def _take(world, step, group):
    agent = Mover(world, step, alone=len(group) == 1)
    instance, exclusive = agent.instance, step.verb in EXCLUSIVE
    if instance.users < 0 or (exclusive and instance.users):
        return
    share = -1 if exclusive else 1
    instance.users += share
    getattr(agent, step.verb)()
    instance.users -= share


def signature(error):
    """What two errors have in common if they are the same failure."""
    varying = r"[0-9a-f-]{36}|guest-\w+|(?<!rule )\b\d+|\b[abc]\b|\b[vs]d.\b"
    return re.sub(varying, "", repr(error))[:56]


def shrink(seed, steps, error):
    """A shorter and calmer history that fails in the same way."""

    def fails(candidate):
        return signature(play(seed, candidate)[1]) == signature(error)

    for size in (32, 16, 8, 4, 2, 1, 3, 2, 1, 1):
        for start in reversed(range(0, len(steps), size)):
            candidate = steps[:start] + steps[start + size :]
            if fails(candidate):
                steps = candidate
    for calmer in ({"alongside": False}, {"risk": 0}):
        for place, step in enumerate(steps):
            candidate = list(steps)
            candidate[place] = step._replace(**calmer)
            if candidate != steps and fails(candidate):
                steps = candidate
    return steps


def tell(seed, steps):
    """What happens, and how to make it happen again."""
    world, error = play(seed, steps)
    store = "one store" if world.shared_store else "a store for each host"
    lines = [f"{error!r}", store]
    for when, host, verb, args, options, events in world.log:
        given = [*map(str, args)] + [
            f"{name}={getattr(value, 'host', value)}"
            for name, value in options.items()
        ]
        lines.append(f"{when:6.2f} {host}: {verb} {' '.join(given)}")
        if events:
            lines.append(" " * 10 + ", ".join(map(_event, events)))
    text = re.sub(r"\b0*(\w+)-0000-4000-8000-0{12}", r"#\1", "\n".join(lines))
    code = " ".join(",".join(map(str, step)) for step in steps)
    return f"{text}\nreplay: tools/simulate --replay '{seed} {code}'"


def _event(event):
    when, name, what = event
    if hasattr(what, "how"):
        name += f" [{what.how}{f' {what.delay:.2f}' * _timed(what)}]"
    elif isinstance(what, Exception):
        name += f" ({what})"
    return f"{name}@{when:.2f}"


def _timed(trouble):
    return trouble.how in ("late", "slow")


def parse(code):
    """Undo the last line of ``tell``."""
    seed, *words = code.split()
    steps = []
    for word in words:
        verb, instance, volume, risk, alongside, own = word.split(",")
        steps.append(
            Step(
                verb,
                int(instance),
                int(volume),
                float(risk) if "." in risk else int(risk),
                alongside == "True",
                int(own),
            )
        )
    return int(seed), steps


def simulate(operations, seed, counts, share=0.1):
    """Play histories until so many operations are done.

    Adds to ``counts``, and gives the seed and the error of each that fails.
    ``share`` of the histories are of shared worlds.
    """
    while counts["operations"] < operations:
        played, shared = counts["histories"], counts["shared histories"]
        if shared + 1 <= (played + 1) * share:
            number = seed * 10**7 + SHARED + shared
            counts["shared histories"] += 1
        else:
            number = seed * 10**7 + played - shared
        world, error = play(number, history(number))
        counts.update(world.counts)
        counts["histories"] += 1
        if error is not None:
            yield number, error


def explain(seed, error):
    return tell(seed, shrink(seed, history(seed), error))

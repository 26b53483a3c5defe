"""Takes a batch of cases through the cloud side by side.

One kill and one restart of nova-compute serve them all, and so does each
round's audit. Each case is thus a bystander of all the others.
"""

import concurrent.futures
import dataclasses
import time
import traceback

from tests.stock import operator
from tests.stock.cases import OTHER, VICTIM, Case

#: Each server that is held takes one of nova-compute's 64 workers.
BATCH = 45
AT_A_TIME = 6


@dataclasses.dataclass
class Result:
    case: Case
    #: What disagreed once Nova had done all that it does by itself.
    left_by_nova: list | None = None
    #: What the first audits found.
    findings: list = dataclasses.field(default_factory=list)
    #: The commands of each round.
    rounds: list = dataclasses.field(default_factory=list)
    story: list = dataclasses.field(default_factory=list)
    failure: str | None = None

    def tell(self, line):
        self.story.append(line)
        with open(self.case.scene.cloud.folder / "log/sweep.log", "a") as log:
            line = " ".join(line.split())
            print(time.strftime("%X"), f"{self.case.id}: {line}", file=log)


def batch_of(case, waiting):
    """That case, and those that can go with it."""
    alike = [c for c in waiting if c.batch == case.batch and c is not case]
    return [case, *alike[: BATCH - 1]]


def run(cloud, cases):
    results = [Result(case) for case in cases]
    try:
        _go_wrong(cloud, results)
        _advise(cloud, results)
        _each(results, _verify)
    finally:
        _clear(cloud, cases)
    return results


def _each(results, step):
    """A case that fails in one step takes no further one."""

    def take(result):
        try:
            step(result)
        except Exception as error:
            result.failure = traceback.format_exc(-3)
            result.tell(f"FAILED: {error!r}")
            if result.case.scene.server:
                result.tell(f"it ends as: {result.case.scene.describe()}")

    with concurrent.futures.ThreadPoolExecutor(AT_A_TIME) as pool:
        list(pool.map(take, [each for each in results if not each.failure]))


def _go_wrong(cloud, results):
    cases = [each.case for each in results]
    _each(results, lambda each: each.case.prepare(cloud))
    if any(case.operation.dead_source for case in cases):
        cloud.switch_off(cloud.computes[OTHER])
    _each(results, lambda each: each.case.happen())
    if any(case.kills for case in cases):
        cloud.kill(cloud.computes[VICTIM].service)
    cloud.clear_faults()
    if any(case.kills for case in cases):
        cloud.revive(cloud.computes[VICTIM])
    _each(results, lambda each: each.case.settle())
    cloud.wait_for_deletes()
    _each(results, _look)


def _look(result):
    scene = result.case.scene
    scene.write(2)
    result.left_by_nova = scene.disagreements()
    result.tell(f"{scene.describe()}; wrong: {result.left_by_nova}")


def _advise(cloud, results):
    healthy = [each for each in results if each.case.healthy]
    if healthy:
        found = operator.audit(cloud)
        _each(healthy, lambda each: _hear(each, found, last=True))
    unsure = [each for each in results if not each.case.healthy]
    for number in range(operator.ROUNDS + 1):
        if not unsure:
            break
        found = operator.audit(cloud, at_once=True)
        last = number == operator.ROUNDS
        _each(unsure, lambda each, f=found, last=last: _hear(each, f, last))
        if not any(len(r.rounds) > number and not r.failure for r in unsure):
            break


def _hear(result, found, last):
    """Follow the advice that concerns this case."""
    scene = result.case.scene
    copy = scene.volume.migration_target() or scene.volume
    ours = {scene.server.id, scene.volume.id, copy.id}
    findings = [
        each
        for each in found
        if ours & {each["instance_id"], each["volume_id"]}
    ]
    if not findings:
        return
    result.findings = result.findings or findings
    for each in findings:
        result.tell(
            "{finding} ({host}): {message} => {next_command}".format(**each)
        )
    assert not last, "the audit still has findings"
    commands = operator.advice(scene.cloud, findings)
    assert commands, "no finding has a command"
    result.rounds.append(commands)
    for node, words in commands:
        complaint = operator.paste(scene.server, node, words, at_once=True)
        result.tell(f"{node.name}# {' '.join(words)}: {complaint or 'done'}")
    result.tell(f"then: {scene.describe()}")


def _verify(result):
    case, scene = result.case, result.case.scene
    wrong = scene.disagreements()
    assert not wrong, f"the audit is silent, but these are wrong: {wrong}"
    if case.operation.keeps:
        assert scene.server.row(), "the server is gone"
        scene.check("after the advice")
    if not case.healthy:
        scene.use_again()
    result.tell("ended right")


def _clear(cloud, cases):
    cloud.clear_faults()
    with concurrent.futures.ThreadPoolExecutor(AT_A_TIME) as pool:
        list(pool.map(lambda case: case.scene.remove(), cases))
    cloud.revive()
    cloud.clear_stores()

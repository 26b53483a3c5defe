"""The conditions that advice names, and how the operator knows them to hold.

The operator can look at any host and ask the instance's owner, who agrees to
a stop. Where two guests run, the one to keep is Nova's.

Each function gives None if its condition does not hold, and otherwise the open
disks that the operator gives up by following the advice.
"""

import dataclasses
import re

from tests.states.agreement import home_of
from tests.states.harm import Failure, open_disks


def weigh(world, finding):
    said = finding.message.partition(". Risk")[0].partition("; otherwise")[0]
    condition, command = said.partition("only if ")[2], finding.next_command
    if "server delete" in command and world.server["task_state"] == "deleting":
        return open_disks(world)  # the owner has asked for that already
    if not condition:
        if "--dry-run" in command or command.startswith("echo "):
            raise Failure(f"a dry run with no condition: {finding.name}")
        return set()
    for pattern, judge in _CONDITIONS.items():
        if found := re.search(pattern, condition):
            return judge(world, finding, *found.groups())
    raise Failure(f"a condition that the operator cannot judge: {condition}")


def otherwise(world, finding):
    """The finding with its second command, and what that gives up."""
    if found := re.search(r"otherwise run: (.*)\. Risk", finding.message):
        stops = "--here-only" in found[1] or " stop " in found[1]
        return (
            dataclasses.replace(finding, next_command=found[1]),
            _open_on(world, finding.host) if stops else set(),
        )
    return finding, None


def _if(holds):
    return set() if holds else None


def _running(world):
    return [guest.host for guest in world.guests() if guest.running]


def _in_use(world):
    """The host of the guest that is to be kept, if any is."""
    home = home_of(world)
    moved = world.state.has_moved and home and home not in _running(world)
    return world.sides["away"].name if moved else home


def _storage(world, volume_id):
    volume = world.cinder._volumes.get(volume_id)
    return volume.storage if volume else world.cinder._array.storage[volume_id]


def _open_on(world, host):
    return {each for each in open_disks(world) if each[0] == host}


def _is_to_lose_the_disk(world, finding):
    storage = _storage(world, finding.volume_id)
    lost = {(finding.host, storage)} & open_disks(world)
    if storage is world.old and _has_switched(world) and not home_of(world):
        return _open_on(world, finding.host) & {(finding.host, world.new)}
    # A swapped disk stands in the old volume's row.
    ids = [each.id for each in (storage, world.old) if storage is world.new]
    rows = [row["volume_id"] for row in world.rows()]
    recorded = {finding.volume_id, *ids} & {*rows}
    wanted = lost and recorded and finding.host == _in_use(world)
    return None if wanted else lost


def _is_not_in_use(world, finding):
    stray = finding.host != _in_use(world)
    return _open_on(world, finding.host) if stray else None


def _no_guest_has_it(world, finding):
    storage = _storage(world, finding.volume_id)
    return _if(all(each is not storage for _, each in open_disks(world)))


def _has_switched(world):
    return any(
        getattr(world.state, side).startswith("pivoted")
        for side in world.state.swapping
    )


_CONDITIONS = {
    "guest is to lose the disk": _is_to_lose_the_disk,
    "this is not the guest that is in use": _is_not_in_use,
    "no guest on any host has it": _no_guest_has_it,
    "the guest may be stopped": lambda w, _: _open_on(w, w.server["host"]),
    r"(\w+) does not run the guest": lambda w, _, host: _if(
        host not in _running(w)
    ),
    "the guest had been switched to it": lambda w, _: _if(_has_switched(w)),
    "it was not .*, which Cinder then deletes": lambda w, _: _if(
        not _has_switched(w)
    ),
    "nothing else uses it|nothing is needed from": lambda w, _: _if(
        all(each is not w.new for _, each in open_disks(w))
    ),
    "no other host runs the guest": lambda w, _: _if(
        {*_running(w)} <= {w.server["host"]}
    ),
    # There is no other service, and nothing is at work.
    "no other cell or service": lambda *_: set(),
    "(?:Cinder|Nova) is no longer at work on": lambda *_: set(),
    "it is to be evacuated": lambda *_: set(),
    "nobody else has started that copy": lambda *_: set(),
}

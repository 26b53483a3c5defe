"""The conditions that advice names, and how the operator knows them to hold.

The operator can look at any host and ask the instance's owner. Where two
guests run, the one to keep is Nova's.
"""

from tests.states.agreement import home_of
from tests.states.harm import Failure, open_disks


def weigh(world, finding):
    """None if the advice is not to be followed. Otherwise, the open disks
    that the operator gives up by following it."""
    condition = finding.message.partition("only if ")[2].partition(". Risk")[0]
    if not condition:
        if "--dry-run" in finding.next_command:
            raise Failure(f"a dry run with no condition: {finding.name}")
        return set()
    for words, judge in _CONDITIONS.items():
        if words in condition:
            return judge(world, finding)
    raise Failure(f"a condition that the operator cannot judge: {condition}")


def _is_wanted(world, host, storage):
    """Whether a running guest is to keep a disk."""
    running = [guest.host for guest in world.guests() if guest.running]
    home, volume = home_of(world), world.volume_of(storage)
    if home is None or (host != home and home in running):
        return False
    swapped = storage is world.new and world.state.row != "none"
    return swapped or bool(
        volume and world.database.mappings(volume_id=volume.id)
    )


def _is_to_lose_the_disk(world, finding):
    volume = world.cinder._volumes.get(finding.volume_id)
    lost = {(finding.host, volume.storage)} if volume else set()
    lost &= open_disks(world)
    return None if any(_is_wanted(world, *each) for each in lost) else lost


_CONDITIONS = {
    "is to lose the disk": _is_to_lose_the_disk,
    "no other cell or service": lambda world, finding: set(),
}

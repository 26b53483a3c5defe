"""Each operation: where it starts, its opposite, and where each must end."""

import dataclasses
from functools import partial

from computevol import NewVolume
from computevol.model import GIB
from tests.proof import tuning
from tests.proof.stage import KINDS, STORIES, A, B, Story, story

EVERY = " ".join(name for name in KINDS if name != "own-store")


def _rising(s, verb, goal, start=None):
    return Story(
        s.command(verb),
        s.state(goal),
        s.command("detach"),
        s.state(),
        [s.state(start)],
        refused=(A, s.instance, s.storage()),
    )


@story(EVERY)
def attach(s):
    return _rising(s, "attach", "attached")


@story("iscsi multiattach member")
def reserve(s):
    return _rising(s, "reserve", "reserved")


@story("rbd fc shared-mount encrypted")
def connect(s):
    s.guest.destroy()
    return _rising(s, "connect", "connected")


@story("rbd iscsi nvme multiattach encrypted member")
def attach_after_reserve(s):
    s.do("reserve")
    return _rising(s, "attach", "attached", "reserved")


@story("iscsi nfs encrypted")
def attach_after_connect(s):
    s.do("connect")
    return _rising(s, "attach", "attached", "connected")


@story("iscsi encrypted")
def attach_after_boot(s):
    s.guest.destroy()
    s.cloud.boot_guest(s.instance, disks=[s.do("connect").disk_xml])
    told = _rising(s, "attach", "attached", "connected")
    return dataclasses.replace(told, refused=None)


def _falling(s, start, **options):
    return Story(
        s.command("detach", **options),
        s.state(),
        s.command("attach"),
        s.state("attached"),
        start and [s.state(start)],
    )


@story(EVERY)
def detach(s):
    s.do("attach")
    return _falling(s, "attached")


@story("iscsi")
def detach_reserved(s):
    s.do("reserve")
    return _falling(s, "reserved")


@story("rbd iscsi fc nfs multiattach encrypted stopped services zun")
def detach_with_no_mapping(s):
    s.do("attach")
    s.lose_record()
    return _falling(s, None)


@story("fc services")
def detach_at_a_reused_address(s):
    """The array has given its LUN, and with it the WWID, to another disk."""
    s.cinder._array.reuses_wwids = True
    s.cinder._complete(s.cinder.create_attachment(s.volume, s.instance, A))
    s.cinder._array.unexport(s.storage(), A)
    s.rules.orphans.add(s.storage())
    other = s.new_volume()
    s.do("attach", other)
    s.bystanders = s.state("attached", volume=other)
    return _then_attach(s, _falling(s, None))


def _then_attach(s, told):
    def detach_and_attach():
        told.act()
        return s.do("attach")

    return dataclasses.replace(told, opposite=detach_and_attach)


@story("rbd iscsi multiattach services zun")
def forced_detach(s):
    s.do("attach")
    return _falling(s, "attached", force=True)


def _stuck(s, status, *, exported, mapped, recorded):
    """The states of Cinder's specification for a forced detach."""
    if mapped:
        made = s.do("attach").mapping.attachment_id
    else:
        made = s.cinder.create_attachment(s.volume, s.instance)
    if exported:
        s.cinder._array.export(s.storage(), A)
    if not recorded:
        s.cinder.delete_attachment(made, keep_export=True)
    s.cinder.reset_status(s.volume, status)
    s.rules.orphans.add(s.storage())
    return _then_attach(s, _falling(s, None, force=True))


for _number, (_status, _exported, _mapped) in enumerate(
    [
        ("attaching", False, False),
        ("attaching", True, True),
        ("detaching", False, False),
        ("detaching", True, True),
        ("available", True, False),
    ],
    start=1,
):
    for _recorded in (True, False):
        STORIES[f"stuck-{_number}{'' if _recorded else '-unrecorded'}"] = (
            partial(
                _stuck,
                status=_status,
                exported=_exported,
                mapped=_mapped,
                recorded=_recorded,
            ),
            ["iscsi"],
        )


@story("rbd iscsi nvme shared-mount multiattach encrypted slow member")
def disconnect(s):
    s.do("attach")
    s.keep_reserved()
    told = _falling(s, "attached")
    return dataclasses.replace(
        told, act=s.command("disconnect"), done=s.state("reserved")
    )


def _changing(s, act, holds):
    start = s.state("attached")
    return Story(act, start, s.command("detach"), s.state(), [start], holds)


@story("rbd fc encrypted multiattach")
def refresh(s):
    old = s.do("attach").mapping.attachment_id
    s.guest.stop()
    s.keep_reserved()
    return _changing(
        s, s.command("refresh"), lambda: old not in s.cinder._attachments
    )


@story("rbd fc")
def refresh_a_tuned_cdrom(s):
    told = refresh(s)
    (drive,) = s.guest._saved
    drive.rewrite(tuning.tuned(drive.element, cdrom=True))
    had = tuning.traits(drive.element)

    def whole():
        return [tuning.traits(each.element) for each in s.guest._saved] == [
            had
        ]

    return dataclasses.replace(told, holds=lambda: told.holds() and whole())


@story("rbd iscsi nfs encrypted")
def extend(s):
    s.do("attach")
    before = s.guest.size(s.volume)
    s.cinder.extend(s.volume, 3)
    told = _changing(
        s,
        s.command("extend"),
        lambda: s.guest.size(s.volume) == before + 2 * GIB,
    )
    # Cinder and the guest disagree from the start, and audit says so.
    return dataclasses.replace(told, failed=None)


def _swapping(s, new, survivor, **options):
    s.guest.write(s.volume, "precious")
    storage = s.storage(new)

    def detach_both():
        return [s.do("detach", each) for each in (new, s.volume)]

    return Story(
        s.command("swap", s.volume, new, **options),
        s.state("attached", volume=survivor),
        detach_both,
        s.state(),
        [s.state("attached")],
        lambda: s.guest.read(survivor) == storage.data == "precious",
        refused=(A, s.instance, storage),
    )


@story("rbd iscsi fc nfs transient encrypted")
def swap(s):
    s.do("attach")
    new = s.new_volume()
    return _swapping(s, new, new)


@story("iscsi")
def swap_to_a_larger_volume(s):
    s.do("attach")
    new = s.new_volume()
    s.cinder.extend(new, 2)
    told = _swapping(s, new, new)

    def whole():
        return told.holds() and not s.guest._saved[0].disk.slice

    return dataclasses.replace(told, holds=whole)


@story("rbd iscsi")
def swap_for_cinder(s):
    s.do("attach")
    new = s.cinder.start_migration(s.volume)
    told = _swapping(s, new, s.volume, complete_migration=True)
    old, targets = s.storage(), [new]

    def swap():
        # Once it has been told of a failure, Cinder has to start anew.
        if s.storage() is old and s.cinder.status(targets[-1]) == "deleted":
            targets.append(s.cinder.start_migration(s.volume))
        return s.do("swap", s.volume, targets[-1], complete_migration=True)

    def moved():
        return s.storage() is not old and s.guest.read(s.volume) == "precious"

    return dataclasses.replace(told, act=swap, holds=moved)


@story("iscsi")
def new_volume(s):
    s.guest.destroy()
    known = set(s.cinder.volumes())

    def made():
        return [each for each in s.cinder.volumes() if each not in known]

    return Story(
        s.command("connect", NewVolume(name="root", size=1), boot_index=0),
        lambda: s.state("connected", volume=next(iter(made()), "none")),
        s.command("teardown", failed_build=True),
        s.state(),
        [s.state()],
        holds=lambda: len(made()) == 1,
        undone_holds=lambda: not made(),
    )


@story("iscsi fc nvme nfs encrypted")
def reconnect(s):
    """The two volumes come back in the other order, with each other's path."""
    first = s.new_volume()
    s.do("attach")
    s.do("attach", first)
    s.do("detach")
    s.do("attach")
    s.cloud.host(A).reboot()
    others = {instance for _, instance, _ in s.bystanders}
    for instance in others:
        s.manager(A).reconnect(instance)
    s.bystanders = s.state("attached", volume=first)

    def detach_and_reconnect():
        return [s.do("detach"), *s.do("reconnect")]

    return Story(
        s.command("reconnect"),
        s.state("attached"),
        detach_and_reconnect,
        s.state(),
        None,
    )


@story("rbd iscsi shared-mount multiattach encrypted")
def teardown(s):
    s.do("attach", delete_on_termination=True)
    s.guest.destroy()
    if not s.kind.multiattach:
        s.rules.precious.remove(s.volume)

    def gone():
        return s.kind.multiattach or s.cinder.status(s.volume) == "deleted"

    return Story(
        s.command("teardown"),
        s.state(),
        s.command("detach"),
        s.state(),
        None,
        gone,
    )


MOVING = "rbd iscsi own-store"


def _arrive(s, **options):
    source = s.do("attach").mapping
    s.keep_reserved()
    return {"on": B, "moving_from": source, **options}


@story(MOVING + " multiattach encrypted")
def migration_prepare(s):
    return Story(
        s.command("connect", **_arrive(s)),
        s.state("attached", "connected"),
        partial(s.leave, B),
        s.state("attached"),
        [s.state("attached")],
    )


@story(MOVING)
def migration_abort(s):
    prepare = s.command("connect", **_arrive(s))
    made = prepare().mapping.attachment_id
    both = s.state("attached", "connected")
    abort = s.command("detach", on=B, attachment_id=made)
    return Story(abort, s.state("attached"), prepare, both, [both])


def _moved(s, act, goal, **more):
    def give_up():
        return s.leave(B) + s.leave(A)

    return Story(act, s.state(None, goal), give_up, s.state(), None, **more)


@story(MOVING + " multiattach")
def migration_finish(s):
    options = _arrive(s)
    old = options["moving_from"].attachment_id
    s.guest.migrate(s.cloud.host(B), [s.do("connect", **options).disk_xml])

    def finish():
        return [s.do("attach", on=B), s.do("detach", attachment_id=old)]

    return _moved(s, finish, "attached")


def _lose_host(s):
    """Returns the commands that evacuate, and that clean up afterwards."""
    options = _arrive(s, fenced=A)
    s.rules.fenced.add((A, s.instance))
    s.cloud.host(A).reboot()
    old = options["moving_from"].attachment_id
    return s.command("connect", **options), s.command(
        "detach", attachment_id=old
    )


@story(MOVING + " encrypted")
def evacuation(s):
    evacuate, clean_up = _lose_host(s)
    s.down.add(A)
    return _moved(s, evacuate, "connected", afterwards=clean_up)


@story(MOVING + " encrypted")
def return_after_evacuation(s):
    evacuate, clean_up = _lose_host(s)
    s.cloud.boot_guest(s.instance, host=B, disks=[evacuate().disk_xml])
    s.do("attach", on=B)
    return _moved(s, clean_up, "attached")

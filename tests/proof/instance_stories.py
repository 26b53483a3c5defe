"""The stories of a whole instance: shelving, unshelving and moving it."""

import contextlib
import dataclasses
from functools import partial

from computevol import Conflict
from computevol.testing import Crash
from tests.proof.stage import TIMEOUT, A, B, Story, story


def _call(s, host, verb, *args, **options):
    """Raises the first error of its results."""
    results = getattr(s.manager(host), verb)(*args, timeout=TIMEOUT, **options)
    for each in results if isinstance(results, list) else ():
        if each.error:
            raise each.error
    return results


def _guest_on(s, host):
    return s.cloud.host(host)._hypervisor.guests.get(s.instance)


def _whole(s, verb):
    return partial(getattr(s.manager(A), verb), s.instance, timeout=TIMEOUT)


@story("rbd iscsi")
def shelve(s):
    s.do("attach")
    s.guest.destroy()
    s.keep_reserved()
    done = s.state("reserved")
    return Story(
        _whole(s, "shelve"), done, s.command("detach"), s.state(), None
    )


@story("iscsi encrypted")
def unshelve(s):
    s.guest.destroy()
    s.do("reserve")
    s.keep_reserved()
    start, done = s.state("reserved"), s.state("connected")
    return Story(
        _whole(s, "connect_all"), done, _whole(s, "shelve"), start, [start]
    )


def _moving(s, at_home, arrive):
    """An agent that goes by where the domain is, and by nothing else."""
    s.keep_reserved()
    s.manager(B)

    def end(verb):
        return [r for h in (B, A) for r in _call(s, h, verb, s.instance)]

    def move():
        if not _guest_on(s, B):
            with contextlib.suppress(Conflict):  # of a move that was undone
                handover = s.manager(A).begin_move(
                    s.instance, B, timeout=TIMEOUT
                )
                results = _call(s, B, "prepare_move", handover)
                arrive([each.disk_xml for each in results])
        return end("finish_move") if _guest_on(s, B) else give_up(Conflict)

    def give_up(error=None):
        end("finish_move" if _guest_on(s, B) else "abort_move")
        if error:
            raise error("the move was refused, and is aborted")
        return s.leave(B) + s.leave(A)

    def where():
        return (
            s.state(None, "attached") if _guest_on(s, B) else s.state(at_home)
        )

    def as_the_domain():
        return s.bystanders | {
            (h, s.instance, m.volume_id): m.goal.value
            for h in (A, B)
            for m in s.manager(h).mappings(s.instance)
        } in (where(), s.state())

    ends = [s.state(at_home), s.state(None, "attached")]
    return Story(
        move, where, give_up, s.state(), ends, undone_holds=as_the_domain
    )


@story("rbd iscsi own-store multiattach")
def live_move(s):
    s.do("attach")
    return _moving(s, "attached", partial(s.guest.migrate, s.cloud.host(B)))


@story("iscsi own-store")
def cold_move(s):
    s.do("attach")
    s.guest.destroy()
    s.do("disconnect")

    def boot(disks):
        s.cloud.boot_guest(s.instance, host=B, disks=disks)

    return _moving(s, "reserved", boot)


def _evacuating(s, survivor):
    handover = s.manager(A).handover(s.instance)
    s.rules.fenced.add((A, s.instance))
    s.cloud.host(A).reboot()
    s.down.add(A)

    def evacuate():
        if not _guest_on(s, B):
            results = _call(s, B, "prepare_move", handover, fenced=True)
            disks = [each.disk_xml for each in results]
            s.cloud.boot_guest(s.instance, host=B, disks=disks)
        return _call(s, B, "finish_move", handover)

    def host_returns():
        s.guest.destroy()
        _call(s, A, "finish_move", handover)

    def holds():
        return _guest_on(s, B).read(survivor) == "precious"

    done = s.state(None, "attached", volume=survivor)
    told = Story(evacuate, done, evacuate, done, None, holds, holds)
    return dataclasses.replace(told, afterwards=host_returns, needs_agent=True)


@story("iscsi own-store")
def evacuation_of_an_instance(s):
    s.do("attach")
    s.guest.write(s.volume, "precious")
    s.keep_reserved()
    return _evacuating(s, s.volume)


@story("iscsi own-store")
def evacuation_after_a_pivot(s):
    s.do("attach")
    new = s.new_volume()
    s.cloud.fail("guest.end_copy", "crash-after")
    with contextlib.suppress(Crash):
        s.do("swap", s.volume, new)
    s.guest.write(new, "precious")
    return _evacuating(s, new)

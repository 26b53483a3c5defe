"""Freeze each real service at each call to it, then thaw it and go on."""

import contextlib
import dataclasses
import math
import re
import time

import pytest

import computevol
from computevol.engine.deadline import MARGIN
from tests.lab import eventually
from tests.lab.command import HOST
from tests.lab.places import ATTACHED, NOWHERE, look
from tests.nova.cell import Cell

TIMEOUT = 3
#: Each service's adapter, and what a message calls it.
SERVICES = {
    "libvirtd": ("guest", "libvirtd"),
    "qemu": ("guest", "QEMU"),
    "keystone": ("cinder", "Keystone|Cinder"),  # which asks Keystone too
    "cinder": ("cinder", "Cinder"),
    "postgresql": ("store", "store"),
    "mariadb": ("nova", "Nova's database"),
}


class Tapped:
    """A real adapter, which says when it is about to be called."""

    def __init__(self, adapter, before):
        self._adapter, self._before = adapter, before

    def __getattr__(self, name):
        found = getattr(self._adapter, name)
        if not callable(found) or name in ("close", "disk_xml"):
            return found

        def call(*args, **options):
            self._before(name)
            return found(*args, **options)

        return call


class Trials:
    def __init__(self, request, service, verb):
        self.service, self.verb = service, verb
        for name in ("cloud", "guest", "volume", "make_manager"):
            setattr(self, name, request.getfixturevalue(name))
        self.options = {"cinder": {"settle_time": 1}}
        self.freeze = {
            "libvirtd": self.guest.hypervisor.frozen,
            "qemu": self.guest.frozen,
        }.get(service, lambda: self.cloud.frozen(service))
        if service in ("postgresql", "mariadb"):
            server = request.getfixturevalue(service)
            self.freeze, url = server.frozen, server.create_database()
            if service == "postgresql":
                self.options["store"] = {"connection": url}
            else:
                Cell(url).close()
                self.options["nova"] = {"database_connection": url}
        self.healthy = self.make_manager(**self.options)
        self.ids = (self.guest.id, self.volume)
        self.harm = []
        self.healthy.attach(*self.ids)
        self.guest.write(self.volume, "kept")

    def calls(self):
        """The names of the calls to the service, in a healthy run."""
        return self.run(math.inf, timeout=120)[0]

    def run(self, point, timeout=TIMEOUT):
        """The calls, the seconds past the timeout, and what went wrong."""
        start = "detach" if self.verb == "attach" else "attach"
        getattr(self.healthy, start)(*self.ids)
        if start == "attach":  # the guest hears no unplug before it has it
            assert self.guest.read(self.volume) == "kept"
        calls, self.deleted = [], False
        with contextlib.ExitStack() as frozen:

            def before(name):
                if len(calls) == point:
                    frozen.enter_context(self.freeze())
                calls.append(name)

            manager = self._tapped(before)
            began = time.monotonic()
            trouble, done = self._call(manager, timeout)
            overrun = time.monotonic() - began - timeout
            point, made = -1, list(calls)  # what comes later is not frozen
        eventually(lambda: not manager._parts.underway.tasks)
        manager.close()
        self._check_rules()
        self._recover(done)
        return made, overrun, trouble

    def reach(self, point, timeout=TIMEOUT):
        """The same. On a busy machine, time can run out before that call."""
        for _ in range(4):
            calls, overrun, trouble = self.run(point, timeout)
            if len(calls) > point:
                return overrun, trouble
            timeout *= 2
        raise AssertionError(f"call {point} was never made: {trouble}")

    def _tapped(self, before):
        """A new manager, which has yet to log in and to connect."""
        parts = self.make_manager(**self.options)._parts
        place = SERVICES[self.service][0]
        parts = dataclasses.replace(
            parts,
            guest=Tapped(parts.guest, self._check_effect),
            cinder=Tapped(parts.cinder, self._check_effect),
        )
        tapped = {place: Tapped(getattr(parts, place), before)}
        return computevol.VolumeManager(dataclasses.replace(parts, **tapped))

    def _call(self, manager, timeout):
        """What went wrong, and whether the request stands."""
        try:
            if self.verb == "audit":
                findings = manager.audit(timeout=timeout)
                assert {each.name for each in findings} <= {"unreadable"}
                return " ".join(each.message for each in findings), True
            result = getattr(manager, self.verb)(*self.ids, timeout=timeout)
            return str(result.error or ""), True
        except computevol.Unavailable as error:
            # A detach that has ended still asks whether Nova has the volume.
            return str(error), self.deleted and self.service == "mariadb"
        except computevol.Pending as error:
            return str(error), True

    def _check_effect(self, name):
        """By what can be read while any service is frozen."""
        path = str(self.cloud.path(self.volume))
        self.deleted |= name == "delete" and self.verb == "detach"
        if name == "delete" and path in self.guest.open_files():
            self.harm.append("rule 1: released while QEMU has it open")
        if name == "plug" and self.cloud.exports(self.volume) != [HOST]:
            self.harm.append("rule 1: plugged with no export")

    def _places(self):
        return look(self.healthy, self.cloud, self.guest, self.volume)

    def _check_rules(self):
        found = self._places()
        assert self.harm == []
        if found.live or found.saved:
            assert found.cinder and found.exports, "rule 1"
        if found.cinder or found.exports:
            assert found.store, "rule 3"
        assert len(found.cinder) <= 1, "rule 7"

    def _recover(self, done):
        assert [r.error for r in self.healthy.recover() if r.error] == []
        attached = self.verb == "audit" or done == (self.verb == "attach")
        assert self._places() == (ATTACHED if attached else NOWHERE)
        if attached:
            assert self.guest.read(self.volume) == "kept"


@pytest.mark.parametrize(
    ("service", "verb", "call"),
    [
        ("qemu", "attach", "plug"),
        ("cinder", "attach", "create"),
        ("libvirtd", "detach", "undefine"),
        ("keystone", "detach", "check"),
    ],
)
def test_some_freezes(request, service, verb, call):
    trials = Trials(request, service, verb)
    _, trouble = trials.reach(trials.calls().index(call))
    assert re.search(SERVICES[service][1], trouble)


@pytest.mark.slow
@pytest.mark.timeout(0)
@pytest.mark.parametrize("verb", ["attach", "detach", "audit"])
@pytest.mark.parametrize("service", SERVICES)
def test_every_freeze(request, service, verb, record_property):
    trials = Trials(request, service, verb)
    points = trials.calls()
    assert points
    for point, name in enumerate(points):
        overrun, trouble = trials.reach(point)
        assert overrun <= MARGIN, (point, name)
        if trouble:
            assert re.search(SERVICES[service][1], trouble), (point, name)
        record_property("freezes", 1)
        record_property("freezes that held the call up", bool(trouble))
        record_property("longest overrun, ms", round(overrun * 1000))

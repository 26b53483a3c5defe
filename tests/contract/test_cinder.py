"""What the core relies on of Cinder, shown on the real one and on the fake."""

import contextlib
import dataclasses
import time
import uuid

import pytest
from keystoneauth1 import token_endpoint

from computevol.config import assembly
from computevol.config import files as config
from computevol.model import NewVolume, Project
from computevol.model.errors import (
    ConfigurationError,
    Conflict,
    NotFound,
    Refused,
    Unanswered,
    Unavailable,
    VolumeAttachmentNotFound,
)
from computevol.ports import Call
from computevol.testing import FakeCloud
from tests.lab.util import eventually

CALL = Call(f"req-{uuid.uuid4()}")
HERE, THERE = "compute-1", "compute-2"
ONE, OTHER, UNKNOWN = (str(uuid.uuid4()) for _ in range(3))


def connector(host):
    return {"host": host, "initiator": f"iqn.2026-01.org.example:{host}"}


class Side:
    def reserve(self, volume, instance=ONE, **options):
        return self.attach(volume, instance, None, **options)

    def attach(self, volume, instance=ONE, host=HERE, *, read_only=False):
        """Completed, if it is connected."""
        made = self.api.create(
            CALL,
            volume,
            instance,
            host and connector(host),
            read_only=read_only,
        )
        if host:
            self.api.complete(CALL, made.id)
        return made.id

    def delete(self, volume, attachment):
        self.api.delete(CALL, attachment, volume, None)

    def listed(self, volume, **options):
        return self.api.attachments(CALL, volume, None, **options)

    def state(self, volume):
        """Its status, its attachments' from the newest, and its exports."""
        return (
            self.api.volume(CALL, volume).status,
            [each.status for each in self.listed(volume)],
            self.exports(volume),
        )


class Fake(Side):
    def __init__(self):
        self.cloud = FakeCloud()
        self.api = self.client()
        self.exports = self.cloud.cinder.exports
        self.set_status = self.cloud.cinder.reset_status
        self.fail_extend = self.cloud.cinder._fail_extend
        self.owner, self.now = object(), self.cloud.clock.time

    def client(self, *, admin=True, impatient=False):
        return self.cloud.manager(HERE, admin=admin)._parts.cinder

    def volume(self, protocol="local", **options):
        return self.cloud.create_volume(protocol, **options)

    def adopt(self, volume):
        self.cloud.clock.advance(5)

    @contextlib.contextmanager
    def driver(self, volume, step, how):
        fault = {"fail-after": "driver-error", "slow": "slow"}[how]
        self.cloud.fail("cinder.[cud][rpe][edl]*", fault)
        yield

    def until(self, condition):
        self.cloud.clock.advance(5)
        assert condition()


class Real(Side):
    def __init__(self, cloud, folder, stack):
        self.cloud, self.folder, self.stack = cloud, folder, stack
        self.api = self.client()
        self.exports, self.set_status = cloud.exports, cloud.set_status
        self.adopt, self.until = cloud.adopt, eventually
        self.owner, self.now = cloud.auth("demo"), time.time

    def client(self, *, admin=True, impatient=False):
        def section(user):
            options = {"auth_type": "password", **self.cloud.credentials(user)}
            return "".join(f"{k} = {v}\n" for k, v in options.items())

        path = self.folder / "computevol.conf"
        path.write_text(
            f"[DEFAULT]\nhost = {HERE}\nstate_path = {self.folder}\n"
            f"[cinder]\n{section('nova' if admin else 'demo')}"
            f"timeout = {1 if impatient else 60}\n"
            f"[service_user]\n{section('nova')}"
            "send_service_user_token = true\n"
        )
        api = assembly.build(config.load([path], ())).cinder
        return self.stack.enter_context(contextlib.closing(api))

    def volume(
        self, protocol="local", multiattach=False, encrypted=False, **fields
    ):
        kind = "file" if protocol == "local" else protocol
        suffix = "-multiattach" * multiattach + "-encrypted" * encrypted
        return self.cloud.create_volume(kind + suffix, **fields)

    def fail_extend(self, volume):
        self.cloud.path(volume).unlink()
        self.cloud.action(volume, "os-extend", {"new_size": 2})
        eventually(lambda: self.cloud.status(volume) != "extending")

    def driver(self, volume, step, how):
        how = "sleep 3" if how == "slow" else how
        return self.cloud.array_fault(volume, step, how)


@pytest.fixture(params=["fake", "real"])
def side(request, tmp_path):
    with contextlib.ExitStack() as stack:
        if request.param == "fake":
            yield Fake()
        else:
            yield Real(request.getfixturevalue("cloud"), tmp_path, stack)


def test_the_life_of_an_attachment(side):
    volume = side.volume()
    before = side.api.volume(CALL, volume)
    assert (before.size, before.multiattach) == (1, False)
    assert before.migration_status is None

    made = side.reserve(volume)
    assert side.state(volume) == ("reserved", ["reserved"], [])
    (bare,) = side.listed(volume)
    assert (bare.connection, bare.here, bare.host) == (None, None, None)
    assert side.api.volume(CALL, volume).revision != before.revision

    updated = side.api.update(CALL, made, connector(HERE))
    assert side.state(volume) == ("attaching", ["attaching"], [HERE])
    assert (updated.here, updated.connection.protocol) == (True, "local")
    assert side.listed(volume)[0].connection == updated.connection
    assert side.api.volume(CALL, volume).attachments == ()

    side.api.complete(CALL, made)
    assert side.state(volume) == ("in-use", ["attached"], [HERE])
    (shown,) = side.api.volume(CALL, volume).attachments
    assert (shown.id, shown.here, shown.connection) == (made, True, None)
    assert side.api.attachment(CALL, made).instance_id == ONE

    side.api.update(CALL, made, connector(HERE))
    assert side.state(volume) == ("attaching", ["attaching"], [HERE])

    side.delete(volume, made)
    assert side.state(volume) == ("available", [], [])
    with pytest.raises(VolumeAttachmentNotFound):
        side.delete(volume, made)


def test_what_does_not_exist(side):
    for call in (
        lambda: side.api.volume(CALL, UNKNOWN),
        lambda: side.api.attachment(CALL, UNKNOWN),
        lambda: side.reserve(UNKNOWN),
        lambda: side.api.update(CALL, UNKNOWN, connector(HERE)),
        lambda: side.api.complete(CALL, UNKNOWN),
        lambda: side.api.unexport(CALL, UNKNOWN, connector(HERE)),
        lambda: side.api.force_detach(CALL, UNKNOWN, None, connector(HERE)),
    ):
        with pytest.raises(NotFound):
            call()
    assert side.listed(UNKNOWN) == ()
    assert side.api.delete_volume(CALL, UNKNOWN) is None


def test_another_cloud_proves_nothing(side):
    away = Project("https://elsewhere.invalid/v3", "demo")
    for call in (
        lambda: side.api.attachments(CALL, UNKNOWN, away),
        lambda: side.api.delete(CALL, UNKNOWN, UNKNOWN, away),
        lambda: side.api.find_volume(CALL, "mark", away),
    ):
        with pytest.raises(Unavailable):
            call()


def test_who_may_reserve_again(side):
    volume = side.volume()
    first = side.reserve(volume)
    revision = side.api.volume(CALL, volume).revision
    second = side.reserve(volume, read_only=True)
    assert [a.id for a in side.listed(volume)] == [second, first]
    assert side.api.volume(CALL, volume).revision == revision
    with pytest.raises(Refused):
        side.reserve(volume, OTHER)

    side.api.update(CALL, first, connector(HERE))
    with pytest.raises(Refused):
        side.reserve(volume)

    side.api.complete(CALL, first)
    side.reserve(volume)
    assert side.state(volume)[0] == "in-use"
    with pytest.raises(Refused):
        side.reserve(volume, OTHER)

    side.delete(volume, first)
    assert side.state(volume) == ("reserved", ["reserved"] * 2, [])


def test_only_a_create_connects_beside_a_connected_attachment(side):
    volume = side.volume()
    first, bare = side.attach(volume), side.reserve(volume)
    for each in (first, bare):
        with pytest.raises(Conflict, match="duplicate connectors"):
            side.api.update(CALL, each, connector(THERE))

    side.api.create(CALL, volume, ONE, connector(THERE), read_only=False)

    assert [(a.here, a.host) for a in side.listed(volume)] == [
        (False, None),
        (None, None),
        (True, HERE),
    ]
    assert side.listed(volume, other_host=THERE)[0].host == THERE
    side.delete(volume, bare)
    assert side.state(volume) == (
        "in-use",
        ["attaching", "attached"],
        [HERE, THERE],
    )
    side.delete(volume, first)
    assert side.state(volume) == ("attaching", ["attaching"], [THERE])


def test_only_a_multiattach_volume_keeps_a_shared_export(side):
    plain, shared = side.volume(), side.volume(multiattach=True)
    for volume, second in ((plain, ONE), (shared, OTHER)):
        first = side.attach(volume)
        side.attach(volume, second)
        side.delete(volume, first)

    assert side.state(plain) == ("in-use", ["attached"], [])
    assert side.state(shared) == ("in-use", ["attached"], [HERE])
    side.reserve(shared)
    assert side.state(shared)[0] == "reserved"
    with pytest.raises(Refused):
        side.reserve(shared, UNKNOWN)


def test_a_failed_connect_leaves_an_export_that_a_delete_misses(side):
    volume = side.volume()
    with (
        side.driver(volume, "connect", "fail-after"),
        pytest.raises(Unavailable),
    ):
        side.attach(volume)
    side.until(lambda: side.state(volume)[:2] == ("reserved", ["reserved"]))
    assert side.exports(volume) == [HERE]

    side.delete(volume, side.listed(volume)[0].id)
    assert side.state(volume) == ("available", [], [HERE])

    side.api.unexport(CALL, volume, connector(HERE))
    assert side.state(volume) == ("available", [], [])


def test_a_failed_disconnect_changes_no_record(side):
    volume = side.volume()
    made = side.attach(volume)
    with (
        side.driver(volume, "disconnect", "fail-after"),
        pytest.raises(Unavailable),
    ):
        side.delete(volume, made)

    assert side.state(volume) == ("in-use", ["attached"], [])


def test_a_slow_connect_exports_after_its_attachment_has_gone(side):
    volume, impatient = side.volume(), side.client(impatient=True)
    made = side.reserve(volume)
    impatient.volume(CALL, volume)
    with side.driver(volume, "connect", "slow"), pytest.raises(Unanswered):
        impatient.update(CALL, made, connector(HERE))

    side.delete(volume, made)

    side.until(lambda: side.state(volume) == ("available", [], [HERE]))


def test_an_unexport_takes_no_notice_of_attachments(side):
    volume = side.volume()
    side.api.create(CALL, volume, ONE, connector(HERE), read_only=False)

    side.api.unexport(CALL, volume, connector(HERE))

    assert side.state(volume) == ("in-use", ["attaching"], [])


def test_the_sharp_edges_of_a_forced_detach(side):
    volume = side.volume()

    def force(attachment, host=HERE):
        side.api.force_detach(CALL, volume, attachment, connector(host))
        return side.state(volume)

    side.attach(volume)
    assert force(UNKNOWN) == ("in-use", ["attached"], [])
    assert force(None) == ("available", [], [])
    assert force(side.attach(volume), THERE) == ("available", [], [HERE])
    side.attach(volume)
    side.reserve(volume)
    with pytest.raises(Conflict):
        force(None)
    assert side.state(volume) == ("in-use", ["reserved", "attached"], [])


def test_a_forced_detach_frees_a_volume_with_no_attachment(side):
    volume = side.volume()
    side.set_status(volume, "detaching")
    with pytest.raises(Refused):
        side.reserve(volume)

    side.api.force_detach(CALL, volume, None, connector(HERE))

    assert side.state(volume) == ("available", [], [])


def test_a_member_is_not_told_the_host(side):
    volume, member = side.volume(), side.client(admin=False)
    side.attach(volume)

    (found,) = member.attachments(CALL, volume, member.check(CALL))

    assert found.connection is not None
    assert member.volume(CALL, volume).attachments[0].here is None
    with pytest.raises(ConfigurationError):
        member.check(CALL, admin=True)


def test_who_the_caller_is(side):
    volume, call = side.volume(), dataclasses.replace(CALL, auth=side.owner)

    caller = side.api.caller(call, volume)

    assert (
        caller.project_id == side.api.volume(CALL, volume).project.project_id
    )
    assert "member" in caller.roles
    assert "admin" not in caller.roles
    assert caller.sees_volume is True
    assert side.api.caller(call, None) == caller
    blind = dataclasses.replace(caller, sees_volume=False)
    assert side.api.caller(call, UNKNOWN) == blind


@pytest.mark.parametrize("side", ["real"], indirect=True)
def test_callers_of_whom_the_fake_has_none(side):
    volume, cloud = side.volume(), side.cloud

    def caller(token):
        auth = token_endpoint.Token(cloud.url, token)
        return side.api.caller(dataclasses.replace(CALL, auth=auth), volume)

    reader = caller(cloud.session("reader").get_token())
    assert (reader.roles, reader.sees_volume) == ({"reader"}, True)
    other = caller(cloud.session("other").get_token())
    assert other.project_id == cloud.project_id("other")
    assert other.sees_volume is False
    with pytest.raises(ConfigurationError):
        caller("not-a-token")


def test_only_detaching_is_rolled_back(side):
    volume = side.volume()
    side.attach(volume)

    for status, after in [
        ("detaching", "in-use"),
        ("in-use", "in-use"),
        ("attaching", "attaching"),
        ("error", "error"),
    ]:
        side.set_status(volume, status)
        side.api.roll_detaching(CALL, volume)
        assert side.state(volume) == (after, ["attached"], [HERE])
    with pytest.raises(NotFound):
        side.api.roll_detaching(CALL, UNKNOWN)


def test_the_lists_of_an_audit(side):
    volume, idle = side.volume(), side.volume()
    mine, theirs = side.attach(volume), side.attach(volume, host=THERE)

    every = list(side.api.all_attachments(CALL, volume_id=volume))
    (here,) = side.api.all_attachments(CALL, volume_id=volume, here=True)

    assert [(a.id, a.here, a.connection) for a in every] == [
        (theirs, None, None),
        (mine, None, None),
    ]
    assert (here.id, here.here, bool(here.connection)) == (mine, True, True)
    half = side.reserve(idle)
    reserved = side.api.all_attachments(CALL, status="reserved")
    assert {each.id for each in reserved} & {mine, theirs, half} == {half}


def test_volumes_are_listed_by_id(side):
    used, idle, other = side.volume(), side.volume(), side.volume()
    mine = side.attach(used)
    unknown = [str(uuid.uuid4()) for _ in range(150)]

    listed = side.api.all_volumes(CALL, ids=[used, *unknown, idle])

    found = {v.id: [(a.id, a.host) for a in v.attachments] for v in listed}
    assert found == {used: [(mine, HERE)], idle: []}
    assert list(side.api.all_volumes(CALL, ids=[])) == []
    assert list(side.api.all_volumes(CALL, target_of=used)) == []
    assert other in {each.id for each in side.api.all_volumes(CALL)}


def test_a_reset_changes_only_the_status(side):
    volume = side.volume()
    side.attach(volume)
    side.api.reset_status(CALL, volume, "error", migration=False)
    assert side.state(volume) == ("error", ["attached"], [HERE])


def test_a_volume_is_made_found_and_deleted(side):
    mark, home = str(uuid.uuid4()), side.api.check(CALL)
    assert side.api.find_volume(CALL, mark, home) is None
    recipe = NewVolume(name="a", size=2, volume_type="file")

    volume = side.api.create_volume(CALL, recipe, None, mark, home)
    side.adopt(volume)

    assert side.api.find_volume(CALL, mark, home) == volume
    side.until(lambda: side.state(volume) == ("available", [], []))
    made = side.reserve(volume)
    with pytest.raises(Conflict):
        side.api.delete_volume(CALL, volume)
    side.delete(volume, made)
    side.api.delete_volume(CALL, volume)
    side.until(lambda: side.api.find_volume(CALL, mark, home) is None)
    lost = NewVolume(name="b", snapshot_id=UNKNOWN)
    with pytest.raises(Conflict):
        side.api.create_volume(CALL, lost, None, mark, home)


def test_without_a_migration_the_new_volume_keeps_its_id(side):
    old, new = side.volume(), side.volume()
    side.attach(new)

    assert side.api.finish_migration(CALL, old, new, failed=False) == new
    assert side.api.finish_migration(CALL, old, UNKNOWN, failed=False) == old
    assert side.api.finish_migration(CALL, UNKNOWN, new, failed=False) == new
    assert side.state(new) == ("in-use", ["attached"], [HERE])


def test_an_encrypted_volume_says_so(side):
    volume = side.volume(encrypted=True)
    side.attach(volume)

    assert side.api.volume(CALL, volume).encrypted
    assert side.listed(volume)[0].connection.encrypted
    assert side.api.encryption(CALL, volume).provider == "luks"


@pytest.mark.parametrize("name", ["data", "1", "['a']", "a b&c=ü%"])
def test_volumes_are_found_by_their_exact_name(side, name):
    named = {side.volume(name=name) for _ in range(2)}
    side.volume(name=f"{name}2")

    for api in (side.api, side.client(admin=False)):
        found = api.volumes_named(CALL, name)
        assert {(v.id, v.name) for v in found} == {(v, name) for v in named}


def test_a_failed_extend_leaves_a_message_and_a_connect_none(side):
    volume, other = side.volume(), side.volume()
    made = side.reserve(other)
    side.fail_extend(volume)
    with (
        side.driver(other, "connect", "fail-after"),
        pytest.raises(Unavailable),
    ):
        side.api.update(CALL, made, connector(HERE))

    (told,) = side.api.messages(CALL, volume)
    assert (told.source, told.action, told.outcome, told.volume_id) == (
        "cinder",
        "extend volume",
        "failed",
        volume,
    )
    assert abs(told.at.timestamp() - side.now()) < 300
    assert side.api.messages(CALL, other) == []

"""An agent passes its user's ``auth``, and that user may not do this."""

import contextlib
import functools

import pytest
from keystoneauth1 import plugin, service_token, token_endpoint
from keystoneauth1.identity import access, v3

import computevol
from computevol import ConfigurationError, Conflict, NotFound, Unavailable
from tests.lab import Proxy
from tests.lab.places import ATTACHED, NOWHERE, OWED, everything

slow = pytest.mark.slow


class Forwarded(plugin.BaseAuthPlugin):
    """Like keystonemiddleware's: it wraps another, and has no get_access."""

    def __init__(self, inner):
        super().__init__()
        self._inner = inner

    def get_token(self, session, **options):
        return self._inner.get_token(session, **options)

    def get_endpoint(self, session, **options):
        return self._inner.get_endpoint(session, **options)

    def get_user_id(self, session, **options):
        return self._inner.get_user_id(session, **options)

    def get_project_id(self, session, **options):
        return self._inner.get_project_id(session, **options)


PLUGINS = (
    "password",
    "token",
    "bare-token",
    "access-info",
    "middleware",
    "with-service-token",
)
STRANGERS = (
    ("nobody", "bare-token"),
    ("other", "bare-token"),
    ("other", "password"),
    ("reader", "password"),
)
#: An attach may also find no such volume, or be told that it is in use.
REFUSAL = (ConfigurationError, Conflict, NotFound)


@pytest.fixture
def keystone(cloud):
    """A proxy before Keystone, which its catalog names too."""
    real = cloud.env["auth_url"]

    def relocate(reply):
        for service in reply.get("token", {}).get("catalog", ()):
            for endpoint in service["endpoints"]:
                endpoint["url"] = endpoint["url"].replace(real, proxy.url)

    with contextlib.closing(Proxy(real)) as proxy:
        proxy.on(path="^/auth/tokens", times=None, edit=relocate)
        yield proxy


@pytest.fixture
def manager(make_manager, keystone):
    via = {"auth_url": keystone.url}
    return make_manager(cinder=via, service_user=via)


@pytest.fixture
def auth_of(cloud, keystone):
    """The token of "nobody" is made up; that of "revoked" was the owner's."""

    def auth_of(user, kind):
        if user == "nobody":
            return token_endpoint.Token(cloud.url, "not-a-token")
        name = "demo" if user == "revoked" else user
        options = cloud.credentials(name) | {"auth_url": keystone.url}
        if kind == "password":
            return v3.Password(**options)
        info = v3.Password(**options).get_access(cloud.session())
        if user == "revoked":
            cloud.session("admin").delete(
                f"{cloud.env['auth_url']}/auth/tokens",
                headers={"X-Subject-Token": info.auth_token},
            )
        known = access.AccessInfoPlugin(info, auth_url=keystone.url)
        return {
            "token": v3.Token(
                keystone.url, info.auth_token, project_id=info.project_id
            ),
            "bare-token": token_endpoint.Token(cloud.url, info.auth_token),
            "access-info": known,
            "middleware": Forwarded(known),
            "with-service-token": service_token.ServiceTokenAuthWrapper(
                known, cloud.auth("nova")
            ),
        }[kind]

    return auth_of


@pytest.fixture
def unchanged(cloud, manager):
    """Nothing changes inside it, and nothing is left for recover."""

    @contextlib.contextmanager
    def unchanged(guests, volumes):
        def look():
            mappings = manager.mappings(debts=True)
            return everything(cloud, guests, volumes), mappings

        before = look()
        yield
        assert look() == before
        assert manager.recover() == []

    return unchanged


def error_of(call, *arguments, **options):
    """Whether it is raised, or is in the one result."""
    try:
        results = call(*arguments, **options)
    except computevol.ComputeVolError as error:
        return error
    (result,) = results if isinstance(results, list) else [results]
    return result.error


@pytest.fixture
def refused(auth_of, unchanged):
    """Each stranger makes the call, gets the error, and changes nothing."""

    def refused(error, guests, volumes, call, *arguments):
        with unchanged(guests, volumes):
            errors = {
                caller: error_of(call, *arguments, auth=auth_of(*caller))
                for caller in STRANGERS
            }
        assert {
            c: e for c, e in errors.items() if not isinstance(e, error)
        } == {}

    return refused


def test_a_detach(manager, refused, guest, volume):
    manager.attach(guest.id, volume)
    guest.write(volume, "mine")
    ids = guest.id, volume
    refused(ConfigurationError, [guest], [volume], manager.detach, *ids)


def test_a_detach_with_no_mapping(manager, lost, refused, stopped, volume):
    ids = stopped.id, volume
    lost.attach(*ids)
    refused(ConfigurationError, [stopped], [volume], manager.detach, *ids)


@pytest.mark.parametrize(
    "verb",
    [
        "disconnect",
        pytest.param("refresh", marks=slow),
        pytest.param("extend", marks=slow),
    ],
)
def test_other_changes(manager, refused, stopped, volume, verb):
    call, ids = getattr(manager, verb), (stopped.id, volume)
    manager.attach(*ids)
    refused(ConfigurationError, [stopped], [volume], call, *ids)


def test_a_teardown(manager, refused, stopped, volume):
    manager.attach(stopped.id, volume, delete_on_termination=True)
    stopped.remove()
    refused(ConfigurationError, [], [volume], manager.teardown, stopped.id)


@slow
@pytest.mark.parametrize("project", ["demo", "other"])
def test_a_swap(cloud, manager, refused, guest, volume, project):
    """Another project must not get the data copied to a volume of its own."""
    both = volume, cloud.create_volume(user=project)
    manager.attach(guest.id, volume)
    guest.write(volume, "mine")
    refused(REFUSAL, [guest], both, manager.swap, guest.id, *both)
    with cloud.path(both[1]).open("rb") as data:
        assert data.read(4) == bytes(4)


@slow
@pytest.mark.parametrize("earlier", [None, "reserve", "connect", "attach"])
def test_an_attach(manager, refused, stopped, volume, earlier):
    if earlier:
        getattr(manager, earlier)(stopped.id, volume)
    refused(REFUSAL, [stopped], [volume], manager.attach, stopped.id, volume)


@slow
def test_other_changes_with_no_mapping(
    cloud, manager, lost, auth_of, refused, unchanged, stopped, volume
):
    new = cloud.create_volume()
    lost.attach(stopped.id, volume)
    for call, *volumes in [
        (manager.disconnect, volume),
        (manager.refresh, volume),
        (manager.extend, volume),
        (manager.swap, volume, new),
        (manager.attach, volume),
    ]:
        refused(REFUSAL, [stopped], volumes, call, stopped.id, *volumes)
    stopped.remove()
    with unchanged([], [volume]):
        for caller in STRANGERS:
            assert manager.teardown(stopped.id, auth=auth_of(*caller)) == []


@slow
def test_a_pending_release_is_not_theirs_to_finish_or_drop(
    proxy, manager, auth_of, places, stopped, volume
):
    ids = stopped.id, volume
    manager.attach(*ids)
    proxy.on("DELETE", status=500)
    manager.detach(*ids)
    for call in (
        functools.partial(manager.detach, *ids, forget=True),
        functools.partial(manager.detach, *ids),
        functools.partial(manager.attach, *ids),
        functools.partial(manager.reconnect, stopped.id),
    ):
        for caller in STRANGERS:
            error = error_of(call, auth=auth_of(*caller))
            assert places(stopped, volume) == OWED, (call, caller)
            assert isinstance(error, REFUSAL), (call, caller)

    assert [each.outcome for each in manager.recover()] == ["detached"]


@pytest.mark.parametrize("kind", PLUGINS)
@pytest.mark.parametrize("cinder", ["up", "down"])
@slow
def test_each_kind_of_plugin(
    proxy, manager, auth_of, unchanged, places, stopped, volume, kind, cinder
):
    weather = proxy.outage if cinder == "down" else contextlib.nullcontext
    manager.attach(stopped.id, volume, auth=auth_of("demo", kind))

    def detach(user):
        auth = auth_of(user, kind)
        with weather():
            return error_of(
                manager.detach, stopped.id, volume, auth=auth, timeout=3
            )

    for user in ["other", "reader"] + ["revoked"] * (kind != "password"):
        with unchanged([stopped], [volume]):
            error = detach(user)
        assert isinstance(error, ConfigurationError), user

    detach("demo")
    assert stopped.saved_disks() == []
    manager.recover()
    assert places(stopped, volume) == NOWHERE


def test_while_cinder_is_down_only_the_owner_frees_the_guest(
    proxy, manager, auth_of, refused, places, guest, volume
):
    manager.attach(guest.id, volume)
    guest.write(volume, "mine")
    with proxy.outage():
        detach = manager.detach, guest.id, volume
        refused(ConfigurationError, [guest], [volume], *detach)

    owner = auth_of("demo", "bare-token")
    with proxy.outage():
        result = manager.detach(guest.id, volume, auth=owner)
    assert (result.outcome, places(guest, volume)) == ("release-pending", OWED)
    assert [each.outcome for each in manager.recover()] == ["detached"]
    assert places(guest, volume) == NOWHERE


def test_while_keystone_is_down_too_no_user_can_be_checked(
    proxy, keystone, manager, auth_of, unchanged, stopped, volume
):
    manager.attach(stopped.id, volume)
    callers = [*STRANGERS, ("demo", "password"), ("demo", "bare-token")]
    plugins = {caller: auth_of(*caller) for caller in callers}
    with unchanged([stopped], [volume]), proxy.outage(), keystone.outage():
        for caller, auth in plugins.items():
            error = error_of(
                manager.detach, stopped.id, volume, auth=auth, timeout=0
            )
            assert isinstance(error, Unavailable), caller


@slow
def test_our_own_detach_needs_neither_cinder_nor_keystone(
    proxy, keystone, manager, make_manager, places, stopped, volume
):
    manager.attach(stopped.id, volume)
    via = {"auth_url": keystone.url}
    restarted = make_manager(cinder=via, service_user=via)
    with proxy.outage(), keystone.outage():
        restarted.detach(stopped.id, volume, timeout=3)
    assert places(stopped, volume) == OWED


def test_a_detach_that_cinder_forbids_late_waits_for_a_new_request(
    cloud, proxy, manager, auth_of, places, stopped, volume
):
    manager.attach(stopped.id, volume)
    owner = auth_of("demo", "password")
    proxy.on("DELETE", status=403)
    assert error_of(manager.detach, stopped.id, volume, auth=owner)
    before = everything(cloud, [stopped], [volume])

    results = manager.recover() + manager.repair()

    assert everything(cloud, [stopped], [volume]) == before
    assert cloud.status(volume) == "in-use"
    assert all(each.error for each in results)
    assert manager.detach(stopped.id, volume, auth=owner).outcome == "detached"
    assert places(stopped, volume) == NOWHERE


@slow
@pytest.mark.parametrize(
    ("path", "status"),
    # No rollback takes a disk from a guest that has been given it.
    [
        ("^/attachments$", "available"),
        ("^/attachments/.*/action", "attaching"),
    ],
)
def test_an_attach_that_cinder_forbids_late_is_not_finished(
    cloud, proxy, manager, auth_of, places, stopped, volume, path, status
):
    owner = auth_of("demo", "password")
    proxy.on("POST", path, status=403)
    assert error_of(manager.attach, stopped.id, volume, auth=owner)

    manager.recover()
    manager.repair()

    assert cloud.status(volume) == status
    assert (places(stopped, volume) == NOWHERE) == (status == "available")
    manager.attach(stopped.id, volume, auth=owner)
    assert places(stopped, volume) == ATTACHED.but(live=())


@slow
def test_a_teardown_deletes_no_volume_that_cinder_forbids(
    cloud, proxy, manager, auth_of, stopped, volume
):
    manager.attach(stopped.id, volume, delete_on_termination=True)
    stopped.remove()
    proxy.on("DELETE", "^/volumes/", status=403)
    manager.teardown(stopped.id, auth=auth_of("demo", "password"))

    manager.recover()
    manager.repair()

    assert cloud.status(volume) == "available"


def test_a_users_refusal_does_not_stop_the_services_own_release(
    proxy, manager, auth_of, places, stopped, guest, volume
):
    manager.attach(stopped.id, volume)
    proxy.on("DELETE", status=403, times=2)
    assert manager.detach(stopped.id, volume).outcome == "release-pending"
    owner = auth_of("demo", "password")
    assert error_of(manager.attach, guest.id, volume, auth=owner)

    manager.recover()

    assert places(stopped, volume) == NOWHERE

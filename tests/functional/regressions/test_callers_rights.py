"""An agent passes its user's ``auth``, and that user may not do this."""

import contextlib

import pytest
from keystoneauth1 import plugin, service_token, token_endpoint
from keystoneauth1.identity import access, v3

import computevol
from computevol import ConfigurationError, Unavailable
from tests.lab import Proxy
from tests.lab.places import NOWHERE, OWED, everything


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


STRANGERS = (
    ("nobody", "bare-token"),
    ("other", "bare-token"),
    ("other", "password"),
    ("reader", "password"),
)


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

"""Tokens, logins and Cinder's URL, where keystoneauth needs our help."""

import contextlib

import pytest
from keystoneauth1 import session, token_endpoint

from computevol import ConfigurationError, Unavailable, VolumeManager
from tests.lab import Proxy
from tests.lab.places import NOWHERE

LOGIN = ("POST", "/auth/tokens")
CREATE = ("POST", "^/attachments$")


@pytest.fixture
def instance(hypervisor):
    return hypervisor.define()


@pytest.fixture
def keystone(cloud):
    with contextlib.closing(Proxy(cloud.env["auth_url"])) as proxy:
        yield proxy


@pytest.fixture
def manager(make_manager, keystone):
    via = {"auth_type": "v3password", "auth_url": keystone.url}
    return make_manager(cinder=via, service_user=via)


@pytest.mark.parametrize("project", ["%(project_id)s", "nova's"])
def test_a_bare_token_and_a_url_with_a_project_id(
    cloud, proxy, make_manager, places, instance, volume, project
):
    project = project.replace("nova's", cloud.project_id("nova"))
    url = f"{proxy.url}/{project}"
    manager = make_manager(cinder={"endpoint_override": url})

    def call(verb, token):
        auth = token_endpoint.Token(cloud.url, token)
        return verb(instance.id, volume, auth=auth).outcome

    owner = cloud.session("demo").get_token()
    assert call(manager.attach, owner) == "attached"
    for stranger in (cloud.session("other").get_token(), "not-a-token", ""):
        with pytest.raises(ConfigurationError):
            call(manager.detach, stranger)
    assert call(manager.detach, owner) == "detached"
    assert places(instance, volume) == NOWHERE


def test_a_401_is_sent_once_more_with_new_tokens(
    proxy, manager, instance, volume
):
    proxy.on("GET", "/volumes/", status=401, times=None)

    with pytest.raises(ConfigurationError, match="service_token_roles"):
        manager.attach(instance.id, volume)

    first, second = (call.headers for call in proxy.calls)
    for name in ("X-Auth-Token", "X-Service-Token"):
        assert first[name] != second[name]


def test_a_401_while_another_thread_logs_in(
    cloud, proxy, keystone, manager, instance, volume
):
    def slow_login(call):
        keystone.on(*LOGIN, delay=4)

    proxy.on("GET", "/volumes/", status=401, stall=2, before=slow_login)
    proxy.on("GET", "/volumes/", status=401, stall=3)

    results = manager.attach_many(instance.id, [volume, cloud.create_volume()])

    assert [each.outcome for each in results] == ["attached"] * 2


@pytest.mark.parametrize(
    ("fault", "error"),
    [({"drop": True}, Unavailable), ({"status": 401}, ConfigurationError)],
)
def test_a_login_that_fails_after_a_401_is_blamed_on_keystone(
    proxy, keystone, manager, instance, volume, fault, error
):
    def break_login(call):
        keystone.on(*LOGIN, times=None, **fault)

    proxy.on("GET", "/volumes/", status=401, before=break_login)

    with pytest.raises(error, match="Keystone"):
        manager.attach(instance.id, volume, timeout=0)


def test_the_retries_of_an_agents_session_make_no_second_attachment(
    cloud, proxy, config, instance, volume
):
    eager = session.Session(cloud.auth("nova"), connect_retries=3)
    proxy.on(*CREATE, forward=True, drop=True)

    with VolumeManager.from_config([config], session=eager) as manager:
        assert manager.attach(instance.id, volume).outcome == "attached"

    assert [call.path for call in proxy.calls].count("/attachments") == 1
    assert len(cloud.attachments(volume)) == 1

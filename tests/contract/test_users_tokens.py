"""The fakes refuse an end user what real Keystone and Cinder refuse."""

import types

import pytest
from keystoneauth1 import identity

from computevol import ComputeVolError
from computevol.testing import FakeToken

FAKE = {
    "demo": FakeToken(),
    "other": FakeToken(project_id="other"),
    "reader": FakeToken(roles=("reader",)),
    "invalid": FakeToken(valid=False),
}


@pytest.fixture(params=["fake", "real"])
def side(request):
    get = request.getfixturevalue
    if request.param == "fake":
        names = ("fake_manager", "fake_guest", "fake_volume")
        tokens = FAKE
    else:
        names, cloud = ("manager", "guest", "volume"), get("cloud")
        tokens = {
            user: cloud.auth(user) for user in ("demo", "other", "reader")
        }
        tokens["invalid"] = identity.Token(
            cloud.env["auth_url"], "expired", project_id=cloud.project_id()
        )
    manager, guest, volume = map(get, names)
    tokens = tokens | {"text": "token"}
    return types.SimpleNamespace(
        manager=manager, ids=(guest.id, volume), tokens=tokens
    )


def refusal(call, side, user):
    with pytest.raises(ComputeVolError) as raised:
        call(*side.ids, auth=side.tokens[user], timeout=5)
    return raised.value.reason


def test_an_attach(side):
    for user, reason in {
        "text": "invalid-request",
        "invalid": "unauthenticated",
        "other": "volume-not-found",
        "reader": "forbidden",
    }.items():
        assert refusal(side.manager.attach, side, user) == reason
        assert side.manager.mappings(debts=True) == []


def test_a_detach(side):
    side.manager.attach(*side.ids, auth=side.tokens["demo"])
    for user, reason in {
        "invalid": "unauthenticated",
        "other": "forbidden",
        "reader": "forbidden",
    }.items():
        assert refusal(side.manager.detach, side, user) == reason
        assert [each.state for each in side.manager.mappings()] == ["attached"]
    result = side.manager.detach(*side.ids, auth=side.tokens["demo"])
    assert result.outcome == "detached"

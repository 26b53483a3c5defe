"""Nova strands a volume; one command mends it; Nova can use it again."""

import pytest

from tests.nova.strandings import STRANDINGS

# These leave the places much as another one does.
_VARIANTS = (
    "attach-after-saving-id",
    "attach-after-saving-details",
    "delete-keeps-failing",
)


@pytest.fixture(
    params=[
        pytest.param(name, marks=[pytest.mark.slow] * (name in _VARIANTS))
        for name in STRANDINGS
    ]
)
def stranded(request, server, cloud, volume, state):
    stranding = STRANDINGS[request.param]
    stranding.cause(server, cloud, volume)
    assert state(volume) == stranding.leaves
    return stranding


@pytest.fixture
def mended(server, cloud, volume, state, operator):
    def mended(ends):
        assert state(volume) == ends
        assert operator.findings() == []
        assert operator.findings(all_hosts=True, volume_id=volume) == []
        if ends == "attached":
            server.detach(volume)
        again = volume if cloud.status(volume) else cloud.create_volume()
        server.attach(again)
        assert state(again) == "attached"
        server.detach(again)
        assert state(again) == "detached"
        with operator.manager() as manager:
            assert manager.mappings(debts=True) == []

    return mended


def test_the_suggested_command(stranded, server, volume, operator, mended):
    afar = operator.findings(all_hosts=True, volume_id=volume)
    assert afar == [stranded.from_afar or stranded.finding]
    audit = operator("audit")
    assert (audit.code, audit.row["finding"]) == (4, stranded.finding)
    assert audit.row["volume_id"] == volume
    assert f" {stranded.verb} {server.id} " in audit.row["next_command"]
    run = operator.follow(audit.row, proven=stranded.proven)
    assert run.code == 0, run.stderr
    mended(stranded.ends)


@pytest.mark.slow
def test_a_plain_detach(stranded, server, volume, operator, state):
    with operator.manager() as manager:
        assert manager.detach(server.id, volume).outcome == "detached"
    assert state(volume) == "detached"
    assert operator.findings() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "stranded", ["attach-after-export", "detach-after-begin"], indirect=True
)
def test_a_forced_detach(stranded, server, volume, operator, mended):
    run = operator("volume-detach", server.id, volume, "--force")
    assert run.ended == (0, "detached")
    mended("detached")

"""A host comes back after its guest was evacuated, and would start it too."""

import pytest

import computevol
from tests.lab.places import everything


@pytest.fixture
def evacuated(hosts, stopped, volume):
    source, target = hosts
    source.attach(stopped.id, volume, delete_on_termination=True)
    target.connect(stopped.id, volume, fenced="a")
    return hosts


def test_every_reconnect_says_not_to_start_it(
    cloud, evacuated, stopped, volume
):
    source, target = evacuated
    before = everything(cloud, [], [volume]), target.mappings()

    for _ in range(2):
        (result,) = source.reconnect(stopped.id, timeout=5)
        assert isinstance(result.error, computevol.VolumeAttachmentNotFound)
        assert result.outcome == "failed"
        assert source.recover(timeout=5) == []

    assert (everything(cloud, [], [volume]), target.mappings()) == before


@pytest.mark.parametrize(
    "verb", ["recover", pytest.param("repair", marks=pytest.mark.slow)]
)
def test_the_stale_domain_never_gets_the_volume_back(
    cloud, evacuated, stopped, volume, verb
):
    source, target = evacuated
    source.reconnect(stopped.id, timeout=5)
    target.detach(stopped.id, volume)

    getattr(source, verb)(timeout=5)

    assert cloud.attachments(volume) == cloud.exports(volume) == []
    assert cloud.status(volume) == "available"


@pytest.mark.slow
def test_a_recover_at_start_up_does_not_hide_it(evacuated, stopped):
    source, _ = evacuated
    source.recover(timeout=5)

    (result,) = source.reconnect(stopped.id, timeout=5)

    assert isinstance(result.error, computevol.VolumeAttachmentNotFound)

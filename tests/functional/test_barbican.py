"""Encrypted volumes whose keys are in real Barbican, under its own policy."""

import tempfile

import pytest

from computevol import ConfigurationError, VolumeManager
from tests.lab import write_config
from tests.lab.cloud import Cloud


@pytest.fixture
def guarded():
    with tempfile.TemporaryDirectory(prefix="keys-") as folder:
        cloud = Cloud(folder, full=False, barbican=True)
        try:
            cloud.start()
            yield cloud
        finally:
            cloud.stop()


def test_the_owners_key_opens_the_volume(guarded, hypervisor, guest, tmp_path):
    volume = guarded.create_volume("file-encrypted")
    # The configuration has a fixed_key too, which is not this volume's.
    config = write_config(
        tmp_path / "computevol.conf",
        guarded,
        hypervisor,
        barbican={"auth_endpoint": guarded.env["auth_url"]},
    )
    with VolumeManager.from_config([config]) as manager:
        with pytest.raises(ConfigurationError, match="secret:decrypt"):
            manager.attach(guest.id, volume)
        assert guarded.status(volume) == "available"

        manager.attach(guest.id, volume, auth=guarded.auth("demo"))
        guest.write(volume, "a secret")
        assert guest.read(volume) == "a secret"
        manager.detach(guest.id, volume)

    with open(guarded.path(volume), "rb") as file:
        assert b"a secret" not in file.read(4 << 20)

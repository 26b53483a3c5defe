"""The lock files, in a folder that belongs to a service."""

import os
import stat

from computevol.adapters.locks import FileLocks


def test_what_is_made_belongs_to_the_folders_owner(tmp_path):
    owner = os.geteuid() or 12345
    os.chown(tmp_path, owner, -1)
    folder = tmp_path / "state/locks"

    umask = os.umask(0o077)
    try:
        with FileLocks(str(folder)).hold("computevol-a", 0):
            owners = [each.stat().st_uid for each in tmp_path.rglob("*")]
    finally:
        os.umask(umask)

    assert owners == [owner] * 3
    assert stat.S_IMODE(folder.parent.stat().st_mode) == 0o755
    assert list(folder.iterdir()) == []

"""A plain user, with privsep started through real sudo."""

import json
import os
import pathlib
import pwd
import shutil
import subprocess
import sys
import sysconfig
import tempfile

import pytest

import computevol
from computevol.adapters.host import BrickHost
from tests.lab import ROOT
from tests.storage.targets import block_devices, read, run, sessions
from tests.unit.host.machine import make_conf

USER = "nobody"
HELPER = pathlib.Path(sysconfig.get_path("scripts"), "privsep-helper")


@pytest.fixture(params=["installed", "bundle"], autouse=True)
def source(request, monkeypatch):
    """tools/storage-tests builds the bundle, as the VM has no index."""
    if request.param == "bundle":
        monkeypatch.setenv(
            "COMPUTEVOL_BUNDLE", str(ROOT / "dist/computevol.pyz")
        )


@pytest.fixture
def state_path():
    """The user's own folder, in a VM where the user can run this Python."""
    for path in (sys.prefix, sys.base_prefix, computevol.__file__):
        for parent in pathlib.Path(path).resolve().parents:
            parent.chmod(parent.stat().st_mode | 0o001)
    os.chmod("/etc/iscsi/initiatorname.iscsi", 0o600)
    folder = tempfile.mkdtemp()
    shutil.chown(folder, USER)
    return pathlib.Path(folder)


@pytest.fixture
def allow():
    """Gives the user one command in the VM's sudoers."""
    file = pathlib.Path("/etc/sudoers.d/computevol")
    yield lambda rule: file.write_text(
        f"{USER} ALL = (root) NOPASSWD: {rule}\n"
    )
    file.unlink(missing_ok=True)


def as_user(state_path, *connections, **options):
    volumes = [(c.protocol, c.data) for c in connections]
    done = subprocess.run(
        [sys.executable, "-m", "tests.storage.as_user"],
        input=json.dumps([USER, str(state_path), options, volumes]),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return json.loads(done.stdout)


def test_without_sudo(array, state_path):
    report = as_user(state_path, array.iscsi().connection)
    assert report["initiator"] is None
    assert report["volumes"][0].startswith("ConfigurationError")
    assert str(HELPER) in report["volumes"][0]
    assert sessions() == []


def test_with_sudo_and_after_root(array, state_path, allow):
    connections = [v.connection for v in (array.iscsi(), array.nfs())]
    root = BrickHost(make_conf(state_path))
    for connection in connections:
        root.disconnect(connection, root.connect(connection), force=False)
    owners = {path.stat().st_uid for path in state_path.rglob("*")}
    assert owners == {pwd.getpwnam(USER).pw_uid}

    allow(f"{HELPER} *")
    report = as_user(state_path, *connections, array.nvme().connection)
    assert report["initiator"].endswith(":storage-vm")
    assert report["volumes"] == [True] * 3
    assert block_devices() == sessions() == []


def test_a_blank_lun_is_formatted(array, state_path, allow):
    volume = array.iscsi()
    allow(f"{HELPER} *")
    report = as_user(state_path, volume.but(encrypted=True))
    assert report["volumes"] == [True]
    assert read(volume.file, 4) == b"LUKS"


def test_with_rootwrap(array, state_path, allow):
    # It stands in for Nova's, and lets pass what Nova's filter does.
    wrapper = pathlib.Path("/usr/local/bin/nova-rootwrap")
    wrapper.write_text(
        '#!/bin/sh\ncase "$*" in\n'
        '*".conf privsep-helper --config-file /etc/"*" --privsep_context '
        'os_brick.privileged.default --privsep_sock_path /tmp/"*)\n'
        f'  shift 2; exec {HELPER} "$@";;\nesac\nexit 99\n'
    )
    run("chmod", "755", wrapper)
    pathlib.Path("/etc/rootwrap.conf").write_text("[DEFAULT]\n")
    allow(f"{wrapper} /etc/rootwrap.conf *")
    report = as_user(
        state_path,
        array.nfs().connection,
        rootwrap_config="/etc/rootwrap.conf",
    )
    assert report["volumes"] == [True]

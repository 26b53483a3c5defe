"""nova.conf as the deployment tools write it, read as it is."""

import contextlib
import os
import pathlib
import shutil
import subprocess
import sys

import pytest
import requests

from computevol.config.files import load
from tests.lab import Command
from tests.nova.cell import Cell

SHAPES = pathlib.Path(__file__).with_name("confs")


@pytest.fixture(params=["devstack", "kolla", "openstack-ansible"])
def nova_conf(request, tmp_path, cloud, hypervisor):
    user = cloud.credentials("nova")
    text = (SHAPES / f"{request.param}.conf").read_text()
    for name, value in {
        "ROOT": tmp_path,
        "KEY": cloud.env["fixed_key"],
        "CA": requests.certs.where(),
        "KEYSTONE": user["auth_url"],
        "PROJECT": user["project_name"],
        "PASSWORD": user["password"],
        "LIBVIRT": hypervisor.uri,
    }.items():
        text = text.replace(f"@{name}@", str(value))
    for folder in ("log", "state", "nova.conf.d"):
        (tmp_path / folder).mkdir()
    if os.geteuid() == 0:
        shutil.chown(tmp_path / "state", "nobody")
    (tmp_path / "nova.conf").write_text(text)
    return tmp_path / "nova.conf"


def test_a_detach_with_novas_own_file(nova_conf, tmp_path, cloud, volume):
    with contextlib.closing(Cell(f"sqlite:///{tmp_path}/cell")) as cell:
        instance = cell.instance()
        made = cloud.create_attachment(volume, instance, host="compute-1")
        cell.mapping(
            instance, volume, attachment_id=made["id"], connection_info=None
        )
        folder = tmp_path / "nova.conf.d"
        (folder / "db.conf").write_text(
            f"[nova]\ndatabase_connection = {cell.url}\n"
        )
        run = Command(nova_conf).json(
            "--config-dir", folder, "volume-detach", instance, volume
        )
        assert run.ended == (0, "detached"), run.stderr
        assert cell.live() == cloud.attachments(volume) == []
    # No log of Nova's is written, nor the database that it names.
    assert list((tmp_path / "log").iterdir()) == []
    state = tmp_path / "state"
    assert {state / "computevol.sqlite", state / "lock"} <= {*state.iterdir()}
    owners = {each.stat().st_uid for each in state.rglob("*")}
    assert owners == {state.stat().st_uid}
    conf = load([nova_conf])
    assert conf.libvirt.nfs_mount_point_base == f"{state}/mnt"


def test_the_adapter_is_imported_only_when_configured(config):
    code = (
        "import sys, computevol;"
        "computevol.VolumeManager.from_config(sys.argv[1:]).mappings();"
        "sys.exit(any(m.startswith(('nova', 'computevol.adapters.nova')) "
        "for m in sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code, config]).returncode == 0

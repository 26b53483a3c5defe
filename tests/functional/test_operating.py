"""doctor, the audit's textfile, credentials, and life inside an agent."""

import json
import subprocess
import sys
import textwrap

import pytest

from tests.lab import Command
from tests.lab.command import HOST


def statuses(run):
    return {row["check"]: row["status"] for row in run.rows}


def test_doctor_passes_a_sound_host(command):
    run = command.json("doctor")
    assert run.code == 0
    assert "failed" not in statuses(run).values()
    assert "3.69" in run.stdout


def test_doctor_names_each_fault_and_its_cure(cloud, configure, tmp_path):
    (tmp_path / "junk").write_text("not a database" * 100)
    config = configure(
        cinder=cloud.credentials("demo"),
        service_user=None,
        libvirt={
            "connection_uri": f"qemu+unix:///session?socket={tmp_path}/x"
        },
        store={"connection": f"sqlite:///{tmp_path}/junk"},
    )
    run = Command(config).json("doctor")
    failed = {name for name, said in statuses(run).items() if said == "failed"}
    assert (run.code, failed) == (
        1,
        {"credentials", "admin role", "libvirt", "store"},
    )
    assert "send_service_user_token" in run.stdout
    assert "connection_uri" in run.stdout


def test_audit_writes_a_textfile(cloud, command, guest, volume, tmp_path):
    cloud.create_attachment(volume, guest.id, host=HOST)
    run = command("audit", "--textfile", tmp_path / "audit.prom")
    assert run.code == 4
    assert f"repair {guest.id} --volume {volume}\n" in run.stdout
    text = (tmp_path / "audit.prom").read_text()
    assert '{finding="unmapped-attachment",risk="stuck"} 1.0' in text
    assert '{finding="two-guests",risk="data"} 0.0' in text


@pytest.mark.parametrize(
    "source", ["service_user", "variables", "clouds.yaml"]
)
def test_credentials_from_elsewhere(
    cloud, configure, hypervisor, volume, tmp_path, source
):
    nova, environment = cloud.credentials("nova"), {}
    sections = {"cinder": None, "service_user": None}
    if source == "service_user":
        del sections["service_user"]
    elif source == "variables":
        environment = {f"OS_{k.upper()}": v for k, v in nova.items()}
    else:
        file = tmp_path / "clouds.yaml"
        file.write_text(json.dumps({"clouds": {"lab": {"auth": nova}}}))
        environment = {"OS_CLOUD": "lab", "OS_CLIENT_CONFIG_FILE": str(file)}
    command, guest = (
        Command(configure(**sections), **environment),
        hypervisor.define(),
    )
    assert command.json("volume-attach", guest.id, volume).code == 0
    assert command.json("volume-detach", guest.id, volume).code == 0


def test_beside_an_agents_own_loop_options_and_connections(
    cloud, configure, hypervisor, guest, volume, tmp_path
):
    config = configure(cinder=None, service_user=None, libvirt=None)
    agent = f"""
        import threading, libvirt, sqlalchemy
        from keystoneauth1 import identity, session
        from oslo_config import cfg

        options = set(cfg.CONF)
        from computevol import VolumeManager
        assert set(cfg.CONF) == options and threading.active_count() == 1

        def loop():
            while True:
                libvirt.virEventRunDefaultImpl()

        libvirt.virEventRegisterDefaultImpl()
        threading.Thread(target=loop, daemon=True).start()
        connection = libvirt.open({hypervisor.uri!r})
        engine = sqlalchemy.create_engine("sqlite:///{tmp_path}/agent.db")
        auth = identity.Password(**{cloud.credentials("nova")!r})
        with VolumeManager.from_config(
            [{str(config)!r}],
            session=session.Session(auth),
            engine=engine,
            libvirt_connection=connection,
        ) as manager:
            print(manager.attach({guest.id!r}, {volume!r}).outcome)
            print(manager.detach({guest.id!r}, {volume!r}).outcome)
        for thread in threading.enumerate():
            if thread.name == "computevol":
                thread.join(5)  # an idle one that is not told waits for 30 s
        assert connection.isAlive() and threading.active_count() == 2
        assert "cinder" not in cfg.CONF and "host" not in cfg.CONF
    """
    printed = subprocess.check_output(
        [sys.executable, "-c", textwrap.dedent(agent)], text=True
    )
    assert printed.split() == ["attached", "detached"]
    assert not (tmp_path / "state/computevol.sqlite").exists()


@pytest.mark.parametrize("option", [{"insecure": "maybe"}, {"timeout": -1}])
def test_a_bad_session_option_is_named(configure, option):
    run = Command(configure(cinder=option))("doctor")
    assert run.code == 2
    assert next(iter(option)) in run.stderr
    assert "/proc" not in run.stderr

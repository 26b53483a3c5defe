"""The command on a machine with no libvirt, before a real Cinder."""

import contextlib
import json

import pytest

from tests.lab import Command
from tests.lab.command import HOST
from tests.nova.cell import Cell


@pytest.fixture
def cell(tmp_path):
    with contextlib.closing(Cell(f"sqlite:///{tmp_path}/cell.db")) as cell:
        cell.service(HOST)
        yield cell


@pytest.fixture(
    params=["no module", pytest.param("no daemon", marks=pytest.mark.slow)]
)
def controller(request, configure, cell, tmp_path):
    config = configure(
        DEFAULT={"host": "controller"},
        libvirt={
            "connection_uri": f"qemu+unix:///system?socket={tmp_path}/no"
        },
        nova={"database_connection": cell.url, "grace_time": 0},
    )
    command = Command(config)
    if request.param == "no module":
        (tmp_path / "libvirt.py").write_text("raise ImportError")
        paths = [str(tmp_path), command.environment.get("PYTHONPATH", "")]
        command.environment["PYTHONPATH"] = ":".join(filter(None, paths))
    return command


def test_a_ticket_names_a_server(controller, cell, cloud, tmp_path):
    volume = cloud.create_volume("iscsi", name="the data")
    server = cell.instance(display_name="web 1")
    made = cloud.create_attachment(volume, server, host=HOST, complete=True)
    details = dict(made["connection_info"])
    info = {"driver_volume_type": "iscsi", "data": details}
    row = {"attachment_id": made["id"], "connection_info": json.dumps(info)}
    cell.mapping(server, volume, volume_size=1, **row)
    cloud.action(volume, "os-begin_detaching")
    saved = tmp_path / "report.json"

    doctor = controller.json("doctor")
    listed = controller.json("volume-attachments", "web 1")
    live = controller.json("explain", "web 1", "--save", saved)

    assert {each["status"] for each in doctor.rows} == {"ok"}, doctor.rows
    assert (listed.row["volume_id"], listed.row["host"]) == (volume, HOST)
    assert (live.code, live.stderr) == (4, "")
    assert (live.row["volume_name"], live.row["disagree"]) == (
        "the data",
        ["cinder"],
    )
    assert live.row["project_id"] == cloud.project_id()
    assert set(live.row["unseen"]) == {"host", "guest"}
    assert controller.json("explain", "--load", saved).rows == live.rows
    assert details["auth_password"] not in saved.read_text() + live.stdout

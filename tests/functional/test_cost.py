"""What the happy path may spend."""

import sys
import time
import uuid

from tests.lab import Command


def test_an_attach_is_three_calls_and_a_detach_one(
    proxy, command, guest, volume
):
    assert command("volume-attach", guest.id, volume).code == 0
    assert [(call.method, call.action) for call in proxy.calls] == [
        ("GET", None),
        ("POST", None),
        ("POST", "os-complete"),
    ]
    assert proxy.discoveries == 0

    proxy.clear()
    assert command("volume-detach", guest.id, volume).code == 0
    assert [call.method for call in proxy.calls] == ["DELETE"]
    assert proxy.discoveries == 0


def test_neither_sleeps(make_manager, guest, volume):
    events, sleeps = [], []
    manager = make_manager(on_event=events.append)
    manager.mappings()

    def watch(frame, event, function):
        ours = "computevol" in frame.f_globals.get("__name__", "")
        if (event == "c_call" and function is time.sleep) or (
            event == "call" and ours and frame.f_code.co_name == "sleep"
        ):
            sleeps.append(frame.f_code)

    sys.setprofile(watch)
    try:
        manager.attach(guest.id, volume)
        manager.detach(guest.id, volume)
    finally:
        sys.setprofile(None)

    assert sleeps == []
    assert [e.outcome for e in events if e.phase == "end"] == [
        "attached",
        "detached",
    ]


def test_every_call_carries_the_request_id_and_a_service_token(
    proxy, manager, guest, volume
):
    request_id = f"req-{uuid.uuid4()}"

    manager.attach(guest.id, volume, request_id=request_id)
    manager.detach(guest.id, volume, request_id=request_id)

    headers = [call.headers for call in proxy.calls]
    assert {h["X-OpenStack-Request-ID"] for h in headers} == {request_id}
    assert all(h["X-Service-Token"] for h in headers)


def imported(run):
    lines = [x for x in run.stderr.splitlines() if x.startswith("import time")]
    return {x.rpartition("|")[2].strip().partition(".")[0] for x in lines}


def test_help_imports_nothing_heavy():
    run = Command(None, PYTHONPROFILEIMPORTTIME="1")("--help")

    assert run.code == 0 and "volume-attach" in run.stdout
    assert "computevol" in imported(run)
    heavy = {"os_brick", "libvirt", "sqlalchemy", "keystoneauth1"}
    assert not imported(run) & heavy


def test_a_detach_with_nothing_to_do_does_not_import_os_brick(
    manager, config, guest, volume
):
    manager.mappings()
    command = Command(config, PYTHONPROFILEIMPORTTIME="1")

    run = command.json("volume-detach", guest.id, volume)

    assert run.ended == (0, "already-detached")
    assert "sqlalchemy" in imported(run)
    assert not imported(run) & {"os_brick", "alembic"}

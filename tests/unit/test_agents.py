"""What an agent's author meets beside the flows: data, logs, hooks, fakes."""

import asyncio
import json
import logging
import re
import threading

import pytest

from computevol import ConfigurationError, InvalidRequest, awaited, with_disks


def test_results_and_findings_turn_into_plain_data(
    cloud, manager, guest, volume
):
    good, bad = manager.attach_many(guest.id, [volume, cloud.new_id()])
    cloud.cinder.reset_status(volume, "error")
    (finding,) = manager.audit()

    data = json.loads(json.dumps([r.to_dict() for r in (good, bad, finding)]))

    assert (data[0]["outcome"], data[0]["error"]) == ("attached", None)
    assert data[0]["mapping"] == good.mapping.to_dict()
    assert data[1]["error"]["reason"] == "volume-not-found"
    assert (data[2]["name"], data[2]["places"]) == (
        finding.name,
        finding.places,
    )


def test_each_step_is_logged_with_the_request_id(cloud, guest, volume, caplog):
    events = []
    manager = cloud.manager(on_event=events.append)
    with caplog.at_level(logging.DEBUG, "computevol"):
        manager.attach(guest.id, volume, request_id="req-7")
    logged = [line for line in caplog.messages if "[req-7]" in line]
    assert len(logged) == sum(each.phase == "step" for each in events) > 4


@pytest.mark.parametrize(
    "hook",
    [
        lambda xml, mapping: None,
        lambda xml, mapping: 1 / 0,
        lambda xml, mapping: xml.replace("/dev/", "/tmp/"),
        lambda xml, mapping: re.sub("<serial>.*</serial>", "", xml),
    ],
)
def test_a_bad_hook_fails_the_request(cloud, guest, volume, hook):
    manager = cloud.manager(adjust_disk=hook)
    with pytest.raises(ConfigurationError, match="adjust_disk"):
        manager.attach(guest.id, volume)
    assert cloud.cinder.status(volume) == "available"
    with pytest.raises(ConfigurationError, match="adjust_disk"):
        manager.connect(guest.id, volume)


def test_a_lun_has_no_serial_and_is_known_by_its_alias(manager, guest, volume):
    xml = manager.attach(guest.id, volume, device_type="lun").disk_xml

    assert 'device="lun"' in xml and "<serial>" not in xml
    assert "virtio-scsi" in with_disks("<domain/>", [xml])
    assert manager.audit() == []
    manager.detach(guest.id, volume)
    assert guest.disks() == {}


@pytest.mark.parametrize(
    "options",
    [
        {"device_type": "floppy"},
        {"device_type": "cdrom", "bus": "virtio"},
        {"device_type": "cdrom", "read_only": False},
        {"device_type": "lun", "bus": "sata"},
        {"device_type": "lun", "device": "/dev/vdb"},
    ],
)
def test_a_device_that_cannot_be(cloud, manager, guest, volume, options):
    with pytest.raises(InvalidRequest):
        manager.attach(guest.id, volume, **options)
    assert cloud.calls == []


def test_the_fakes_refuse_a_mistake_of_the_test(cloud):
    with pytest.raises(InvalidRequest, match=r"cinder\.attach"):
        cloud.fail("cinder.atach")
    with pytest.raises(InvalidRequest, match="<domain> is not a disk"):
        cloud.boot_guest(disks=["<domain><devices/></domain>"])


@pytest.mark.parametrize("event", [threading.Event, asyncio.Event])
def test_cancelling_a_task_leaves_the_callers_event_alone(
    cloud, manager, guest, volume, event
):
    async def agent():
        stopping, loop = event(), asyncio.get_running_loop()
        cancelled = threading.Event()

        def meanwhile(request, args):
            if request.name == "cinder.volume":
                loop.call_soon_threadsafe(task.cancel)
                asyncio.run_coroutine_threadsafe(later(), loop)
                assert cancelled.wait(60)

        async def later():
            await asyncio.sleep(0.05)
            cancelled.set()

        cloud._gate.choose = meanwhile
        call = awaited(manager.attach, guest.id, volume, cancel=stopping)
        task = asyncio.ensure_future(call)
        with pytest.raises(asyncio.CancelledError):
            await task
        assert cancelled.is_set() and not stopping.is_set()

    asyncio.run(agent())

    assert manager.mappings(debts=True) == []

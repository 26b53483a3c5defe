"""What is refused before anything is touched, and text that stays text."""

import uuid
from xml.etree import ElementTree

import hypothesis
import pytest
from hypothesis import strategies

import computevol
from computevol import BlockDeviceMapping, NewVolume
from computevol.adapters.guest import xml
from computevol.model import ConnectionInfo, DiskSpec, Source

VOLUME = str(uuid.UUID(int=1))


@pytest.mark.parametrize(
    ("volume", "options"),
    [
        ("../attachments", {}),
        (None, {}),
        (VOLUME, {"tag": "x" * 256}),
        (VOLUME, {"tag": "a\0b"}),
        (VOLUME, {"timeout": -1}),
        (VOLUME, {"timeout": float("nan")}),
        (VOLUME, {"device": "/dev/vdb1"}),
        (VOLUME, {"device": "sdb", "bus": "virtio"}),
        (VOLUME, {"read_only": "no"}),
        (VOLUME, {"boot_index": "0"}),
        (VOLUME, {"request_id": "req-1\r\nX-Auth-Token: x"}),
        (VOLUME, {"moving_from": "a", "fenced": "b"}),
        (NewVolume(name="root"), {}),
        (NewVolume(name="root", size=1, image_id="cirros"), {}),
    ],
)
def test_a_wrong_argument(
    fake_cloud, fake_manager, fake_guest, volume, options
):
    with pytest.raises(computevol.InvalidRequest):
        fake_manager.attach(fake_guest.id, volume, **options)
    assert fake_cloud.calls == []


@pytest.mark.parametrize("volumes", [VOLUME, [VOLUME] * 257, [VOLUME, "x"]])
def test_a_wrong_list(fake_cloud, fake_manager, fake_guest, volumes):
    with pytest.raises(computevol.InvalidRequest):
        fake_manager.detach_many(fake_guest.id, volumes)
    assert fake_cloud.calls == []


def test_names_go_on_past_z(fake_cloud, fake_manager, fake_guest):
    volumes = [fake_cloud.create_volume() for _ in range(28)]
    results = fake_manager.attach_many(fake_guest.id, volumes, bus="scsi")
    names = [each.mapping.device_name for each in results]
    assert names[25:] == ["/dev/sdz", "/dev/sdaa", "/dev/sdab"]


def test_a_mapping_from_a_later_release(fake_manager, fake_guest, fake_volume):
    mapping = fake_manager.attach(fake_guest.id, fake_volume).mapping
    data = mapping.to_dict() | {"new_key": 1}
    assert BlockDeviceMapping.from_dict(data) == mapping
    with pytest.raises(computevol.InvalidRequest):
        BlockDeviceMapping.from_dict({"goal": "attached"})


def disk(source, cache_modes=None, **options):
    spec = DiskSpec(
        source=source,
        target="vdb",
        bus="virtio",
        alias=f"ua-{VOLUME}",
        serial=VOLUME,
        connection=ConnectionInfo("local", {}),
        **options,
    )
    return xml.disk_xml(spec, cache_modes)


@hypothesis.settings(derandomize=True, max_examples=50, deadline=None)
@hypothesis.given(strategies.text("<>&'\"/ \n\té𝄞a]", min_size=1))
def test_a_path_stays_text_in_the_xml(path):
    domain = computevol.with_disks(
        "<domain/>", [disk(Source(kind="file", name=path))]
    )
    (found,) = xml.disks(ElementTree.fromstring(domain))
    assert found.source == path


@pytest.mark.parametrize(
    ("shareable", "expected"),
    [(False, ("writeback", "threads")), (True, ("none", "native"))],
)
def test_native_io_needs_no_host_cache(shareable, expected):
    """LP 1841363."""
    source = Source(kind="block", name="/dev/sda", io="native")
    made = disk(source, {"block": "writeback"}, shareable=shareable)
    driver = ElementTree.fromstring(made).find("driver")
    assert (driver.get("cache"), driver.get("io")) == expected


def test_with_disks_never_replaces_another_disk():
    domain = (
        "<domain><devices><disk><target dev='vdb'/></disk></devices></domain>"
    )
    with pytest.raises(computevol.InvalidRequest, match="another disk"):
        computevol.with_disks(domain, [disk(Source(kind="file", name="/x"))])

"""What is too large is refused, under a cap on memory and on CPU time."""

import itertools
import os
import pathlib
import resource
import time

import pytest

import computevol
from computevol import BlockDeviceMapping, NewVolume
from computevol.config import files

HUGE = "x" * 10**7


@pytest.fixture(autouse=True)
def capped():
    """256 MiB and 20 seconds of CPU, beyond what the process has used."""
    pages = int(pathlib.Path("/proc/self/statm").read_text().split()[0])
    caps = {
        resource.RLIMIT_AS: pages * resource.getpagesize() + 2**28,
        resource.RLIMIT_CPU: int(time.process_time()) + 20,
    }
    before = {kind: resource.getrlimit(kind) for kind in caps}
    for kind, cap in caps.items():
        resource.setrlimit(kind, (cap, before[kind][1]))
    yield
    for kind, limits in before.items():
        resource.setrlimit(kind, limits)


def refusal(call, *args, error=computevol.InvalidRequest, **options):
    with pytest.raises(error) as caught:
        call(*args, **options)
    assert len(str(caught.value)) < 400
    return str(caught.value)


@pytest.mark.parametrize("verb", ["attach_many", "detach_many"])
def test_volumes_without_end(fake_manager, fake_guest, fake_volume, verb):
    call, volumes = getattr(fake_manager, verb), itertools.repeat(fake_volume)
    assert "at most 256" in refusal(call, fake_guest.id, volumes)


@pytest.mark.parametrize(
    "value", [HUGE, [HUGE], -(10**5000)], ids=["text", "list", "number"]
)
@pytest.mark.parametrize(
    "name",
    [
        *("instance_id", "volume_id", "device", "bus", "read_only", "tag"),
        *("boot_index", "moving_from", "fenced", "timeout", "request_id"),
        "availability_zone",
    ],
)
def test_a_huge_argument(
    fake_cloud, fake_manager, fake_guest, fake_volume, name, value
):
    given = {"instance_id": fake_guest.id, "volume_id": fake_volume}
    refusal(fake_manager.attach, **given | {name: value})
    assert fake_cloud.calls == []


@pytest.mark.parametrize(
    "change",
    [{"name": HUGE}, {"size": 2**31}, {"volume_type": HUGE}],
    ids=list,
)
def test_a_huge_new_volume(fake_cloud, fake_manager, fake_guest, change):
    volume = NewVolume(**{"name": "a", "size": 1} | change)
    refusal(fake_manager.attach, fake_guest.id, volume)
    assert fake_cloud.calls == []


def test_a_huge_timeout_is_none(fake_manager, fake_guest, fake_volume):
    result = fake_manager.attach(fake_guest.id, fake_volume, timeout=10**400)
    assert result.outcome == "attached"


@pytest.mark.parametrize(
    "change",
    [
        {"tag": HUGE},
        {"goal": HUGE},
        {"volume_size": 2**31},
        {"read_only": "no"},
        {"host": None},
        {"serial": ["a"]},
    ],
    ids=list,
)
def test_a_mapping_that_is_handed_in(
    fake_manager, fake_guest, fake_volume, change
):
    mapping = fake_manager.attach(fake_guest.id, fake_volume).mapping
    refusal(BlockDeviceMapping.from_dict, mapping.to_dict() | change)


ENTITIES = "".join(f'<!ENTITY e{n} "{f"&e{n + 1};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    ("domain", "disks", "said"),
    [
        ("<domain/>", itertools.repeat("<disk/>"), "at most 256"),
        ("<domain/>", "<disk/>", "as a list"),
        ("<domain/>", [7], "not XML"),
        ("<domain/>", [f"<disk>{HUGE}</disk>"], "4,194,304 characters"),
        ("<a>" * 10**5 + "</a>" * 10**5, [], "100 deep"),
        (f'<!DOCTYPE a [{ENTITIES}<!ENTITY e9 "a">]><a>&e0;</a>', [], "DOCT"),
    ],
    ids=["endless", "text", "number", "huge", "deep", "entities"],
)
def test_xml_that_is_handed_in(domain, disks, said):
    assert said in refusal(computevol.with_disks, domain, disks)


def config_refusal(*args):
    return refusal(files.load, *args, error=computevol.ConfigurationError)


def test_a_config_file_without_end():
    assert "/dev/zero" in config_refusal(["/dev/zero"])


def test_a_config_file_that_nobody_writes(tmp_path):
    os.mkfifo(tmp_path / "a.conf")
    assert "a.conf: it is a pipe" in config_refusal(None, [tmp_path])


def test_too_many_config_files(tmp_path):
    assert "256" in config_refusal(itertools.repeat(os.devnull))
    assert "256" in config_refusal(None, itertools.repeat(tmp_path))
    for number in range(256):
        (tmp_path / f"{number:03}.conf").write_text(
            f"[DEFAULT]\nhost={number}"
        )
    assert files.load(None, [tmp_path]).host == "255"
    assert "256" in config_refusal([os.devnull], [tmp_path])


def test_config_files_that_are_too_large_together(tmp_path):
    path = tmp_path / "a.conf"
    path.write_text("#" * 2**20)
    files.load([path] * 2)
    assert "2 MiB" in config_refusal([path] * 3)


@pytest.mark.parametrize("leaf", ["", "a"])
def test_variables_that_multiply(tmp_path, leaf):
    rows = [f"v{n} = {f'$v{n + 1}' * 10}" for n in range(30)]
    path = tmp_path / "a.conf"
    path.write_text("\n".join(["[DEFAULT]", "host=$v0", *rows, f"v30={leaf}"]))
    assert "16 KiB" in config_refusal([path])


def test_a_huge_config_value(tmp_path):
    path = tmp_path / "a.conf"
    path.write_text(f"[libvirt]\nrbd_user = a\n {'://' * 500_000}")
    assert "line 2: [libvirt] rbd_user is longer" in config_refusal([path])


@pytest.mark.parametrize("monitors", [["192.0.2.1"] * 257, [HUGE]], ids=len)
def test_huge_connection_info(fake_cloud, fake_manager, fake_guest, monitors):
    volume = fake_cloud.create_volume(protocol="rbd")
    fake_cloud.cinder._array.monitors = monitors

    said = refusal(
        fake_manager.attach, fake_guest.id, volume, error=computevol.Conflict
    )

    assert "128 KiB" in said
    assert fake_manager.mappings(debts=True) == []
    assert fake_cloud.cinder.exports(volume) == []


def test_findings_without_end(fake_manager):
    endless = itertools.repeat(None)
    assert "100,000" in refusal(fake_manager.repair, findings=endless)
    assert "audit" in refusal(fake_manager.repair, findings=["a"])

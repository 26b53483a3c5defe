"""One clear message, the right exit code, and nothing left behind."""

import contextlib
import sqlite3
import uuid

import pytest

from tests.lab import Command, tuning
from tests.lab.places import ATTACHED, NOWHERE

UNKNOWN = str(uuid.UUID(int=0xABC))


def refusal(run):
    """The exit code, and the one line of standard error."""
    lines = run.stderr.splitlines()
    assert len(lines) == 1, run.stderr
    return run.code, lines[0]


@pytest.fixture
def attach(command, guest, volume):
    """Tries an attach that is to be refused."""
    return lambda *options, command=command: refusal(
        command("volume-attach", guest.id, volume, *options)
    )


@pytest.mark.parametrize("verb", ["volume-attach", "volume-detach"])
def test_a_malformed_id(proxy, command, guest, verb):
    code, message = refusal(command(verb, guest.id, "../attachments"))

    assert code == 2 and "not a UUID" in message
    assert proxy.calls == []


def test_an_unknown_volume(command, places, guest):
    code, message = refusal(command("volume-attach", guest.id, UNKNOWN))
    assert code == 1 and UNKNOWN in message
    assert places(guest, UNKNOWN) == NOWHERE

    run = command.json("volume-detach", guest.id, UNKNOWN)
    assert run.ended == (0, "already-detached")
    assert "deleted" in run.stderr


@pytest.mark.parametrize("instance", [UNKNOWN, "no-such-name"])
def test_an_unknown_instance(cloud, manager, command, volume, instance):
    run = command.json("volume-attach", instance, volume)

    code, message = refusal(run)
    assert code == 1 and instance in message
    assert isinstance(run.rows, list)
    assert cloud.attachments(volume) == manager.mappings(debts=True) == []


def test_an_attachments_id_in_place_of_the_volumes(
    cloud, manager, command, places, guest, volume
):
    ours = manager.attach(guest.id, volume).mapping.attachment_id
    other_volume = cloud.create_volume()
    unrecorded = cloud.create_attachment(other_volume, guest.id)["id"]

    for given, meant in ((ours, volume), (unrecorded, other_volume)):
        code, message = refusal(command("volume-detach", guest.id, given))
        assert code in (1, 2) and meant in message

    assert places(guest, volume) == ATTACHED
    assert len(cloud.attachments(other_volume)) == 1


def test_the_instance_and_the_volume_in_the_wrong_order(
    command, guest, volume
):
    code, message = refusal(command("volume-detach", volume, guest.id))
    assert code == 2 and "instance first" in message


def test_a_refusal_gives_the_id_of_an_instance_that_was_named(
    command, guest, volume
):
    for verb in ("volume-extend", "volume-refresh"):
        run = command.json(verb, guest.name, volume)
        assert run.ended == (1, "failed")
        assert run.row["instance_id"] == guest.id


def test_upper_case_and_dashless_ids_are_the_same_ids(
    command, places, guest, volume
):
    upper = guest.id.upper(), volume.upper()
    dashless = guest.id.replace("-", ""), volume.replace("-", "")

    row = command.json("volume-attach", *upper).row
    assert (row["instance_id"], row["volume_id"]) == (guest.id, volume)
    assert places(guest, volume) == ATTACHED

    assert command.json("volume-detach", *dashless).ended == (0, "detached")
    assert places(guest, volume) == NOWHERE


def test_a_device_name_in_use(attach, places, tmp_path, guest, volume):
    guest.plug(tmp_path / "theirs", "vdc")

    code, message = attach("--device", "/dev/vdc")

    assert code == 1 and "/dev/vdc" in message
    assert places(guest, volume) == NOWHERE


@pytest.mark.parametrize(
    "options",
    [
        ["--device", "/dev/sdb", "--bus", "virtio"],
        ["--device", "/dev/vdb1"],
        ["--timeout", "-1"],
    ],
    ids=" ".join,
)
def test_a_wrong_option(proxy, command, places, guest, volume, options):
    run = command("volume-attach", guest.id, volume, *options)

    assert run.code == 2 and options[1] in run.stderr
    assert proxy.calls == [] and places(guest, volume) == NOWHERE


def test_no_free_pcie_port(hypervisor, command, places, tmp_path, volume):
    guest = hypervisor.boot(ROOT_PORTS=1, wait=False)
    guest.plug(tmp_path / "theirs", "vdz")

    code, message = refusal(command("volume-attach", guest.id, volume))

    assert code == 1 and "PCI" in message
    assert places(guest, volume) == NOWHERE


def test_a_tag_stays_text(command, manager, guest, volume):
    tag = "a'b\"c</serial><shareable/>&amp; %s {x} $HOME \N{FLOPPY DISK}"

    assert command("volume-attach", guest.id, volume, "--tag", tag).code == 0

    assert manager.mappings()[0].tag == tag
    assert "shareable" not in guest.live_disks()[0].xml


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(None, id="missing"),
        pytest.param(b"[cinder\npassword = s3cr3t\n", id="broken section"),
        pytest.param(b"[cinder]\npassword s3cr3t\n", id="no equals sign"),
        pytest.param(b"\xff\xfe\x00\x01", id="binary"),
        pytest.param(b"[cinder]\nsettle_time = soon\n", id="wrong type"),
        pytest.param(b"[cinder]\nauth_type = magic\n", id="unknown plugin"),
        pytest.param(b"", id="no credentials"),
    ],
)
def test_a_bad_config_file(attach, hypervisor, tmp_path, content):
    path = tmp_path / "bad.conf"
    if content is not None:
        ours = (
            f"[DEFAULT]\nstate_path = {tmp_path}\nmy_ip = 127.0.0.1\n"
            f"[libvirt]\nconnection_uri = {hypervisor.uri}\n"
        )
        path.write_bytes(content + ours.encode())

    code, message = attach(command=Command(path))

    assert code == 2 and "s3cr3t" not in message


def test_a_config_file_as_people_really_save_it(config, places, guest, volume):
    lines = []
    for number, line in enumerate(config.read_text().splitlines()):
        name, _, value = line.partition(" = ")
        quote = "\"'"[number % 2]
        lines.append(f"{name}={quote}{value}{quote}  " if value else line)
    config.write_bytes("\r\n".join(lines).encode("utf-8-sig"))

    run = Command(config).json("volume-attach", guest.id, volume)

    assert run.ended == (0, "attached")
    assert places(guest, volume) == ATTACHED


@pytest.mark.parametrize("section", ["cinder", "service_user"])
def test_a_wrong_password(attach, configure, places, guest, volume, section):
    wrong = configure(**{section: {"password": "s3cr3t"}})

    code, message = attach(command=Command(wrong))

    assert code == 2 and section in message and "s3cr3t" not in message
    assert places(guest, volume) == NOWHERE


def test_credentials_that_could_never_detach(
    attach, cloud, configure, manager, places, guest, volume
):
    member = Command(
        configure(cinder=cloud.credentials("demo"), service_user=None)
    )

    code, message = attach(command=member)
    assert code == 2 and "service" in message
    assert places(guest, volume) == NOWHERE

    manager.attach(guest.id, volume)
    assert member("volume-detach", guest.id, volume).code == 2
    assert places(guest, volume) == ATTACHED


def test_libvirt_is_down(attach, hypervisor, places, guest, volume):
    with hypervisor.outage():
        code, message = attach("--timeout", 0)

    assert code == 1 and "libvirt" in message
    assert places(guest, volume) == NOWHERE


def test_a_detach_without_libvirt_releases_nothing(
    hypervisor, manager, command, places, guest, volume
):
    manager.attach(guest.id, volume)
    with hypervisor.outage():
        run = command("volume-detach", guest.id, volume, "--timeout", 0)

    assert run.code in (1, 3) and "libvirt" in run.stderr
    assert places(guest, volume).but(store=("attached",)) == ATTACHED
    assert manager.detach(guest.id, volume).outcome == "detached"


def test_cinder_is_down(attach, proxy, places, guest, volume):
    with proxy.outage():
        code, message = attach("--timeout", 0)

    assert code == 1 and "Cinder" in message
    assert places(guest, volume) == NOWHERE


@pytest.fixture
def store_file(manager, tmp_path):
    manager.mappings()
    return tmp_path / "state/computevol.sqlite"


def test_a_locked_store(attach, configure, store_file, places, guest, volume):
    impatient = Command(configure(store={"timeout": 0.1}))

    with contextlib.closing(sqlite3.connect(store_file)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        code, message = attach(command=impatient)

    assert code == 1 and "locked" in message
    assert places(guest, volume) == NOWHERE


@pytest.mark.parametrize(
    ("offset", "data", "words"),
    [
        # A write version from the future: read-only even for root.
        (18, b"\x03", "read-only"),
        (0, b"Dear diary,", "not a database"),
    ],
)
def test_a_store_that_cannot_be_used(
    attach, cloud, manager, store_file, guest, volume, offset, data, words
):
    manager.close()
    with store_file.open("r+b") as file:
        file.seek(offset)
        file.write(data)

    code, message = attach()

    assert code == 2 and words in message and str(store_file) in message
    assert cloud.attachments(volume) == [] and not guest.has_disk(volume)


def test_a_damaged_row(
    cloud, manager, command, store_file, places, guest, volume
):
    other = cloud.create_volume()
    manager.attach_many(guest.id, [volume, other], tag="kept")
    with contextlib.closing(sqlite3.connect(store_file)) as db, db:
        db.execute(
            "UPDATE computevol_mappings SET details = 'x' WHERE volume_id = ?",
            [volume],
        )

    both = command.json("volume-detach", guest.id, volume, other)
    assert [row["outcome"] for row in both.rows] == ["failed", "detached"]
    found = command.json("audit").row
    assert (found["finding"], found["volume_id"]) == ("unreadable", volume)
    assert command.json("repair", "--yes").ended == (0, "done")

    assert command.json("volume-attachments").row["tag"] == "kept"
    assert places(guest, volume) == ATTACHED
    assert manager.detach(guest.id, volume).outcome == "detached"
    assert places(guest, volume) == NOWHERE


def test_a_live_detach_from_sata(
    hypervisor, manager, command, tmp_path, volume
):
    guest = hypervisor.define()
    manager.attach(guest.id, volume)
    disk = tuning.tune(guest, "sata-cdrom", tmp_path)
    guest.power_on(wait=False)

    code, message = refusal(command("volume-detach", guest.id, volume))

    assert code == 1 and "stop the guest" in message
    assert disk.xml == guest.saved_disks()[1].xml
    guest.power_off()
    assert manager.detach(guest.id, volume).outcome == "detached"

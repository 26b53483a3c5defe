"""explain --save and --load."""

import gzip
import json
import os
import pathlib
import subprocess
import sys

import pytest

from computevol import InvalidRequest
from computevol.adapters import snapshots
from computevol.model import ConnectionInfo
from computevol.policy.explanation import replay
from tests.unit.explain.site import HERE, THERE, command, only

#: Written by version 1 of the format. It never changes.
SAMPLE = pathlib.Path(__file__).with_name("sample-1.json")
SECRETS = {
    "auth_username": "SECRET-chap-user",
    "auth_password": "SECRET-chap",
    "discovery_auth_password": "SECRET",
    "keyring": "[client.cinder]\n\tkey = SECRET==",
    "options": "-o username=u,password=SECRET",
    "array_login": {"nested": ["SECRET"]},
    "pin": 73501946,
    "cluster_name": "https://admin:SECRET@array.example/api?token=SECRET",
    "portals": ["admin:SECRET@192.0.2.1"],
}


def loaded(*paths, subject=None):
    files = {str(each): snapshots.load(each) for each in paths}
    return replay.explain(files, subject)


@pytest.mark.parametrize(
    "protocol", ["local", "iscsi", "fibre_channel", "nvmeof", "nfs", "rbd"]
)
@pytest.mark.parametrize("machine", ["here", "controller"])
def test_the_same_rows_and_no_secret(site, protocol, machine):
    guest, manager = site.boot(), getattr(site, machine)
    _, lost, moved = (
        site.attach(guest, protocol=protocol, details=SECRETS) for _ in "abc"
    )
    said = "bad SECRET-chap at mysql://nova:SECRET@db/nova"
    site.cell.action(
        guest.id, "reboot", 99, (98, 97), result="Error", details=said
    )
    site.cinder.delete_attachment(site.cinder.attachments(lost)[0].id)
    # A finding that turns on a value which the file must not hold.
    (own,) = site.cinder.attachments(moved)
    data = {**own.connection.data, "auth_username": "SECRET-another"}
    own.connection = ConnectionInfo(protocol, data)
    site.later()

    live, path = manager.explain(guest.id), site.save(manager, guest.id)

    assert live.findings == manager.audit(guest.id)
    assert len(live.findings) == (2 if machine == "here" else 1)
    assert loaded(path).entries == live.entries
    text = path.read_text()
    assert "SECRET" not in text and "73501946" not in text
    # It would let a reader test guesses at the password.
    assert own.connection.key not in text
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_hosts_view_replaces_the_controllers(site):
    near, far = site.boot("near"), site.boot("far", THERE)
    volumes = [site.attach(each) for each in (near, far)]
    for volume in volumes:
        site.cinder.delete_attachment(site.cinder.attachments(volume)[0].id)
    site.later()
    files = [site.save(each) for each in (site.controller, site.here)]

    for order in (files, files[::-1], files * 2):
        found = loaded(*order).entries
        assert [
            (e.volume_id, e.seen_from, "guest" in e.places) for e in found
        ] == [
            (volumes[0], HERE, True),
            (volumes[1], "controller", False),
        ]
    assert only(loaded(*files, subject="far")).volume_id == volumes[1]


def test_a_later_snapshot_of_a_host_replaces_an_earlier(site):
    volume = site.attach(site.boot())
    site.cinder.reset_status(volume, "available")
    site.later()
    earlier = site.save(site.here).rename(site.folder / "earlier.json")
    site.here.repair()
    site.later()

    assert only(loaded(site.save(site.here), earlier)).verdict == "healthy"


def test_the_sample_keeps_its_meaning(tmp_path):
    """A field that is renamed, or given another default, fails this."""
    again = tmp_path / "again.json"

    run = command("explain", "--load", SAMPLE, "--save", again, "-f", "json")

    assert run.code == 4
    assert [
        (r["volume_name"], r["finding"], r["disagree"]) for r in run.rows
    ] == [
        ("lost", "attachment-gone", ["cinder"]),
        ("stuck", "volume-stuck", ["cinder"]),
        ("whole", None, []),
        ("ours", None, []),
    ]
    assert json.loads(again.read_text()) == json.loads(SAMPLE.read_text())


def test_loading_needs_no_configuration_and_no_library_of_a_service(tmp_path):
    barred = [
        "libvirt",
        "sqlalchemy",
        "keystoneauth1",
        "oslo_config",
        "os_brick",
    ]
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({barred}))\n"
        "from computevol.cmd.main import main; sys.exit(main())"
    )
    options = ["--config-file", tmp_path / "none", "explain", "--load", SAMPLE]

    run = subprocess.run(
        [sys.executable, "-c", program, *options],
        capture_output=True,
        text=True,
    )

    assert (run.returncode, run.stderr) == (4, "")


def edited(change):
    data = json.loads(SAMPLE.read_text())
    change(data, data["readings"][0]["snapshot"])
    return json.dumps(data).encode()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (lambda: b"", "cut short"),
        (lambda: SAMPLE.read_bytes()[:-40], "cut short"),
        (lambda: gzip.compress(SAMPLE.read_bytes()), "unpack it"),
        (lambda: b"[]", "not a file that explain --save wrote"),
        (lambda: b"[" * 10**6, "nested"),
        (lambda: b'{"computevol_snapshot": 2}', "upgrade computevol"),
        (lambda: b'{"computevol_snapshot": 1}', "readings is missing"),
        (lambda: edited(lambda f, s: f.update(readings=[])), "no snapshot"),
        (
            lambda: edited(lambda f, s: s.update(mappings=[{"uuid": 1}])),
            "readings.snapshot.mappings.uuid is not text",
        ),
        (
            lambda: edited(lambda f, s: s["mappings"][0].update(goal="new")),
            "goal is not a word",
        ),
        (lambda: edited(lambda f, s: s.pop("host")), "contradict"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, content, words):
    path = tmp_path / "bad.json"
    path.write_bytes(content())

    run = command("explain", "--load", SAMPLE, path, "-f", "json")

    assert (run.code, run.stdout) == (2, "")
    assert f"cannot load {path}: " in run.stderr and words in run.stderr


def test_what_is_no_file_or_too_large_is_refused(tmp_path):
    (large := tmp_path / "large").touch()
    os.truncate(large, 2**40)

    for path, words in [
        (large, "larger than the limit of 128 MiB"),
        (tmp_path, "Is a directory"),
        (tmp_path / "missing", "No such file"),
    ]:
        with pytest.raises(InvalidRequest, match=words):
            snapshots.load(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_or_a_later_release_wrote(
    tmp_path, encoding
):
    data = json.loads(edited(lambda f, s: s.update(a_new_fact=[1])))
    path = tmp_path / "saved.json"
    text = json.dumps(data, indent=2, sort_keys=True).replace("\n", "\r\n")
    path.write_bytes(text.encode(encoding))

    assert loaded(path) == loaded(SAMPLE)


def test_a_save_that_fails_leaves_what_was_there(tmp_path, monkeypatch):
    readings, path = snapshots.load(SAMPLE), tmp_path / "old.json"
    path.write_text("old")
    os.mkfifo(pipe := tmp_path / "pipe")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    with pytest.raises(InvalidRequest, match="not a plain file"):
        snapshots.save(pipe, readings)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InvalidRequest, match="No space left"):
        snapshots.save(path, readings)

    assert sorted(tmp_path.iterdir()) == [path, pipe]
    assert path.read_text() == "old"


@pytest.mark.parametrize("suffix", ["; false", "$(false)", " --force"])
def test_a_file_cannot_add_words_to_a_command(tmp_path, suffix):
    server = loaded(SAMPLE).findings[0].instance_id
    path = tmp_path / "edited.json"
    path.write_text(SAMPLE.read_text().replace(server, server + suffix))

    run = command("explain", "--load", path)

    assert (run.code, run.stdout) == (2, "")
    assert "an id is not one" in run.stderr

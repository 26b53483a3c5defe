"""The header of a blank LUN, by the real qemu-img. A file is the LUN."""

import contextlib
import itertools
import os
import shutil
import subprocess

import pytest
from os_brick import privileged

from computevol.model import Device, Encryption, Source
from computevol.model.errors import Unavailable

LUKS = Encryption(provider="luks", key_id="key")
BLANK = bytes(4 << 20)
UNTIMED = "Unable to get accurate CPU usage"


@pytest.fixture
def lun(tmp_path, monkeypatch):
    # In this mode os-brick starts no daemon, whoever runs the test.
    monkeypatch.setattr(privileged.default, "client_mode", False)
    path = tmp_path / "lun"
    path.write_bytes(BLANK)
    return path


@pytest.fixture
def wrap(tmp_path, monkeypatch):
    """Run shell code before a tool. ``$n`` counts its calls, from 1."""
    folder, path = tmp_path / "bin", os.environ["PATH"]
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{path}")

    def install(tool, code):
        calls, script = folder / f"{tool}.calls", folder / tool
        calls.write_text("")
        script.write_text(
            f"#!/bin/sh\necho >> {calls}\nn=$(wc -l < {calls})\n"
            f"real={shutil.which(tool, path=path)}\n"
            f'{code}\nexec $real "$@"\n'
        )
        script.chmod(0o755)
        return lambda: len(calls.read_text())

    return install


def format_blank(host, lun):
    device = Device(Source(kind="block", name=str(lun)))
    host.format_blank(device, LUKS, b"sesame")


def opens(lun):
    command = ["qemu-io", "--object", "secret,id=key,data=sesame", "-r"]
    image = f"driver=luks,key-secret=key,file.filename={lun}"
    command += ["--image-opts", image, "-c", "read 0 1M"]
    return subprocess.run(command, check=False).returncode == 0


def test_qemu_img_fails_to_time_a_fast_processor(host, lun, wrap):
    wrap("qemu-img", f"[ $n -gt 5 ] || {{ echo x: {UNTIMED} >&2; exit 1; }}")

    format_blank(host, lun)

    assert opens(lun)


@pytest.mark.parametrize(("said", "tries"), [(UNTIMED, 30), ("No space", 1)])
def test_qemu_img_always_fails(host, lun, wrap, said, tries):
    calls = wrap("qemu-img", f"echo x: {said} >&2; exit 1")

    with pytest.raises(Unavailable, match=f"qemu-img failed: x: {said}"):
        format_blank(host, lun)

    assert calls() == tries
    assert lun.read_bytes() == BLANK


@pytest.mark.parametrize("sectors", [0, 20])
def test_a_format_that_was_cut_short(host, lun, wrap, tmp_path, sectors):
    """Each write in turn fails, after this much of it has landed."""
    # A header takes seconds to make, so each round writes the same one.
    made, whole = tmp_path / "made", None
    wrap(
        "qemu-img",
        "for word; do file=$last; last=$word; done\n"
        f"[ ! -e {made} ] || exec cp {made} $file\n"
        f'$real "$@" -o iter-time=10 && cp $file {made}; exit',
    )
    for cut in itertools.count():
        lun.write_bytes(BLANK)
        writes = wrap(
            "dd",
            f"[ $n != {cut} ] || "
            f'{{ head -c {sectors * 512} | $real "$@"; exit 1; }}',
        )
        with contextlib.suppress(Unavailable):
            format_blank(host, lun)
        if cut > writes():
            break

        format_blank(host, lun)

        whole = whole or lun.read_bytes()
        assert lun.read_bytes() == whole
    assert cut > 2
    assert opens(lun)


@pytest.mark.parametrize("at", [0, 16, 4096, (2 << 20) - 1])
def test_one_byte_of_data_is_enough_to_be_spared(host, lun, at):
    data = BLANK[:at] + b"\1" + BLANK[at + 1 :]
    lun.write_bytes(data)

    format_blank(host, lun)

    assert lun.read_bytes() == data

"""Config files as people save them."""

import pytest

import computevol
from computevol.config import files as config

CLEAN = "[DEFAULT]\nhost = hôte-1\n[cinder]\nsettle_time = 12\n"


def load(tmp_path, content):
    (tmp_path / "a.conf").write_bytes(content)
    return config.load([tmp_path / "a.conf"])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", "\n  ").encode(),
        CLEAN.replace("host", "Host").replace("cinder", "Cinder").encode(),
    ],
)
def test_it_reads_as_the_clean_one(tmp_path, content):
    conf = load(tmp_path, content)
    assert (conf.host, conf.cinder.settle_time) == ("hôte-1", 12)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"[DEFAULT]\nhost = a  # ours\n", "line of its own"),
        (b"[DEFAULT]\nhost = $host\n", "has none"),
        (b"[cinder]\n\npassword hunter2\n", "line 3"),
        (b"[store]\nconnection = mysql://u:a$hunter2@h/db\n", "dollar"),
    ],
)
def test_it_is_refused_without_showing_a_secret(tmp_path, content, said):
    with pytest.raises(computevol.ConfigurationError, match=said) as error:
        load(tmp_path, content)
    assert "hunter2" not in str(error.value)

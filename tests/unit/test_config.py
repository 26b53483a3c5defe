"""Config files: as oslo.config reads them, and as people save them."""

import logging
import os
import random
import ssl
import subprocess
import sys

import pytest
from keystoneauth1 import session
from oslo_config import cfg

import computevol
from computevol.config import files, options, values
from computevol.config.credentials import load_credentials

SECRET = "hunter2"
CLEAN = "[DEFAULT]\nhost = hôte-1\n[cinder]\nsettle_time = 12\n"
LOGIN = "[cinder]\nauth_url = http://keystone.invalid\nauth_type = password\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.conf"


@pytest.fixture
def load(path):
    def load(content):
        raw = content.encode() if isinstance(content, str) else content
        path.write_bytes(raw)
        return files.load([path])

    return load


@pytest.fixture
def refusal(path, caplog):
    """What a manager says to the file, after the file's name."""

    def refusal(content):
        raw = content.encode() if isinstance(content, str) else content
        path.write_bytes(raw)
        with pytest.raises(computevol.ConfigurationError) as caught:
            computevol.VolumeManager.from_config([path])
        assert caught.value.__context__ is caught.value.__cause__ is None
        assert SECRET not in str(caught.value) + caplog.text
        assert str(caught.value).startswith(f"{path}, ")
        return str(caught.value).removeprefix(f"{path}, ")

    return refusal


def warnings(caplog):
    return [
        each.getMessage()
        for each in caplog.records
        if each.name.startswith("computevol")
        and each.levelno == logging.WARNING
    ]


def every_value(conf):
    return {
        (group, each.dest): (conf if group == "DEFAULT" else conf[group])[
            each.dest
        ]
        for group, members in options.GROUPS.items()
        for each in members
    }


def oslos_values(paths):
    conf = cfg.ConfigOpts()
    for group, members in options.GROUPS.items():
        conf.register_opts(members, None if group == "DEFAULT" else group)
    conf.register_opt(cfg.StrOpt("log_dir", default="/log"))
    conf.register_opt(cfg.StrOpt("images_type", default="raw"), "libvirt")
    conf([], default_config_files=paths, default_config_dirs=[])
    return every_value(conf)


TEXTS = [
    *("", "a", "A b", "hôte", "a=b", "a:b", "a#b", "a # b", "a ; b", "[a]"),
    *("'a'", '" a "', '"a', "\u201ca\u201d", "a\u2028b", "a\x0cb", "a\x85b"),
    *("%(a)s", "a$$b", r"a\$b", "$host", "${log_dir}/a", "$images_type"),
    *("a,\n  b=c", "a\n\tb = c", "a\n  [b]", "a\n  # b", "\n  a", "a\n "),
    "${libvirt.images_type}",
]
FOLDERS = ["/a", '"/a b"', "/hôte", "$log_dir/a", "/a#b"]
#: By section, the names that may be written, and their values.
SETTINGS = {
    "DEFAULT": {
        "host": ["a", "'B'", "hôte.example"],
        "state_path": FOLDERS,
        "lock_path": FOLDERS,
        "default_availability_zone": TEXTS[:22],
        "Default_Availability_Zone": TEXTS,
        "default_log_levels": [*TEXTS, "a=WARN,\n  host=DEBUG"],
    },
    "default": {"rootwrap_config": TEXTS},
    "libvirt": {
        "rbd_user": TEXTS,
        "RBD_USER": TEXTS,
        "nfs_mount_options": TEXTS,
        "iscsi_iface": TEXTS,
        "iscsi_transport": TEXTS,
        "disk_cachemodes": [*TEXTS, "file=none,\n  block=writeback"],
        "volume_use_multipath": ["True", "off", "'1'"],
        "iscsi_use_multipath": ["YES", "false"],
        "cpu_mode": [*TEXTS, "a\n  rbd_user = b"],
    },
    "Cinder": {
        "settle_time": ["1", "1e3", '"2.5"'],
        "service_token_roles": TEXTS[:21],
    },
    "oslo_concurrency": {"lock_path": [*FOLDERS, "$state_path/a"]},
    "pci": {"host": TEXTS, "alias": ['{"a": 1,\n  "b": [2]}']},
}


def random_file(chance):
    rows = ["[libvirt]", "images_type = rbd", "[DEFAULT]", "log_dir = /l"]
    for section in chance.choices(list(SETTINGS), k=5):
        rows.append(f"[{section}]")
        for name in chance.choices(list(SETTINGS[section]), k=3):
            sign = chance.choice(["=", " = ", ": ", "\t=\t"])
            rows.append(name + sign + chance.choice(SETTINGS[section][name]))
            rows += chance.choice([[], [], [""], ["# é"], [f";{name}=x"]])
    text = "\n".join(rows) + chance.choice(["", "\n"])
    return text.replace("\n", chance.choice(["\n", "\r\n", "\r", " \n"]))


def test_the_values_are_those_of_oslo_config(tmp_path):
    chance = random.Random(1)
    paths = [str(tmp_path / name) for name in ("a.conf", "b.conf")]
    for _ in range(200):
        texts = [random_file(chance) for _ in paths]
        for name, text in zip(paths, texts):
            with open(name, "w", encoding="utf-8", newline="") as file:
                file.write(text)

        assert every_value(files.load(paths)) == oslos_values(paths), texts


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \r\n\r\n"),
        CLEAN.replace("cinder", "Cinder"),
        CLEAN.replace(" = ", "\xa0=\xa0"),
        CLEAN + "[DEFAULT]\ndefault_log_levels = a=WARN,\n  host=DEBUG\n",
    ],
)
def test_it_reads_as_the_clean_one(load, caplog, content):
    conf = load(content)
    assert (conf.host, conf.cinder.settle_time) == ("hôte-1", 12)
    assert warnings(caplog) == []


@pytest.mark.parametrize(
    ("content", "line", "said"),
    [
        (f"{CLEAN}password = {SECRET}".encode("utf-16"), 1, "not UTF-8"),
        (f"{CLEAN}password = {SECRET}".encode("cp1252"), 2, "not UTF-8"),
        ("[DEFAULT]\n".encode("utf-16-le"), 1, "plain UTF-8"),
        (f"{CLEAN}\ufeff[store]\n", 5, "invisible"),
        (f"[cinder]\n\npassword {SECRET}\n", 3, "no ':' or '='"),
        (f"password = {SECRET}\n", 1, "no [section]"),
        ("[cinder] # ours\n", 1, "must end with ]"),
        (f"[cinder]\n  password = {SECRET}\n", 2, "indented"),
    ],
)
def test_a_line_that_cannot_be_read(refusal, content, line, said):
    message = refusal(content)
    assert message.startswith(f"line {line}: ") and said in message


@pytest.mark.parametrize(
    ("section", "setting", "said"),
    [
        ("DEFAULT", "host = a  # ours", "line of its own"),
        ("DEFAULT", "host = a\n  debug = true", "indented"),
        ("DEFAULT", "host = \u201ca\u201d", "quotes"),
        ("DEFAULT", "host = a\u200b", "invisible"),
        ("DEFAULT", "host =", "empty"),
        ("DEFAULT", "host = $host", "has none"),
        ("DEFAULT", "my_ip = 192.0.2.1 ; ours", "line of its own"),
        ("DEFAULT", "state_path = ~/state", "~ is not expanded"),
        ("DEFAULT", "state_path = state", "absolute"),
        ("DEFAULT", "state_path = /dev/null", "is not a folder"),
        ("DEFAULT", "state_path = /dev/null/a", "cannot be a folder"),
        ("DEFAULT", f"state_path = /{'a' * 256}", "too long"),
        ("DEFAULT", "state_path = /a\0b", "invisible"),
        ("DEFAULT", f"host = {'a' * 256}", "over 255 characters"),
        ("oslo_concurrency", "lock_path =", "absolute"),
        ("store", "connection = sqlite:////dev/zero", "is not a file"),
        ("store", "connection = sqlite:////tmp", "is not a file"),
        ("store", "timeout = 1e18", "at most 3600"),
        ("cinder", "settle_time = inf", "at most"),
        ("cinder", "max_concurrent_calls = 1000000000", "at most 1024"),
        ("cinder", "timeout = -1", "0 or more"),
        ("cinder", "timeout = 1000000000000", "at most"),
        ("cinder", "cafile = /dev/zero", "names no file"),
        ("nova", "grace_time = 1e300", "at most"),
        ("libvirt", "num_volume_scan_tries = -1", "0 or more"),
        ("store", "connection = sqlite:///var/db", "absolute"),
        ("store", f"connection = mysql://u:a${SECRET}@h/db", "dollar"),
        ("store", f"connection = mysql://u:a${SECRET}.b@h/db", "dollar"),
        ("store", "timeout = nan", "must be a number, 0 or more"),
        ("store", "timeout = inf", "must be a number"),
        ("store", "timeout =", "must be a number"),
        ("store", "timeout = 5 # seconds", "line of its own"),
        ("store", f"timeout = 5password = {SECRET}", "must be a number"),
        ("repair", "max_repairs = 0", "a whole number, 1 or more"),
        ("libvirt", "virt_type = xen", "one of kvm, qemu"),
        ("libvirt", "rbd_user = $rbd_user", "has none"),
        ("libvirt", "iscsi_use_multipath = ja", "true or false"),
        ("cinder", "timeout = nan", "must be a"),
        ("cinder", f"timeout = 5\n  password = {SECRET}", "indented"),
        ("cinder", f"auth_type = password\n  password = {SECRET}", "indented"),
        ("cinder", f"password = a${SECRET}\n{LOGIN}", "dollar"),
    ],
)
def test_a_value_that_cannot_be_used(refusal, section, setting, said):
    message = refusal(f"# ours\n[{section}]\n{setting}")
    assert message.startswith(f"line 3: [{section}] ") and said in message


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("#\n[default]\nhost = a\n", "line 2 is not exactly [DEFAULT]"),
        ("#\n[DEFAULT]\nHost = a\n", "lower case"),
        ("#\n[DEFAULT]\nstate-path = /a\n", "not exactly state_path"),
        ("[DEFAULT]\ndebug = true\n  host = a\n", "indented"),
    ],
)
def test_an_identity_in_a_line_that_is_not_read(
    refusal, load, caplog, content, said
):
    message = refusal(content)
    assert message.startswith("line 3: [DEFAULT] ") and said in message

    conf = load(f"{content}[DEFAULT]\nhost = b\nstate_path = /b\n")
    assert (conf.host, conf.state_path) == ("b", "/b")
    (warning,) = warnings(caplog)
    assert warning.endswith(message)


def test_an_indented_section_does_not_move_the_store(refusal):
    message = refusal(
        "[DEFAULT]\ndebug = true\n  [store]\nconnection = sqlite:////a\n"
    )
    assert message.startswith("line 4: [store] connection is not read: line 3")


@pytest.mark.parametrize(
    ("setting", "value", "said"),
    [
        ("Rbd_User = a", None, "lower case"),
        ("rbd_user = a # ours", "a # ours", "line of its own"),
        ("rbd_user = \u2018a\u2019", "\u2018a\u2019", "quotes"),
        ("rbd_user = a\n  b=c", "a\nb=c", "indented"),
    ],
)
def test_any_other_doubt_is_a_warning(
    load, path, caplog, setting, value, said
):
    assert load(f"[libvirt]\n{setting}\n").libvirt.rbd_user == value
    (warning,) = warnings(caplog)
    assert warning.startswith(f"{path}, line 2: [libvirt] rbd_user ")
    assert said in warning


def test_a_doubt_about_a_password_does_not_show_it(path, caplog):
    path.write_text(f"{LOGIN}password = {SECRET} # ours\n")
    computevol.VolumeManager.from_config([path]).close()

    (warning,) = warnings(caplog)
    assert "line 4: [cinder] password has a comment" in warning
    assert SECRET not in caplog.text


def test_only_the_value_that_wins_is_judged(tmp_path, path, monkeypatch):
    path.write_text("[DEFAULT]\nhost = a # ours\nstate_path = ~\n")
    (tmp_path / "b.conf").write_text("[DEFAULT]\nhost = b\n")
    monkeypatch.setenv("OS_DEFAULT__STATE_PATH", "/b")
    conf = files.load(None, [tmp_path])
    assert (conf.host, conf.state_path) == ("b", "/b")

    monkeypatch.setenv("OS_DEFAULT__STATE_PATH", "b")
    with pytest.raises(computevol.ConfigurationError, match=r"^OS_DEFAULT__"):
        files.load(None, [tmp_path])


def test_cache_modes_are_taken_as_nova_takes_them(load, path, caplog):
    conf = load(
        "[libvirt]\ndisk_cachemodes = file=fast,\n"
        "  block=writeback,\n  network = unsafe\n"
    )

    assert values.cache_modes(conf) == {"block": "writeback"}
    assert [each.partition(";")[0] for each in warnings(caplog)] == [
        f"{path}, line 2: [libvirt] disk_cachemodes: entry {n} is not used"
        for n in (1, 3)
    ]


def test_a_locale_that_lacks_a_character_changes_no_value(path):
    path.write_bytes(f"# é\n{CLEAN}".encode())
    code = (
        "import sys, computevol.config.files as f;"
        "print(ascii(f.load(sys.argv[1:]).host))"
    )
    said = subprocess.check_output(
        [sys.executable, "-X", "utf8=0", "-c", code, path],
        env={**os.environ, "LC_ALL": "C"},
        text=True,
    )
    assert said.strip() == ascii("hôte-1")


def test_a_pipe_is_read():
    reader, writer = os.pipe()
    os.write(writer, CLEAN.encode())
    os.close(writer)
    with open(reader):
        assert files.load([f"/dev/fd/{reader}", os.devnull]).host == "hôte-1"


def test_the_tls_options_reach_the_connections(load):
    conf = load("[cinder]\ntls_min_version = 1.3\nmax_concurrent_calls = 7\n")
    adapter = load_credentials(conf).base.session.get_adapter("https://")
    pool = adapter.poolmanager.connection_pool_kw
    assert pool["maxsize"] == 7
    if hasattr(session.TCPKeepAliveAdapter(), "tls_min_version"):
        assert pool["ssl_context"].minimum_version is ssl.TLSVersion.TLSv1_3
    else:  # Yoga's keystoneauth has no such option
        assert "tls_min_version" not in conf.cinder

import concurrent.futures
import logging
import socket
import subprocess
import sys

import pytest

from computevol.adapters.host import errors, protocols
from computevol.model import ConnectionInfo, HostPaths
from computevol.model.errors import ConfigurationError, Conflict, Unavailable
from tests.unit.host.shapes import PASSWORD, SHAPES, shape


def test_every_protocol_has_a_shape():
    assert set(protocols.drivers()) == set(SHAPES)


def test_an_unknown_type_is_refused(host):
    with pytest.raises(Conflict, match=r"'smbfs'.*iscsi"):
        host.describe(ConnectionInfo("smbfs", {}))


@pytest.mark.parametrize("protocol", SHAPES)
def test_empty_details_are_refused(host, protocol):
    with pytest.raises(Conflict, match="is missing"):
        host.connect(ConnectionInfo(protocol, {}))


@pytest.mark.parametrize(
    "connection",
    [
        shape("local", device_path="relative"),
        shape("local", device_path="/a\0b"),
        shape("local", device_path=None),
        shape("rbd", name="/etc/shadow"),
        shape("rbd", name="no-pool"),
        shape("rbd", ports=["6789"]),
        shape("iscsi", target_portals=[], target_iqns=[]),
        shape("iscsi", target_iqns=[None, None]),
        shape("iscsi", target_luns=[PASSWORD, 1]),
        shape("iser", target_lun=-1),
        shape("iser", target_portal=":3260"),
        shape("fibre_channel", target_luns=[1, 2, 3]),
        shape("fibre_channel", target_wwn=[]),
        shape("nvmeof", vol_uuid="nonsense"),
        shape("nvmeof", portals=[["192.0.2.1"]]),
        shape("nvmeof", volume_replicas=[{}, {}]),
        shape("nfs", name="../../etc/shadow"),
        shape("nfs", name="/etc/shadow"),
        shape("nfs", name="."),
        shape("nfs", name=...),
        shape("nfs", export="--bind"),
        shape("nfs", format="vmdk"),
        shape("nfs", mount_name="../.."),
    ],
)
def test_unusable_details_are_refused(host, connection):
    with pytest.raises(Conflict, match="unusable") as caught:
        host.describe(connection)
    assert PASSWORD not in str(caught.value)


@pytest.mark.parametrize("protocol", sorted(set(SHAPES) - {"local", "rbd"}))
def test_a_bare_host_has_nothing(host, protocol):
    connection = shape(protocol)
    assert host.describe(connection).shared
    found = host.look(connection, None)
    assert found == HostPaths(mount=found.mount)
    assert host.inventory() == []


def test_looking_does_not_load_os_brick(tmp_path):
    program = f"""
import sys
from tests.unit.host import machine, shapes
host = machine.Machine({str(tmp_path)!r}).host()
for connection in map(shapes.shape, shapes.SHAPES):
    host.look(connection, None)
host.inventory(), host.needs_guard(True), host.resolve("/a"), host.connector()
print([name for name in sys.modules if "brick" in name or "privsep" in name])
"""
    out = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert out == "['computevol.adapters.host.brick']\n"


def test_the_connector_of_a_bare_host(host):
    connector = host.connector()
    assert connector["host"] == socket.gethostname()
    assert connector["ip"] == "127.0.0.1"
    assert not {"initiator", "wwpns", "nqn", "found_dsc"} & set(connector)


def test_the_connector_names_every_initiator(machine):
    machine.write("/etc/iscsi/initiatorname.iscsi", "#InitiatorName=old")
    machine.write("/etc/iscsi/initiatorname.iscsi", "InitiatorName=iqn.a:b")
    machine.write("/etc/nvme/hostnqn", "nqn.a:b")
    machine.write("/sys/module/nvme_core/parameters/multipath", "Y")
    for number, state in enumerate(["Online", "Linkdown"]):
        folder = f"/sys/class/fc_host/host{number}"
        machine.write(f"{folder}/port_state", state)
        machine.write(f"{folder}/port_name", f"0x210{number}")
        machine.write(f"{folder}/node_name", f"0x200{number}")
    host = machine.host(libvirt={"volume_use_multipath": True})
    assert (
        host.connector().items()
        >= {
            "initiator": "iqn.a:b",
            "nqn": "nqn.a:b",
            "nvme_native_multipath": True,
            "wwpns": ["2100"],
            "wwnns": ["2000"],
            "multipath": True,
        }.items()
    )


@pytest.mark.parametrize(
    ("options", "address"),
    [
        ({"my_ip": "192.0.2.1", "my_block_storage_ip": "192.0.2.2"}, ".2"),
        ({"my_ip": "192.0.2.1"}, ".1"),
    ],
)
def test_the_connectors_address(machine, options, address):
    connector = machine.host(DEFAULT={"host": "c1", **options}).connector()
    assert (connector["host"], connector["ip"]) == ("c1", "192.0.2" + address)


@pytest.mark.parametrize("root", ["/dev/mapper/root", "overlay"])
def test_the_connectors_uuid_is_the_root_file_systems(machine, host, root):
    for name, disk in (("0a-boot", "sda1"), ("1b-root", "dm-0")):
        machine.write(f"/dev/{disk}")
        machine.link(f"/dev/disk/by-uuid/{name}", f"../../{disk}")
    machine.link("/dev/mapper/root", "../dm-0")
    machine.mount(root, "/", "ext4")
    machine.mount("/dev/sda1", "/boot", "ext4")

    uuid = host.connector().get("uuid")

    assert uuid == (None if root == "overlay" else "1b-root")


def test_the_connector_is_read_once_and_handed_out_as_a_copy(machine, host):
    first = dict(host.connector())
    host.connector()["mountpoint"] = "/dev/vdb"
    machine.write("/etc/nvme/hostnqn", "nqn.a:b")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert (
            list(pool.map(lambda _: host.connector(), "abcd")) == [first] * 4
        )


@pytest.mark.parametrize("manual", [False, True])
def test_the_guard(machine, host, manual):
    machine.write("/sbin/iscsiadm", "node.session.scan" * manual)
    guards = [host.needs_guard(shared) for shared in (None, False, True)]
    assert guards == [True, False, not manual]


def test_resolve(machine, host):
    machine.link("/dev/disk/by-id/wwn-1", "../../sda")
    machine.link("/state", "/var/lib/state")
    machine.link("/loop", "loop")
    machine.link("/var/lib/state/a share/link", "/elsewhere")
    machine.mount("server:/", "/var/lib/state/a share", "nfs4")
    assert host.resolve("/dev/disk/by-id/wwn-1") == "/dev/sda"
    assert host.resolve("pool/image") == "pool/image"
    assert host.resolve("/loop") == "/loop"
    # It has not looked inside the share, whose server may be dead.
    assert (
        host.resolve("/state//a share/link") == "/var/lib/state/a share/link"
    )


def test_what_cannot_be_read_is_not_absent(machine, host):
    machine.link("/sys/class/iscsi_session", "iscsi_session")
    with pytest.raises(Unavailable, match="cannot look for"):
        host.look(shape("iscsi"), None)


@pytest.mark.parametrize(
    ("raised", "becomes"),
    [
        (RuntimeError, Unavailable),
        (PermissionError, ConfigurationError),
        (Conflict, Conflict),
    ],
)
def test_errors_hold_no_password(raised, becomes):
    data = {"nodes": [{"serverPassword": "it's \\ secret"}], "name": "disk"}
    with pytest.raises(becomes) as caught, errors.translated("go", data):
        raise raised(f"disk, it's \\ secret, {data}")
    assert "secret" not in str(caught.value)
    assert "disk" in str(caught.value)
    assert caught.value.__suppress_context__


def test_logs_hold_no_password(caplog):
    log = logging.getLogger("os_brick.example")
    errors.filter_logs()
    with errors.hidden_from_logs(SHAPES["iscsi"]):
        log.error("ran -v %s", PASSWORD, exc_info=ValueError(PASSWORD))
        log.error("masked -v *** sesame")
    assert "ran -v ***" in caplog.text
    assert "ValueError: ***" in caplog.text
    assert "sesame" not in caplog.text

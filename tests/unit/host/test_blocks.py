"""Finding block devices by their identity."""

import json
import shutil

import pytest

from computevol.model import ConnectionInfo, Device, HostPaths, Source
from computevol.model.errors import ConfigurationError
from tests.unit.host.shapes import IQN, NQN, OTHER, VOLUME, shape

LINK = "disk/by-id/wwn-0x61"
TGT_WWID = "naa.60000000000000000e00000000010001"


def has(*disks, connected=True, ambiguous=()):
    paths = frozenset(f"/dev/{disk}" for disk in disks)
    maybe = frozenset(f"/dev/{name}" for name in ambiguous)
    return HostPaths(connected=connected, paths=paths | maybe, ambiguous=maybe)


def recorded(**info):
    return Device(Source(kind="block", name="/dev/sda"), info)


@pytest.fixture(params=["iscsi", "fibre_channel"])
def two_paths(request, machine):
    """The volume is sda and sdb under dm-0. Its neighbour is sdc."""
    first = {"sda": (1, "naa.61"), "sdc": (2, "naa.62")}
    if request.param == "iscsi":
        machine.session(1, IQN, "192.0.2.1", **first)
        machine.session(2, IQN, "2001:db8::2", sdb=(1, "naa.61"))
    else:
        machine.fc_port(1, "500a098280feeba5", **first)
        machine.fc_port(2, "500a098290feeba5", sdb=(1, "naa.61"))
    machine.mapper("dm-0", "mpath-361", "sda", "sdb")
    return shape(request.param)


def test_every_path_and_the_map(host, two_paths):
    for device in (None, recorded(wwid="naa.61", multipath_id="361")):
        assert host.look(two_paths, device) == has("sda", "sdb", "dm-0")


def test_the_address_has_gone_to_another_volume(host, two_paths):
    device = recorded(wwid="naa.60", multipath_id="360", path="/dev/sda")
    assert host.look(two_paths, device) == HostPaths()
    host.disconnect(two_paths, device, force=True)
    assert host.look(two_paths, None).connected


def test_a_leaked_map(machine, host, two_paths):
    machine.mapper("dm-1", "mpath-360")
    device = recorded(wwid="naa.60", multipath_id="360")
    assert host.look(two_paths, device) == has()


def test_the_inventory_matches_cinders_details(host, two_paths):
    (found, footprint), (_, neighbour) = host.inventory()
    assert host.describe(found) == host.describe(two_paths)
    assert footprint == has("sda", "sdb", "dm-0")
    assert neighbour == has("sdc")
    assert json.loads(json.dumps(found.data)) == found.data


@pytest.mark.parametrize(
    "use",
    [
        lambda m: m.mount("/dev/dm-0", "/srv", "btrfs"),
        lambda m: m.mount("/dev/root", "/", "ext4", number="8:1"),
        lambda m: m.mapper("dm-1", "LVM-abc", "dm-0"),
        lambda m: m.write("/proc/swaps", "Filename\n/dev/sdb partition"),
        lambda m: (
            m.partition("sda", "sda1"),
            m.mapper("dm-1", "CRYPT-abc", "sda1"),
        ),
        lambda m: (
            m.mapper("dm-1", "part1-mpath-361", "dm-0"),
            m.mount("/dev/dm-1", "/boot", "ext4"),
        ),
    ],
)
def test_the_hosts_own_disks_are_left_out(machine, host, two_paths, use):
    use(machine)
    assert [footprint for _, footprint in host.inventory()] == [has("sdc")]


def test_a_guests_partitions_are_not_the_hosts_use(machine, host, two_paths):
    machine.partition("sda", "sda1")
    machine.mapper("dm-1", "part1-mpath-361", "dm-0")
    assert len(host.inventory()) == 2


def test_the_same_volume_by_another_connection(machine, host):
    machine.session(1, IQN, "192.0.2.9", sdd=(7, "naa.61"))
    found = host.look(shape("iscsi"), recorded(wwid="naa.61"))
    assert found == has(connected=False, ambiguous=["sdd"])


def test_paths_that_discovery_found(machine, host):
    machine.session(1, "iqn.first", "192.0.2.1", sda=(1, "naa.61"))
    machine.session(2, "iqn.other", "192.0.2.2", sdb=(1, "naa.61"))
    machine.session(3, "iqn.third", "192.0.2.2", sdc=(1, "naa.62"))
    connection = shape("iser", target_iqn="iqn.first")
    multipath = machine.host(libvirt={"iser_use_multipath": True})
    assert multipath.look(connection, None) == has("sda", "sdb")
    device = recorded(wwid="naa.61", multipath_id="361")
    assert host.look(connection, device) == has("sda", "sdb")
    # Without multipath, a connect logs in to one target.
    assert host.look(connection, None) == has("sda", ambiguous=["sdb"])


def test_an_array_with_several_iqns(machine, host):
    machine.session(1, "iqn.a", "192.0.2.1", sda=(1, "naa.61"))
    machine.session(2, "iqn.b", "2001:db8::2", sdb=(2, "naa.61"))
    machine.mapper("dm-0", "mpath-361", "sda", "sdb")
    machine.link(f"/dev/{LINK}", "../../dm-0")
    both = shape("iscsi", target_iqns=["iqn.a", "iqn.b"], target_luns=[1, 2])
    [(found, footprint)] = host.inventory()
    assert host.describe(found) == host.describe(both)
    assert footprint == host.look(both, None) == has("sda", "sdb", "dm-0")
    assert host.resolve(f"/dev/{LINK}") == "/dev/dm-0"


@pytest.fixture(
    params=[
        (IQN, IQN.replace(VOLUME, OTHER), "naa.61"),
        (IQN, "iqn.array", "naa.61"),
        ("iqn.one", "iqn.two", TGT_WWID),
    ]
)
def alike(request, machine):
    """Two volumes with one WWID, sda and sdb. sdb has won the link."""
    *iqns, wwid = request.param
    machine.session(1, iqns[0], "192.0.2.1", sda=(1, wwid))
    machine.session(2, iqns[1], "192.0.2.2", sdb=(1, wwid))
    machine.link(f"/dev/{LINK}", "../../sdb")
    first = shape("iscsi", target_iqn=iqns[0], target_iqns=...)
    return first, recorded(wwid=wwid, multipath_id="361")


@pytest.mark.parametrize("multipath", [False, True])
def test_two_volumes_with_one_wwid(machine, alike, multipath):
    host = machine.host(libvirt={"volume_use_multipath": multipath})
    connection, record = alike
    for device in (None, record):
        assert host.look(connection, device) == has("sda", ambiguous=[LINK])
    assert [footprint for _, footprint in host.inventory()] == [
        has("sda", ambiguous=[LINK]),
        has("sdb", ambiguous=[LINK]),
    ]
    assert host.resolve(f"/dev/{LINK}") == f"/dev/{LINK}"


def test_a_map_that_joins_two_volumes_is_neithers(machine, host, alike):
    machine.mapper("dm-0", "mpath-361", "sda", "sdb")
    assert host.look(*alike) == has("sda", ambiguous=[LINK, "dm-0"])


def test_only_the_other_volume_is_left(machine, host, alike):
    machine.write("/sys/kernel/uevent_seqnum", "1")
    assert host.resolve(f"/dev/{LINK}") == f"/dev/{LINK}"
    shutil.rmtree(machine.root / "sys/class/iscsi_session/session1")
    machine.mapper("dm-0", "mpath-361", "sdb")
    machine.write("/sys/kernel/uevent_seqnum", "2")
    assert host.look(*alike) == HostPaths()
    assert host.resolve(f"/dev/{LINK}") == "/dev/sdb"


def test_a_map_with_anothers_path_has_not_leaked(machine, host):
    machine.session(1, IQN, "192.0.2.1", sda=(1, "naa.62"))
    machine.mapper("dm-0", "mpath-361", "sda")
    device = recorded(wwid="naa.61", multipath_id="361")
    assert host.look(shape("iscsi"), device) == HostPaths()


def test_two_luns_of_a_port_are_listed_apart(machine, host):
    machine.fc_port(1, "50aa", sda=(1, "naa.61"), sdb=(2, "naa.61"))
    assert [footprint for _, footprint in host.inventory()] == [
        has("sda", ambiguous=["sdb"]),
        has("sdb", ambiguous=["sda"]),
    ]


def test_tgt_has_given_a_volumes_target_another_id(machine, host):
    machine.session(1, IQN, "192.0.2.1", sda=(1, TGT_WWID))
    device = recorded(wwid=TGT_WWID.replace("10001", "20001"))
    assert host.look(shape("iscsi"), device) == has("sda")


def test_two_subsystems_with_one_wwid(machine, host):
    machine.controller("nvme0", NQN, nvme0n1=(1, VOLUME))
    machine.controller("nvme1", "nqn.other", nvme1n1=(1, VOLUME))
    link = f"disk/by-id/nvme-uuid.{VOLUME}"
    machine.link(f"/dev/{link}", "../../nvme1n1")
    found = host.look(shape("nvmeof"), None)
    assert found == has("nvme0n1", ambiguous=[link])
    assert host.resolve(f"/dev/{link}") == f"/dev/{link}"


@pytest.mark.parametrize(
    "pattern",
    [
        "/sys/bus/scsi/devices/1:0:0:{}/block/*",
        f"/dev/disk/by-path/ip-*-iscsi-{IQN}-lun-{{}}",
    ],
)
def test_a_device_that_a_guest_names_by_its_address(machine, host, pattern):
    machine.session(1, IQN, "192.0.2.1", sda=(1, "naa.61"))
    link = f"/dev/disk/by-path/ip-192.0.2.1:3260-iscsi-{IQN}-lun-1"
    machine.link(link, "../../sda")
    assert host.resolve(pattern.format(1)) == "/dev/sda"
    assert host.resolve(pattern.format(2)) == pattern.format(2)


def test_a_login_with_no_disk(machine, host):
    machine.session(1, IQN, "192.0.2.1")
    assert host.look(shape("iscsi"), None) == has()


def test_a_targets_name_gives_the_volumes_id(machine, host):
    machine.session(1, IQN, "192.0.2.1", sda=(1, None))
    machine.session(2, f"iqn.array:uuid-{OTHER}", "192.0.2.1", sdb=(1, None))
    ids = [found.data.get("volume_id") for found, _ in host.inventory()]
    assert ids == [VOLUME, None]


def test_the_order_of_the_paths_does_not_matter(host):
    one = shape("iscsi", target_iqns=["iqn.a", "iqn.b"], target_luns=[1, 2])
    two = shape("iscsi", target_iqns=["iqn.b", "iqn.a"], target_luns=[2, 1])
    assert host.describe(one) == host.describe(two)
    assert host.describe(one) != host.describe(shape("iscsi"))


@pytest.mark.parametrize(
    ("mode", "lun", "seen"),
    [
        (None, 300, 300),
        ("SAM2", 255, 255),
        ("SAM2", 256, 16640),
        ("SAM3-flat", 1, 16385),
    ],
)
def test_lun_addressing(machine, host, mode, lun, seen):
    machine.fc_port(1, "50aa", sda=(seen, "naa.61"))
    connection = shape(
        "fibre_channel",
        target_wwn="50AA",
        target_lun=lun,
        addressing_mode=mode,
    )
    assert host.look(connection, None) == has("sda")


@pytest.mark.parametrize(
    ("lun", "seen"), [(1, 1), (0x4001, 0x4001), (0x40114022, 0x40224011)]
)
def test_lun_addressing_on_s390x(machine, host, monkeypatch, lun, seen):
    monkeypatch.setattr("platform.machine", lambda: "s390x")
    machine.fc_port(1, "50aa", sda=(seen, "naa.61"))
    connection = shape("fibre_channel", target_wwn="50AA", target_lun=lun)

    assert host.look(connection, None) == has("sda")
    ((listed, _),) = host.inventory()
    assert listed.data["target_luns"] == [lun]


def test_a_portal_keeps_its_sessions_spelling(machine, host):
    """The details that os-brick is given to log out are made alike."""
    machine.session(1, "iqn.a:b", "2001:DB8:0:0::1", sda=(1, "naa.61"))
    connection = shape(
        "iscsi",
        target_portals=["[2001:db8::0001]:3260"],
        target_iqns=["iqn.a:b"],
        target_luns=[1],
    )

    assert host.look(connection, None) == has("sda")
    ((listed, _),) = host.inventory()
    assert listed.data["target_portals"] == ["[2001:DB8:0:0::1]:3260"]


def test_fibre_channel_with_no_adapter(host):
    with pytest.raises(ConfigurationError, match="no Fibre Channel adapter"):
        host.connect(shape("fibre_channel"))


OLD_NVME = {
    "nqn": NQN,
    "target_portal": "192.0.2.1",
    "target_port": 4420,
    "transport_type": "rdma",
    "vol_uuid": OTHER,
}


@pytest.mark.parametrize(
    "connection",
    [
        shape("nvmeof", vol_uuid=VOLUME.upper().replace("-", "")),
        shape("nvmeof", vol_uuid=None, volume_nguid="FFFF" + VOLUME[4:]),
        ConnectionInfo("nvmeof", OLD_NVME | {"ns_id": 10}),
        ConnectionInfo("nvmeof", OLD_NVME),
    ],
)
def test_a_namespace_with_two_paths(machine, host, connection):
    machine.controller("nvme0", NQN, nvme0c0n1=(10, VOLUME))
    machine.controller("nvme1", NQN, nvme0c1n1=(10, VOLUME))
    machine.controller("nvme2", "nqn.local", "pcie", nvme2n1=(10, OTHER))
    assert host.look(connection, None) == has("nvme0n1")
    assert host.look(connection, recorded(wwid="uuid.old")) == HostPaths()
    [(found, footprint)] = host.inventory()
    assert (len(found.data["portals"]), footprint) == (2, has("nvme0n1"))


def test_a_namespace_that_shares_its_controller(machine, host):
    machine.controller("nvme0", NQN, nvme0n1=(1, OTHER), nvme0n2=(2, VOLUME))
    assert host.look(shape("nvmeof"), None) == has("nvme0n2", connected=False)


def test_powerflex(machine, host):
    machine.disk("scinia")
    machine.link("/dev/disk/by-id/emc-vol-77-6a2b0c5d00000001", "../../scinia")
    assert host.look(shape("scaleio"), None) == has("scinia")
    mapped_by_cinder = shape("scaleio", sdc_guid=OTHER)
    assert host.look(mapped_by_cinder, None) == has("scinia", connected=False)
    assert (
        host.look(shape("scaleio", scaleIO_volume_id="1"), None) == HostPaths()
    )


def test_storpool(machine, host):
    machine.disk("sp-0")
    machine.link("/dev/storpool-byid/a.b.c", "../sp-0")
    device = recorded(path="/dev/storpool-byid/a.b.c")
    assert host.look(shape("storpool"), device) == has("sp-0")
    assert (
        host.look(shape("storpool"), recorded(path="/dev/sp-0")) == HostPaths()
    )
    machine.link(f"/dev/storpool/os--volume-{VOLUME}", "../sp-0")
    assert host.look(shape("storpool"), None) == has("sp-0")


def test_lightos(machine, host):
    machine.controller(
        "nvme0", NQN, nvme0c0n1=(1, OTHER), nvme0c0n2=(2, VOLUME)
    )
    assert host.look(shape("lightos"), None) == has("nvme0n2", connected=False)
    machine.write(f"/etc/discovery-client/discovery.d/{VOLUME}.conf")
    assert host.look(shape("lightos"), None) == has("nvme0n2")

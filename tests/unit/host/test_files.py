"""local, RBD and NFS, whose sources are known before they are connected."""

import hashlib

import pytest

from computevol.adapters.host import BrickHost
from computevol.model import Device, HostPaths, Location, Source
from computevol.model.errors import ConfigurationError, Unavailable
from tests.unit.host.machine import make_conf
from tests.unit.host.shapes import OTHER, SHAPES, VOLUME, shape

DIGEST = hashlib.md5(b"192.0.2.1:/cinder").hexdigest()
OURS = {"rbd_user": "nova", "rbd_secret_uuid": VOLUME}


def test_a_local_file(tmp_path):
    host, path = BrickHost(make_conf(tmp_path)), tmp_path / "link"
    connection = shape("local", device_path=str(path))
    source = Source(kind="file", name=str(path))
    assert host.describe(connection) == Location(
        target=str(path), source=source
    )
    with pytest.raises(Unavailable, match="does not exist"):
        host.connect(connection)

    (tmp_path / "file").write_bytes(bytes(512))
    path.symlink_to("file")
    device = host.connect(connection)
    assert device == Device(source)
    assert host.extend(connection, device) == 512
    host.disconnect(connection, device, force=False)
    assert host.look(connection, device) == HostPaths(
        paths=frozenset({str(tmp_path.resolve() / "file")})
    )


def test_a_local_folder_is_no_volume(host, tmp_path):
    with pytest.raises(Unavailable, match="neither"):
        host.connect(shape("local", device_path=str(tmp_path)))


def test_a_local_block_device(machine, host):
    machine.link("/srv/volume", "/dev/dm-3")
    assert host.describe(shape("local")).source.kind == "block"


def test_rbd(host):
    name = SHAPES["rbd"]["name"]
    device = host.connect(shape("rbd"))
    assert device.source == Source(
        kind="network",
        name=name,
        protocol="rbd",
        hosts=(
            ("192.0.2.1", "6789"),
            ("2001:db8::2", "3300"),
            ("2001:db8::3", "6789"),
        ),
        auth_user="cinder",
        auth_secret=OTHER,
    )
    assert host.describe(shape("rbd")) == Location(
        target=name, source=device.source
    )
    assert host.look(shape("rbd"), None) == HostPaths(paths=frozenset({name}))
    assert host.extend(shape("rbd"), device) is None


@pytest.mark.parametrize(
    ("changes", "options", "credentials"),
    [
        ({}, OURS, ("cinder", OTHER)),
        ({"secret_uuid": None}, OURS, ("nova", VOLUME)),
        ({"auth_enabled": False}, OURS, ("nova", VOLUME)),
        ({"auth_enabled": False}, {"rbd_user": "nova"}, (None, None)),
    ],
)
def test_whose_ceph_credentials(machine, changes, options, credentials):
    source = (
        machine.host(libvirt=options).connect(shape("rbd", **changes)).source
    )
    assert (source.auth_user, source.auth_secret) == credentials


def test_cephx_with_no_secret(host):
    with pytest.raises(ConfigurationError, match="rbd_secret_uuid"):
        host.connect(shape("rbd", secret_uuid=None))


def test_volumes_of_one_export_share_its_mount(host):
    one = host.describe(shape("nfs"))
    two = host.describe(shape("nfs", name="two", format="qcow2"))
    apart = host.describe(shape("nfs", export="192.0.2.1:/other"))
    assert one.shared == two.shared != apart.shared
    assert len({one.target, two.target, apart.target}) == 3
    assert two.source == Source(
        kind="file",
        name=f"/var/lib/computevol/mnt/{DIGEST}/two",
        format="qcow2",
        io="native",
    )
    assert host.extend(shape("nfs"), Device(two.source)) is None


def test_the_default_io_mode(machine):
    host = machine.host(libvirt={"use_default_aio_mode_for_volumes": True})
    assert host.describe(shape("nfs")).source.io is None


def test_a_mount_under_a_linked_base(machine, host):
    machine.link("/var/lib/computevol", "/srv/my state")
    point = f"/srv/my state/mnt/{DIGEST}"
    machine.mount("192.0.2.1:/cinder/", point, "nfs4")
    machine.write(f"{point}/volume-{VOLUME}")
    machine.mount("192.0.2.1:/home", "/home", "nfs4")
    machine.mount("192.0.2.1:/images", "/srv/my state/mnt/images", "nfs")
    link = host.describe(shape("nfs"))
    assert host.look(shape("nfs"), None) == HostPaths(
        connected=True,
        paths=frozenset({host.resolve(link.source.name)}),
        mount=point,
    )
    [(found, footprint)] = host.inventory()
    assert host.describe(found).shared == link.shared
    assert footprint == HostPaths(connected=True, mount=point)


@pytest.mark.parametrize(
    "file", ["notes", "volume-1", f"backups/volume-{VOLUME}"]
)
def test_a_share_without_volumes_is_not_cinders(machine, host, file):
    point = f"/var/lib/computevol/mnt/{DIGEST}"
    machine.mount("192.0.2.1:/share", point, "nfs4")
    machine.write(f"{point}/{file}")
    assert host.inventory() == []

"""What the core relies on of libvirt, shown on real QEMU and on the fake."""

import contextlib
import dataclasses
import itertools
import uuid

import pytest

from computevol import ComputeVolError
from computevol.adapters.guest.adapter import LibvirtGuest
from computevol.model import GIB, ConnectionInfo, DiskSpec, Source
from computevol.testing import FakeCloud
from tests.lab.util import eventually

UNKNOWN = str(uuid.uuid4())


class Side:
    def spec(self, target="vdb", **options):
        serial = str(uuid.uuid4())
        return DiskSpec(
            source=Source(kind="file", name=self.file(**options)),
            target=target,
            bus="scsi" if target.startswith("sd") else "virtio",
            alias=f"ua-{serial}",
            serial=serial,
            connection=ConnectionInfo("local", {}),
        )

    def look(self):
        return self.api.look(self.guest.id)

    def plugged(self, spec):
        """In the running domain and in the definition."""
        self.api.plug(self.guest.id, spec)
        self.api.define(self.guest.id, spec)
        return next(d for d in self.look().live if d.alias == spec.alias)

    def unplug(self, disk):
        """A guest can miss a request."""
        tries = (self.api.unplug(self.guest.id, disk, 2) for _ in range(20))
        return any(tries)


class Fake(Side):
    def __init__(self):
        self.cloud = FakeCloud()
        self.api = self.cloud.host()._hypervisor
        self.guest = self.cloud.boot_guest()

    def file(self, size=1):
        volume = self.cloud.create_volume("local", size=size)
        cinder = self.cloud.cinder
        cinder.create_attachment(volume, self.guest.id, self.guest.host)
        return cinder.attachments(volume)[0].connection.data["device_path"]

    def is_open(self, path):
        drives = self.guest._live + self.guest._closing
        return any(drive.disk.source == path for drive in drives)

    def await_driver(self, disk):
        """A fake guest takes a disk at once."""

    def use_own_guest(self):
        self.guest = self.cloud.define_guest()
        self.start, self.stop = self.guest.start, self.guest.stop
        self.make_transient = self.guest.undefine

    def until(self, condition):
        self.cloud.clock.advance(5)
        assert condition()


class Real(Side):
    def __init__(self, hypervisor, folder):
        self.hypervisor, self.folder = hypervisor, folder
        self.api = LibvirtGuest(hypervisor.uri)
        self.guest = hypervisor.guest()
        self.until = eventually
        self._numbers = itertools.count()

    def file(self, size=1):
        path = self.folder / f"disk-{next(self._numbers)}"
        with path.open("wb") as file:
            file.truncate(size * GIB)
        return str(path)

    def is_open(self, path):
        return path in self.guest.open_files()

    def await_driver(self, disk):
        self.guest.size(disk.serial)

    def use_own_guest(self):
        self.guest = self.hypervisor.define()
        self.start = lambda: self.guest.power_on(wait=False)
        self.stop = self.guest.power_off
        self.make_transient = self.guest.make_transient


@pytest.fixture(params=["fake", "real"])
def side(request, tmp_path):
    if request.param == "fake":
        made = Fake()
    else:
        made = Real(request.getfixturevalue("hypervisor"), tmp_path)
    with contextlib.closing(made.api):
        yield made


def sources(disks):
    return [disk.source for disk in disks]


def test_a_domain_is_found_by_id_or_by_name(side):
    domain = side.look()

    assert domain == side.api.look(side.guest.name)
    assert domain in side.api.domains()
    assert domain.id in side.api.domain_ids()
    assert (domain.running, domain.persistent) == (True, True)
    assert (domain.suspended, domain.disks) == (False, ())
    assert side.api.look(UNKNOWN) is side.api.look("no-such") is None
    assert side.api.confirm_closed(UNKNOWN) is None


def test_the_running_domain_and_its_definition_change_apart(side):
    spec = dataclasses.replace(side.spec(), read_only=True)
    path = spec.source.name

    side.api.plug(side.guest.id, spec)
    (disk,) = side.look().disks
    assert (disk.target, disk.bus, disk.kind) == ("vdb", "virtio", "file")
    assert (disk.alias, disk.serial) == (spec.alias, spec.serial)
    assert disk.read_only
    assert side.is_open(path)

    side.api.define(side.guest.id, spec)
    assert side.unplug(disk)
    assert not side.is_open(path)
    assert side.api.wait_for_removal(5)
    domain = side.look()
    assert (domain.live, sources(domain.saved)) == ((), [path])
    assert side.api.unplug(side.guest.id, disk, 0)

    side.api.undefine(side.guest.id, domain.saved[0])
    assert side.look().disks == ()
    with pytest.raises(ComputeVolError):
        side.api.undefine(side.guest.id, domain.saved[0])


def test_what_libvirt_refuses(side):
    first = side.spec()
    side.plugged(first)
    missing = Source(kind="file", name=first.source.name + "-missing")
    same_target = side.spec()
    same_alias = dataclasses.replace(side.spec("vdc"), alias=first.alias)
    same_file = dataclasses.replace(side.spec("vdc"), source=first.source)
    no_file = dataclasses.replace(side.spec("vdc"), source=missing)

    for spec in (same_target, same_alias, same_file, no_file):
        with pytest.raises(ComputeVolError):
            side.api.plug(side.guest.id, spec)
    for spec in (same_target, same_alias):
        with pytest.raises(ComputeVolError):
            side.api.define(side.guest.id, spec)

    side.api.define(side.guest.id, no_file)  # a definition is not checked
    assert (len(side.look().live), len(side.look().saved)) == (1, 2)


def test_a_request_to_a_paused_guest_completes_later(side):
    disk, scsi = side.plugged(side.spec()), side.plugged(side.spec("sda"))
    side.await_driver(disk)
    assert not side.api.is_paused(side.guest.id)
    side.guest.pause()

    assert side.api.is_paused(side.guest.id)
    assert not side.api.unplug(side.guest.id, scsi, 0.3, ask=False)
    assert not side.api.unplug(side.guest.id, disk, 0.3)
    assert side.unplug(scsi)
    assert side.look().running
    assert sources(side.look().live) == [disk.source]

    side.guest.resume()
    side.until(lambda: side.look().live == ())
    side.api.confirm_closed(side.guest.id)
    assert not side.is_open(disk.source)


def test_a_guest_that_is_stopped_saved_or_transient(side):
    side.use_own_guest()
    spec, instance = side.spec(), side.guest.id
    with pytest.raises(ComputeVolError):
        side.api.plug(instance, spec)
    side.api.define(instance, spec)
    (disk,) = side.look().disks
    assert not side.api.unplug(instance, disk, 0)

    side.start()
    side.guest.save()
    side.api.undefine(instance, disk)
    domain = side.look()
    assert (domain.running, domain.suspended) == (False, True)
    assert sources(domain.disks) == sources(domain.image) == [disk.source]

    side.start()
    side.make_transient()
    domain = side.look()
    assert not domain.persistent
    assert sources(domain.disks) == sources(domain.live) == [disk.source]
    with pytest.raises(ComputeVolError):
        side.api.define(instance, side.spec("vdc"))

    side.stop()
    assert side.look() is None


def test_a_transient_domain_is_defined_as_it_runs(side):
    side.use_own_guest()
    side.start()
    disk = side.plugged(side.spec())
    side.make_transient()
    side.api.persist(side.look().id)
    side.stop()
    assert sources(side.look().saved) == [disk.source]


def test_a_resize_shows_at_once(side):
    disk = side.plugged(side.spec())

    side.api.resize(side.guest.id, disk, 2 * GIB)

    assert side.api.capacity(side.guest.id, disk) == 2 * GIB


@pytest.mark.parametrize("pivot", [True, False])
def test_a_copy_keeps_the_alias_and_the_serial(side, pivot):
    disk, new, instance = side.plugged(side.spec()), side.spec(), side.guest.id

    side.api.copy(instance, disk, new)
    assert side.look().live[0].mirror == new.source.name
    with pytest.raises(ComputeVolError):
        side.api.unplug(instance, disk, 0)
    side.until(lambda: side.look().live[0].mirror_ready)
    done, total = side.api.copied(instance, disk)
    assert done == total
    side.api.end_copy(instance, disk, pivot=pivot)

    source = new.source.name if pivot else disk.source
    assert [
        (each.source, each.alias, each.serial, each.mirror)
        for each in side.look().disks
    ] == [(source, disk.alias, disk.serial, None)] * 2
    assert side.is_open(disk.source) is not pivot


def test_a_copy_to_another_size_vanishes(side):
    disk = side.plugged(side.spec())

    side.api.copy(side.guest.id, disk, side.spec(size=2))

    side.until(lambda: side.look().live[0].mirror is None)
    assert side.api.copied(side.guest.id, disk) is None
    assert side.look().live[0].source == disk.source


def test_a_secret_has_the_same_id_everywhere(side):
    assert side.api.find_secret(UNKNOWN) is None

    first = side.api.set_secret(UNKNOWN, b"one")

    assert first == side.api.set_secret(UNKNOWN, b"two")
    assert first == side.api.find_secret(UNKNOWN)
    assert first == Fake().api.set_secret(UNKNOWN, b"one")
    for _ in range(2):
        side.api.remove_secret(UNKNOWN)
    assert side.api.find_secret(UNKNOWN) is None


def define_with(hypervisor, devices):
    """The fakes have no such devices."""
    return hypervisor.connection.defineXML(
        "<domain type='qemu'><name>other-sources</name>"
        "<memory unit='MiB'>32</memory>"
        "<os><type arch='x86_64' machine='pc'>hvm</type></os>"
        f"<devices>{devices}</devices></domain>"
    )


def pool_disk(pool, volume, target="vda"):
    return (
        "<disk type='volume'><driver type='raw'/>"
        f"<source pool='{pool}' volume='{volume}'/><target dev='{target}'/>"
        "</disk>"
    )


def other_sources(hypervisor, domain):
    with contextlib.closing(LibvirtGuest(hypervisor.uri)) as api:
        [found] = [d for d in api.domains() if d.id == domain.UUIDString()]
    return set(found.other_sources)


def test_a_stopped_domains_other_sources(hypervisor, request):
    pool = hypervisor.connection.storagePoolDefineXML(
        "<pool type='iscsi'><name>luns</name><source><host name='127.0.0.1'/>"
        "<device path='iqn.2026-01.org.example:a'/></source>"
        "<target><path>/dev/disk/by-path</path></target></pool>"
    )
    request.addfinalizer(pool.undefine)
    domain = define_with(
        hypervisor,
        pool_disk("luns", "unit:0:0:3")
        + pool_disk("missing", "a", "vdb")
        + "<filesystem><source dir='/srv/share'/><target dir='a'/>"
        "</filesystem><hostdev mode='subsystem' type='scsi'><source>"
        "<adapter name='scsi_host12'/><address bus='0' target='1' unit='2'/>"
        "</source></hostdev>",
    )

    assert other_sources(hypervisor, domain) == {
        "/dev/disk/by-path/ip-*-iscsi-iqn.2026-01.org.example:a-lun-3",
        "/srv/share",
        "/sys/bus/scsi/devices/12:0:1:2/block/*",
    }


def test_a_running_domains_volume_outlives_its_pool(hypervisor, tmp_path):
    file = tmp_path / "disk"
    file.write_bytes(bytes(1 << 20))
    pool = hypervisor.connection.storagePoolCreateXML(
        "<pool type='dir'><name>files</name>"
        f"<target><path>{tmp_path}</path></target></pool>"
    )
    try:
        domain = define_with(hypervisor, pool_disk("files", "disk"))
        domain.create()
        assert other_sources(hypervisor, domain) == {str(file)}
    finally:
        pool.destroy()

    assert other_sources(hypervisor, domain) == {str(file)}

"""The controller's CPU time and memory in the audit of a fleet.

Nova's tables are real, in SQLite. Cinder's replies are generated, and parsed
by the real adapter. Each step has a process of its own.
"""

import collections
import concurrent.futures
import dataclasses
import gc
import json
import multiprocessing
import resource
import tempfile
import time

from benchmarks.common import ratio
from computevol.adapters import fleet_files
from computevol.adapters.cinder import parse
from computevol.adapters.nova import NovaTables
from computevol.engine import gather
from computevol.engine.dispatch import Dispatch
from computevol.engine.operations import fleet
from computevol.model import Disk, Domain, Project, Snapshot
from computevol.model.fleet import Answers, Questions
from computevol.policy.fleet import node
from computevol.testing import FakeCloud
from tests.nova import cell

#: One volume in so many is stuck, which is one on every tenth host.
STUCK = 1000
_PROJECT = Project("https://cinder.invalid/v3", "demo")


def _id(kind, number):
    return f"{number:08x}-0000-4000-8000-{kind:012x}"


def _number(id):
    return int(id[:8], 16)


def _details(n):
    return {
        "name": f"volumes/volume-{_id(1, n)}",
        "hosts": ["192.0.2.1", "192.0.2.2", "192.0.2.3"],
        "ports": ["6789"] * 3,
        "auth_enabled": True,
        "auth_username": "cinder",
        "secret_uuid": _id(4, 0),
        "volume_id": _id(1, n),
    }


@dataclasses.dataclass
class Cloud:
    """``ports.fleet.Cloud``, and Cinder. Volume N is of instance N // 4, on
    host N // 100."""

    count: int
    folder: str
    host: str = ""
    #: The volumes and attachments that Cinder has sent.
    sent: collections.Counter = dataclasses.field(
        default_factory=collections.Counter
    )

    def cells(self):
        return {"one": NovaTables(f"sqlite:///{self.folder}/cell.sqlite")}

    def cinder_of(self, host):
        return dataclasses.replace(self, host=host)

    def check(self, call):
        return _PROJECT

    def attachments(self, call):
        return map(self._attachment, range(self.count))

    def all_attachments(
        self, call, instance_id=None, volume_id=None, here=False
    ):
        if here:
            first, count = int(self.host.removeprefix("host-")) * 100, 100
        elif instance_id:
            first, count = _number(instance_id) * 4, 4
        else:
            first, count = _number(volume_id), 1
        place = {"here": True, "host": self.host} if here else {}
        for each in map(self._attachment, range(first, first + count)):
            yield dataclasses.replace(each, **place or {"connection": None})

    def _attachment(self, n):
        self.sent["records"] += 1
        ids = {"id": _id(2, n), "volume_id": _id(1, n)}
        info = {"driver_volume_type": "rbd", **_details(n)}
        return parse.attachment(
            {"instance": _id(3, n // 4), "status": "attached", **ids}
            | {"connection_info": info}
        )

    def all_volumes(self, call, ids=None):
        for n in range(self.count) if ids is None else map(_number, ids):
            self.sent["records"] += 1
            held = {"attachment_id": _id(2, n), "server_id": _id(3, n // 4)}
            data = {
                "id": _id(1, n),
                "size": 1,
                "status": "in-use" if n % STUCK else "attaching",
                "updated_at": "2020-01-01T00:00:00.000000",
                "attachments": [held | {"host_name": f"host-{n // 100}"}],
            }
            yield parse.volume(data, _PROJECT, self.host)

    def call(self):
        parts = dataclasses.replace(FakeCloud().manager()._parts, cinder=self)
        return Dispatch(parts, "audit", 3600)


def build(cloud):
    tables = cell.Cell(f"sqlite:///{cloud.folder}/cell.sqlite")
    usual = {"vm_state": "active", "deleted": 0, "launched_at": cell.ago(9)}
    service = {"binary": "nova-compute", "forced_down": 0, "deleted": 0}
    hosts = range(cloud.count // 100)
    tables.insert(
        "services", *({"host": f"host-{n}"} | service for n in hosts)
    )
    tables.insert(
        "instances",
        *(
            {"uuid": _id(3, n), "host": f"host-{n // 25}", **usual}
            for n in range(cloud.count // 4)
        ),
    )
    row = cell.mapping(None, None, volume_size=1)

    def mapping(n):
        info = {"driver_volume_type": "rbd", "data": _details(n)}
        return row | {
            "instance_uuid": _id(3, n // 4),
            "volume_id": _id(1, n),
            "attachment_id": _id(2, n),
            "device_name": f"/dev/vd{'bcde'[n % 4]}",
            "connection_info": json.dumps(info),
        }

    tables.insert("block_device_mapping", *map(mapping, range(cloud.count)))


def listing(cloud):
    """Each record is read and parsed once, and dropped."""
    for each in cloud.cells().values():
        collections.deque(each.instances(None), 0)
    collections.deque(cloud.attachments(None), 0)
    collections.deque(cloud.all_volumes(None), 0)


def read(cloud):
    fleet_files.Folder(cloud.folder).save(*fleet.read(cloud.call(), cloud, []))


def _domain(instance_id):
    first = _number(instance_id) * 4
    disks = tuple(
        Disk(
            f"vd{'bcde'[n % 4]}",
            kind="network",
            source=_details(n)["name"],
            serial=_id(1, n),
        )
        for n in range(first, first + 4)
    )
    return Domain(instance_id, "vm", True, True, live=disks, saved=disks)


def answer(cloud):
    """The hosts' part. Those with nothing in doubt are spared the work."""
    folder, port = fleet_files.Folder(cloud.folder), FakeCloud().host()._kernel
    records = folder.records()
    for number in range(cloud.count // 100):
        host = f"host-{number}"
        ids = [_id(3, number * 25 + n) for n in range(25)]
        bare = tuple(Domain(each, "", True, True) for each in ids)
        said = Answers(records.run, Snapshot(host), bare)
        if records.hosts[host].doubts.instance_ids:
            path = f"{cloud.folder}/{host}.questions"
            asked = fleet_files.load(Questions, path)
            domains = {each: _domain(each) for each in ids}
            infos = node.connections(asked)
            state = gather.host(port, domains.values(), (), infos)
            seen = Snapshot(host, domains=domains, host=state)
            said = node.answers(asked, seen, set())
        folder.write(host, "answers", fleet_files.text_of(said))


def judge(cloud):
    folder = fleet_files.Folder(cloud.folder)
    records = folder.records()
    given = {host: folder.answers(host) for host in records.hosts}
    verdict = fleet.judge(cloud.call(), cloud, records, given)
    names = [row.finding.name for row in verdict.rows]
    assert names == ["volume-stuck"] * len(range(0, cloud.count, STUCK)), names


def _measured(step, cloud):
    gc.set_threshold(100_000)  # as the command does
    began = time.process_time()
    step(cloud)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return time.process_time() - began, peak, cloud.sent["records"]


def measure(count):
    found, fork = {}, multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        for step in (build, listing, read, answer, judge):
            with concurrent.futures.ProcessPoolExecutor(1, fork) as pool:
                done = pool.submit(_measured, step, Cloud(count, folder))
                found[step] = done.result()
    seconds, peaks, sent = zip(found[read], found[judge], strict=True)
    bare, _, listed = found[listing]
    return {
        "hosts": count // 100,
        "volumes": count,
        "records read, to the bare listing's": ratio(sum(sent), listed),
        "listing, s": round(bare, 2),
        "own work, s": round(sum(seconds) - bare, 2),
        "peak, MiB": round(max(peaks)),
    }


def run(scale):
    return [measure(round(hosts * scale) * 100) for hosts in (100, 1000)]
